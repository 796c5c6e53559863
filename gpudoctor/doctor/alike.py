"""Cards that have the same fault share one finding, and a finding says which slices it means."""

from collections.abc import Iterable, Sequence
from itertools import chain

from msgspec.structs import replace

from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.doctor.queries.words import listing, names
from gpudoctor.model.card_names import which
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Finding
from gpudoctor.model.snapshot import Snapshot


def merge(snapshot: Snapshot, findings: Iterable[Finding]) -> list[Finding]:
    """Join the findings that say the same of different cards, and advise the same."""
    groups: dict[object, list[Finding]] = {}
    for place, finding in enumerate(findings):
        key: object = place
        if subject := _subject(snapshot, finding):
            wording = finding.summary.partition(subject[1])[::2]
            advice = (finding.fix.text, tuple(finding.fix.env.items()))
            backends = finding.scope and finding.scope.backends
            key = (finding.id, finding.severity, finding.confidence, wording, advice, backends)
        groups.setdefault(key, []).append(finding)
    return [_naming_slices(snapshot, _joined(snapshot, group)) for group in groups.values()]


def _naming_slices(snapshot: Snapshot, finding: Finding) -> Finding:
    """Say which slices a finding is about, since a card's slices have one name and one address."""
    ids = (finding.scope and finding.scope.devices) or ()
    slices = [gpu for gpu in snapshot.gpus if gpu.parent]
    meant = [gpu for gpu in slices if gpu.id in ids and gpu.parent not in ids]
    text = " ".join([finding.summary, *finding.evidence])
    if all(gpu.id in text for gpu in meant) or 1 < len(meant) == len(slices):
        return finding
    which = listing(f"{gpu.id} (device {snapshot.devices.index(gpu)})" for gpu in meant)
    line = f"The slices are {which}." if meant[1:] else f"The slice is {which}."
    return replace(finding, evidence=(line, *finding.evidence))


def _subject(snapshot: Snapshot, finding: Finding) -> tuple[Device, str] | None:
    """Find the one card that a finding is about, and what its summary calls that card."""
    ids = (finding.scope and finding.scope.devices) or ()
    cards = [gpu for gpu in snapshot.gpus if gpu.id in ids and gpu.parent not in ids]
    if len(cards) != 1:
        return None
    titles = (system_facts.title(snapshot, cards[0]), cards[0].name)
    return next(
        ((cards[0], title) for title in filter(None, titles) if title in finding.summary), None
    )


def _joined(snapshot: Snapshot, group: Sequence[Finding]) -> Finding:
    first = group[0]
    subjects = [subject for finding in group if (subject := _subject(snapshot, finding))]
    if len(group) == 1 or not first.scope:
        return first
    gpus = {gpu.id: gpu for gpu, _ in subjects}.values()
    places = [gpu.pci_address or gpu.id for gpu, _ in subjects]
    shared = [line for line in first.evidence if all(line in other.evidence for other in group)]
    own = [
        f"{place}: {line}"
        for place, finding in zip(places, group, strict=True)
        for line in finding.evidence
        if line not in shared
    ]
    summary, where = first.summary, []
    if len(gpus) > 1:
        summary = summary.replace(subjects[0][1], f"each of {names(gpus)}", 1)
        cards = (gpu.id if gpu.parent else which(snapshot, gpu) for gpu in gpus)
        where = [f"They are {listing(cards)}."]
    # A card's commands belong together, so only a whole list of them counts as a repeat.
    commands = chain.from_iterable(dict.fromkeys(finding.fix.commands for finding in group))
    devices = _union(finding.scope.devices or () for finding in group if finding.scope)
    return replace(
        first,
        summary=summary,
        evidence=(*where, *shared, *own),
        fix=replace(first.fix, commands=tuple(commands)),
        scope=replace(first.scope, devices=devices),
        consequences=_union(finding.consequences for finding in group),
        details=_union(finding.details for finding in group),
    )


def _union(parts: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(chain.from_iterable(parts)))

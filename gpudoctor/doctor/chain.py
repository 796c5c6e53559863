"""One finding for each fault: what follows from a broken link becomes evidence under it."""

from collections.abc import Sequence
from itertools import product
from typing import TypeVar

from msgspec.structs import replace

from gpudoctor.doctor.catalogue import Check
from gpudoctor.model.finding import LINKS, NO_GPU, SEVERITIES, Finding, Scope
from gpudoctor.model.snapshot import Snapshot

T = TypeVar("T")


def fold(found: Sequence[tuple[Check, Finding]]) -> list[Finding]:
    """Put each finding under its cause, and give the causes, the gravest first."""
    causes: list[Finding] = []
    # A symptom may follow from a cause at any link, so symptoms come last.
    ordered = sorted(found, key=lambda pair: (pair[0].role == "symptom", LINKS.index(pair[0].link)))
    for check, finding in ordered:
        same = [place for place, cause in enumerate(causes) if _same_fault(cause, finding)]
        if same:
            causes[same[0]] = _widen(causes[same[0]], finding)
            continue
        places = [place for place, cause in enumerate(causes) if _may_cause(cause, finding, check)]
        if check.role == "link" and not _covered(finding, [causes[place] for place in places]):
            places = []
        if places:
            place = min(places, key=lambda place: SEVERITIES.index(causes[place].severity))
            causes[place] = _absorb(causes[place], finding)
        else:
            causes.append(finding)
    return sorted(
        causes, key=lambda cause: (SEVERITIES.index(cause.severity), LINKS.index(cause.link))
    )


def with_slices(snapshot: Snapshot, finding: Finding) -> Finding:
    """Extend what breaks a card's routes to its partitions or tiles, which use the same driver."""
    if not finding.scope or not (ids := finding.scope.devices) or finding.scope.backends == ():
        return finding
    parts = (gpu.id for gpu in snapshot.gpus if gpu.parent in ids and gpu.slice_index is not None)
    devices = tuple(dict.fromkeys([*ids, *parts]))
    return replace(finding, scope=replace(finding.scope, devices=devices))


def _same_fault(cause: Finding, finding: Finding) -> bool:
    """Tell whether the one variable that mends an earlier link was seen to mend this one too."""
    earlier = LINKS.index(cause.link) < LINKS.index(finding.link)
    same = len(cause.fix.env) == 1 and cause.fix.env == finding.fix.env
    return earlier and same and finding.confidence == "proven"


def _widen(cause: Finding, same: Finding) -> Finding:
    """Extend a cause to the routes of another finding of the same fault."""
    if not same.scope:  # it is about a program, and breaks no route
        return _absorb(cause, same)
    ours, theirs = cause.scope or Scope(), same.scope

    def union(first: tuple[T, ...] | None, second: tuple[T, ...] | None) -> tuple[T, ...] | None:
        return first and second and tuple(dict.fromkeys(first + second))

    scope = Scope(
        devices=union(ours.devices, theirs.devices), backends=union(ours.backends, theirs.backends)
    )
    return replace(cause if scope.backends == ours.backends else _absorb(cause, same), scope=scope)


def _may_cause(cause: Finding, finding: Finding, check: Check) -> bool:
    if check.role == "symptom" and finding.scope and cause.scope in (Scope(), NO_GPU):
        return cause.id != finding.id
    if check.role == "independent" or not _overlap(cause.scope, finding.scope):
        return False
    if check.role == "symptom":
        return cause.id != finding.id
    # If a change restored the route, a fault that is only inferred was not in its way.
    # And a fix of several parts that two findings share has a part for each.
    apart = cause.confidence != "proven" or cause.fix.env == finding.fix.env
    earlier = LINKS.index(cause.link) < LINKS.index(finding.link)
    return earlier and not (finding.confidence == "proven" and apart)


def _overlap(first: Scope | None, second: Scope | None) -> bool:
    """Tell whether two scopes have a route in common."""

    def meet(ours: Sequence[str] | None, theirs: Sequence[str] | None) -> bool:
        if ours is None or theirs is None:
            return () not in (ours, theirs)
        return bool(set(ours) & set(theirs))

    return bool(
        first
        and second
        and meet(first.devices, second.devices)
        and meet(first.backends, second.backends)
    )


def _covered(finding: Finding, causes: Sequence[Finding]) -> bool:
    """Tell whether each route that the finding breaks is broken by one of these causes."""
    scope = finding.scope or Scope()
    return all(
        any(cause.scope and cause.scope.holds(device, backend) for cause in causes)
        for device, backend in product(scope.devices or [None], scope.backends or [None])
    )


def _absorb(cause: Finding, consequence: Finding) -> Finding:
    """Make a finding evidence under its cause, which becomes at least as grave as it."""
    return replace(
        cause,
        severity=min(cause.severity, consequence.severity, key=SEVERITIES.index),
        evidence=tuple(dict.fromkeys([*cause.evidence, f"So {consequence.summary}."])),
        consequences=tuple(dict.fromkeys([*cause.consequences, consequence.id])),
        explains=tuple(dict.fromkeys(cause.explains + consequence.explains)),
        details=tuple(dict.fromkeys(cause.details + consequence.evidence + consequence.details)),
    )

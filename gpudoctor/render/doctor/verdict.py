"""The first words of `doctor`'s text, and a finding's evidence as it is shown there."""

import re
from collections.abc import Iterator

from gpudoctor.doctor.queries.programs import commands, failures
from gpudoctor.model.card_names import several, which
from gpudoctor.model.finding import Diagnosis, Finding
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.programs.command_line import title
from gpudoctor.render.doctor.words import verdict


def headline(snapshot: Snapshot, diagnosis: Diagnosis) -> tuple[str, str]:
    """Give a mark and the verdict. The mark is good only if a GPU worked, and all was looked at."""
    text, run = verdict(diagnosis), snapshot.watched
    if diagnosis.count("error"):
        return "error", text
    if run and failures.has_failed(run):
        return "error", f"{title(run.argv)} {commands.ending(run)}. {text}"
    if diagnosis.count("warning"):
        return "warning", text
    if any(finding.id == "no-gpu" for finding in diagnosis.findings):
        return "neutral", f"No GPU was found. {text}"
    worked = any(r.gpu and r.result in ("computes", "round-trip") for r in diagnosis.routes)
    partial = diagnosis.not_examined or diagnosis.chosen_checks is not None
    return "good" if worked and not partial else "neutral", text


def evidence(snapshot: Snapshot, finding: Finding, verbose: bool) -> Iterator[str]:
    """Say which card is meant, and then each thing once. -v gives the lines as they are."""
    ids = (finding.scope and finding.scope.devices) or ()
    cards = [gpu for gpu in snapshot.gpus if gpu.id in ids and not gpu.parent]
    said = [finding.summary, *finding.evidence]
    if 0 < len(cards) < sum(not gpu.parent for gpu in snapshot.gpus):
        names = which(snapshot, cards[0]) if len(cards) == 1 else several(snapshot, cards)
        if not all(which(snapshot, card) in " ".join(said) for card in cards):
            yield f"This is about {names}."
    # Of a chain of consequences, the first has the driver's words and the last what it means.
    between = [line for line in finding.evidence if line.startswith("So ")][1:-1]
    for place, line in enumerate(finding.evidence, 1):
        if verbose:
            yield line
            continue
        if line in between:
            continue
        earlier = "\n".join(said[:place])
        claim, _, reason = line.partition(": ")
        if not _repeats(line, earlier):
            # "It said: ..." is nothing without its end, unlike "So CUDA does not start: ...".
            stands_alone = re.search(r"^So | fails$", claim)
            yield f"{claim}." if stands_alone and _repeats(reason, earlier) else line


def _repeats(text: str, earlier: str) -> bool:
    words = re.escape(text.rstrip("."))
    return bool(words and re.search(rf"(?:^|: ){words}\.?$", earlier, re.MULTILINE))

"""Hold two snapshots against each other."""

import re
from collections.abc import Iterator

from gpudoctor import __version__
from gpudoctor.discovery.variables import WITHHELD
from gpudoctor.model.differences import Compared, Difference, Differences
from gpudoctor.model.finding import Finding
from gpudoctor.reports.diff import facts
from gpudoctor.reports.diff.changes import Pair, changes
from gpudoctor.reports.diff.devices import of_devices
from gpudoctor.reports.diff.sides import Side
from gpudoctor.reports.diff.suspects import suspects_first

# Release 0.1.0 did not record these, so its snapshots cannot say that they were unset.
LATER_VARIABLES = re.compile(
    r"(NCCL|GLOO|TRITON|XLA|CUBLAS|CUDNN|MIOPEN|ROCBLAS|BNB|NUMBA|CUPY|PYTORCH|OLLAMA|GGML)_\w+"
    r"|CC|CXX"
)
HIDDEN = re.compile(rf"\b{WITHHELD}\d*(?![\d-])")  # with a fingerprint, a change would show


def compare(before: Side, after: Side) -> Differences:
    sides = before, after
    found, left_out = _of_machine(sides)
    found += (*of_devices(sides), *_of_probes(sides))
    gone, come = _only_in(before, after), _only_in(after, before)
    if len({(side.examined, side.snapshot.goal.program) for side in sides}) == 1:
        found += (_finding(finding.id, None, finding.summary) for finding in come)
        found += (_finding(finding.id, finding.summary, None) for finding in gone)
    else:
        left_out.append("findings")
    if not (before.whole and after.whole):
        left_out.append("features")
    unique = {(one.topic, one.name, one.device, one.backend): one for one in found}
    cards = [gpu for side in sides for gpu in side.snapshot.gpus]
    return Differences(
        version=__version__,
        before=_compared(before),
        after=_compared(after),
        differences=suspects_first(list(unique.values()), [*come, *gone], cards),
        not_compared=tuple(left_out),
    )


def _compared(side: Side) -> Compared:
    return Compared(path=side.name, version=side.snapshot.version, date=side.snapshot.date)


def _finding(id: str, before: str | None, after: str | None) -> Difference:
    return Difference(topic="finding", name=id, before=before, after=after)


def _only_in(side: Side, other: Side) -> list[Finding]:
    known = {finding.id for finding in other.findings if finding.severity != "info"}
    faults = (finding for finding in side.findings if finding.severity != "info")
    return [finding for finding in faults if finding.id not in known]


def _of_machine(sides: Pair) -> tuple[list[Difference], list[str]]:
    """Give the differences that belong to no device, and the names of what cannot be compared."""
    found: list[Difference] = []
    left_out = []
    for topic, read, title, complete in facts.OF_MACHINE:
        old, new = (read(side.snapshot) if side.whole or not title else None for side in sides)
        if title and (old is None) != (new is None):
            left_out.append(title)
        found += changes(sides, topic, old, new, complete)
    was, now = (facts.variables(side.snapshot) or {} for side in sides)
    alike = sorted(was.keys() & now.keys() - {difference.name for difference in found})
    hidden = (name for name in alike if HIDDEN.search(f"{was[name]} {now[name]}"))
    left_out += (f"the withheld value of {name}" for name in hidden)
    unknown = [difference for difference in found if _was_not_recorded(sides, difference)]
    left_out += (difference.name for difference in unknown)
    return [difference for difference in found if difference not in unknown], left_out


def _was_not_recorded(sides: Pair, difference: Difference) -> bool:
    lacking, other = sides if difference.before is None else sides[::-1]
    return (
        difference.topic == "variable"
        and None in (difference.before, difference.after)
        and lacking.snapshot.version == "0.1.0" != other.snapshot.version
        and bool(LATER_VARIABLES.fullmatch(difference.name))
    )


def _of_probes(sides: Pair) -> Iterator[Difference]:
    """Name the drivers that answer on one side, and crash or hang on the other."""
    before, after = ({p.name: p.outcome for p in side.snapshot.probes} for side in sides)
    for name, was in before.items():
        if (now := after.get(name, was)) != was and {was, now} & {"crashed", "timed-out"}:
            yield Difference(topic="backend", name=f"Asking {name}", before=was, after=now)

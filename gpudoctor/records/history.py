"""What a new measurement replaces, and what it takes over from the earlier ones."""

import socket
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from gpudoctor import __version__
from gpudoctor.model.passport import CachedProbe, Measurement, Passport
from gpudoctor.records.best import bests

# A host and its containers have different drivers; each keeps its figures, up to this many.
STAMPS_KEPT = 4


def accept(
    measured: Iterable[Measurement], stored: Sequence[Measurement]
) -> tuple[list[Measurement], list[str]]:
    """The measurements to store, and a warning for each that is dropped.

    A run that other work spoiled does not replace better figures. A hang is noted beside them.
    """
    accepted, warnings = [], []
    for new in measured:
        earlier = [old for old in reversed(stored) if old.key == new.key and old.metrics]
        current = next((old for old in earlier if old.stamp == new.stamp), None)
        spoiled = new.error if new.transient else new.disturbed
        if spoiled and current and (new.transient or not current.disturbed):
            warnings.append(f"kept the earlier figures of {new.backend} on {new.name}: {spoiled}")
            if new.hung or (current.later_error and not new.error):
                accepted.append(replace(current, later_error=new.error))
        else:
            accepted.append(
                _completed(_with_previous(new, [current] if current else earlier), current)
            )
    return accepted, warnings


def merge(
    passport: Passport, measurements: Iterable[Measurement], probes: Iterable[CachedProbe]
) -> Passport:
    """Add to a passport, replacing only what has the same route and stamp."""
    kept = list(passport.measurements)
    for new in measurements:
        others = [old for old in kept if old.key == new.key and old.stamp != new.stamp]
        kept = [old for old in kept if old.key != new.key] + [*others, new][-STAMPS_KEPT:]
    answers = list(passport.listings)
    for cached in probes:
        same_probe = [old for old in answers if old.probe.name == cached.probe.name]
        rest = [old for old in answers if old.probe.name != cached.probe.name]
        earlier = [old for old in same_probe if old.stamp != cached.stamp]
        answers = rest + [*earlier, cached][-STAMPS_KEPT:]
    return replace(
        passport,
        version=__version__,
        host=socket.gethostname(),
        measurements=tuple(kept),
        bests=bests(passport.bests, (*passport.measurements, *kept)),
        listings=tuple(answers),
    )


def _with_previous(new: Measurement, earlier: Sequence[Measurement]) -> Measurement:
    """Give each figure the last trustworthy one before it, if that was measured in the same way."""
    alike = [old for old in earlier if old.method == new.method]
    if not alike:
        return new
    last = alike[0]
    before = {
        (name, old.method): old.previous if last.disturbed or old.suspect else old.median
        for name, old in last.metrics.items()
    }
    metrics = {
        name: replace(metric, previous=before.get((name, metric.method)))
        for name, metric in new.metrics.items()
    }
    return replace(new, metrics=metrics)


def _completed(new: Measurement, current: Measurement | None) -> Measurement:
    """Add the stored results that this run left out, unless they were disturbed and it was not."""
    if new.error or not current or (current.disturbed and not new.disturbed):
        return new
    new = replace(new, workgroup_sizes=new.workgroup_sizes or current.workgroup_sizes)
    if not new.quick:
        return new
    kept = {
        name: replace(metric, date=metric.date or current.date)
        for name, metric in current.metrics.items()
    }
    metrics = kept | new.metrics
    return replace(new, metrics=metrics, omitted=current.omitted, quick=current.quick)

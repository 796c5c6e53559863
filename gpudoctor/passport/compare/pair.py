"""What changed from one passport to another."""

from collections.abc import Iterator, Sequence
from functools import partial
from operator import attrgetter

from msgspec.structs import replace

from gpudoctor.model.backends import Backend
from gpudoctor.model.comparison import Change, Comparison
from gpudoctor.model.metrics import MetricName
from gpudoctor.model.passport import KERNELS, Measurement
from gpudoctor.passport.compare.figures import (
    CONDITIONS,
    allowance,
    failed,
    on_gpu,
    share,
    why_unreliable,
)
from gpudoctor.passport.compare.files import Loaded
from gpudoctor.passport.compare.order import continues
from gpudoctor.records.ranking import NOISE_FLOOR

SWAPPED = "The second file is the earlier one, so they are compared in the other order."
BACKWARDS = "The second file has the earlier date: the two are swapped, or a clock was set back."

Routes = dict[Backend, Measurement]  # of one device


def compare_pair(first: Loaded, second: Loaded, tolerance: float) -> Comparison:
    """Compare two passports as before and after, or the other way if they were given swapped.

    Dates that run backwards may be swapped files or a clock that was set back. Unless the figures'
    own history decides, a slowing in the given order counts, and else one by the dates.
    """
    given = _compare(first, second, tolerance)
    if not given.same_machine or continues(second.measurements, first.measurements):
        return given
    if continues(first.measurements, second.measurements):
        return replace(_compare(second, first, tolerance), warnings=(SWAPPED,))
    if not (first.node.date and second.node.date and first.node.date > second.node.date):
        return given
    by_date = _compare(second, first, tolerance)
    if _regressions(by_date) and not _regressions(given):
        return replace(by_date, warnings=(SWAPPED,))
    return replace(given, warnings=(BACKWARDS,))


def _regressions(comparison: Comparison) -> int:
    return sum(change.regression for change in comparison.changes)


def _compare(before: Loaded, after: Loaded, tolerance: float) -> Comparison:
    """List the changes. Between two machines none is a regression: neither is the standard."""
    same = _same_machine(before, after)
    changes = [
        change if same else replace(change, regression=False)
        for old, new in _matched(_devices(before), _devices(after))
        for change in _merged(list(_device_changes(old, new, tolerance)))
    ]
    return Comparison(
        mode="pair", nodes=(before.node, after.node), same_machine=same, changes=tuple(changes)
    )


def _same_machine(before: Loaded, after: Loaded) -> bool:
    """Tell by any one of host name, fingerprint and a card's UUID.

    A container changes the first, and a new card the other two.
    """
    was, now = before.node, after.node
    if was.host and was.host == now.host and not was.host.startswith("localhost"):
        return True
    old, new = (
        {
            measurement.device
            for measurement in side.measurements
            if measurement.device.startswith(("GPU-", "MIG-"))
        }
        for side in (before, after)
    )
    if was.machine and was.machine == now.machine:
        return True
    if old and new:
        return bool(old & new)
    return not (was.host and now.host and was.host != now.host)


def _devices(loaded: Loaded) -> dict[str, Routes]:
    devices: dict[str, Routes] = {}
    for measurement in loaded.measurements:
        devices.setdefault(measurement.device, {})[measurement.backend] = measurement
    return devices


def _matched(old: dict[str, Routes], new: dict[str, Routes]) -> Iterator[tuple[Routes, Routes]]:
    """Pair devices by id. Pair a replaced card, or another machine's, by name or else by kind."""
    partners = {id: new[id] for id in old if id in new}
    spare = [routes for id, routes in new.items() if id not in old]
    for likeness in (attrgetter("name"), on_gpu):
        for id in (id for id in old if id not in partners):
            wanted = likeness(_first(old[id]))
            like = (other for other in spare if wanted and likeness(_first(other)) == wanted)
            if partner := next(like, None):
                partners[id] = partner
                spare.remove(partner)
    yield from ((routes, partners.get(id, {})) for id, routes in old.items())
    yield from (({}, routes) for routes in spare)


def _first(routes: Routes) -> Measurement:
    return next(iter(routes.values()))


def _device_changes(old: Routes, new: Routes, tolerance: float) -> Iterator[Change]:
    device = _first(new or old)
    change = partial(Change, device=device.device, name=device.name)
    was, now = (_first(routes).device if routes else None for routes in (old, new))
    if was != now:
        yield change(what="device", before=was, after=now, regression=not new and on_gpu(device))
    for backend in {**old, **new} if old and new else ():
        before, after = old.get(backend), new.get(backend)
        change, outcomes = partial(change, backend=backend), (_outcome(before), _outcome(after))
        if outcomes[0] != outcomes[1]:
            broke = failed(after) if after else on_gpu(device)
            worked = bool(before and before.metrics)
            yield change(
                what="route", before=outcomes[0], after=outcomes[1], regression=worked and broke
            )
        if before and after:
            for what, then, later in _settings(before, after):
                yield change(what=what, before=then, after=later)
            yield from _figures(before, after, tolerance)


def _outcome(measurement: Measurement | None) -> str | None:
    if measurement is None:
        return None
    return (
        f"failed: {measurement.error}" if failed(measurement) else measurement.error or "measured"
    )


def _settings(old: Measurement, new: Measurement) -> list[tuple[str, str | None, str | None]]:
    read = [(what, how(old.under_load), how(new.under_load)) for what, how in CONDITIONS.items()]
    cores = ("cores", str(old.cores or ""), str(new.cores or ""))
    # What one passport does not say is unknown, and so no change.
    pairs = [
        setting for setting in [("driver", old.driver, new.driver), cores, *read] if all(setting)
    ]
    for name in {**old.stamp, **new.stamp} if old.stamp and new.stamp else ():
        if not (_repeats_driver(old, name) and _repeats_driver(new, name)):
            what = "API driver" if name == "driver" else name
            pairs.append((what, old.stamp.get(name), new.stamp.get(name)))
    return [(what, then, now) for what, then, now in pairs if then != now]


def _repeats_driver(measurement: Measurement, name: str) -> bool:
    return measurement.driver is not None and measurement.stamp.get(name, "").endswith(
        measurement.driver
    )


def _figures(old: Measurement, new: Measurement, tolerance: float) -> Iterator[Change]:
    for name, after in new.metrics.items():
        if not (before := old.metrics.get(name)):
            continue
        spreads = before.spread * before.median + after.spread * after.median
        if abs(after.median - before.median) > max(NOISE_FLOOR * before.median, spreads):
            speed = share(name, after.median, before.median)
            doubt = _doubt(old, new, name, slower=speed < 1)
            yield Change(
                device=new.device,
                name=new.name,
                backend=new.backend,
                what=name,
                before=before.median,
                after=after.median,
                share=round(speed, 4),
                doubt=doubt,
                regression=not doubt and speed < 1 - allowance(name, tolerance),
            )


def _doubt(old: Measurement, new: Measurement, name: MetricName, slower: bool) -> str | None:
    if old.stamp and new.stamp and old.stamp.get(KERNELS) != new.stamp.get(KERNELS):
        return "measured by other kernels"
    if old.metrics[name].method != new.metrics[name].method:
        return "measured by another method"
    if old.cores and new.cores and old.cores != new.cores:
        return "given other cores"
    # Other work only slows a run, so a fall from a disturbed figure is real.
    if slower and not old.metrics[name].suspect:
        return why_unreliable(new, name)
    return why_unreliable(new, name) or why_unreliable(old, name)


def _merged(changes: Sequence[Change]) -> list[Change]:
    """Give a setting that changed alike on several routes once, since it is the device's."""
    alike: dict[object, list[Change]] = {}
    for change in changes:
        own = change.share is not None or change.what == "route"
        alike.setdefault(
            (own and change.backend, change.what, change.before, change.after), []
        ).append(change)
    merged = [replace(same[0], backend=None) if same[1:] else same[0] for same in alike.values()]
    return sorted(merged, key=lambda change: change.share is not None)

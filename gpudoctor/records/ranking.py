"""Order routes by what the passport measured, and by the default order where it did not."""

from collections.abc import Iterable
from typing import NamedTuple

from gpudoctor.backends.table import DESCRIPTORS
from gpudoctor.model.backends import Backend, default_order
from gpudoctor.model.device import Device, DeviceType, Route
from gpudoctor.model.metrics import TENSOR_METRICS, MetricName
from gpudoctor.model.passport import (
    METRICS,
    WORKLOADS,
    Measurement,
    Metric,
    PassportStatus,
    Workload,
    format_figure,
)

# Figures closer than their spreads tie. Runs differ by more than one run's samples do, hence a
# floor; the ceiling keeps one noisy run from tying with everything.
NOISE_FLOOR, NOISE_CEILING = 0.03, 0.15
# A route with fewer features must lead by this at least, and by all of the spreads.
LEAD_FOR_FEWER_FEATURES = 0.10
BY_DEFAULT = "by the default order"
GPU_TYPES: tuple[DeviceType, ...] = ("discrete", "integrated", "virtual", "other")
TYPES: tuple[DeviceType, ...] = (*GPU_TYPES, "software", "cpu")  # in the default order


class Ranked(NamedTuple):
    """A route, with the measurement and the reason that gave it its rank."""

    device: Device
    route: Route
    measurement: Measurement | None  # of another route, if this one borrows
    reason: str
    doubt: str | None = None  # why the figure that it has in the passport does not count
    by_figures: bool = False  # they gave it its rank, and not the default order


def rank(
    routes: Iterable[tuple[Device, Route]],
    passport: PassportStatus,
    workload: Workload,
    platform: str,
) -> list[Ranked]:
    """Best first: GPUs, then software renderers, then the CPU; in each, measured routes first.

    Only a sound figure counts. A route whose figure is in doubt keeps its default place.
    An integrated GPU's figures say nothing of a discrete one that has none, so that one goes first.
    """
    name, order = WORKLOADS[workload], default_order(platform)
    waiting = [_entry(device, route, passport, name) for device, route in routes]
    waiting.sort(
        key=lambda entry: (
            TYPES.index(entry.device.type),
            order.index(entry.route.backend),
            _load_rank(entry.device),
        )
    )
    measured_types = {entry.device.type for entry in waiting if entry.measurement}
    ranked = []
    while waiting:
        first = waiting[0].device.type
        competing_types = (
            (first,) if first not in measured_types or first not in GPU_TYPES else GPU_TYPES
        )
        best = _best([entry for entry in waiting if entry.device.type in competing_types], name)
        waiting = [entry for entry in waiting if entry.route is not best.route]
        if best.reason == BY_DEFAULT and _has_no_tensor_figure(passport, name):
            lack = f"the passport has no {METRICS[name].label} figure"
            best = best._replace(reason=f"{BY_DEFAULT}, since {lack}")
        ranked.append(_with_reason(best, passport, name) if best.by_figures else best)
    return ranked


def borrows(passport: PassportStatus, device: str, backend: Backend) -> bool:
    """Whether a route takes its device's best figure, as one does that our kernels cannot reach.

    Such a route serves programs without the compiler that we need, and 0.1.0 never measured it.
    """
    if own := passport.of(device, backend):
        return own.no_compiler
    is_stale = any(stale.measurement.key == (device, backend) for stale in passport.stale)
    return bool(DESCRIPTORS[backend].round_trip) and not is_stale


def _has_no_tensor_figure(passport: PassportStatus, name: MetricName) -> bool:
    """Only CUDA gives these, and only in a full run on a card that has the type."""
    has_it = any(name in run.metrics for run in passport.current)
    return name in TENSOR_METRICS.values() and bool(passport.current) and not has_it


def _best(peers: list[Ranked], name: MetricName) -> Ranked:
    """The first, in the default order, that is within noise of the fastest."""
    known = [entry for entry in peers if entry.measurement or entry.doubt]
    if not known:
        return peers[0]._replace(reason=BY_DEFAULT)
    if known[0].doubt:
        return peers[0]._replace(reason=_in_doubt(known[0]))
    figures = [(entry, entry.measurement.metrics[name]) for entry in peers if entry.measurement]
    leader, top = max(figures, key=lambda figure: speed(figure[1], name))
    tied = [
        entry
        for entry, metric in figures
        if _ties(metric, top, name, loses_features=_has_more_features(entry, leader))
    ]
    rival = next((entry for entry in known if entry.doubt), None)
    if rival and tied[0] is peers[0]:  # it is not known to be the fastest
        return peers[0]._replace(reason=_in_doubt(rival))
    return tied[0]._replace(
        reason="tied for fastest" if len(tied) > 1 else "fastest", by_figures=True
    )


def _in_doubt(entry: Ranked) -> str:
    return f"{BY_DEFAULT}, since {entry.route.backend} on {entry.device.name} {entry.doubt}"


def _with_reason(best: Ranked, passport: PassportStatus, name: MetricName) -> Ranked:
    """Add the figure to a verdict. The CPU ranks last however fast it is, so say where it leads."""
    assert best.measurement
    own, figure = best.measurement.metrics[name], figure_of(best, name)
    for cpu in passport.current:
        theirs = cpu.metrics.get(name) if cpu.backend == "cpu" else None
        if theirs and not _ties(own, theirs, name):
            times = speed(theirs, name) / speed(own, name)
            kind = "a GPU" if best.device.is_gpu else "a software renderer"
            reason = f"the passport's best for {kind} ({figure})"
            return best._replace(reason=f"{reason}, but the CPU measured {times:.1f} times as fast")
    return best._replace(reason=f"{best.reason} in the passport ({figure})")


def figure_of(ranked: Ranked, name: MetricName) -> str:
    """The figure that gives a route its rank, in words."""
    if not ranked.measurement:
        is_tensor = name in TENSOR_METRICS.values()
        lack = f"no {METRICS[name].label} figure" if is_tensor else "not measured"
        return f"it {ranked.doubt}" if ranked.doubt else lack
    info, through = METRICS[name], ranked.measurement.backend
    text = f"{info.label} {format_figure(ranked.measurement.metrics[name].median)} {info.unit}"
    return text if through == ranked.route.backend else f"{text}, as measured through {through}"


def speed(metric: Metric, name: MetricName) -> float:
    """The figure as a number of which more is better."""
    return 1 / metric.median if METRICS[name].lower_is_better else metric.median


def _ties(metric: Metric, top: Metric, name: MetricName, loses_features: bool = False) -> bool:
    spreads = metric.spread + top.spread
    noise = min(NOISE_CEILING, max(NOISE_FLOOR, spreads))
    if loses_features:
        noise = max(LEAD_FOR_FEWER_FEATURES, spreads)
    return speed(metric, name) >= speed(top, name) * (1 - noise)


def _has_more_features(entry: Ranked, other: Ranked) -> bool:
    """Whether a program would lose features by a move to `other`, as it loses f16 on GL."""
    route, rival = entry.route, other.route
    if route.backend == rival.backend:
        return False
    fewer = bool(rival.features) and set(rival.features) < set(route.features)
    return fewer or rival.backend == "gl"


def _load_rank(device: Device) -> tuple[float, float]:
    """A sort key that puts the least loaded first, and an unknown load last.

    It is coarse, so that idle cards of one model keep their order.
    """
    load, free = device.health.load_percent, device.memory_free_bytes
    return 101 if load is None else load // 10, 1 if free is None else -(free >> 30)


def _entry(device: Device, route: Route, passport: PassportStatus, name: MetricName) -> Ranked:
    """A route with the sound measurement that ranks it by this metric, or with why it has none."""
    borrowing = borrows(passport, device.id, route.backend)

    def is_own(run: Measurement) -> bool:
        return run.device == device.id and (run.backend == route.backend) != borrowing

    runs = list(filter(is_own, passport.current))
    doubts = [_doubt(run, name) or _superseded(run, passport, name) for run in runs]
    trusted = [run for run, doubt in zip(runs, doubts, strict=True) if run.sound and not doubt]
    sound = [run for run in trusted if name in run.metrics]
    if sound:
        return Ranked(device, route, max(sound, key=lambda r: speed(r.metrics[name], name)), "")
    if any(is_own(stale.measurement) and stale.measurement.metrics for stale in passport.stale):
        doubts.append("has stale figures")
    return Ranked(device, route, None, "", next(filter(None, doubts), None))


def _superseded(run: Measurement, passport: PassportStatus, name: MetricName) -> str | None:
    """Figures by an outdated method rank among themselves, but would lose to any by today's."""
    figures = (other.metrics.get(name) for other in passport.current)
    if name in run.outdated and any(figure and figure.method for figure in figures):
        return "was measured by an older method"
    return None


def _doubt(run: Measurement, name: MetricName) -> str | None:
    """Why a run says nothing of its route's speed, for or against.

    A route that passes its trials and fails under load is given none, and so ranks last.
    """
    if run.error:
        return None if run.failed and run.passed_trial else "could not be measured"
    if run.disturbed:
        return "was disturbed as it was measured"
    if name in run.metrics and run.metrics[name].suspect:
        return "measured above its hardware's peak"
    return None

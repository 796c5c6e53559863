"""Each card's best sound figures. A card that slows must not become its own baseline."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpudoctor.model.metrics import MetricName
from gpudoctor.model.passport import METRICS, Best, Measurement, PassportStatus

# These are steady within 2%. Transfers and latencies depend on the host as much.
STEADY: tuple[MetricName, ...] = ("bandwidth_gbps", "gemv_gbps", "fp32_gflops")
BEHIND = 0.8


class Slowing(NamedTuple):
    measurement: Measurement
    name: MetricName
    best: Best

    @property
    def share(self) -> float:
        return self.measurement.metrics[self.name].median / self.best.median


def bests(known: Iterable[Best], measurements: Iterable[Measurement]) -> tuple[Best, ...]:
    """The best figure for each card, backend, metric and method."""
    found: dict[object, Best] = {}
    for new in (*known, *(best for run in measurements for best in _candidates(run))):
        key = new.device, new.backend, new.metric, new.method
        old = found.setdefault(key, new)
        lower_is_better = new.metric in METRICS and METRICS[new.metric].lower_is_better
        if new.median < old.median if lower_is_better else new.median > old.median:
            found[key] = new
    return tuple(found.values())


def slowings(status: PassportStatus, device: str) -> Iterator[Slowing]:
    """The metrics in which a card is now over 20% behind its best.

    Each is judged by the card's fastest route, since a slow route is not a slow card.
    """
    runs = [run for run in status.current if run.device == device and run.sound]
    known = [best for best in bests(status.bests, runs) if best.device == device]
    for name in STEADY:
        measured = [run for run in runs if name in run.metrics]
        methods = {(run.backend, run.method_of(name)) for run in measured}
        alike = [b for b in known if b.metric == name and (b.backend, b.method) in methods]
        if alike:
            fastest = max(measured, key=lambda run: run.metrics[name].median)
            slowing = Slowing(fastest, name, max(alike, key=lambda best: best.median))
            if slowing.share < BEHIND:
                yield slowing


def _candidates(run: Measurement) -> Iterator[Best]:
    """A run's sound figures, and those before them, which are all that an earlier release kept."""
    if run.type in ("software", "cpu"):  # their speed is that of the cores that a job was given
        return
    for name, metric in run.metrics.items():
        sound = run.sound and not metric.suspect
        figures = [(metric.previous, None), (sound and metric.median, metric.date or run.date)]
        for median, date in figures:
            if median:
                yield Best(
                    device=run.device,
                    backend=run.backend,
                    metric=name,
                    method=run.method_of(name),
                    median=median,
                    date=date,
                )

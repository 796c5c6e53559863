"""A GPU that works, but slowly. The figures are the passport's: doctor measures nothing."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import remedies
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Finding, Fix
from gpudoctor.model.metrics import MetricName
from gpudoctor.model.passport import (
    METRICS,
    Best,
    Measurement,
    Metric,
    PassportStatus,
    format_figure,
)
from gpudoctor.model.quoting import posix_quote
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.records.best import slowings

# These two are steady within 2%. Transfers and latencies depend on the host as much.
STEADY: tuple[MetricName, ...] = ("bandwidth_gbps", "fp32_gflops")
# The peak assumes the highest clock, which a laptop or a 70 W card is not built to hold.
FAR_BELOW_PEAK = 0.4


class Figure(NamedTuple):
    measurement: Measurement
    name: MetricName
    metric: Metric


@check("gpu-far-below-peak", "speed", "The passport has a GPU under 40% of its theoretical peak.")
def gpu_far_below_peak(snapshot: Snapshot) -> Iterator[Finding]:
    for gpu in snapshot.gpus:
        slow = [
            (figure, f"{figure.metric.median / figure.metric.peak:.0%} of its peak")
            for figure in _best_figures(snapshot, gpu)
            if figure.metric.peak and _far_below_peak(figure.metric)
        ]
        if slow:
            yield _finding(snapshot, gpu, f"{gpu.name} measured far below its peak", slow)


@check("gpu-slower-than-before", "speed", "A GPU is over 20% behind its best in the passport.")
def gpu_slower_than_before(snapshot: Snapshot) -> Iterator[Finding]:
    for gpu in snapshot.gpus:
        slow = [
            (Figure(run, name, run.metrics[name]), _down_from(best))
            for run, name, best in slowings(snapshot.standing or PassportStatus(), gpu.id)
        ]
        if slow and not any(_far_below_peak(f.metric) for f in _best_figures(snapshot, gpu)):
            finding = _finding(snapshot, gpu, f"{gpu.name} measured slower than its best", slow)
            clear = f"gpudoctor passport --clear --device {posix_quote(gpu.id)}"
            meant = f"If that is meant, as under a lower power limit, `{clear}` forgets its best."
            yield replace(finding, evidence=(*finding.evidence, meant))


def _down_from(best: Best) -> str:
    day = f" on {best.date:%Y-%m-%d}" if best.date else ""
    return f"down from {format_figure(best.median)}{day}"


def _best_figures(snapshot: Snapshot, gpu: Device) -> Iterator[Figure]:
    """Give each metric by its fastest undisturbed route, since a slow route is not a slow GPU."""
    current = snapshot.standing.current if snapshot.standing else ()
    undisturbed = [run for run in current if run.device == gpu.id and not run.disturbed]
    for name in STEADY:
        figures = [
            Figure(run, name, run.metrics[name]) for run in undisturbed if name in run.metrics
        ]
        if figures:
            yield max(figures, key=lambda figure: figure.metric.median)


def _far_below_peak(metric: Metric) -> bool:
    return metric.peak is not None and metric.median < FAR_BELOW_PEAK * metric.peak * metric.reach


def _describe(figure: Figure) -> str:
    run, kind = figure.measurement, METRICS[figure.name]
    rate = f"{format_figure(figure.metric.median)} {kind.unit}"
    return f"On {run.date:%Y-%m-%d}, {kind.label} through {run.backend} was {rate}"


def _finding(
    snapshot: Snapshot, gpu: Device, summary: str, slow: list[tuple[Figure, str]]
) -> Finding:
    """Report slow figures, each given with what it falls short of."""
    evidence = [f"{_describe(figure)}, {comparison}." for figure, comparison in slow]
    load = slow[0][0].measurement.under_load
    if load and load.clock_mhz and load.clock_max_mhz:
        throttled = f", throttled by {', '.join(load.throttles)}" if load.throttles else ""
        evidence.append(f"It ran at {load.clock_mhz} of {load.clock_max_mhz} MHz{throttled}.")
    return Finding(
        severity="warning",
        summary=summary,
        evidence=tuple(evidence),
        confidence="likely",
        fix=_measure_again(snapshot, gpu),
    )


def _measure_again(snapshot: Snapshot, gpu: Device) -> Fix:
    return remedies.fix(
        snapshot,
        "Check its cooling, power limit and locked clocks. Then measure it again while it is idle.",
        [f"gpudoctor passport --refresh --device {posix_quote(gpu.id)}"],
    )

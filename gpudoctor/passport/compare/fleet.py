"""Compare every device of a fleet with its group."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from gpudoctor.model.comparison import Comparison, RelativeFigure, Remark, WeakestFigure
from gpudoctor.model.metrics import MetricName
from gpudoctor.model.passport import METRICS, Measurement, format_figure
from gpudoctor.passport.compare import inventory
from gpudoctor.passport.compare.figures import (
    CONDITIONS,
    FEWEST_NODES,
    HOST_BOUND,
    failed,
    share,
    why_unreliable,
)
from gpudoctor.passport.compare.files import Loaded
from gpudoctor.passport.compare.groups import FEWEST_SOUND, Peers, gather

WORST_FIRST = ("failed", "slow", "driver", "missing", "unmeasured", "suspect")
FAR_AHEAD = 1.25  # of the median's speed


class Slow(NamedTuple):
    figure: RelativeFigure
    name: str
    evidence: tuple[str, ...]


def compare_fleet(fleet: Sequence[Loaded], tolerance: float) -> Comparison:
    groups, versions = gather(fleet, tolerance), inventory.driver_versions(fleet)
    certain, unsure = _slow_devices(groups)
    outliers = [*certain, *inventory.odd_drivers(versions)]
    doubts = [*unsure, *inventory.missing_devices(fleet)]
    for peers in groups:
        # A failure stands out only where the route is seen to work on others.
        (outliers if _others_work(peers) else doubts).extend(_failures(peers))
        doubts += [*_unusable_runs(peers), *_far_ahead(peers)]
    return Comparison(
        mode="fleet",
        nodes=tuple(passport.node for passport in fleet),
        outliers=tuple(sorted(outliers, key=_severity_rank)),
        doubts=tuple(sorted(doubts, key=_severity_rank)),
        ranking=tuple(_ranking(groups)),
        groups=tuple(peers.group for peers in groups),
        drivers=inventory.driver_counts(versions),
    )


def _shares(peers: Peers) -> Iterator[tuple[str, Measurement, MetricName, float, float]]:
    """Yield node, measurement, metric, share and least share for each figure that is judged."""
    for name, norm in peers.group.metrics.items():
        for node, measurement in peers.members:
            figure = measurement.metrics.get(name)
            if norm.least_share is not None and figure and figure.method == norm.method:
                speed = share(name, figure.median, norm.median)
                yield node, measurement, name, speed, norm.least_share


def _relative(
    peers: Peers, measurement: Measurement, name: MetricName, speed: float
) -> RelativeFigure:
    value, median = measurement.metrics[name].median, peers.group.metrics[name].median
    return RelativeFigure(
        backend=measurement.backend, metric=name, value=value, median=median, share=round(speed, 4)
    )


def _slow_devices(groups: Sequence[Peers]) -> tuple[list[Remark], list[Remark]]:
    """Find the devices that are slow, and those that only an unreliable run shows as slow."""
    certain: dict[tuple[str, str], list[Slow]] = {}
    unsure: dict[tuple[str, str], list[Slow]] = {}
    for peers in groups:
        for node, measurement, name, speed, least in _shares(peers):
            if speed < least:
                noisy = speed * (1 + measurement.metrics[name].spread) >= least
                doubt = why_unreliable(measurement, name) or (
                    "within its own spread of the limit" if noisy else None
                )
                evidence = (doubt,) if doubt else tuple(_unusual(measurement, peers))
                slow = Slow(_relative(peers, measurement, name, speed), measurement.name, evidence)
                (unsure if doubt else certain).setdefault((node, measurement.device), []).append(
                    slow
                )
    return (
        [_slow(*key, found) for key, found in certain.items()],
        [_slow(*key, found) for key, found in unsure.items() if key not in certain],
    )


def _slow(node: str, device: str, found: Sequence[Slow]) -> Remark:
    figures = sorted((slow.figure for slow in found), key=lambda figure: figure.share)
    worst, kind = figures[0], METRICS[figures[0].metric]
    return Remark(
        kind="slow",
        node=node,
        device=device,
        name=found[0].name,
        summary=f"{kind.label} through {worst.backend} is {format_figure(worst.value)} "
        f"{kind.unit}, against a median of {format_figure(worst.median)}",
        figures=tuple(figures),
        evidence=tuple(dict.fromkeys(line for slow in found for line in slow.evidence)),
    )


def _unusual(measurement: Measurement, peers: Peers) -> Iterator[str]:
    for what, read in CONDITIONS.items():
        own, normal = read(measurement.under_load), peers.conditions[what]
        if own and normal and own != normal:
            yield f"{what}: {own}, where most have {normal}"


def _others_work(peers: Peers) -> bool:
    working = [node for node, measurement in peers.members if not measurement.error]
    most = 2 * len(working) > peers.group.devices
    return peers.group.nodes >= FEWEST_NODES and (most or len(set(working)) >= FEWEST_SOUND)


def _far_ahead(peers: Peers) -> Iterator[Remark]:
    """Report devices too few to set the norm that beat it by far, since the rest may be slow."""
    ahead = {
        (node, measurement.device): (measurement, METRICS[name].label, speed)
        for node, measurement, name, speed, least in _shares(peers)
        if speed > max(FAR_AHEAD, 2 - least) and name not in HOST_BOUND
        if not why_unreliable(measurement, name)
    }
    for (node, _), (measurement, label, speed) in ahead.items():
        text = f"{label} is {speed:.1f} times as fast as on the others, which may all be slow"
        yield Remark(kind="suspect", node=node, **_about(measurement, text))


def _failures(peers: Peers) -> list[Remark]:
    """Report a group's failures: once if all fail alike, or thousands would bury the rest."""
    failures = [
        Remark(kind="failed", node=node, **_about(measurement, measurement.error))
        for node, measurement in peers.members
        if measurement.error and failed(measurement)
    ]
    alike = len({failure.summary for failure in failures}) == 1
    if alike and len(failures) == peers.group.devices and peers.group.nodes >= FEWEST_NODES:
        return [replace(failures[0], node=None, device=None)]
    return failures


def _unusable_runs(peers: Peers) -> Iterator[Remark]:
    for node, measurement in peers.members:
        if measurement.error and not failed(measurement):
            yield Remark(kind="unmeasured", node=node, **_about(measurement, measurement.error))
        if labels := [
            METRICS[name].label for name, metric in measurement.metrics.items() if metric.suspect
        ]:
            text = f"{', '.join(labels)} above the hardware's peak"
            yield Remark(kind="suspect", node=node, **_about(measurement, text))


def _about(measurement: Measurement, text: str) -> dict[str, Any]:
    return {
        "device": measurement.device,
        "name": measurement.name,
        "summary": f"{measurement.backend}: {text}",
    }


def _ranking(groups: Sequence[Peers]) -> list[WeakestFigure]:
    """Rank the nodes by their weakest figure.

    A figure that the host bounds varies so much that it counts only when it is slow.
    """
    weakest: dict[str, WeakestFigure] = {}
    for peers in groups:
        for node, measurement, name, speed, least in _shares(peers):
            weaker = node not in weakest or speed < weakest[node].figure.share
            if (
                weaker
                and (name not in HOST_BOUND or speed < least)
                and not why_unreliable(measurement, name)
            ):
                figure = _relative(peers, measurement, name, speed)
                weakest[node] = WeakestFigure(
                    node=node, device=measurement.device, name=measurement.name, figure=figure
                )
    return sorted(weakest.values(), key=lambda place: (place.figure.share, place.node))


def _severity_rank(remark: Remark) -> tuple[int, float, str]:
    speed = remark.figures[0].share if remark.figures else 0
    return WORST_FIRST.index(remark.kind), speed, remark.node or ""

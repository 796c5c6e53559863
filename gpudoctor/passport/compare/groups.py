"""Like devices, and what is normal for them."""

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple, TypeVar

from gpudoctor.model.comparison import Group, MetricRange
from gpudoctor.model.metrics import MetricName
from gpudoctor.model.passport import KERNELS, METRICS, Measurement
from gpudoctor.passport.compare.figures import (
    CONDITIONS,
    FEWEST_NODES,
    allowance,
    share,
    why_unreliable,
)
from gpudoctor.passport.compare.files import Loaded
from gpudoctor.records.ranking import NOISE_FLOOR

FALSE_ALARMS = 0.001  # the chance that scatter alone takes any of a group's figures past the limit
MOST_SCATTER = 0.3  # a group that scatters more still has its slow cards named
MAD_TO_SIGMA = 1.4826
FEWEST_SOUND = 2  # nodes; one that is far ahead may be a wrong figure

T = TypeVar("T")
Member = tuple[str, Measurement]  # with its node's name


class Peers(NamedTuple):
    group: Group
    members: list[Member]
    conditions: dict[str, str | None]  # the usual ones


def gather(fleet: Iterable[Loaded], tolerance: float) -> list[Peers]:
    alike: dict[object, list[Member]] = {}
    for node, measurements in fleet:
        for measurement in measurements:
            key = (
                measurement.name,
                measurement.cores,
                measurement.backend,
                measurement.stamp.get(KERNELS),
            )
            alike.setdefault(key, []).append((node.name, measurement))
    return [_peers(members, tolerance) for members in alike.values()]


def usual(values: Iterable[T]) -> T | None:
    """Give the commonest value, or None if another is as common."""
    top = Counter(values).most_common(2)
    return top[0][0] if top and not (top[1:] and top[1][1] == top[0][1]) else None


def _peers(members: list[Member], tolerance: float) -> Peers:
    first = members[0][1]
    norms = {name: _norm(members, name, tolerance) for name in METRICS}
    group = Group(
        name=first.name,
        cores=first.cores,
        backend=first.backend,
        kernels=first.stamp.get(KERNELS),
        devices=len(members),
        nodes=len({node for node, _ in members}),
        metrics={name: norm for name, norm in norms.items() if norm},
    )
    readings = [measurement.under_load for _, measurement in members]
    conditions = {
        what: usual(filter(None, map(read, readings))) for what, read in CONDITIONS.items()
    }
    return Peers(group, members, conditions)


def _norm(members: Sequence[Member], name: MetricName, tolerance: float) -> MetricRange | None:
    clean = [
        (node, measurement)
        for node, measurement in members
        if name in measurement.metrics and not why_unreliable(measurement, name)
    ]
    if not clean:
        return None
    methods = Counter(measurement.metrics[name].method for _, measurement in clean)
    method = max(methods, key=lambda each: (methods[each], each or ""))
    clean = [(node, run) for node, run in clean if run.metrics[name].method == method]
    values = sorted(
        (measurement.metrics[name].median for _, measurement in clean),
        reverse=METRICS[name].lower_is_better,
    )
    sound = _sound([(node, run.metrics[name].median) for node, run in clean], name, tolerance)
    # A node has one vote, so that its many slow cards do not outvote the others' few.
    by_node: dict[str, list[float]] = {}
    for node, value in sound:
        by_node.setdefault(node, []).append(value)
    median = statistics.median(map(statistics.median, by_node.values()))
    scatter = _scatter([share(name, value, median) for _, value in sound])
    margin, nodes = max(allowance(name, tolerance), scatter), len({node for node, _ in clean})
    return MetricRange(
        median=median,
        slowest=values[0],
        fastest=values[-1],
        nodes=nodes,
        method=method,
        least_share=round(1 - margin, 4) if nodes >= FEWEST_NODES else None,
    )


def _sound(
    figures: list[tuple[str, float]], name: MetricName, tolerance: float
) -> list[tuple[str, float]]:
    """Leave out the figures behind a gap, if enough nodes show that these devices can do better.

    Or else slow nodes, once they are half the fleet, would set the median and widen the scatter.
    """
    figures = sorted(figures, key=itemgetter(1), reverse=not METRICS[name].lower_is_better)
    enough = max(FEWEST_SOUND, len({node for node, _ in figures}) / 4)
    gap, ahead = allowance(name, max(tolerance, NOISE_FLOOR)), set()
    for count, ((node, faster), (_, slower)) in enumerate(pairwise(figures), 1):
        ahead.add(node)
        if len(ahead) >= enough and share(name, slower, faster) < 1 - gap:
            return figures[:count]
    return figures


def _scatter(shares: Sequence[float]) -> float:
    """Estimate how far below the median a sound card may fall. It grows with the group."""
    sigma = MAD_TO_SIGMA * statistics.median(abs(speed - 1) for speed in shares)
    return min(MOST_SCATTER, -sigma * statistics.NormalDist().inv_cdf(FALSE_ALARMS / len(shares)))

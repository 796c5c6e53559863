"""Taking samples within a time budget, and summing them up."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from gpudoctor.model.metrics import Timer
from gpudoctor.passport.bench.answer import Figure

FEWEST = 3
BUDGET_SECONDS = 0.3
AGREEING = 0.01


def turns(most: int) -> Iterator[int]:
    """Count up to `most`. Stop early if the budget is spent, or no more could move the median."""
    marks = [time.perf_counter()]
    for turn in range(most):
        if turn >= FEWEST and marks[-1] > marks[0] + BUDGET_SECONDS:
            return
        if turn >= FEWEST and _is_settled(sorted(b - a for a, b in pairwise(marks)), most):
            return
        yield turn
        marks.append(time.perf_counter())


def _is_settled(rising: Sequence[float], most: int) -> bool:
    """Once over half of all samples agree, the median is among them whatever the rest would be."""
    ends = zip(rising, rising[most // 2 :], strict=False)
    return any(high < low * (1 + AGREEING) for low, high in ends)


def wall_time(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def figure(
    values: Sequence[float], timer: Timer = "wall", working_set: int | None = None
) -> Figure:
    """Sum up the samples by their median, and their interquartile range as a share of it."""
    low, median, high = statistics.quantiles(values, n=4, method="inclusive")
    return {
        "median": float(f"{median:.6g}"),
        "spread": round((high - low) / median, 5),
        "samples": len(values),
        "timer": timer,
        "working_set_bytes": working_set,
    }


def rate(
    work: float, seconds: Sequence[float], timer: Timer = "wall", working_set: int | None = None
) -> Figure:
    """Billions of bytes, or of operations, a second."""
    return figure([work / span / 1e9 for span in seconds], timer, working_set)

"""What a measuring child answers: plain dictionaries, since it does not import msgspec."""

from typing import NotRequired, TypedDict

from gpudoctor.model.metrics import MetricName, Timer, TuningKind
from gpudoctor.probes.values import Health


class Figure(TypedDict):
    """The fields of `model.Metric` that are measured."""

    median: float
    spread: float
    samples: int
    timer: Timer
    working_set_bytes: int | None
    method: NotRequired[str]
    floor: NotRequired[str | None]


class Measured(TypedDict):
    """The fields of `model.Measurement` that are measured."""

    metrics: dict[MetricName, Figure]
    omitted: dict[MetricName, str]
    workgroup_sizes: dict[TuningKind, int]
    under_load: Health | None
    disturbed: str | None

"""What `passport compare` answers."""

from datetime import datetime
from typing import Literal

from gpudoctor.model.backends import Backend
from gpudoctor.model.metrics import SavedMetricName
from gpudoctor.model.value import SCHEMA, Value


class Node(Value, frozen=True, kw_only=True):
    """One passport."""

    name: str  # its host; or its file, where hosts repeat
    path: str
    host: str | None = None
    machine: str | None = None
    date: datetime | None = None  # of its newest measurement
    cards: dict[str, str] = {}  # each GPU's number and address by its id, if the passport has them


class Unreadable(Value, frozen=True, kw_only=True):
    path: str
    reason: str


class MetricRange(Value, frozen=True, kw_only=True):
    """One metric across a group, from its undisturbed figures."""

    median: float
    slowest: float
    fastest: float
    nodes: int
    method: str | None = None  # the commonest; a figure by another is not judged
    least_share: float | None  # below it a figure is slow; None with too few nodes to say


class Group(Value, frozen=True, kw_only=True):
    """Devices of one name, measured through one backend with the same kernels."""

    name: str
    cores: int | None = None  # of a CPU or a software driver
    backend: Backend
    kernels: str | None
    devices: int
    nodes: int
    metrics: dict[SavedMetricName, MetricRange]


class RelativeFigure(Value, frozen=True, kw_only=True):
    """One figure beside its group's median."""

    backend: Backend
    metric: SavedMetricName
    value: float
    median: float
    share: float  # of the median's speed, so a longer time is a smaller share


class Remark(Value, frozen=True, kw_only=True):
    """Something about one device, or about all of that name on one node, or on every node."""

    kind: Literal["failed", "slow", "driver", "missing", "unmeasured", "suspect"]
    node: str | None = None
    device: str | None = None
    name: str | None = None
    summary: str
    figures: tuple[RelativeFigure, ...] = ()  # the slowest first
    evidence: tuple[str, ...] = ()


class WeakestFigure(Value, frozen=True, kw_only=True):
    """A node's weakest figure."""

    node: str
    device: str
    name: str
    figure: RelativeFigure


class Change(Value, frozen=True, kw_only=True):
    """One difference between two passports. None stands for what was not there."""

    device: str
    name: str
    backend: Backend | None = None
    what: str  # a metric's name, or device, route, driver, kernel, link, throttling, ...
    before: float | str | None
    after: float | str | None
    share: float | None = None  # of a figure: its speed after, over its speed before
    doubt: str | None = None  # why the difference may not be the device's
    regression: bool = False


class Comparison(Value, frozen=True, kw_only=True):
    schema: int = SCHEMA
    kind: Literal["comparison"] = "comparison"
    version: str | None = None
    mode: Literal["pair", "fleet"]
    nodes: tuple[Node, ...]
    unreadable: tuple[Unreadable, ...] = ()
    # Of a pair:
    same_machine: bool | None = None
    changes: tuple[Change, ...] = ()
    warnings: tuple[str, ...] = ()  # about the files' order
    # Of a fleet:
    outliers: tuple[Remark, ...] = ()  # the gravest first
    doubts: tuple[Remark, ...] = ()  # what may be a fault, but the passports cannot tell
    ranking: tuple[WeakestFigure, ...] = ()  # the weakest first
    groups: tuple[Group, ...] = ()
    drivers: dict[str, dict[str, int]] = {}  # for each device name, the nodes with each version

    @property
    def fails(self) -> bool:
        return bool(self.outliers) or any(change.regression for change in self.changes)

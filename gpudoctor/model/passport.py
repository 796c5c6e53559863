"""The measurements of one machine."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, field

from gpudoctor.model.backends import WGPU_BACKENDS, Backend
from gpudoctor.model.device import DeviceType, Health
from gpudoctor.model.metrics import (
    HOST_BUFFER,
    TENSOR_METRICS,
    TRANSFERS,
    MetricName,
    SavedMetricName,
    SavedTuningKind,
    Timer,
)
from gpudoctor.model.probe import Probe, Stamp
from gpudoctor.model.race import Race
from gpudoctor.model.topology import CopyOutcome
from gpudoctor.model.value import SCHEMA, NonNegative, Positive, Value

Workload = Literal[
    "llm", "compute", "transfer", "latency",
    "tensor-f16", "tensor-bf16", "tensor-tf32", "tensor-fp8", "tensor-int8",
]  # fmt: skip
# The metric that ranks routes for each workload.
WORKLOADS: dict[Workload, MetricName] = {
    "llm": "gemv_gbps",
    "compute": "fp32_gflops",
    "transfer": "upload_gbps",
    "latency": "dispatch_us",
    "tensor-f16": "tensor_f16_gflops",
    "tensor-bf16": "tensor_bf16_gflops",
    "tensor-tf32": "tensor_tf32_gflops",
    "tensor-fp8": "tensor_fp8_gflops",
    "tensor-int8": "tensor_int8_gops",
}


KERNELS = "gpudoctor kernels"  # in a stamp, what was run; other kernels give other figures
UNITS = "compute units"  # in a partition's stamp: it keeps its id when the card is divided anew
# Each of today's methods for these has a name. A figure with none is measured again.
NAMED_METHODS: tuple[MetricName, ...] = ("tensor_f16_gflops",)


class MetricInfo(Value, frozen=True):
    """How a metric is shown and compared."""

    label: str
    unit: str
    lower_is_better: bool = False


METRICS: dict[MetricName, MetricInfo] = {
    "bandwidth_gbps": MetricInfo("memory bandwidth", "GB/s"),
    "gemv_gbps": MetricInfo("matrix-vector", "GB/s"),
    "fp32_gflops": MetricInfo("fp32", "GFLOP/s"),
    "fp16_gflops": MetricInfo("fp16", "GFLOP/s"),
    "fp64_gflops": MetricInfo("fp64", "GFLOP/s"),
    "tensor_f16_gflops": MetricInfo("tensor f16", "GFLOP/s"),
    "tensor_bf16_gflops": MetricInfo("tensor bf16", "GFLOP/s"),
    "tensor_tf32_gflops": MetricInfo("tensor tf32", "GFLOP/s"),
    "tensor_fp8_gflops": MetricInfo("tensor fp8", "GFLOP/s"),
    "tensor_int8_gops": MetricInfo("tensor int8", "GOP/s"),
    "upload_gbps": MetricInfo("upload", "GB/s"),
    "download_gbps": MetricInfo("download", "GB/s"),
    "dispatch_us": MetricInfo("dispatch", "us", lower_is_better=True),
    "memory_latency_ns": MetricInfo("memory latency", "ns", lower_is_better=True),
}


def format_figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Metric(Value, frozen=True, kw_only=True):
    median: Positive
    spread: NonNegative  # the samples' interquartile range, as a share of the median
    samples: int | None = None
    timer: Timer | None = None
    working_set_bytes: int | None = None
    method: str | None = None  # where there are several; another's figure says nothing of a change
    floor: str | None = None  # a faster instruction that the device has, and that was not used
    peak: Positive | None = None  # the hardware's theoretical limit, in the same unit
    suspect: bool = False  # above that limit
    rated: bool = False  # the peak is a datasheet's or a nominal clock's, which a card may pass
    reach: Annotated[float, Meta(gt=0, le=1)] = 1.0  # the share of the peak that is surely there
    previous: Positive | None = None  # the last undisturbed median before this one
    date: Annotated[datetime, Meta(tz=True)] | None = None  # if a quick run kept it from before


class Measurement(Value, frozen=True, kw_only=True):
    """One route, under one set of drivers. With an `error` it has no metrics."""

    device: str
    backend: Backend
    name: str = ""
    card: str | None = None  # its number and address at the time, as "GPU 3 (0000:41:00.0)"
    type: DeviceType = "other"
    driver: str | None = None
    cores: int | None = None  # that the CPU, or a software driver, was given
    date: Annotated[datetime, Meta(tz=True)]
    error: str | None = None
    transient: bool = False  # the error may pass, as a full or busy GPU's does
    no_compiler: bool = False  # the error is a run-time compiler's, and says nothing of the route
    passed_trial: bool | None = None  # with an error: a small computation worked all the same
    later_error: str | None = None  # how a later run hung, which left these figures in place
    quick: bool = False
    disturbed: str | None = None  # what competed with the run
    metrics: dict[SavedMetricName, Metric] = {}
    omitted: dict[SavedMetricName, str] = {}  # optional metrics that the driver refused, and why
    workgroup_sizes: dict[SavedTuningKind, int] = {}  # the fastest of each, from --tune
    under_load: Health | None = None
    stamp: Stamp = {}

    @property
    def key(self) -> tuple[str, Backend]:
        return self.device, self.backend

    @property
    def method(self) -> str:
        """The figures of one route can be held against each other only where this is equal."""
        return " on ".join(self.stamp[name] for name in (KERNELS, UNITS) if name in self.stamp)

    def method_of(self, name: MetricName) -> str:
        """The same for one of its figures."""
        return " by ".join(filter(None, (self.method, self.metrics[name].method)))

    @property
    def outdated(self) -> list[MetricName]:
        """The metrics that an earlier release understated, or left out of a full run."""
        named = (*NAMED_METHODS, *(self.staged if self.type != "software" else ()))
        understated = [n for n in named if n in self.metrics and not self.metrics[n].method]
        is_full = self.backend == "cuda" and "dispatch_us" in self.metrics
        known = {*self.metrics, *self.omitted}
        return understated + [n for n in TENSOR_METRICS.values() if is_full and n not in known]

    @property
    def staged(self) -> list[MetricName]:
        """The transfers whose time includes wgpu's copy on the host, as all of 0.1.0's do."""
        names = TRANSFERS if self.backend in WGPU_BACKENDS else ()
        return [n for n in names if n in self.metrics and self.metrics[n].method != HOST_BUFFER]

    @property
    def sound(self) -> bool:
        """Whether its figures may decide anything."""
        return not (self.error or self.disturbed)

    @property
    def failed(self) -> bool:
        """Whether the route itself failed, and was not just full, busy or interrupted."""
        return bool(self.error) and not self.transient

    @property
    def hung(self) -> bool:
        """Whether it gave no answer in time. That is tried again, but no busy GPU explains it."""
        return "timed out" in (self.error or "") and not self.no_compiler


class Best(Value, frozen=True, kw_only=True):
    """The best sound figure that a card has given by one method, under any driver."""

    device: str
    backend: Backend
    metric: SavedMetricName
    method: str = ""
    median: Positive
    date: Annotated[datetime, Meta(tz=True)] | None = None


class PeerRate(Value, frozen=True, kw_only=True):
    """How fast one GPU copies straight to another. With an `error` it has no figure."""

    source: str = field(name="from")
    target: str = field(name="to")
    bandwidth_gbps: Positive | None = None
    error: str | None = None
    outcome: CopyOutcome
    backend: Backend
    date: Annotated[datetime, Meta(tz=True)]
    stamp: Stamp = {}

    @property
    def pair(self) -> tuple[str, str]:
        return self.source, self.target

    @property
    def failed(self) -> bool:
        return self.outcome not in ("ok", "no-access", "not-tested")


class CachedProbe(Value, frozen=True, kw_only=True):
    """A slow probe's answer, good for as long as `stamp` still describes the machine."""

    stamp: str
    probe: Probe


class Passport(Value, frozen=True, kw_only=True):
    schema: int = SCHEMA
    kind: Literal["passport"] = "passport"
    version: str | None = None  # of the gpudoctor that last wrote it
    machine: str | None = None  # a fingerprint of the hardware
    host: str | None = None  # only a label: containers change it
    measurements: tuple[Measurement, ...] = ()
    bests: tuple[Best, ...] = ()
    races: tuple[Race, ...] = ()
    peers: tuple[PeerRate, ...] = ()
    listings: tuple[CachedProbe, ...] = ()


class Stale(Value, frozen=True, kw_only=True):
    measurement: Measurement
    why: str


class PassportStatus(Value, frozen=True, kw_only=True):
    """What the stored passport says of the routes that are visible now."""

    path: str | None = None
    problem: str | None = None  # why the file as a whole cannot be used
    current: tuple[Measurement, ...] = ()
    stale: tuple[Stale, ...] = ()
    bests: tuple[Best, ...] = ()
    races: tuple[Race, ...] = ()  # all that are stored, current or not

    def of(self, device: str, backend: Backend) -> Measurement | None:
        return next(
            (measurement for measurement in self.current if measurement.key == (device, backend)),
            None,
        )


class PassportOptions(Value, frozen=True, kw_only=True):
    """What to measure, show or clear, and what to pin for."""

    device: str | None = None  # an id, index, UUID or part of a name
    backends: tuple[Backend, ...] | None = None
    program: str | None = None  # only the backends that it can use
    allow_software: bool = False
    refresh: bool = False
    quick: bool = False
    tune: bool = False
    workload: Workload = "llm"
    model_size_bytes: int | None = None

    @property
    def is_whole(self) -> bool:
        """Whether no option leaves out a device or a backend."""
        return self.device is None and self.backends is None and self.program is None


class DecodeLimit(Value, frozen=True, kw_only=True):
    """A dense model reads every weight for each token, so it decodes no faster than this."""

    device: str
    backend: Backend
    model_size_bytes: int
    tokens_per_second: float
    fits: bool | None  # in the device's whole memory


class Pin(Value, frozen=True, kw_only=True):
    device: str
    backend: Backend
    reason: str


class PassportReport(Value, frozen=True, kw_only=True):
    """What `passport` answers. It also reads back as a `Passport`."""

    schema: int = SCHEMA
    kind: Literal["passport"] = "passport"
    version: str | None = None
    machine: str | None = None
    host: str | None = None
    path: str | None
    pin: Pin | None
    measured: bool  # whether this run measured anything
    measurements: tuple[Measurement, ...]
    stale: tuple[Stale, ...] = ()
    bests: tuple[Best, ...] = ()
    races: tuple[Race, ...] = ()  # those that are stored
    peers: tuple[PeerRate, ...] = ()
    race: Race | None = None  # the one that this run held, or was asked to show
    bounds: tuple[DecodeLimit, ...] = ()
    # With --check: why the passport is missing, stale or disturbed.
    problems: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

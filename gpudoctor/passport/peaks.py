"""A device's theoretical limits, where its driver gives what is needed to work them out."""

import re

from msgspec import field
from msgspec.structs import replace

from gpudoctor.data import load_table
from gpudoctor.model.device import Device
from gpudoctor.model.metrics import TENSOR_METRICS, MetricName, TensorType
from gpudoctor.model.passport import Metric
from gpudoctor.model.value import Value
from gpudoctor.passport.precisions import ARITHMETIC_METRICS, Precision
from gpudoctor.passport.rated_peaks import rated_peaks

# Clocks are reported in whole MHz and timers drift; a figure within this of its peak is sound.
ROUNDING = 1.005
# A card may boost or be overclocked well past its rating, though not this far.
PAST_RATING = 1.5


class MultiplyAdds(Value, frozen=True, kw_only=True):
    source: str
    by_compute_class: dict[str, dict[Precision, int]]


class TensorRow(Value, frozen=True, kw_only=True):
    compute_class: str = field(name="class")
    name: str  # a pattern
    rates: dict[TensorType, int]


class TensorCores(Value, frozen=True, kw_only=True):
    source: str
    rows: tuple[TensorRow, ...]


class LaneRates(Value, frozen=True, kw_only=True):
    source: str
    by_generation: dict[str, float]  # TOML's keys are text


class PeakTable(Value, frozen=True, kw_only=True):
    multiply_adds: MultiplyAdds
    tensor_cores: TensorCores
    pcie_lane_gbps: LaneRates


def with_peaks(device: Device, metrics: dict[MetricName, Metric]) -> dict[MetricName, Metric]:
    """Give each figure its peak. A figure above it is marked, and stays as it was measured."""
    limits, ratings = peaks(device), rated_peaks(device)

    def with_peak(name: MetricName, metric: Metric) -> Metric:
        if peak := limits.get(name):
            return replace(metric, peak=peak, suspect=metric.median > peak * ROUNDING)
        if rated := ratings.get(name):
            suspect = metric.median > rated.peak * PAST_RATING
            return replace(metric, peak=rated.peak, suspect=suspect, rated=True, reach=rated.reach)
        return metric

    return {name: with_peak(name, metric) for name, metric in metrics.items()}


def peaks(device: Device) -> dict[MetricName, float]:
    """The limit of each metric that can be worked out, in that metric's unit."""
    table = load_table("peaks", PeakTable)
    health, cuda = device.health, device.route("cuda")
    found: dict[MetricName, float] = {}
    # NVML's maximum, not CUDA's nominal clock: GeForce cards boost past the nominal one.
    if health.clock_max_mhz and device.compute_units:
        cycles = device.compute_units * health.clock_max_mhz / 1000
        per_clock = table.multiply_adds.by_compute_class.get(device.compute_class or "", {})
        for precision, count in per_clock.items():
            found[ARITHMETIC_METRICS[precision]] = 2 * count * cycles
        for row in table.tensor_cores.rows:
            if row.compute_class == device.compute_class and re.search(row.name, device.name):
                found |= {TENSOR_METRICS[kind]: 2 * n * cycles for kind, n in row.rates.items()}
    bus_bits = cuda and cuda.native.get("GLOBAL_MEMORY_BUS_WIDTH")
    if isinstance(bus_bits, int) and health.memory_clock_max_mhz:
        both_edges = 2 * health.memory_clock_max_mhz / 1000
        found["bandwidth_gbps"] = found["gemv_gbps"] = both_edges * bus_bits / 8
    # Grace Hopper's data goes over NVLink, beside a PCIe link of one lane.
    lane_gbps = table.pcie_lane_gbps.by_generation.get(str(health.link_generation_max))
    lanes = health.link_width_max or 0
    if lane_gbps and device.type == "discrete" and lanes > 1:
        found["upload_gbps"] = found["download_gbps"] = lane_gbps * lanes
    return {name: round(peak, 1) for name, peak in found.items() if peak}

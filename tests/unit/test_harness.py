"""The harness's arithmetic, on an invented engine, and the kernels' references."""

import itertools
import time
from unittest import mock

import numpy as np
import pytest

from gpudoctor.compute import reference
from gpudoctor.compute.engines.base import Kernel
from gpudoctor.compute.sensors import Sensors
from gpudoctor.compute.smoke import accumulated
from gpudoctor.isolation.channel import Failed
from gpudoctor.passport.bench import samples, worker
from gpudoctor.passport.bench.harness import Bench, Job, trusted
from gpudoctor.passport.bench.metrics import Method


class SlowEngine:
    """Takes `seconds` for each workgroup, on a clock of its own."""

    max_buffer_bytes, max_group = 1 << 30, 256

    def __init__(self, seconds, launch=1e-4):
        self.launch = launch
        self.seconds, self.now, self.dispatches = seconds, 0.0, []

    def buffer(self, size):
        return size

    def bind(self, kernel, groups, buffers, params):
        return groups

    def run(self, groups):
        self.run_timed(groups, 1)

    def run_timed(self, groups, repeats):
        self.last = groups * self.seconds * repeats
        self.dispatches.append(self.last)
        self.now += self.last + self.launch

    def elapsed(self):
        return self.last

    def compile(self, kernels, unroll):
        if any(kernel.scalar == "f64" or kernel.group > 256 for kernel in kernels):
            raise Failed("too many\n  registers")


@pytest.mark.parametrize("launch", [1e-4, 0.012])
@pytest.mark.parametrize("seconds", [1e-7, 1e-6, 1e-4, 1e-2])
def test_dispatches_stay_short_and_the_rate_is_right_at_any_speed(monkeypatch, seconds, launch):
    engine = SlowEngine(seconds, launch)
    monkeypatch.setattr(time, "perf_counter", lambda: engine.now)
    bench = Bench(engine, 32 << 20, samples=7)
    bench.allocate()
    timing = bench.time(Job(bench.kernel("fma"), 1 << 20, ()), 4)
    assert max(engine.dispatches) < 0.1
    assert timing.timer == "device"
    assert timing.seconds == pytest.approx([seconds] * len(timing.seconds))


def test_a_refused_optional_kernel_costs_only_its_metric():
    bench = Bench(SlowEngine(1), 1 << 20, samples=3)
    methods = {f"fp{n}_gflops": Method(None, bench.kernel("fma", f"f{n}")) for n in (16, 32, 64)}
    assert worker._compile(bench, methods, 8) == {"fp64_gflops": "too many registers"}
    sweep = [Method(lambda *_: {"median": 1.0}, Kernel("copy", size)) for size in (256, 512)]
    assert list(worker._speeds(bench, sweep, 8)) == [(1.0, 256)]


def test_tuning_keeps_the_fastest_size_of_each_kind_that_the_device_allows(monkeypatch):
    def fastest_at(size):
        return lambda _, kernel: {"median": -abs(kernel.group - size)}

    engine = SlowEngine(1e-6)
    engine.lanes = {"f32": 1}
    for name, size in {"bandwidth": 64, "gemv": 1024, "matmul": 16, "fma": 256}.items():
        monkeypatch.setattr(worker.metrics, name, fastest_at(size))
    for name in ("note", "wait_for_turn", "Sensors", "Rivals"):
        monkeypatch.setattr(worker, name, mock.MagicMock())
    measured = worker.measure(
        None, engine, {"type": "software"}, 1 << 20, 0, quick=True, tune=True, main=1
    )
    sizes = {"element_wise": 64, "reduction": 256, "matrix_multiply": 16}
    assert measured["workgroup_sizes"] == sizes


@pytest.mark.parametrize(
    ("device", "timer"),
    [(0.95, "device"), (0.95 / 40, "wall"), (0.95 * 40, "wall"), (0, "wall"), (None, "wall")],
)
def test_a_timer_with_a_wrong_period_gives_way_to_the_wall_clock(device, timer):
    assert trusted([(device, 1.0)] * 3) == ([device if timer == "device" else 1.0] * 3, timer)


def test_a_figure_is_the_median_and_the_interquartile_share():
    figure = samples.rate(1e9, [1 / rate for rate in (10, 90, 100, 110, 500)])
    assert (figure["median"], figure["spread"], figure["samples"]) == (100, 0.2, 5)


@pytest.mark.parametrize(
    ("most", "seconds", "taken"),
    [
        (7, [0.01], 4),
        (5, [0.01], 3),
        (7, [0.01, 0.0102, 0.0104], 7),
        (7, [0.01, 0.02, *[0.01] * 5], 5),
        (7, [0.2, 0.3], 3),
    ],
)
def test_sampling_ends_early_only_if_the_median_is_settled_or_the_time_is_spent(
    monkeypatch, most, seconds, taken
):
    clock = itertools.accumulate(itertools.cycle(seconds))
    monkeypatch.setattr(samples, "time", mock.Mock(perf_counter=lambda: next(clock)))
    assert len(list(samples.turns(most))) == taken


@pytest.mark.parametrize(
    ("now", "full"), [((1980, 2619), True), ((345, 2619), False), ((1980, 405), False)]
)
def test_only_a_card_at_its_highest_clocks_needs_no_warming_up(now, full):
    clocks = {"ClockInfo": now, "MaxClockInfo": (1980, 2619)}
    api = mock.Mock(NVML_CLOCK_SM=0, NVML_CLOCK_MEM=1)
    sensors = Sensors(None, {"vendor_id": None})
    assert not sensors.is_at_full_clocks()
    sensors.card = mock.Mock(api=api, get=lambda fact, _, kind: clocks[fact][kind]), None
    assert sensors.is_at_full_clocks() == full


def test_the_inputs_are_finite_and_do_not_repeat():
    words = reference.filled(np.arange(1 << 16), 7)
    magnitudes = np.abs(reference.floats(words))
    assert magnitudes.min() >= 1 / 8 and magnitudes.max() < 2
    assert len(set(words.tolist())) > 65_000


def test_nan_is_never_right():
    with pytest.raises(reference.WrongResult):
        reference.expect("it", [np.nan], [1.0], np.inf)


def test_the_reference_counts_launches():
    assert accumulated([2], [5], launches=1) == [11]
    assert accumulated([2], [5], launches=3) == [(11 * 3 + 5) * 3 + 5]

"""Ranking, peaks, merging and doctor's speed checks. The machines' figures are invented."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gpudoctor.doctor.judge import judge
from gpudoctor.model.device import Health
from gpudoctor.model.metrics import TENSOR_METRICS
from gpudoctor.model.passport import (
    KERNELS,
    Measurement,
    Metric,
    Passport,
    PassportOptions,
    PassportStatus,
)
from gpudoctor.passport.measure import RunSettings, _batches, buffer_bytes, measure_routes
from gpudoctor.passport.peaks import peaks, with_peaks
from gpudoctor.records import history
from gpudoctor.records.best import bests
from gpudoctor.records.ranking import figure_of, rank
from tests import machines

H100 = machines.load("h100")
GPU, CPU = H100.gpus[0], H100.device("cpu")
GIB = 1 << 30


def measured(backend, device=GPU, *, spread=0.0, disturbed=None, **medians):
    return Measurement(
        device=device.id,
        backend=backend,
        name=device.name,
        date=datetime(2026, 1, 1, tzinfo=UTC),
        disturbed=disturbed,
        metrics={name: Metric(median=value, spread=spread) for name, value in medians.items()},
    )


def best(*measurements, workload="llm", snapshot=H100):
    ready = [(device, route) for device, route in snapshot.routes() if route.usable()]
    return rank(ready, PassportStatus(current=measurements), workload, snapshot.platform)[0]


@pytest.mark.parametrize(
    ("workload", "winner"),
    [("llm", "vulkan"), ("compute", "opencl"), ("transfer", "cuda"), ("latency", "gl")],
)
def test_each_workload_ranks_by_its_own_metric(workload, winner):
    level = {"gemv_gbps": 10, "fp32_gflops": 10, "upload_gbps": 10, "dispatch_us": 10}
    better = {
        "vulkan": {"gemv_gbps": 20},
        "opencl": {"fp32_gflops": 20},
        "cuda": {"upload_gbps": 20},
        "gl": {"dispatch_us": 5},
    }
    figures = [measured(backend, **level | change) for backend, change in better.items()]
    assert best(*figures, workload=workload).route.backend == winner


@given(st.lists(st.floats(0.99, 1.01), min_size=3, max_size=3))
def test_noise_does_not_flip_the_pin(noise):
    pairs = zip(("cuda", "vulkan", "opencl"), noise, strict=True)
    winner = best(*(measured(backend, gemv_gbps=3000 * n) for backend, n in pairs))
    assert winner.route.backend == "cuda" and winner.reason.startswith("tied")


@pytest.mark.parametrize(("spread", "slower", "winner"), [
    (0, 0.95, "vulkan"), (0.04, 0.95, "cuda"), (5, 0.8, "vulkan")
])  # fmt: skip
def test_the_spread_widens_a_tie_up_to_a_limit(spread, slower, winner):
    cuda = measured("cuda", gemv_gbps=100 * slower, spread=spread)
    assert best(cuda, measured("vulkan", gemv_gbps=100, spread=spread)).route.backend == winner


def test_a_faster_cpu_does_not_beat_a_gpu():
    figures = measured("cpu", CPU, gemv_gbps=100), measured("vulkan", gemv_gbps=1)
    assert best(*figures).route.backend == "vulkan"


def test_an_integrated_gpus_figures_do_not_outrank_a_discrete_one_that_has_none():
    small = replace(GPU, id="small", type="integrated", routes=(replace(GPU.route("vulkan")),))
    laptop, figures = replace(H100, devices=(small, GPU)), measured("vulkan", small, gemv_gbps=50)
    assert best(figures, snapshot=laptop).device is GPU
    assert best(figures, measured("gl", gemv_gbps=5), snapshot=laptop).device is small


def test_hip_ranks_as_its_devices_best_route():
    gpu = replace(GPU, routes=(replace(GPU.route("cuda"), backend="hip"), GPU.route("vulkan")))
    winner = best(measured("vulkan", gemv_gbps=900), snapshot=replace(H100, devices=(gpu,)))
    assert winner.route.backend == "hip"
    assert "as measured through vulkan" in winner.reason


def test_peaks_match_the_h100s_datasheet():
    datasheet = {"bandwidth_gbps": 3350, "fp32_gflops": 67_000, "fp64_gflops": 33_500}
    assert {name: peaks(GPU)[name] for name in datasheet} == pytest.approx(datasheet, rel=0.005)
    assert peaks(GPU)["upload_gbps"] == 63.0
    assert peaks(replace(GPU, health=Health())) == {}


@pytest.mark.parametrize(
    ("name", "compute_class", "units", "mhz", "tera"),
    [
        ("Tesla V100-SXM2-16GB", "sm_70", 80, 1530, {"f16": 125}),
        ("Tesla T4", "sm_75", 40, 1590, {"f16": 65, "int8": 130}),
        ("NVIDIA GeForce GTX 1660", "sm_75", 22, 1785, {}),
        ("NVIDIA A100-SXM4-40GB", "sm_80", 108, 1410, {"f16": 312, "tf32": 156, "int8": 624}),
        ("NVIDIA GeForce RTX 3090", "sm_86", 82, 1695, {"bf16": 71, "tf32": 35.6, "int8": 284}),
        ("NVIDIA RTX A6000", "sm_86", 84, 1800, {"f16": 154.8, "int8": 309.7}),
        ("NVIDIA A10G", "sm_86", 80, 1710, {}),
        ("NVIDIA GeForce RTX 4090", "sm_89", 128, 2520, {"f16": 165.2, "fp8": 330.3}),
        ("NVIDIA L40S", "sm_89", 142, 2490, {"f16": 362, "fp8": 724}),
        ("NVIDIA L40", "sm_89", 142, 2490, {}),
        ("NVIDIA H100 80GB HBM3", "sm_90", 132, 1830, {"bf16": 989, "tf32": 495, "fp8": 1979}),
        ("NVIDIA H20", "sm_90", 78, 1980, {}),
        ("NVIDIA GeForce RTX 5090", "sm_120", 170, 2407, {"f16": 209.5, "int8": 838}),
    ],
)
def test_tensor_peaks_match_the_datasheets(name, compute_class, units, mhz, tera):
    facts = {"name": name, "compute_class": compute_class, "compute_units": units}
    found = peaks(replace(GPU, **facts, health=Health(clock_max_mhz=mhz)))
    assert {k: found[TENSOR_METRICS[k]] / 1000 for k in tera} == pytest.approx(tera, rel=0.005)
    assert ("tensor_f16_gflops" in found) == bool(tera)


def by_wgmma(run):
    return replace(run, metrics={n: replace(m, method="wgmma") for n, m in run.metrics.items()})


@pytest.mark.parametrize("kind", TENSOR_METRICS)
def test_a_tensor_workload_goes_to_the_route_that_has_the_figure(kind):
    figures = (
        measured("cuda", gemv_gbps=1),
        by_wgmma(measured("opencl", **{TENSOR_METRICS[kind]: 9})),
    )
    assert best(*figures, workload=f"tensor-{kind}").route.backend == "opencl"


def test_a_tensor_figure_by_the_older_method_ranks_only_among_its_like():
    old, other = measured("cuda", tensor_f16_gflops=655), measured("vulkan", tensor_f16_gflops=900)
    assert best(old, other, workload="tensor-f16").route.backend == "vulkan"
    first = best(old, by_wgmma(other), workload="tensor-f16")
    assert first.route.backend == "cuda" and "was measured by an older method" in first.reason


def test_a_figure_by_another_method_is_neither_the_previous_nor_the_best():
    old = measured("cuda", tensor_f16_gflops=655)
    new = by_wgmma(measured("cuda", tensor_f16_gflops=900))
    assert (old.outdated, new.outdated) == (["tensor_f16_gflops"], [])
    assert accept(new, old)[0] == [new]
    assert [one.median for one in bests((), [old, new])] == [655, 900]


def test_a_figure_above_its_peak_is_marked_and_not_clamped():
    figures = with_peaks(GPU, measured("cuda", bandwidth_gbps=4000, gemv_gbps=3000).metrics)
    assert [(one.median, one.suspect) for one in figures.values()] == [(4000, True), (3000, False)]


@given(st.integers(600 << 20, 200 * GIB))
def test_a_run_holds_a_quarter_of_free_memory_at_most(free):
    gpu = replace(GPU, memory_free_bytes=free)
    for batch in _batches([(gpu, route) for route in gpu.routes], H100):
        assert len(batch) * 2 * buffer_bytes(gpu, H100) <= free / 4


def test_a_skipped_gpu_names_the_memory_that_is_short():
    shared = replace(GPU, type="integrated", memory_free_bytes=None)
    snapshot = replace(H100, devices=(shared, replace(CPU, memory_free_bytes=300 << 20)))
    run = RunSettings(None, snapshot, PassportOptions(), 1, {})
    (one,) = measure_routes(run, [(shared, shared.routes[0])], lambda *_: None)
    assert "(300 MiB free)" in one.error


def accept(new, old):
    return history.accept([new], [old])


def test_a_disturbed_run_does_not_replace_a_clean_one():
    clean, spoiled = measured("cuda", gemv_gbps=100), measured("cuda", gemv_gbps=9, disturbed="x")
    assert accept(spoiled, clean) == ([], [f"kept the earlier figures of cuda on {GPU.name}: x"])
    assert accept(clean, spoiled) == ([clean], [])


def test_a_quick_run_keeps_the_other_figures_and_remembers_the_last():
    full = measured("cuda", gemv_gbps=100, upload_gbps=50)
    ((merged,), _) = accept(replace(measured("cuda", gemv_gbps=90), quick=True), full)
    assert (merged.quick, merged.metrics["upload_gbps"].median) == (False, 50)
    assert [one.date for one in merged.metrics.values()] == [None, full.date]
    assert (merged.metrics["gemv_gbps"].median, merged.metrics["gemv_gbps"].previous) == (90, 100)


def test_a_quick_run_keeps_what_the_driver_refused_and_a_full_one_does_not():
    full = replace(measured("cuda", fp64_gflops=1), omitted={"fp16_gflops": "refused"})
    again = measured("cuda", fp16_gflops=2)
    assert accept(replace(again, quick=True), full)[0][0].omitted == full.omitted
    assert accept(again, full)[0] == [again]


def test_a_full_gpu_does_not_replace_even_disturbed_figures():
    full = replace(measured("cuda"), error="out of memory", transient=True)
    assert accept(full, measured("cuda", gemv_gbps=9, disturbed="x"))[0] == []


@pytest.mark.parametrize(
    ("between", "previous"),
    [
        ({}, 9),
        ({"disturbed": "x"}, 100),
        ({"metrics": {}, "error": "out of memory", "transient": True}, 100),
        ({"metrics": {"gemv_gbps": Metric(median=9e9, spread=0, suspect=True)}}, 100),
    ],
)
def test_the_last_trusted_figure_is_remembered_across_an_upgrade(between, previous):
    passport = Passport(measurements=(measured("cuda", gemv_gbps=100),))
    upgraded = replace(measured("cuda", gemv_gbps=9), stamp={"driver": "new"})
    for run in (replace(upgraded, **between), upgraded):
        passport = history.merge(passport, history.accept([run], passport.measurements)[0], [])
    assert passport.measurements[-1].metrics["gemv_gbps"].previous == previous


def test_a_figure_of_other_kernels_is_not_remembered():
    new = replace(measured("cuda", gemv_gbps=9), stamp={KERNELS: "new"})
    assert accept(new, measured("cuda", gemv_gbps=100))[0] == [new]


def test_a_host_and_its_containers_keep_their_own_figures():
    passport = Passport()
    for driver in "ABCDBE":
        passport = history.merge(
            passport, [replace(measured("cuda"), stamp={"driver": driver})], []
        )
    assert [one.stamp["driver"] for one in passport.measurements] == list("CDBE")


def speed_findings(*measurements):
    snapshot = replace(H100, standing=PassportStatus(current=measurements))
    return {one.id: one for one in judge(snapshot).findings if one.link == "speed"}


def fp32(backend, median, previous=None, **more):
    metric = Metric(median=median, spread=0, peak=66_908, previous=previous)
    return replace(measured(backend), metrics={"fp32_gflops": metric}, **more)


def test_doctor_names_a_gpu_far_below_its_peak():
    load = Health(clock_mhz=345, clock_max_mhz=1980, throttles=("hardware slowdown",))
    found = speed_findings(fp32("cuda", 11_500, 66_000, under_load=load))
    assert list(found) == ["gpu-far-below-peak"]
    assert "17% of its peak" in found["gpu-far-below-peak"].evidence[0]
    assert "345 of 1980 MHz, throttled" in found["gpu-far-below-peak"].evidence[1]


def test_doctor_names_a_gpu_below_its_last_passport():
    found = speed_findings(fp32("cuda", 45_000, 66_000))
    assert "down from 66,000" in found["gpu-slower-than-before"].evidence[0]


@pytest.mark.parametrize(
    "figures",
    [
        [fp32("cuda", 60_000, 66_000)],
        [fp32("cuda", 9_000, 66_000, disturbed="busy")],
        [fp32("cuda", 66_000), fp32("gl", 9_000, 66_000)],
    ],
)
def test_noise_a_busy_gpu_and_one_slow_route_stay_quiet(figures):
    assert speed_findings(*figures) == {}


def test_a_tensor_workload_that_no_route_has_a_figure_for_says_so():
    first = best(measured("cuda", gemv_gbps=1), workload="tensor-fp8")
    assert first.reason == "by the default order, since the passport has no tensor fp8 figure"
    assert figure_of(first, "tensor_fp8_gflops") == "no tensor fp8 figure"


def test_a_full_run_from_before_the_tensor_figures_is_outdated():
    """0.1.0 measured none on a T4, and gave no reason for that."""
    old = measured("cuda", gemv_gbps=300, dispatch_us=8)
    today = replace(old, omitted=dict.fromkeys(TENSOR_METRICS.values(), "none"))
    assert set(old.outdated) == set(TENSOR_METRICS.values())
    assert today.outdated == replace(old, backend="opencl").outdated == []
    assert not measured("cuda", gemv_gbps=300).outdated
    first = best(old, by_wgmma(measured("opencl", tensor_int8_gops=9)), workload="tensor-int8")
    assert first.route.backend == "cuda" and "was measured by an older method" in first.reason

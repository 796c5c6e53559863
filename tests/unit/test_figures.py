"""Figures belong to the device measured, outlast a killed run, and leave slow launches out."""

import time
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from benchmarks.fleet import passport
from gpudoctor.compute import identity
from gpudoctor.compute.engines import webgpu
from gpudoctor.compute.trial import address_of
from gpudoctor.isolation.channel import Failed
from gpudoctor.isolation.runner import Result
from gpudoctor.model.device import Device, Route
from gpudoctor.passport import measure
from gpudoctor.passport.bench.harness import Bench, Job
from gpudoctor.probes.values import Access, Sighting
from gpudoctor.records import history
from tests.unit.test_harness import SlowEngine

(STORED,) = passport(1, 1, ("cuda",)).measurements
GPU = Device(id="GPU-a", name="GPU", type="discrete", uuid="a", pci_address="0000:01:00.0")


def listing(monkeypatch, *cards):
    sightings = [
        Sighting(name="GPU", uuid=uuid, pci_address=bus, access=Access(index=index, driver=driver))
        for index, (uuid, bus, driver) in enumerate(cards)
    ]

    def list_again(_, only=None):
        return [seen for seen in sightings if only in (None, seen.access.index)]

    monkeypatch.setattr(identity, "list_again", list_again)


OURS, TWIN = ("a", GPU.pci_address, "one"), ("b", "0000:02:00.0", "one")


@pytest.mark.parametrize(
    ("cards", "place"),
    [
        ([OURS, TWIN], 0),
        ([TWIN, OURS], 1),
        ([TWIN, ("made up", GPU.pci_address, "one")], 1),
        ([("a", GPU.pci_address, "another driver"), OURS], 1),
        ([(None, None, "one")], 0),
        ([TWIN], None),
        ([("b", None, "one")], None),
        ([], None),
    ],
)
def test_a_device_is_found_again_or_not_opened(monkeypatch, cards, place):
    listing(monkeypatch, *cards)
    route = address_of(GPU, Route(backend="cuda", status="ready", index=0, driver="one"))
    if place is None:
        with pytest.raises(Failed, match="no longer lists"):
            identity.locate(route)
    else:
        assert identity.locate(route) == place


def test_wgpus_twins_are_told_apart_by_the_native_api(monkeypatch):
    listing(monkeypatch, TWIN, OURS)
    adapters = [SimpleNamespace(summary="GPU via Vulkan", info={"device": "GPU"}) for _ in "ab"]
    listed = {"index": 0, "adapter_index": 0, "adapter": "GPU via Vulkan", "driver": "one"}
    route = address_of(GPU, Route(backend="vulkan", status="ready", **listed))
    assert webgpu.find_adapter(route, adapters) is adapters[1]
    with pytest.raises(Failed, match="no longer lists"):
        webgpu.find_adapter(route, adapters[:1])


def ended(monkeypatch, outcome, message):
    monkeypatch.setattr(measure, "_empty_measurement", lambda *_: replace(STORED, metrics={}))
    route = Route(backend="cuda", status="ready")
    return measure._measurement(None, GPU, route, Result(outcome, None, message, {}, "", 1))


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        ("crashed", "crashed in measuring gemv_gbps (SIGKILL)"),
        ("crashed", "crashed (SIGTERM)"),
        ("failed", "MemoryError: Unable to allocate 256. MiB"),
        ("failed", "opencl no longer lists this device"),
    ],
)
def test_a_passing_failure_erases_nothing(monkeypatch, outcome, message):
    failed = ended(monkeypatch, outcome, message)
    accepted, (warning,) = history.accept([failed], [STORED])
    assert failed.transient and not accepted and message in warning


def test_a_drivers_own_crash_stays(monkeypatch):
    assert not ended(monkeypatch, "crashed", "crashed in cuInit (SIGSEGV)").transient


def test_a_hang_is_kept_beside_the_figures_until_a_run_ends(monkeypatch):
    hang = ended(monkeypatch, "timed-out", "timed out after 4 s")
    (kept,), _ = history.accept([hang], [STORED])
    assert (kept.metrics, kept.later_error) == (STORED.metrics, hang.error)
    for run in (STORED, replace(STORED, disturbed="busy")):
        assert history.accept([run], [kept])[0][0].later_error is None


@pytest.mark.parametrize("timer", ["sound", "counts the launch", "none"])
@pytest.mark.parametrize("launch", [0.025, 0.04, 0.15])
@pytest.mark.parametrize("seconds", [1e-7, 1e-5, 1e-3])
def test_slow_launches_are_left_out_of_the_rate(monkeypatch, seconds, launch, timer):
    engine = SlowEngine(seconds, launch)
    if timer != "sound":
        engine.elapsed = lambda: None if timer == "none" else engine.last + launch
    monkeypatch.setattr(time, "perf_counter", lambda: engine.now)
    bench = Bench(engine, 32 << 20, samples=7)
    bench.allocate()
    timing = bench.time(Job(bench.kernel("fma"), 1 << 20, ()), 4)
    assert timing.seconds == pytest.approx([seconds] * len(timing.seconds))
    assert max(engine.dispatches) < 0.1 and len(engine.dispatches) < 350

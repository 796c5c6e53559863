"""Only a sound figure decides. The machine is a captured H100, and its figures are invented."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from gpudoctor.compute import trial
from gpudoctor.model.passport import PassportOptions
from gpudoctor.model.probe import Probe
from gpudoctor.model.selection import Request
from gpudoctor.model.trial import Trial
from gpudoctor.passport import update
from gpudoctor.probes.host import Host
from gpudoctor.records import probe_cache
from gpudoctor.selection import live
from tests.support.passports import BUSY, desk, h100
from tests.support.replaying import in_process

__all__ = ["desk"]

SPOILED = {"speed": 1639, "disturbed": BUSY}


def pin(selection):
    return selection.selected.backend, selection.selected.source


@pytest.mark.parametrize("vulkan", [4000, {"speed": 2500, "disturbed": BUSY}])
def test_a_disturbed_figure_leaves_the_default_order_and_says_why(desk, vulkan):
    report = desk.measure({"cuda": SPOILED, "vulkan": vulkan})
    selection = desk.select()
    assert pin(selection) == ("cuda", "default") and report.pin.backend == "cuda"
    assert "default order" in selection.selected.reason and "disturbed" in selection.selected.reason
    assert any(BUSY in warning for warning in selection.warnings)


def test_a_disturbed_figure_does_not_win_or_bound_tokens(desk):
    report = desk.measure({"vulkan": {"speed": 9000, "disturbed": BUSY}}, model_size_bytes=10**9)
    assert pin(desk.select()) == ("cuda", "default")
    assert report.bounds[0].tokens_per_second == 3000


def test_sound_figures_still_decide_among_themselves(desk):
    desk.measure({"cuda": 1000, "gl": SPOILED})
    assert pin(desk.select()) == ("vulkan", "passport")


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize("backend", ["cuda", "cpu"])
def test_the_next_passport_measures_just_what_was_disturbed(desk, backend, quick):
    desk.measure({backend: SPOILED})
    report = desk.measure(quick=quick)
    assert desk.measured == [backend] and not any(run.disturbed for run in report.measurements)
    assert pin(desk.select()) == ("cuda", "passport")


def test_a_skipped_route_is_not_taken_for_a_slow_one(desk):
    desk.measure({"cuda": {"error": "skipped, since its memory is full", "transient": True}})
    assert pin(desk.select()) == ("cuda", "default")


def test_a_stale_route_is_not_taken_for_a_slow_one(desk):
    desk.measure()
    desk.snapshot = h100(cuda={"/usr/lib/libcuda.so.1": "new"})
    selection = desk.select()
    assert pin(selection) == ("cuda", "default") and "stale" in selection.selected.reason


def test_a_refresh_on_a_slowed_card_does_not_silence_the_alarm(desk):
    slow = dict.fromkeys(["cuda", "vulkan", "opencl", "gl"], 2000)
    desk.measure()
    for _ in range(3):
        desk.measure(slow, refresh=True)
        evidence = desk.speed_findings()["gpu-slower-than-before"].evidence[0]
        assert "2,000 GB/s, down from 3,000" in evidence
    desk.measure(refresh=True)
    assert desk.speed_findings() == {}


def test_the_best_outlives_small_steps_and_new_drivers(desk):
    for step in range(7):
        desk.snapshot = h100(cuda={"nvidia module": str(step)})
        desk.measure({"cuda": 3000 * 0.95**step}, backends=("cuda",))
    assert "gpu-slower-than-before" in desk.speed_findings()


def test_the_best_is_of_sound_figures_by_the_same_kernels_and_can_be_cleared(desk):
    only = {"backends": ("cuda",), "refresh": True}
    desk.measure({"cuda": {"speed": 9000, "disturbed": "the buffers fitted a cache"}}, **only)
    desk.measure(**only)
    assert desk.speed_findings() == {}
    desk.snapshot = h100(cuda={"gpudoctor kernels": "b"})
    desk.measure({"cuda": 2000}, **only)
    assert desk.speed_findings() == {}
    desk.measure({"cuda": 1000}, **only)
    assert desk.speed_findings()
    update.clear_passport(PassportOptions(device="0"), desk.snapshot)
    desk.measure({"cuda": 1000}, **only)
    assert desk.speed_findings() == {}


def test_a_clock_set_back_hides_no_slowing_in_the_stored_file(desk, tmp_path):
    desk.measure(backends=("cuda",))
    before = tmp_path / "before.toml"
    before.write_bytes(desk.path.read_bytes())
    desk.date, desk.snapshot = datetime(2001, 1, 1, tzinfo=UTC), h100(cuda={"kernel": "new"})
    for speed in (1500, 1490):
        desk.measure({"cuda": speed}, backends=("cuda",), refresh=True)
    answer = in_process("passport", "compare", before, desk.path)
    assert answer.status == 1 and "50% slower" in answer.words


def test_a_clock_set_back_does_not_turn_a_mixed_change_around(desk, tmp_path):
    desk.measure({"vulkan": 1000, "opencl": 1000})
    before = desk.path.rename(tmp_path / "before.toml")
    desk.date = datetime(2001, 1, 1, tzinfo=UTC)
    desk.measure({"cuda": 1500})
    changes = in_process("passport", "compare", before, desk.path, "--json").json["changes"]
    assert {change["backend"] for change in changes if change["regression"]} == {"cuda"}


@pytest.mark.parametrize(
    ("speed", "spread", "winner"),
    [(3150, 0.001, "vulkan"), (3750, 0.2, "vulkan"), (3750, 0.001, "gl")],
)
def test_only_a_clear_lead_moves_a_program_to_fewer_features(desk, speed, spread, winner):
    desk.measure({"gl": {"speed": speed, "spread": spread}, "vulkan": {"spread": spread}})
    assert desk.select(program="wgpu-py").selected.backend == winner


def test_no_route_is_called_fastest_beside_a_faster_cpu(desk):
    reasons = desk.measure({"cpu": 12_000}).pin.reason, desk.select().selected.reason
    for reason in reasons:
        assert "fastest" not in reason and "CPU measured 4.0 times as fast" in reason


@pytest.mark.parametrize("named", [{"backends": ("vulkan", "cpu")}, {"device": "0,cpu"}])
def test_a_quick_run_measures_the_cpu_that_is_named(desk, named):
    desk.measure(quick=True, **named)
    assert {"vulkan", "cpu"} <= set(desk.measured)


def test_a_new_wgpu_makes_stale_only_its_own_routes_and_is_named(desk):
    desk.measure()
    new = {"/usr/lib/libEGL.so.1": "new", "wgpu": "0.34.0"}
    desk.snapshot = h100(vulkan=new, gl=new)
    (warning,) = desk.select().warnings
    assert "wgpu changed from 0.33.0 to 0.34.0, /usr/lib/libEGL.so.1 is new" in warning
    desk.measure()
    assert desk.measured == ["vulkan", "gl"]


@pytest.mark.parametrize("fingerprint", ["m", "other"])
def test_a_replaced_card_is_named(desk, fingerprint):
    desk.measure()
    gpu, *rest = desk.snapshot.devices
    new = replace(gpu, id="GPU-new", name="NVIDIA H200")
    desk.snapshot = replace(h100(fingerprint), devices=(new, *rest))
    said = " ".join(desk.select().warnings)
    assert f"({gpu.id}) is not here" in said and "NVIDIA H200 (GPU-new) is new" in said
    desk.measure()
    assert desk.status().stale == ()


def test_a_card_keeps_its_best_when_the_machine_gains_another(desk):
    desk.measure(backends=("cuda",))
    desk.snapshot = h100("with a second card")
    desk.measure({"cuda": 1000}, backends=("cuda",))
    assert "gpu-slower-than-before" in desk.speed_findings()


def test_a_partition_of_another_size_is_measured_anew_and_is_no_slowing(desk):
    gpu, *rest = desk.snapshot.devices
    for units, speed in ((152, 3000), (38, 750)):
        part = replace(gpu, slice_index=0, compute_units=units)
        desk.snapshot = replace(h100(), devices=(part, *rest))
        report = desk.measure({"cuda": speed}, backends=("cuda",))
    assert "compute units changed from 152 to 38" in report.warnings[0]
    assert desk.speed_findings() == {}


class Answering:
    """Stands in for `Probing`, with a machine's answers."""

    def __init__(self, probes):
        self.host, self.probes, self.asked = Host("", {}), probes, set()
        self.children = {}

    def collect(self, timeout, specs):
        names = {spec.name for spec in specs}
        self.asked |= names
        return [probe for probe in self.probes if probe.name in names]


def after_the_cure(desk, broken):
    """Take a passport while some probes answer with these changes. Then ask the cured machine."""
    stamps = Probe(name="stamps", outcome="ok", facts={"machine": "m"})
    probes = [*(probe for probe in desk.snapshot.probes if probe.name != "stamps"), stamps]
    spoiled = [replace(probe, **broken.get(probe.name, {})) for probe in probes]
    desk.snapshot = probe_cache.snapshot_of(Host("", {}), spoiled)
    desk.remembered = {probe.name for probe in probes}
    desk.measure()
    probing = Answering(probes)
    return probe_cache.discover_quickly(probing, 1), probing.asked


@pytest.mark.parametrize("outcome", ["ok", "absent"])
@pytest.mark.parametrize("names", [["cuda"], ["vulkan", "wgpu-vulkan"], ["wgpu-vulkan"]])
def test_a_remembered_absence_is_asked_again(desk, names, outcome):
    cured, _ = after_the_cure(desk, {name: {"outcome": outcome, "sightings": ()} for name in names})
    assert cured.gpus[0].route("cuda").usable() and cured.gpus[0].route("vulkan").usable()


def test_a_remembered_gpu_is_not_asked_for_again(desk):
    _, asked = after_the_cure(desk, {})
    assert asked & {"cuda", "vulkan", "wgpu-vulkan", "wgpu-gl", "opencl"} == set()


@pytest.mark.parametrize(
    ("error", "then", "now", "winner", "tried_again"),
    [
        ("cuCtxCreate gave 999", "failed", "ok", "cuda", True),
        ("cuCtxCreate gave 999", "failed", "failed", "vulkan", True),
        ("copy computed a wrong result", "failed", "ok", "cuda", True),
        ("copy computed a wrong result", "ok", "ok", "vulkan", False),
        ("crashed in measuring gemv_gbps", "ok", "ok", "vulkan", True),  # for torch
    ],
)
def test_a_remembered_failure_is_asked_again(
    desk, monkeypatch, error, then, now, winner, tried_again
):
    outcomes = [now, then]

    def try_batch(host, routes, *_):
        outcome = outcomes.pop()
        return [Trial(device=d.id, backend=r.backend, outcome=outcome) for d, r in routes]

    monkeypatch.setattr(trial, "_try_batch", try_batch)
    desk.measure({"cuda": {"error": error}})
    selection = live.select(Host("", {}), desk.snapshot, Request(), 1)
    assert (selection.selected.backend, not outcomes) == (winner, tried_again)
    assert [tried.backend for tried in selection.trials] == ["cuda"] * tried_again
    desk.measure()
    assert desk.measured == ["cuda"] and pin(desk.select()) == ("cuda", "passport")


def test_for_a_program_only_its_backends_are_measured_and_pinned(desk):
    report = desk.measure({"gl": 1000}, program="wgpu-py")
    assert desk.measured == ["vulkan", "gl"] and report.pin.backend == "vulkan"
    desk.measure(program="torch")
    assert desk.measured == ["cuda", "cpu"]
    with pytest.raises(update.Error, match="cupy can use no backend that --backend names"):
        desk.measure(program="cupy", backends=("vulkan",))


def test_a_check_names_what_is_missing_stale_or_disturbed(desk):
    assert desk.check() == ("there is no passport",)
    desk.measure(program="torch")
    assert desk.check(program="torch") == ()
    assert desk.check()[0].startswith("vulkan on NVIDIA H100") and "not measured" in desk.check()[0]
    desk.measure({"gl": SPOILED})
    assert [BUSY in problem for problem in desk.check()] == [True]
    desk.measure()
    assert desk.check() == ()
    desk.snapshot = h100(vulkan={"wgpu": "0.34.0"})
    assert ["wgpu changed" in problem for problem in desk.check()] == [True]
    assert desk.check(backends=("cuda",)) == ()

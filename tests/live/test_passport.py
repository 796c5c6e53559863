"""`gpudoctor passport`, on Mesa and PoCL. "Test GPU" is lavapipe under an invented name."""

import json
import tomllib
from pathlib import Path
from unittest import mock

import pytest

from gpudoctor.discovery.discover import discover
from gpudoctor.model.passport import PassportOptions
from gpudoctor.passport import measure, update
from gpudoctor.passport.neighbours import is_busy
from tests.support.command import REPOSITORY, Cli, by, software_only, without_driver_caches
from tests.support.doubles import values
from tests.support.doubles.nvidia import GIB, card, nvidia
from tests.support.lean import InlineCli, cpu_measured_once, economical, loaders
from tests.support.probing import host
from tests.support.schemas import validate
from tests.support.tiers import thorough

EVERY_ROUTE_HAS = {
    "bandwidth_gbps",
    "gemv_gbps",
    "fp32_gflops",
    "upload_gbps",
    "download_gbps",
    "dispatch_us",
    "memory_latency_ns",
}


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """The command with a full passport of the software drivers, and that passport."""
    env = software_only(tmp_path_factory.mktemp("measured")) | without_driver_caches()
    cli = InlineCli(env | loaders("vulkan", "gl", "opencl"))
    return cli, cli.json("passport", "--allow-software")


@pytest.fixture
def cli(inline_cli):
    with cpu_measured_once():
        yield inline_cli


def test_every_software_route_is_measured(measured):
    routes = by("backend", measured[1]["measurements"])
    assert routes.keys() == {"vulkan", "gl", "opencl", "cpu"}
    for backend in ("vulkan", "gl", "opencl"):
        assert routes[backend]["error"] is None
        assert routes[backend]["metrics"].keys() >= EVERY_ROUTE_HAS
        assert routes[backend]["stamp"]
    assert {"fp16_gflops", "fp64_gflops"} <= routes["vulkan"]["metrics"].keys()
    assert "fp64_gflops" in routes["opencl"]["metrics"]


def test_the_cpu_is_pinned_only_when_nothing_else_may_be(measured):
    cli, passport = measured
    assert passport["pin"]["backend"] != "cpu"
    pin = cli.json("passport", "--show")["pin"]
    assert (pin["backend"], pin["reason"]) == ("cpu", "the fallback, since no GPU works")


def test_showing_a_part_keeps_the_machines_pin(measured):
    cli, passport = measured
    part = cli.json("passport", "--show", "--allow-software", "--device", "cpu")
    assert ([one["backend"] for one in part["measurements"]], part["pin"]) == (
        ["cpu"],
        passport["pin"],
    )
    assert part["measurements"][0]["cores"] >= 1
    cli("passport", "--show", "--device", "no such card", status=2)


def test_select_follows_the_pin(measured):
    cli, passport = measured
    selected = cli.json("select", "--allow-software")["selected"]
    assert (selected["backend"], selected["source"]) == (passport["pin"]["backend"], "passport")


def test_a_current_passport_is_shown_without_measuring(measured):
    cli, passport = measured
    done = cli("passport", "--allow-software", "--json")
    assert json.loads(done.stdout) == {**passport, "measured": False, "warnings": []}
    assert not {"measure_route", "measure_cpu"} & set(done.calls)


def test_the_file_is_versioned_toml_in_the_cache(measured):
    cli, passport = measured
    path = Path(passport["path"])
    stored = tomllib.loads(path.read_text())
    assert path.parent == Path(cli.env["XDG_CACHE_HOME"], "gpudoctor")
    assert (stored["schema"], len(stored["measurements"])) == (1, 4)
    written = [one for one in path.parent.parent.rglob("*") if one.is_file() and one.stat().st_size]
    assert written == [path]


def test_the_report_fits_80_columns_and_bounds_tokens(measured):
    cli, passport = measured
    flags = ("passport", "--show", "--allow-software", "--model-size", "8 GiB")
    lines = cli(*flags, "-v").stdout.splitlines()
    assert lines[0].startswith(f"Best for llm: {passport['pin']['backend']}")
    assert max(map(len, lines[:-1])) <= 80
    assert "(an upper bound)" in "\n".join(lines)
    gemv = by("backend", passport["measurements"])["cpu"]["metrics"]["gemv_gbps"]["median"]
    bound = by("device", cli.json(*flags)["bounds"])["cpu"]
    assert bound["tokens_per_second"] == pytest.approx(gemv * 1e9 / (8 * GIB), rel=1e-3)


def test_output_saves_a_copy(measured, tmp_path):
    cli, passport = measured
    cli("passport", "--show", "--output", tmp_path / "copy.toml")
    copy = tomllib.loads((tmp_path / "copy.toml").read_text())
    assert [one["date"] for one in copy["measurements"]] == [
        one["date"] for one in passport["measurements"]
    ]
    cli("passport", "--show", "--output", tmp_path / "copy.json")
    cli("passport", "--show", "--backend", "metal", "--output", tmp_path / "copy.json", status=1)
    assert (
        json.loads((tmp_path / "copy.json").read_text())["measurements"] == passport["measurements"]
    )
    failed = cli("passport", "--show", "--output", tmp_path / "no" / "copy.toml", status=2)
    assert "cannot write" in failed.stderr


def test_the_three_forms_of_a_real_passport_are_alike(measured, tmp_path):
    cli, passport = measured
    cli("passport", "--allow-software", "--output", tmp_path / "saved")
    shown = cli("passport", "--show", "--allow-software", "--json").stdout
    (tmp_path / "shown").write_text(shown)
    for answer in (
        Cli(cli.env).json("passport", "compare", "-", tmp_path / "saved", input=shown),
        cli.json("passport", "compare", tmp_path / "shown", passport["path"]),
    ):
        assert (answer["same_machine"], answer["changes"]) == (True, [])


def test_a_passport_and_a_comparison_fit_their_schemas(measured, tmp_path):
    cli, passport = measured
    validate(passport, "passport")
    earlier = REPOSITORY / "tests" / "formats" / "passport-1.toml"
    now = tmp_path / "now.json"
    now.write_text(json.dumps(passport))
    validate(cli.json("passport", "compare", earlier, now, status=None), "comparison")


def test_software_is_left_out_unless_asked_for(cli):
    cli = InlineCli(cli.env | loaders("vulkan", "gl", "opencl"))
    assert [one["backend"] for one in cli.json("passport")["measurements"]] == ["cpu"]
    assert "--allow-software" in cli("passport", "--backend", "vulkan", status=1).stderr


def test_show_never_measures(cli):
    assert cli.json("passport", "--show", status=1)["measurements"] == []
    assert not Path(cli.env["XDG_CACHE_HOME"], "gpudoctor").exists()


def test_measuring_or_clearing_a_part_keeps_the_rest(cli, vulkan_gpu):
    env = vulkan_gpu
    quick = cli.json("passport", "--quick", env=env)
    (gpu,) = quick["measurements"]
    assert gpu["metrics"].keys() == {"bandwidth_gbps", "gemv_gbps", "fp32_gflops"}
    assert quick["pin"]["device"] == gpu["device"]
    assert not cli.json("passport", "--quick", env=env)["measured"]

    both = cli.json("passport", "--device", "cpu", env=env)["measurements"]
    assert (both[0], both[1]["backend"]) == (gpu, "cpu")

    assert cli.json("passport", "--clear", "--backend", "cuda", env=env)["measurements"] == both
    assert cli.json("passport", "--clear", "--backend", "cpu", env=env)["measurements"] == [gpu]
    cli("passport", "--clear", env=env)
    assert not Path(quick["path"]).exists()


def test_a_gpu_that_was_left_out_is_named(cli, vulkan_gpu):
    text = cli("passport", "--device", "cpu", env=vulkan_gpu).stdout
    assert text.startswith("Chosen for llm: vulkan on Test GPU, by the default order")
    assert "vulkan  not measured" in text


def test_the_pin_says_which_twin(cli, tmp_path):
    text = cli("passport", "--device", "cpu", env=nvidia(tmp_path, [card(load=90), card()])).stdout
    assert "GPU 1 (0000:20:00.0)" in text.partition("\n\n")[0]


@pytest.mark.thorough
def test_tune_gives_a_size_for_each_kind_of_kernel(cli):
    flags = ("--quick", "--tune", "--allow-software", "--backend", "vulkan")
    (one,) = cli.json("passport", *flags, env=loaders("vulkan"))["measurements"]
    assert one["workgroup_sizes"].keys() == {"element_wise", "reduction", "matrix_multiply"}
    assert set(one["workgroup_sizes"].values()) <= {16, 32, 64, 128, 256, 512, 1024}


def test_tune_reaches_the_child_that_measures(cli, tmp_path):
    env = nvidia(tmp_path, [card()], cuda_context=999)
    with mock.patch.object(measure, "call", wraps=measure.call) as call:
        cli("passport", "--tune", "--backend", "cuda", env=env, status=None)
    assert call.call_args.kwargs["tune"]


def test_a_full_gpu_is_skipped_and_tried_again(cli, tmp_path):
    env = nvidia(tmp_path, [card(memory_free=100 << 20)])
    full = by("backend", cli.json("passport", "--device", 0, env=env)["measurements"])["cuda"]
    assert (full["transient"], full["metrics"]) == (True, {})
    assert "its memory is full (100 MiB free)" in full["error"]

    env = nvidia(tmp_path, [card()], cuda_context=999)
    tried = cli.json("passport", env=env)
    assert "cuDevicePrimaryCtxRetain" in by("backend", tried["measurements"])["cuda"]["error"]
    assert tried["pin"] is None


@pytest.mark.parametrize(("later", "busy"), [(0, False), (60, True)])
def test_a_load_counts_only_if_it_lasts(tmp_path, monkeypatch, later, busy):
    """NVML still shows the work of a run that has just ended."""
    machine, seen = host(nvidia(tmp_path, [card(load=60)]), loaders()), []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(update, "measure_routes", lambda _, due, __: seen.extend(due) or [])
    with economical():
        first = discover(machine, 60)
        values.write(tmp_path, 0, load=later)
        update.measure_passport(PassportOptions(backends=("cuda",)), machine, 60, first)
    assert [is_busy(device) for device, _ in seen] == [busy]


def test_masked_and_sick_gpus_are_left_alone(cli, tmp_path):
    env = nvidia(tmp_path, [card(), card(ecc_uncorrected=2)], cuda_context="crash")
    passport = cli.json("passport", env={**env, "CUDA_VISIBLE_DEVICES": "1"})
    assert [one["backend"] for one in passport["measurements"]] == ["cpu"]
    assert "uncorrectable ECC" in passport["warnings"][0]


def test_a_driver_that_hangs_is_waited_for_once(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(measure, "TIMEOUT_FACTOR", 1 / 40)  # the probes get 60 s, and it 1.5 s
    env = nvidia(tmp_path, [card()], cuda_context="hang")
    done = cli("passport", "--json", "--timeout", "60", env=env)
    cuda = by("backend", json.loads(done.stdout)["measurements"])["cuda"]
    assert cuda["transient"] and cuda["error"].startswith("timed out")
    assert done.calls.count("measure_route") == 1


@pytest.mark.parametrize("flags", ["--format=JSON", thorough("--format json")])
def test_a_failure_is_json_under_format_too(lean_cli, flags):
    done = lean_cli("passport", *flags.split(), "--backend", "vulcan", status=2)
    assert json.loads(done.stdout)["error"]["kind"] == "bad-input"


def test_a_driver_that_crashes_is_recorded(cli, tmp_path):
    env = nvidia(tmp_path, [card()], cuda_context="crash")
    error = by("backend", cli.json("passport", env=env)["measurements"])["cuda"]["error"]
    assert error.startswith("crashed in cuDevicePrimaryCtxRetain")

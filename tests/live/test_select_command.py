"""`select` on live drivers: the passport, the trial, and running a command."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests import machines
from tests.support.command import COMMAND, Cli, by, software_only
from tests.support.doubles import values
from tests.support.doubles.nvidia import GIB, card, gpu_id, nvidia
from tests.support.doubles.sysroot import sysroot
from tests.support.doubles.vulkan import only, vulkan_driver
from tests.support.lean import InlineCli, loaders
from tests.support.tiers import thorough
from tests.support.watch import probes_started


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """Two "GPUs" with a passport. The first is also an invented NVIDIA card, for NVML's figures."""
    folder = tmp_path_factory.mktemp("measured")
    uuid = "GPU-11111111-1111-1111-1111-111111111111"
    nvml = nvidia(folder / "nvml", [card(name="Alpha", uuid=uuid)], libraries=["nvml"])
    alpha = vulkan_driver(folder / "a", "Alpha", vendor=0x10DE, device=0x2330)
    beta = vulkan_driver(folder / "b", "Beta", uuid_byte=0x22)
    cli = Cli(software_only(folder) | only(alpha, beta) | nvml | loaders("vulkan"))
    cli.inline = InlineCli(cli.env)
    cli.inline("passport", "--quick", "--backend", "vulkan")
    cli.folder = folder
    return cli


def test_a_current_passport_decides_and_only_what_was_absent_is_asked_again(measured, tmp_path):
    pinned = measured.inline.json("passport", "--show")["pin"]
    for env in ({}, {"HIP_VISIBLE_DEVICES": "0"}):
        done, started = probes_started(measured, tmp_path, "select", "--json", env=env)
        chosen = json.loads(done.stdout)["selected"]
        assert (chosen["device"], chosen["source"]) == (pinned["device"], "passport")
        assert "nvml" in started and "compute" not in started
        assert started.count("webgpu") == 1  # for GL, whose loader is hidden


def test_a_plain_select_imports_nothing_heavy(measured):
    flags = ("--min-free", "1G", "--require", "subgroups", "--env")
    imports = measured("select", *flags, env={"PYTHONPROFILEIMPORTTIME": 1}).stderr
    loaded = {line.rpartition("| ")[2].strip() for line in imports.splitlines()}
    assert "msgspec" in loaded and not loaded & {"pydantic", "rich", "wgpu", "numpy"}


def test_free_memory_and_health_are_read_live(measured):
    def ask(status, **state):
        values.write(measured.folder / "nvml", 0, **state)
        return measured.inline("select", "--device", "alpha", status=status).stderr

    try:
        assert "it is full: 64 MiB free" in ask(1, memory_free=GIB // 16)
        assert "2 uncorrectable ECC errors" in ask(1, memory_free=GIB, ecc_uncorrected=2)
    finally:
        assert ask(0, memory_free=79 * GIB, ecc_uncorrected=0) == ""


def test_a_stale_or_damaged_passport_is_not_used_and_the_user_is_told(measured, tmp_path):
    stale = measured.inline("select", env={"LP_NUM_THREADS": 1})
    assert "by the default order" in stale.stdout and "LP_NUM_THREADS is new" in stale.stderr
    shutil.copytree(measured.folder / "cache", tmp_path / "cache")
    next(tmp_path.glob("cache/gpudoctor/*.toml")).write_text("[[")
    damaged = measured.inline("select", env={"XDG_CACHE_HOME": tmp_path / "cache"})
    assert "by the default order" in damaged.stdout and "is damaged" in damaged.stderr


def test_without_a_passport_a_route_that_cannot_compute_is_passed_over(inline_cli, tmp_path):
    """The fake libcuda lists its card, and runs no kernel."""
    env = nvidia(tmp_path, [card()]) | only(vulkan_driver(tmp_path, "Real")) | loaders("vulkan")
    selection = inline_cli.json("select", env=env)
    assert (selection["selected"]["name"], selection["selected"]["source"]) == ("Real", "default")
    trials = by("backend", selection["trials"])
    assert (trials["cuda"]["device"], trials["cuda"]["outcome"]) == (gpu_id(0), "failed")
    assert trials["vulkan"]["outcome"] == "ok"
    assert selection["env"]["WGPU_ADAPTER_NAME"] == "Real"
    assert "failed a small computation" in selection["warnings"][0]


def test_verify_notices_a_pin_that_does_not_hold(cli, tmp_path):
    vanishes = 'if (getenv("WGPU_BACKEND")) return VK_ERROR_INCOMPATIBLE_DRIVER'
    env = only(vulkan_driver(tmp_path, fault=vanishes)) | loaders("vulkan")
    done = cli("select", "--verify", "--", "touch", tmp_path / "ran", env=env, status=1)
    assert (
        "the choice does not hold: with its variables set, vulkan does not list Test GPU"
        in done.stderr
    )
    assert not (tmp_path / "ran").exists()


def test_no_match_is_status_1_in_every_format(measured):
    assert measured.inline("select", "--min-memory=1T", "--env", status=1).stdout == ""
    assert measured("select", "--backend", "metal", "--", "echo", "ran", status=1).stdout == ""
    refused = measured.inline.json("select", env={"GPUDOCTOR_BACKEND": "metal"}, status=1)
    assert (refused["selected"], refused["env"]) == (None, {})
    assert "metal: not on Linux" in refused["failure"]


def test_a_command_gets_its_arguments_input_and_status(measured):
    arguments = ["", "a b", "--json", "--", "-h", "$(id)", "*"]
    script = "import sys; print(sys.argv[1:], input()); sys.exit(42)"
    done = measured("select", "--", sys.executable, "-c", script, *arguments, input="in", status=42)
    assert done.stdout == f"{arguments} in\n"


@pytest.mark.parametrize("number", [thorough(signal.SIGTERM), signal.SIGINT, signal.SIGPIPE])
def test_a_command_gets_its_signals(measured, number):
    command = [*COMMAND, "select", "--", "sh", "-c", "echo $$; exec sleep 60"]
    with subprocess.Popen(command, env=measured.environment(), stdout=subprocess.PIPE) as process:
        assert int(process.stdout.readline()) == process.pid
        assert Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text() == ""
        process.send_signal(number)
        assert process.wait(30) == -number


@pytest.mark.parametrize(("command", "status"), [("no-such-program", 127), ("/etc", 126)])
def test_a_command_that_cannot_run_ends_as_in_a_shell(measured, command, status):
    assert f"cannot run {command!r}" in measured("select", "--", command, status=status).stderr


def test_a_replay_ignores_this_machines_passport_and_variables(measured, tmp_path):
    file, env = machines.save("arc", tmp_path), {"GPUDOCTOR_BACKEND": "gl"}
    chosen = measured.inline.json("select", "--from", file, env=env)["selected"]
    assert (chosen["backend"], chosen["source"]) == ("level-zero", "default")


def test_drivers_are_asked_again_once_a_device_file_opens(
    lean_cli, inline_cli, vulkan_gpu, tmp_path
):
    env = sysroot(tmp_path / "root") | vulkan_gpu
    inline_cli("passport", "--quick", "--backend", "cpu", env=env)
    assert probes_started(lean_cli, tmp_path, "select", env=env)[1].count("webgpu") == 1  # GL's
    sysroot(tmp_path / "root", {"/dev/dri/renderD128": ""})
    assert probes_started(lean_cli, tmp_path, "select", env=env)[1].count("webgpu") == 2

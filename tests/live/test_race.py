"""Real races, on software and invented drivers. Programs print their speeds; no clock decides."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from gpudoctor.model.trial import Trial
from tests.support.command import COMMAND, by
from tests.support.doubles.nvidia import card, gpu_id, nvidia
from tests.support.doubles.sysroot import sysroot
from tests.support.lean import loaders

pytestmark = pytest.mark.skipif(os.path.exists("/dev/dri"), reason="Mesa would open the real GPU")

# It computes where wgpu's variables say, and claims to be far slower through Vulkan.
PROGRAM = """import os, sys, time
if sys.argv[1] == "stubborn":
    os.environ.update(WGPU_BACKEND_TYPE="Vulkan", WGPUPY_WGPU_ADAPTER_NAME="via Vulkan")
import wgpu
from wgpu.utils.compute import compute_with_buffers
SHADER = '''@group(0) @binding(0) var<storage, read_write> out: array<u32>;
@compute @workgroup_size(1) fn main(@builtin(global_invocation_id) at: vec3<u32>) {
    out[at.x] = at.x;
}'''
compute_with_buffers({}, {0: (60000, "I")}, SHADER, n=60000)
backend = wgpu.utils.get_default_device().adapter.info["backend_type"]
print(backend, 3 if backend == "Vulkan" else 900, "frames/s")
time.sleep(0.2)
"""
RACE = ["passport", "--allow-software", "--runs", "1", "--metric", r"(\d+) frames/s", "--json"]


def race(cli, *words, **options):
    done = cli(*RACE, *words, **options)
    return json.loads(done.stdout), done.stderr


def program(word):
    return ["--", sys.executable, "-c", PROGRAM, word]


def test_select_follows_a_race_that_the_default_backend_lost(cli):
    env = loaders("vulkan", "gl")
    report, said = race(cli, "--for", "wgpu-py", "--workload", "game", *program("s3cret"), env=env)
    results = [(r["backend"], r["median"], r["used"]) for r in report["race"]["results"]]
    assert results == [("gl", 900, True), ("vulkan", 3, True)]
    assert said.startswith("gpudoctor: up to 4 runs") and "frames" not in said
    stored = Path(report["path"]).read_text()
    assert "game" in stored and "s3cret" not in stored and "frames" not in stored
    assert cli("select", "--workload", "game", *program(""), env=env).stdout.startswith("OpenGL")


@pytest.mark.thorough
def test_select_finds_the_manifest_for_a_race_of_any_vulkan_program(inline_cli, vulkan_gpu):
    flags = ["--for", "vulkan", "--workload", "game"]
    report, _ = race(inline_cli, *flags, *program(""), env=vulkan_gpu)
    selection = inline_cli.json("select", "--workload", "game", env=vulkan_gpu)
    assert report["pin"] and selection["selected"]["source"] == "passport"
    assert selection["env"]["VK_DRIVER_FILES"] == vulkan_gpu["VK_DRIVER_FILES"]


@pytest.mark.thorough
def test_a_program_that_ignores_the_pin_is_recognised_and_said_to(cli):
    report, _ = race(cli, *program("stubborn"), env=loaders("vulkan", "gl"))
    results = by("backend", report["race"]["results"])
    assert (report["race"]["program"], report["pin"]) == ("wgpu-py", None)
    assert (results["vulkan"]["used"], results["gl"]["used"]) == (True, False)
    assert results["gl"]["seen"] == "it ran on llvmpipe through vulkan"


@pytest.mark.thorough
def test_a_race_is_timed_shown_checked_and_forgotten(inline_cli, tmp_path):
    named = ["passport", "--workload", "My job", "--passport", tmp_path / "kept.toml"]
    done = inline_cli(*named, "--runs", "2", "--", "sleep", "0.05")
    assert "Only cpu" in done.stdout and "--workload 'My job'" in done.stdout
    (result,) = inline_cli.json(*named, "--show")["race"]["results"]
    assert result["median"] >= 0.05 and (result["runs"], result["used"]) == (2, True)
    failed = inline_cli(*named, "--", "sh", "-c", "echo Error: no model >&2; exit 3", status=1)
    assert "exit status 3: Error: no model" in failed.stdout and "kept the earlier" in failed.stderr
    assert "My job" in inline_cli("passport", *named[3:], "--show", status=None).stdout
    inline_cli(*named, "--check")
    inline_cli(*named, "--clear")
    inline_cli(*named, "--check", status=1)


@pytest.mark.thorough
def test_a_key_that_a_failing_command_repeats_is_neither_shown_nor_saved(inline_cli, tmp_path):
    job = ["sh", "-c", 'echo "Error: no model for $2" >&2; exit 3', "sh", "--api-key", "hunter22"]
    done = inline_cli("passport", "--json", "--output", tmp_path / "copy", "--", *job, status=1)
    assert "Error: no model for withheld" in done.stdout and "hunter22" not in done.stdout
    copy = (tmp_path / "copy").read_text()
    assert "exit status 3" in copy and "no model" not in copy


@pytest.mark.thorough
def test_ctrl_c_ends_the_command_and_stores_nothing(lean_cli, tmp_path):
    started = tmp_path / "pid"
    os.mkfifo(started)
    job = ["sh", "-c", 'echo $$ > "$0"; exec sleep 600', str(started)]
    argv = [*COMMAND, "passport", "--workload", "job", "--", *job]
    with subprocess.Popen(argv, env=lean_cli.environment()) as process:
        pid = int(started.read_text())
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130 and not list(tmp_path.rglob("passport*.toml"))
    with contextlib.suppress(psutil.NoSuchProcess):
        assert psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


# It does to the invented machine what a context does to a real one, if the mask shows the card.
CUDA_PROGRAM = """import mmap, os, sys, time
root, listing = sys.argv[1:]
on_gpu = os.environ["CUDA_VISIBLE_DEVICES"] != "-1"
if on_gpu:
    opened = [open(f"{root}/dev/{name}", "r+b") for name in ("nvidia0", "nvidia-uvm")]
    context = mmap.mmap(opened[1].fileno(), 0)
    open(listing, "w").write(f"{os.getpid()} {2 << 30}")
time.sleep(0.5)
open(listing, "w").close()
print(900 if on_gpu else 3, "frames/s")
"""


@pytest.mark.thorough
def test_on_an_invented_card_cuda_and_the_cpu_are_both_seen_used(inline_cli, tmp_path, monkeypatch):
    def passing(host, routes, *_):  # the invented driver computes nothing
        return [Trial(device=d.id, backend=r.backend, outcome="ok") for d, r in routes]

    monkeypatch.setattr("gpudoctor.compute.trial.try_routes", passing)
    nodes = {"/dev/nvidia0": "x", "/dev/nvidia-uvm": "x"}
    env = nvidia(tmp_path, [card()]) | sysroot(tmp_path / "root", nodes)
    job = [sys.executable, "-Sc", CUDA_PROGRAM, tmp_path / "root", tmp_path / "values/0/processes"]
    report, _ = race(inline_cli, "--", *job, env=env)
    results = [(r["device"], r["used"], r["disturbed"]) for r in report["race"]["results"]]
    assert results == [(gpu_id(0), True, None), ("cpu", True, None)]
    assert report["pin"]["backend"] == "cuda"

"""The stored passport: stale, damaged, shared, unwritable, and written by two at once."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import filelock
import psutil
import pytest
from msgspec.structs import replace

from gpudoctor.model import codec
from tests.support.command import COMMAND, by, software_only
from tests.support.doubles import values
from tests.support.doubles.nvidia import card, gpu_id, nvidia
from tests.support.doubles.vulkan import only, vulkan_driver
from tests.support.lean import InlineCli, cpu_measured_once, loaders, small_machine
from tests.support.passports import read_passport
from tests.support.tiers import thorough

# Captured on an H100, as format 1 was first written; never edit it.
SAMPLE = Path(__file__).parents[1] / "formats" / "passport-1.toml"


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """A passport of the CPU."""
    cli = InlineCli(software_only(tmp_path_factory.mktemp("measured")) | loaders())
    return Path(cli.json("passport")["path"])


@pytest.fixture
def cli(inline_cli):
    with cpu_measured_once():
        yield inline_cli


@pytest.fixture
def path(cli, measured):
    """A copy of that passport, in this test's cache."""
    folder = Path(cli.env["XDG_CACHE_HOME"], "gpudoctor")
    return shutil.copytree(measured.parent, folder) / measured.name


def mark_disturbed(path):
    """Other tests may disturb a --refresh, which would then leave sound figures as they are."""
    passport = read_passport(path)
    busy = [replace(figures, disturbed="other tests ran") for figures in passport.measurements]
    path.write_text(codec.to_toml(replace(passport, measurements=tuple(busy))))


DAMAGE = {
    "is damaged": lambda text: text[: text.index("median") + 3],
    "is cut short": lambda text: text[: text.index("[[listings]]")],
    "is empty": lambda _: "",
    "Expected `float`, got `str`": lambda text: text.replace("median = ", 'median = "x" #', 1),
    "from a newer gpudoctor": lambda text: text.replace("schema = 1", "schema = 2"),
    "from another machine": lambda _: SAMPLE.read_text(),
}


@pytest.mark.parametrize("why", DAMAGE)
def test_a_file_that_cannot_be_used_is_named(cli, path, why):
    path.write_text(DAMAGE[why](path.read_text()))
    chosen = cli("select", "--json")
    assert json.loads(chosen.stdout)["selected"]["source"] == "default"
    assert why in chosen.stderr


@pytest.mark.parametrize("why", [why if why == "is damaged" else thorough(why) for why in DAMAGE])
def test_a_file_that_cannot_be_used_is_kept_and_replaced(cli, path, why):
    damaged = DAMAGE[why](path.read_text())
    path.write_text(damaged)
    again = cli.json("passport")
    assert again["measured"] and why in again["warnings"][0]
    assert path.with_suffix(".unused").read_text() == damaged
    assert read_passport(path).measurements


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_notepad_is_still_current(cli, path, encoding):
    path.write_text(f"# mine\n{path.read_text()}", encoding, newline="\r\n")
    assert not cli.json("passport")["measured"]


def test_a_quick_run_renews_a_stale_baseline(cli, path, vulkan_gpu):
    path.write_text(path.read_text().replace('numpy = "', 'numpy = "0.'))
    renewed = cli.json("passport", "--quick", env=vulkan_gpu)
    assert "stale for cpu" in renewed["warnings"][0] and renewed["stale"] == []


def test_a_changed_driver_makes_only_its_routes_stale(cli, path, tmp_path):
    env = only(vulkan_driver(tmp_path)) | loaders("vulkan")
    cli("passport", "--quick", env=env)
    os.utime(tmp_path / "libvulkan_double.so", (1, 1))

    shown = cli.json("passport", "--show", env=env)
    assert [one["backend"] for one in shown["measurements"]] == ["cpu"]
    assert "libvulkan_double.so changed" in shown["stale"][0]["why"]
    chosen = cli("select", "--json", env=env)
    assert json.loads(chosen.stdout)["selected"]["source"] == "default"
    assert "stale for vulkan on Test GPU" in chosen.stderr

    fresh = cli.json("passport", "--quick", env=env)
    assert fresh["stale"] == []
    assert by("backend", fresh["measurements"])["cpu"] == shown["measurements"][0]


def test_jobs_that_see_different_cards_add_to_one_file(cli, tmp_path):
    env = nvidia(tmp_path, [card(), card()], cuda_context=999)
    for index in "01":
        seen = cli.json("passport", "--backend", "cuda", env={**env, "CUDA_VISIBLE_DEVICES": index})
        assert [one["device"] for one in seen["measurements"]] == [gpu_id(int(index))]
        assert seen["stale"] == []
    everything = cli.json("passport", "--show", env=env)["measurements"]
    assert [one["device"] for one in everything] == [gpu_id(0), gpu_id(1)]


def test_another_machine_in_the_same_home_keeps_its_file(cli, path):
    theirs = shutil.copy(SAMPLE, path.with_name("passport-94c0cec0de0b.toml"))
    cli("passport", "--refresh")
    cli("passport", "--clear")
    assert theirs.read_bytes() == SAMPLE.read_bytes()


def test_a_cache_that_cannot_be_made_costs_only_the_saving(cli, tmp_path):
    (tmp_path / "file").touch()
    passport = cli.json("passport", env={"XDG_CACHE_HOME": tmp_path / "file" / "cache"})
    assert passport["measurements"] and "could not be saved" in passport["warnings"][0]


def test_a_file_that_cannot_be_removed_is_named(cli, path):
    path.unlink()
    path.mkdir()
    assert "cannot remove" in cli("passport", "--clear", status=1).stderr


@pytest.mark.thorough
def test_a_read_only_cache_is_read_and_left_whole(cli, path):
    mark_disturbed(path)
    before = path.read_bytes()
    for one in (*path.parent.iterdir(), path.parent):
        one.chmod(0o500)
    # Root may write anywhere, until it gives up that capability.
    plain = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []

    def run(*flags):
        words = [*plain, *COMMAND, "passport", *flags]
        return subprocess.run(words, env=cli.environment(), capture_output=True, text=True)

    shown = run("--show")
    assert (shown.returncode, shown.stderr) == (0, "")
    assert "could not be saved" in run("--refresh").stderr
    assert "cannot remove" in run("--clear").stderr
    assert path.read_bytes() == before


KILLED_WHILE_WRITING = """import os, signal
from gpudoctor.cli import main
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
main()
"""


def test_sigkill_during_a_write_keeps_the_old_passport(cli, path):
    mark_disturbed(path)
    before = path.read_bytes()
    words = [sys.executable, "-c", KILLED_WHILE_WRITING, "passport", "--refresh"]
    assert subprocess.run(words, env=cli.environment()).returncode == -signal.SIGKILL
    assert path.read_bytes() == before
    assert cli.json("passport", "--show")["measurements"]
    cli("passport", "--refresh")
    assert {one.suffix for one in path.parent.iterdir()} <= {".toml", ".lock"}


def workers(process):
    """The children that measure."""
    found = []
    with contextlib.suppress(psutil.Error):
        for child in process.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if child.name().startswith("measure_"):
                    found.append(child)
    return found


def test_ctrl_c_while_measuring_keeps_the_old_passport(cli, path):
    before = path.read_bytes()
    run = psutil.Popen([*COMMAND, "passport", "--refresh"], env=cli.environment())
    while not (children := workers(run)):
        assert run.poll() is None
        time.sleep(0.02)
    run.send_signal(signal.SIGINT)
    assert run.wait(30) == 130
    assert psutil.wait_procs(children, 5)[1] == []
    assert path.read_bytes() == before


def test_a_run_that_waited_looks_at_the_gpu_again(cli, path, tmp_path):
    env = cli.environment(nvidia(tmp_path, [card(memory_free=100 << 20)], cuda_context=999))
    words = [*COMMAND, "passport", "--backend", "cuda", "--json"]
    with filelock.FileLock(path.with_suffix(".lock")):
        run = subprocess.Popen(words, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        assert b"waiting" in run.stderr.readline()
        values.write(tmp_path, 0, memory_free=70 << 30)
    measured = by("backend", json.loads(run.communicate()[0])["measurements"])
    assert "cuDevicePrimaryCtxRetain" in measured["cuda"]["error"]


def test_two_runs_take_turns_and_both_are_kept(cli, tmp_path):
    env = small_machine(tmp_path) | nvidia(tmp_path, [card()], cuda_context=999)
    runs = [
        psutil.Popen(
            [*COMMAND, "passport", "--backend", backend],
            env=cli.environment(env),
            stdout=subprocess.DEVNULL,
        )
        for backend in ("cpu", "cuda")
    ]
    seen = set()
    while any(run.poll() is None for run in runs):
        first = workers(runs[0])
        seen.add((bool(first), bool(workers(runs[1])), bool(first and workers(runs[0]))))
        time.sleep(0.02)
    assert (True, False, True) in seen and (True, True, True) not in seen
    stored = cli.json("passport", "--show", env=env)["measurements"]
    assert by("backend", stored).keys() == {"cpu", "cuda"}

"""`devices` beside jobs, and `--watch`. The cards are invented, behind fake NVIDIA libraries."""

import itertools
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest

from gpudoctor.model.sizes import GIB
from tests.support.command import COMMAND
from tests.support.doubles import values
from tests.support.doubles.nvidia import card, nvidia
from tests.support.lean import loaders
from tests.support.servers import Jobs, cards_of, server
from tests.support.watch import probes_started

pytestmark = pytest.mark.thorough


@pytest.fixture
def start():
    """Start processes that end with the test."""
    with ExitStack() as stack:

        def start(*words, **options):
            options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **options}
            process = stack.enter_context(subprocess.Popen(words, text=True, **options))
            stack.callback(process.kill)
            return process

        yield start


def until(process, pattern):
    """Read on to a line that matches. A watch never ends by itself, so there is a limit."""
    lines = itertools.islice(process.stdout, 600)
    found = next((line for line in lines if re.search(pattern, line)), None)
    assert found, pattern
    return found


def test_a_job_is_named_by_its_script_and_by_no_other_argument(lean_cli, tmp_path, start):
    (tmp_path / "train.py").write_text("input()")
    job = start(sys.executable, "-u", tmp_path / "train.py", "--key", "hunter2")
    taken = card(memory_free=19 * GIB, processes={job.pid: 60 * GIB})
    env = nvidia(tmp_path, [card(), taken])
    if os.readlink("/proc/self/ns/pid") != "pid:[4026531836]":
        pytest.skip("in a container, NVML's ids are taken for the host's")
    report, document = (lean_cli("devices", *flag, env=env).stdout for flag in ([], ["--json"]))
    line = rf"\S+: python\S* train.py \(pid {job.pid}, 60 GiB, for "
    assert re.search(rf"^1 .*\n +{line}", report, re.M)
    assert "hunter2" not in report + document and "train.py" not in document


def test_a_claim_shows_under_its_card(lean_cli, tmp_path):
    env = server(lean_cli, tmp_path, 2)
    with Jobs(env) as jobs:
        job = jobs.start("--device", 1, "--exclusive")
        cards_of(job)
        report = lean_cli("devices", env=env).stdout
    assert re.search(rf"^1 .*\n +\S+: sh \(pid {job.pid}, .*exclusive claim$", report, re.M)


def test_watching_follows_the_sensors_and_keeps_no_other_driver(lean_cli, tmp_path, start):
    env = lean_cli.environment(nvidia(tmp_path, [card(), card()]) | loaders("vulkan", "gl"))
    watch = start(*COMMAND, "devices", "--watch", "--interval", "0.1", env=env)
    until(watch, r"^1 .* 0%")
    values.write(tmp_path, 1, load=97, memory_free=20 * GIB)
    until(watch, r"^1 .*60/80 GiB +97%")
    family = [watch, *psutil.Process(watch.pid).children(True)]
    loaded = {m.path for p in family for m in psutil.Process(p.pid).memory_maps()}
    assert [path for path in loaded if "libnvidia-ml" in path]
    assert not [path for path in loaded if re.search("lib(cuda|vulkan|EGL|wgpu)", path)]

    values.write(tmp_path, values.SYSTEM, nvml_init="crash")
    assert "?/80 GiB" in until(watch, r"^1 .*GiB +- ")
    until(watch, "No reading from nvml: crashed")
    values.write(tmp_path, values.SYSTEM, nvml_init=0)
    until(watch, r"^1 .* 97%")
    values.write(tmp_path, 0, lost=True)
    until(watch, r"^0 .*fell off the bus")
    watch.send_signal(signal.SIGINT)
    assert watch.communicate() and watch.returncode == 130


def test_a_watched_query_has_one_header_and_ends_with_its_reader(lean_cli, tmp_path, start):
    flags = ("--watch", "--interval", "0.1", "--query", "index,utilization.gpu", "--format", "csv")
    watch = start(*COMMAND, "devices", *flags, env=lean_cli.environment(nvidia(tmp_path, [card()])))
    lines = [watch.stdout.readline() for _ in range(3)]
    assert lines == ["index,utilization.gpu [%]\n", "0,0 %\n", "0,0 %\n"]
    watch.stdout.close()
    assert watch.wait() == 141


@pytest.mark.parametrize("flags", ["--json", "--query name"])
def test_scripts_do_not_wait_for_rich(lean_cli, tmp_path, flags):
    env = nvidia(tmp_path, [card()]) | {"PYTHONPROFILEIMPORTTIME": "1"}
    imported = re.findall(r"\| +(\S+)$", lean_cli("devices", *flags.split(), env=env).stderr, re.M)
    assert "typer" in imported and "rich" not in imported


def test_holders_are_not_sought_where_no_sensor_lists_a_card(lean_cli, tmp_path):
    assert "holders" not in probes_started(lean_cli, tmp_path, "devices")[1]
    env = nvidia(tmp_path, [card()])
    assert "holders" in probes_started(lean_cli, tmp_path, "devices", env=env)[1]


def test_what_the_driver_keeps_is_not_used_memory(lean_cli, tmp_path):
    env = nvidia(tmp_path, [card(memory_reserved=GIB), card()])
    done = lean_cli("devices", "--query", "memory.used,memory.free,memory.reserved", env=env)
    assert done.stdout == "0,80896,1024\n1024,80896,\n"

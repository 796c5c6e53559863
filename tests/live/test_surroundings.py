"""The real command in awkward places: odd folders, closed streams, a broken wgpu."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.command import COMMAND, REPOSITORY, by
from tests.support.doubles import build
from tests.support.lean import loaders, small_machine
from tests.support.tiers import thorough

# What the console script does. Like it, this leaves the current folder off the path.
SCRIPT = [sys.executable, "-P", "-c", "from gpudoctor.cli import main; main()"]
LIBRARY = """
import sys
assert sys.path.pop(0) == ""
from gpudoctor.discovery.discover import discover
from gpudoctor.model.codec import to_json
sys.path.insert(0, "")  # as in a notebook or `python -c`
print(to_json(discover()))
"""
# With the GPU of the `vulkan_gpu` fixture, each of these needs wgpu in a child.
OTHER_COMMANDS = ["caps", "doctor", "passport --quick --backend vulkan", "select --backend vulkan"]


@pytest.fixture
def cli(lean_cli):
    return lean_cli


def with_repository(cli):
    return {"PYTHONPATH": str(REPOSITORY)}


def shell(cli, line, command=COMMAND, backends=("vulkan",), **options):
    """Run `line` in bash, with the command as "$@"."""
    return subprocess.run(
        ["bash", "-c", line, "bash", *command],
        env=cli.environment(with_repository(cli) | loaders(*backends)),
        capture_output=True,
        text=True,
        timeout=600,
        **options,
    )


def assert_whole(done):
    assert (done.returncode, done.stderr) == (0, "")
    probes = by("name", json.loads(done.stdout)["probes"])
    assert [probes[name]["outcome"] for name in ("vulkan", "wgpu-vulkan", "cpu")] == ["ok"] * 3


def decoys(folder):
    folder.mkdir()
    for name in ("json", "wgpu", "ctypes", "psutil", "typer", "subprocess", "numpy"):
        (folder / f"{name}.py").write_text(f"open({str(folder / 'imported')!r}, 'w'); 1 / 0")
    return folder


@pytest.mark.parametrize(
    "command",
    [COMMAND, thorough(SCRIPT), [sys.executable, "-c", LIBRARY]],
    ids=["-m", "script", "library"],
)
def test_nothing_is_imported_from_the_current_folder(cli, tmp_path, command):
    folder = decoys(tmp_path / "current")
    assert_whole(shell(cli, '"$@" devices --json', command, cwd=folder))
    assert not (folder / "imported").exists()


@pytest.mark.parametrize(
    "line", ["passport --device cpu", *map(thorough, ["devices", *OTHER_COMMANDS])]
)
def test_a_user_with_no_home_leaves_the_current_folder_alone(cli, vulkan_gpu, tmp_path, line):
    folder = decoys(tmp_path / "current")
    before = set(folder.iterdir())
    homeless = dict.fromkeys(("HOME", "USER", "LOGNAME", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR"))
    preload = build("no_account.c", tmp_path / "no_account.so")
    env = {**vulkan_gpu, **homeless, **with_repository(cli), "LD_PRELOAD": preload}
    if line.startswith("passport"):
        env |= small_machine(tmp_path)
    assert "Test GPU" in cli(*line.split(), env=env, cwd=folder).stdout
    assert not (folder / "imported").exists()
    assert set(folder.iterdir()) == before, "~ was taken for a folder's name"


def test_a_deleted_current_folder(cli, tmp_path):
    line = 'mkdir gone && cd gone && rmdir ../gone && "$@" devices --json'
    assert_whole(shell(cli, line, cwd=tmp_path))


@pytest.mark.parametrize("closed", ["<&- 2>&-", thorough("<&-"), thorough("2>&-")])
def test_closed_streams_do_not_swallow_the_answers(cli, closed):
    assert_whole(shell(cli, f'"$@" devices --json {closed}'))


@pytest.mark.parametrize("line", ["devices >&-", "devices --json <&- >&- 2>&-"])
def test_with_no_stdout_the_status_still_answers(cli, line):
    done = shell(cli, f'"$@" {line}', backends=())
    assert (done.returncode, done.stderr) == (0, "")


def test_with_no_stderr_a_message_does_not_land_in_the_document(cli):
    done = shell(cli, '"$@" devices --json --timeout never 2>&-', backends=())
    assert (done.returncode, json.loads(done.stdout)["error"]["kind"]) == (2, "usage")


@pytest.mark.parametrize(
    "line",
    [
        "devices",
        thorough("devices --json"),
        "--help",
        thorough("caps"),
        thorough("doctor"),
        thorough("passport --show"),
        "select --env",
    ],
)
def test_a_closed_pipe_ends_it_quietly(cli, vulkan_gpu, line):
    env = vulkan_gpu if line.startswith("select") else {}  # the CPU's pin is empty
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [*COMMAND, *line.split()], env=cli.environment(env), stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert done.returncode == 141
    assert b"Broken" not in done.stderr and b"Traceback" not in done.stderr


def test_a_full_disk_is_named(cli):
    done = shell(cli, '"$@" devices --json >/dev/full', backends=())
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "No space left on device" in done.stderr


def test_too_few_file_descriptors_are_named(cli):
    done = shell(cli, 'ulimit -n 8 && "$@" devices')
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "Too many open files" in done.stderr


@pytest.mark.parametrize(
    ("source", "outcome", "words"),
    [
        ("import _cffi_backend_gone", "failed", "No module named '_cffi_backend_gone'"),
        ("import os; os.abort()", "crashed", "crashed in importing wgpu (SIGABRT)"),
    ],
    ids=["raises", "aborts"],
)
def test_a_wgpu_that_cannot_be_imported_costs_only_its_routes(
    inline_cli, tmp_path, source, outcome, words
):
    (tmp_path / "wgpu.py").write_text(source)
    snapshot = inline_cli.json("devices", env={"PYTHONPATH": tmp_path} | loaders("vulkan", "gl"))
    probes, backends = by("name", snapshot["probes"]), by("backend", snapshot["backends"])
    assert (probes["wgpu-vulkan"]["outcome"], probes["vulkan"]["outcome"]) == (outcome, "ok")
    assert words in backends["vulkan"]["reason"]["message"]
    assert words in backends["gl"]["reason"]["message"]
    assert backends["cpu"]["status"] == "ready"


@pytest.fixture(scope="module")
def broken_wgpu(vulkan_gpu, tmp_path_factory):
    folder = tmp_path_factory.mktemp("broken")
    (folder / "wgpu.py").write_text("import _cffi_backend_gone")
    return {**vulkan_gpu, "PYTHONPATH": folder}


@pytest.mark.parametrize("line", ["doctor", "select --backend vulkan"])
def test_what_needs_that_wgpu_says_why_it_fails(inline_cli, broken_wgpu, line):
    done = inline_cli(*line.split(), env=broken_wgpu, status=1)
    assert "_cffi_backend_gone" in done.stdout + done.stderr


@pytest.mark.parametrize("line", ["caps", "passport --quick", "select --allow-cpu"])
def test_the_rest_falls_back_on_the_cpu(inline_cli, broken_wgpu, line):
    assert '"backend": "cpu"' in inline_cli(*line.split(), "--json", env=broken_wgpu).stdout


@pytest.mark.thorough
def test_ten_commands_at_once(cli, inline_cli, vulkan_gpu):
    lines = ["devices", *OTHER_COMMANDS] * 2

    def ask(line):
        env = vulkan_gpu | loaders("vulkan", "gl") if line == "devices" else vulkan_gpu
        return cli.json(*line.split(), "--timeout", 300, env=env)

    with ThreadPoolExecutor(len(lines)) as pool:
        answers = list(pool.map(ask, lines))
    snapshots, caps, diagnoses, passports, selections = (answers[at::5] for at in range(5))
    assert {one["outcome"] for s in snapshots for one in s["probes"] if "wgpu" in one["name"]} == {
        "ok"
    }
    assert len({len(one["routes"]) for one in caps}) == 1
    assert {finding["severity"] for one in diagnoses for finding in one["findings"]} <= {"info"}
    assert {one["selected"]["backend"] for one in selections} == {"vulkan"}
    # One of them measured. The others waited, and show its figures.
    stored = inline_cli.json("passport", "--show", env=vulkan_gpu)["measurements"]
    assert [one["error"] for one in stored] == [None]
    assert [one["measurements"] for one in passports] == [stored] * 2

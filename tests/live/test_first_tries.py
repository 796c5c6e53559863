"""What someone types before they have read the manual."""

import json
import os
import shlex
import subprocess
import sys
import venv

import pytest

from tests import machines
from tests.support.command import COMMAND
from tests.support.doubles.nvidia import card, nvidia
from tests.support.servers import Jobs, cards_of, server


@pytest.mark.thorough
@pytest.mark.parametrize("command", ["caps", "select"])
def test_a_comparison_that_the_shell_took_for_a_file_is_refused(tmp_path, command):
    words = shlex.join([*COMMAND, command, "--from", str(machines.save("h100", tmp_path))])
    line = f"{words} --require warp-size>=64"
    done = subprocess.run(line, shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and "'warp-size>=64'" in done.stderr


@pytest.mark.thorough
@pytest.mark.parametrize(("command", "status"), [("doctor", 2), ("select", 127)])
def test_a_script_without_its_python_is_told_what_to_type(lean_cli, tmp_path, command, status):
    (tmp_path / "train.py").touch()
    words = [*COMMAND, command, "--", "train.py"]
    env = lean_cli.environment({})
    done = subprocess.run(words, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status and "did you mean `-- python train.py`?" in done.stderr


@pytest.mark.thorough
@pytest.mark.parametrize(("first_on_path", "outside"), [("other", True), (".venv", False)])
def test_a_script_outside_its_projects_environment(lean_cli, tmp_path, first_on_path, outside):
    (tmp_path / "pyproject.toml").touch()
    for name in (".venv", "other"):
        venv.create(tmp_path / name, symlinks=True)
    path = f"{tmp_path / first_on_path / 'bin'}:{os.environ['PATH']}"
    env = lean_cli.environment({"PATH": path, "PYTHONPATH": None})
    words = [*COMMAND, "doctor", "--json", "--", "python", "-c", "import wgpu"]
    done = subprocess.run(words, env=env, cwd=tmp_path, capture_output=True, text=True)
    first = json.loads(done.stdout)["findings"][0]
    assert first["summary"].endswith("has no module wgpu")
    assert (str(tmp_path / ".venv") in " ".join(first["evidence"])) == outside
    assert ("uv run" in first["fix"]["text"]) == outside


@pytest.mark.thorough
def test_a_full_server_is_told_in_a_few_lines(lean_cli, tmp_path):
    with Jobs(server(lean_cli, tmp_path, 5)) as jobs:
        assert all(map(cards_of, [jobs.start() for _ in range(5)]))
        said = jobs.start("--exclusive").stderr.read()
    assert said.count("claimed by") == 3 and "who holds the other 2" in said


@pytest.mark.thorough
def test_passport_says_which_of_two_like_cards_is_sick(inline_cli, tmp_path):
    env = nvidia(tmp_path, [card(), card(ecc_uncorrected=3)])
    done = inline_cli("passport", "--quick", "--backend", "cuda", env=env)
    assert "GPU 1 (0000:20:00.0) is not measured" in done.stderr
    assert "GPU 0 (0000:10:00.0)" in done.stdout


@pytest.mark.thorough
def test_a_wgpu_script_is_told_the_variable_that_broke_it(cli):
    script = "import sys, wgpu; sys.tracebacklimit = 0; wgpu.gpu.request_adapter_sync()"
    env = {"VK_DRIVER_FILES": "/missing.json", "WGPU_BACKEND_TYPE": "Vulkan"}
    done = cli("doctor", "--json", "--", sys.executable, "-c", script, env=env, status=1)
    first = json.loads(done.stdout)["findings"][0]
    assert first["id"] == "variable-breaks-route" and "command" in first["explains"]

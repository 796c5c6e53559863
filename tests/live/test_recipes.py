"""The blocks of docs/recipes.md, taken from the page. The GPU is lavapipe under another name."""

import json
import os
import re
import shlex
import shutil
import subprocess

import pytest

from tests.support.command import COMMAND, REPOSITORY, lavapipe, require
from tests.support.doubles.vulkan import only, vulkan_driver
from tests.support.lean import loaders, small_machine
from tests.support.pages import FENCE

pytestmark = pytest.mark.thorough

PAGE = (REPOSITORY / "docs/recipes.md").read_text()
PINNED = "WGPU_ADAPTER_NAME=Test GPU"
NO_GPU = only(lavapipe())


def recipe(heading):
    return FENCE.search(PAGE.partition(f"## {heading}\n")[2])[3]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its `bin` holds gpudoctor, and an ollama and a pytest that print their variables."""
    folder = tmp_path_factory.mktemp("recipes")
    (folder / "bin").mkdir()
    commands = {"gpudoctor": f'{shlex.join(COMMAND)} "$@"', "ollama": "env", "pytest": "env"}
    for name, command in commands.items():
        (folder / "bin" / name).write_text(f"#!/bin/sh\nexec {command}\n")
        (folder / "bin" / name).chmod(0o755)
    return folder


@pytest.fixture(scope="module")
def run(folder):
    """Run a command with no home, and only the variables that make the machine."""
    bare = {"PATH": f"{folder / 'bin'}:{os.defpath}", "PYTHONPATH": REPOSITORY}
    bare |= only(vulkan_driver(folder / "gpu")) | loaders("vulkan") | small_machine(folder)
    bare["GPUDOCTOR_PASSPORT"] = f"{folder}/passports/"

    def run(*command, env=None, cwd=folder, status=0):
        variables = {name: str(value) for name, value in (bare | (env or {})).items()}
        done = subprocess.run(command, env=variables, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == status, done
        return done.stdout.splitlines()

    return run


@pytest.mark.parametrize(("shell", "file"), [("bash", ".profile"), ("zsh", ".zprofile")])
def test_a_shell_profile(run, folder, tmp_path, shell, file):
    # The system's own profile sets PATH afresh.
    (tmp_path / file).write_text(f"PATH={folder}/bin:$PATH\n{recipe('A shell profile')}")
    assert PINNED in run(require(shell), "-lc", "env", env={"HOME": tmp_path})


def test_direnv(run, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/.envrc").write_text(recipe("direnv"))
    prompt = f'eval "$({require("direnv")} export bash)"; echo "$WGPU_ADAPTER_NAME"'
    script = f"direnv allow project; cd project; {prompt}; cd ..; {prompt}"
    env = {"HOME": tmp_path, "WGPU_ADAPTER_NAME": "mine"}
    assert run("bash", "-ec", script, env=env, cwd=tmp_path) == ["Test GPU", "mine"]


def unit_in(folder):
    unit = recipe("A systemd unit").replace("/usr/local/bin", f"{folder}/bin")
    return unit.replace("/var/cache/gpudoctor", f"{folder}/passports")


def test_a_systemd_units_commands(run, folder):
    unit = unit_in(folder)
    env = dict(re.findall(r"^Environment=(\w+)=(.*)", unit, re.MULTILINE))
    before, start = map(shlex.split, re.findall(r"^ExecStart\w*=-?(.+)", unit, re.MULTILINE))
    run(*before, env=env)
    assert list((folder / "passports").glob("passport-*.toml"))
    assert {"OLLAMA_VULKAN=1", "GGML_VK_VISIBLE_DEVICES=0"} <= set(run(*start, env=env))
    assert not run(*start, env=env | NO_GPU, status=1)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit(folder):
    (folder / "ollama.service").write_text(unit_in(folder))
    verify = ["systemd-analyze", "verify", folder / "ollama.service"]
    done = subprocess.run(verify, capture_output=True, text=True)
    assert (done.returncode, "ollama.service" in done.stdout + done.stderr) == (0, False), done


def test_a_containers_entry_point(run):
    entry = json.loads(recipe("A container").partition("ENTRYPOINT")[2])
    assert PINNED in run(*entry, "env")
    assert not run(*entry, "env", env=NO_GPU, status=1)


def test_a_ci_job(run):
    steps = re.findall(r"- run: (.*)", recipe("A CI job"))
    assert PINNED in run("bash", "-ec", "\n".join(steps))
    assert not run("bash", "-ec", steps[-1], env=NO_GPU, status=1)

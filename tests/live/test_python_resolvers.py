"""The Python fixes, pasted into a shell with real installers and stand-in wheels.

Poetry is tried where it is on PATH.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpudoctor.discovery.probing import Probing
from gpudoctor.doctor.fixes import python_packages
from gpudoctor.doctor.queries.frameworks.frameworks import installed
from gpudoctor.probes.registry import PROBES
from tests.support import environments
from tests.support.command import require
from tests.support.doubles import index
from tests.support.probing import host

machines = environments.machines
TORCH = ["torch==2.9.0", "torchvision", "torchaudio"]
MATCHING = {"torch": "2.9.0+cu130", "torchvision": "0.24.0+cu130", "torchaudio": "2.9.0+cu130"}
heavy = pytest.mark.heavy


class User:
    """Someone in a project's folder, whose installers know only the stand-in indexes."""

    def __init__(self, folder, address, machines):
        self.pypi, _ = index.make(folder)
        self.pypi_url, self.cu130_url = f"{address}/pypi", f"{address}/cu130"
        self.folder, self.machines = folder / "my project", machines
        self.folder.mkdir()
        self.python = self.folder / ".venv/bin/python"
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(folder),
            "UV_DEFAULT_INDEX": self.pypi_url,
            "UV_PYTHON": sys.executable,
            "PIP_INDEX_URL": self.pypi_url,
            "POETRY_KEYRING_ENABLED": "false",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        }

    def run(self, script, status=0):
        shell = ["bash", "-c", script]
        done = subprocess.run(shell, cwd=self.folder, env=self.env, capture_output=True, text=True)
        assert min(done.returncode, 1) == status, (script, done.stdout, done.stderr)

    def declare(self, requirements, more=""):
        project = 'name = "mine"\nversion = "1"\nrequires-python = ">=3.11"'
        dependencies = f"dependencies = {[*requirements, 'requests']}"
        (self.folder / "pyproject.toml").write_text(f"[project]\n{project}\n{dependencies}\n{more}")

    def follow_fix(self, machine="h100", status=0):
        with Probing(host(self.env)) as probing:
            (probe,) = probing.collect(60, [PROBES["python"]], str(self.python))
        snapshot = self.machines(machine)
        (framework,) = installed(replace(snapshot, probes=(*snapshot.probes, probe)))
        script = "\n".join(python_packages.replace(framework, "").commands)
        self.run(script.replace("https://download.pytorch.org/whl/cu130", self.cu130_url), status)

    @property
    def site(self):
        return next(self.python.parents[1].glob("lib/python3.??/site-packages"))

    def packages(self):
        pairs = (folder.stem.split("-") for folder in self.site.glob("*.dist-info"))
        return {name.replace("_", "-"): version for name, version in pairs}

    def in_uv_project(self, *requirements):
        self.declare(requirements)
        self.run("uv sync && uv pip install --python .venv by-hand")
        return "uv run python -c ''"

    def with_uv(self, *requirements):
        self.run(f"uv venv && uv pip install --python .venv by-hand {' '.join(requirements)}")
        return "true"

    def with_pip(self, *requirements):
        self.run(f"python -m venv .venv && .venv/bin/pip install by-hand {' '.join(requirements)}")
        return "true"

    def in_poetry_project(self, *requirements):
        require("poetry")
        source = f'[[tool.poetry.source]]\nname = "stand-in"\nurl = "{self.pypi_url}"'
        self.declare(requirements, f"[tool.poetry]\npackage-mode = false\n{source}\n")
        self.run("python -m venv .venv && poetry install && uv pip install --python .venv by-hand")
        return "poetry install"


@pytest.fixture
def user(tmp_path, machines):
    with index.served(tmp_path) as address:
        yield User(tmp_path, address, machines)


SETUPS = [
    User.in_uv_project,
    pytest.param(User.with_uv, marks=heavy),
    pytest.param(User.with_pip, marks=heavy),
    pytest.param(User.in_poetry_project, marks=heavy),
]


@pytest.mark.parametrize("set_up", SETUPS)
def test_torch_and_its_companions_are_replaced_for_good_and_nothing_else(user, set_up):
    next_use = set_up(user, *TORCH)
    before = user.packages()
    user.follow_fix()
    assert user.packages() == before | MATCHING
    user.run(next_use)
    assert user.packages() == before | MATCHING


@heavy
def test_a_uv_project_that_tied_torch_to_a_cpu_index(user):
    cpu = f'[[tool.uv.index]]\nname = "cpu"\nurl = "{user.pypi_url}"\nexplicit = true\n'
    user.declare(TORCH, f'{cpu}[tool.uv.sources]\ntorch = [{{ index = "cpu" }}]')
    user.run("uv sync")
    before = user.packages()
    user.follow_fix()
    user.run("uv sync --locked")
    assert user.packages() == before | MATCHING


@heavy
@pytest.mark.parametrize("set_up", SETUPS)
def test_a_rival_that_shares_files_goes_and_leaves_the_new_files_whole(user, set_up):
    next_use = set_up(user, "onnxruntime")
    expected = user.packages()
    expected["onnxruntime-gpu"] = expected.pop("onnxruntime")
    user.follow_fix()
    user.run(next_use)
    assert user.packages() == expected
    assert (user.site / "onnxruntime/__init__.py").read_text() == "# onnxruntime-gpu"


@heavy
@pytest.mark.parametrize("set_up", SETUPS)
def test_the_old_plugin_does_not_come_back_with_its_extra(user, set_up):
    next_use = set_up(user, "jax[cuda13]")
    expected = user.packages()
    expected["jax-cuda12-plugin"] = expected.pop("jax-cuda13-plugin")
    user.follow_fix("h100-550")
    user.run(next_use)
    assert user.packages() == expected


@heavy
@pytest.mark.parametrize("set_up", SETUPS)
def test_nothing_is_lost_if_the_replacement_cannot_be_had(user, set_up):
    next_use = set_up(user, "onnxruntime")
    before = user.packages()
    (user.pypi / "onnxruntime-gpu/index.html").write_text("")
    user.follow_fix(status=1)
    user.run(next_use)
    assert user.packages() == before

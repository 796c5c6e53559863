"""Installed outside the checkout, in an environment of its own, it runs."""

import json
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile

import pytest

from gpudoctor.cli.app import COMMANDS
from tests.support.command import REPOSITORY, by, require
from tests.support.lean import loaders, small_machine

PINNED_ADAPTER = "import wgpu; print(wgpu.gpu.request_adapter_sync().summary)"
OWN_ADAPTER = """import gpudoctor
adapter = gpudoctor.wgpu_adapter(allow_software=True)
wanted = gpudoctor.caps(adapter)
device = adapter.request_device_sync(
    required_features=wanted.features, required_limits=wanted.limits
)
print("timestamp-query" in device.features)"""


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == status and "Traceback" not in done.stderr, done
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of the working tree's package, so that uncommitted work is tested too."""
    folder = tmp_path_factory.mktemp("clone")
    skipped = shutil.ignore_patterns(".git", ".venv", "build", "__pycache__", ".*_cache")
    shutil.copytree(REPOSITORY, folder, ignore=skipped, dirs_exist_ok=True)
    git = [require("git"), "-C", folder, "-c", "user.name=test", "-c", "user.email=test@invalid"]
    run(*git, "init", "--template=")
    run(*git, "add", ".")
    run(*git, "-c", "commit.gpgsign=false", "commit", "--no-verify", "-m", "Everything")
    return folder


@pytest.fixture(scope="module")
def wheel(clone, tmp_path_factory):
    """Built by way of the source distribution, which checks that as well."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, clone)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_package(clone, wheel):
    files = [path for path in (clone / "gpudoctor").rglob("*") if path.is_file()]
    expected = {path.relative_to(clone).as_posix() for path in files}
    assert {path.suffix for path in files} >= {".py", ".typed", ".wgsl", ".ptx", ".cl", ".toml"}
    assert {path.name for path in files} >= {"mma.ptx", "wgmma.ptx"}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.parametrize(
    "source", ["newest", "lowest", pytest.param("git URL", marks=pytest.mark.heavy)]
)
def test_it_runs_when_installed(cli, clone, wheel, tmp_path, source):
    """The wheel is tried with the newest release of each dependency, and with the lowest."""
    folder = tmp_path / "an environment"
    venv.create(folder, symlinks=True)
    python = folder / "bin" / "python"
    env = cli.environment({"PYTHONPATH": None})
    if source == "lowest":  # pip cannot choose those
        declared = tomllib.loads((clone / "pyproject.toml").read_text())["project"]["dependencies"]
        uv = [sys.executable, "-m", "uv", "pip", "install", "--python", python]
        run(*uv, "--resolution", "lowest-direct", wheel, *declared, env=env)
    else:
        target = wheel if source == "newest" else f"git+{clone.as_uri()}"
        pip = [sys.executable, "-m", "pip", "--python", python]
        run(*pip, "install", "--no-compile", target, env=env)
    env |= loaders("vulkan", "gl")

    ran = set()

    def gpudoctor(*arguments, status=0, **variables):
        ran.update(arguments[:1])
        command = [folder / "bin" / "gpudoctor", *arguments]
        return run(*command, status=status, env=env | variables, cwd=tmp_path)

    assert gpudoctor("--version").startswith("gpudoctor ")
    assert "usage" in gpudoctor("caps", "--json", "--no-such-flag", status=2)
    tab = {"COMP_WORDS": "gpudoctor caps --backend vu", "COMP_CWORD": "3"}
    assert gpudoctor(_GPUDOCTOR_COMPLETE="complete_bash", **tab).split() == ["vulkan"]
    assert "llvmpipe" in gpudoctor("devices", "--verbose")
    assert "# HELP gpudoctor_" in gpudoctor("doctor", "--passive", "--format", "prometheus")
    probes = json.loads(gpudoctor("devices", "--json"))["probes"]
    assert {probe["outcome"] for probe in probes if probe["name"] in ("wgpu-gl", "cpu")} == {"ok"}
    assert json.loads(gpudoctor("caps", "--json"))["routes"]
    assert "findings" in json.loads(gpudoctor("doctor", "--json"))
    env |= small_machine(tmp_path)
    flags = ["--allow-software", "--quick", "--backend", "vulkan"]
    passport = json.loads(gpudoctor("passport", *flags, "--json"))
    assert by("backend", passport["measurements"])["vulkan"]["error"] is None
    (tmp_path / "passport.json").write_text(json.dumps(passport))
    shutil.copy(tmp_path / "passport.json", tmp_path / "later.json")
    assert gpudoctor("passport", "compare", "passport.json", "later.json")
    flags = ["--allow-software", "--backend", "vulkan", "--duration", "1s", "--memory", "16M"]
    assert gpudoctor("stress", *flags, "--format", "line").startswith("pass")
    (tmp_path / "report.md").write_text(gpudoctor("doctor", "--passive", "--format", "markdown"))
    assert gpudoctor("diff", "report.md", "report.md")
    assert "Weights" in gpudoctor("select", "--model", "9M:q4", "--context", "64", "--allow-cpu")
    (tmp_path / "log").write_text("RuntimeError: CUDA error: invalid device ordinal\n")
    assert "known-message" in gpudoctor("doctor", "--passive", "--log", "log", status=1)
    assert "command-failed" in gpudoctor("doctor", "--", python, "-c", "exit(3)", status=1)
    assert ran >= set(COMMANDS)
    flags = ["--for", "wgpu-py", "--allow-software", "--backend", "gl"]
    assert gpudoctor("select", *flags, "--", python, "-c", PINNED_ADAPTER).endswith("via OpenGL\n")
    assert run(python, "-c", OWN_ADAPTER, env=env, cwd=tmp_path) == "True\n"

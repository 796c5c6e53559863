import os
import shutil
import signal
import subprocess
import sys
import tempfile

import pytest
from hypothesis import settings

from gpudoctor.doctor import bugs
from gpudoctor.occupancy.claims import SCOPE_VARIABLE
from tests.support.command import DRIVER_CACHES_VARIABLE, Cli, software_only
from tests.support.doubles import runtimes
from tests.support.doubles.vulkan import only, vulkan_driver
from tests.support.lean import InlineCli, loaders
from tests.support.tiers import forbid_processes

settings.register_profile("quick", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("quick")

# A shell's background job ignores SIGINT, and every command that it starts inherits that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Without bytecode, each of a command's dozen children would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# `doctor` starts the Python on PATH twice, and pyenv's shim for it is a slow shell script.
if "/shims/" in (shutil.which("python") or ""):
    os.environ["PATH"] = os.pathsep.join([f"{sys.base_prefix}/bin", os.environ["PATH"]])

HAS_NVIDIA_GPU = os.path.exists("/dev/nvidiactl")


def pytest_addoption(parser):
    parser.addoption("--heavy", action="store_true", help="also run the tests marked heavy")


def pytest_configure(config):
    # A check or a proposer that raises fails the test, here and in each command that it starts.
    config.addinivalue_line("filterwarnings", f"error:{bugs.PREFIX}")
    os.environ["PYTHONWARNINGS"] = f"error:{bugs.PREFIX}"

    # Tests that run side by side use the same invented cards, and must not see each other's claims.
    os.environ[SCOPE_VARIABLE] = os.urandom(8).hex()

    if not hasattr(config, "workerinput"):  # xdist's workers inherit the variable
        folder = tempfile.TemporaryDirectory(prefix="driver-caches-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ[DRIVER_CACHES_VARIABLE] = folder.name


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Run one test at a time where tests would share a real GPU, a daemon or a large download."""
    return 0 if HAS_NVIDIA_GPU or config.getoption("--heavy") else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with forbid_processes(item.path):
        return (yield)


def pytest_runtest_setup(item):
    if item.get_closest_marker("heavy") and not item.config.getoption("--heavy"):
        pytest.skip("downloads a lot or starts daemons; run with --heavy")
    if item.get_closest_marker("gpu") and not HAS_NVIDIA_GPU:
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture
def cli(tmp_path):
    """The command on software drivers, with an empty cache."""
    return Cli(software_only(tmp_path))


@pytest.fixture
def lean_cli(tmp_path):
    """The same with no loader, so with only the CPU. An `env` from `loaders` brings some back."""
    return Cli(software_only(tmp_path) | loaders())


@pytest.fixture
def inline_cli(lean_cli):
    """That command in this process, with the same environment and cache."""
    return InlineCli(lean_cli.env)


@pytest.fixture(scope="session")
def vulkan_gpu(tmp_path_factory):
    """An `env` whose one GPU is "Test GPU": lavapipe, under an invented name."""
    return only(vulkan_driver(tmp_path_factory.mktemp("gpu"))) | loaders("vulkan")


@pytest.fixture
def real_cli(tmp_path):
    """The command on this machine's own drivers, with an empty cache."""
    return Cli({**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache"), "COLUMNS": "80"})


# Triton's wheel carries the headers of ROCm 6 and 7, which Debian 12 lacks.
@pytest.fixture(
    scope="session",
    params=["system", *(pytest.param(v, marks=pytest.mark.heavy) for v in ("3.3.1", "3.9.0"))],
)
def hip_headers(request, tmp_path_factory):
    if request.param == "system":
        return runtimes.SYSTEM_HEADERS
    folder = tmp_path_factory.mktemp("triton")
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
    subprocess.run([*install, "--target", folder, f"triton=={request.param}"], check=True)
    return folder / "triton/backends/amd/include"

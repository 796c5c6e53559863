"""Real programs, started through `select --`, say which device they were given."""

import ctypes.util
import functools
import glob
import importlib.util
import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.command import Cli, by, require
from tests.support.watch import probes_started

pytestmark = pytest.mark.gpu

# Each computes, then prints its backend, its device's name and how many devices it has.
REPORTS = {
    "torch": """import torch
assert torch.ones(4, device="cuda").sum().item() == 4
print("cuda", torch.cuda.get_device_name(0), torch.cuda.device_count(), sep="|")""",
    "jax": """import jax
array = jax.numpy.ones(4)
assert array.sum() == 4
jax.debug.callback(lambda _: None, array)
(device,) = array.devices()
print(str(device).partition(":")[0], device.device_kind, jax.device_count(), sep="|")""",
    "cupy": """import cupy
assert cupy.asarray([1, 3]).get().sum() == 4
cuda = cupy.cuda.runtime
print("cuda", cuda.getDeviceProperties(0)["name"].decode(), cuda.getDeviceCount(), sep="|")""",
}
WGPU_PY = """import wgpu
adapter = wgpu.gpu.request_adapter_sync()
adapter.request_device_sync()
print(adapter.info["backend_type"].lower(), adapter.info["device"], sep="|")"""


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """The command, with a current passport."""
    cli = Cli({**os.environ, "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))})
    cli("passport", "--quick")
    return cli


def python_with(module):
    """Frameworks are often installed for the system's Python alone."""
    if importlib.util.find_spec(module):
        return sys.executable
    finds = f"import importlib.util as u, sys; sys.exit(not u.find_spec({module!r}))"
    for folder in os.get_exec_path():
        python = shutil.which("python3", path=folder)
        if python and subprocess.run([python, "-c", finds]).returncode == 0:
            return python
    pytest.skip(f"no Python on the PATH has {module}")


def last_line(done):
    return done.stdout.splitlines()[-1].split("|")


@functools.cache
def needs_vulkan():
    """Asked of vulkaninfo or the file system, so that a fault of gpudoctor's cannot skip a test."""
    if shutil.which("vulkaninfo"):
        said = subprocess.run(["vulkaninfo", "--summary"], capture_output=True, text=True).stdout
        installed = "NVIDIA" in said
    else:
        manifests = glob.glob("/etc/vulkan/icd.d/nvidia*") + glob.glob(
            "/usr/share/vulkan/icd.d/nvidia*"
        )
        named = "VK_DRIVER_FILES" in os.environ or "VK_ICD_FILENAMES" in os.environ
        installed = (manifests or named) and ctypes.util.find_library("vulkan")
    if not installed:
        pytest.skip("needs Vulkan's loader and NVIDIA's Vulkan driver")


@pytest.mark.parametrize("program", REPORTS)
def test_a_framework_reports_the_pinned_device(measured, program):
    python = python_with(program)
    # Left alone, these would send JAX to the CPU and fill the card.
    env = {"JAX_PLATFORMS": "cpu", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    selected = measured.json("select", "--for", program, env=env)["selected"]
    done = measured("select", "--for", program, "--", python, "-c", REPORTS[program], env=env)
    assert last_line(done) == ["cuda", selected["name"], "1"], done


def test_torch_sees_no_gpu_when_pinned_to_the_cpu(measured):
    code = "import torch; print(torch.cuda.device_count())"
    pin = ("--for", "torch", "--backend", "cpu")
    done = measured("select", *pin, "--", python_with("torch"), "-c", code)
    assert last_line(done) == ["0"], done


@pytest.mark.parametrize("flags", [(), ("--for", "wgpu-py")])
def test_wgpu_py_reports_the_pinned_device(measured, flags):
    needs_vulkan()
    env = {"WGPU_BACKEND_TYPE": "OpenGL"}  # left alone, this would send it elsewhere
    selected = measured.json("select", *flags, env=env)["selected"]
    done = measured("select", *flags, "--", sys.executable, "-c", WGPU_PY, env=env)
    assert last_line(done) == ["vulkan", selected["name"]], done


def test_the_api_opens_the_pinned_adapter(measured):
    needs_vulkan()
    code = "import gpudoctor; print(gpudoctor.wgpu_adapter(gpu=True).summary)"
    done = subprocess.run(
        [sys.executable, "-c", code], env=measured.environment(), capture_output=True, text=True
    )
    assert "NVIDIA" in done.stdout and "via Vulkan" in done.stdout, done


def test_the_mask_names_a_card_that_nvidia_smi_lists(measured):
    mask = measured.json("select", "--for", "torch")["env"]["CUDA_VISIBLE_DEVICES"]
    listed = subprocess.run([require("nvidia-smi"), "-L"], capture_output=True, text=True).stdout
    assert f"(UUID: {mask})" in listed


@pytest.mark.parametrize(
    "flags", [(), ("--for", "vllm"), ("--for", "llama.cpp"), ("--for", "vulkan")]
)
def test_the_pin_verifies(measured, flags):
    if "vulkan" in flags:
        needs_vulkan()
    selection = measured.json("select", "--gpu", "--verify", *flags)
    assert selection["verified"] is True, selection
    assert "itself was not examined" in selection["warnings"][-1], selection


@pytest.mark.parametrize("flags", [("--reserve", "1T"), ("--timeout", "0.02")])
def test_a_full_or_silent_gpu_sends_no_job_to_the_cpu(real_cli, flags):
    done = real_cli("select", "--for", "jax", "--env", *flags, status=1)
    assert not done.stdout and ("it is full" in done.stderr or "timed out" in done.stderr), done


def test_with_a_current_passport_only_live_probes_start(measured, tmp_path):
    done, started = probes_started(measured, tmp_path, "select", "--min-free", "1G", "--json")
    selection = json.loads(done.stdout)
    live = {"nvml", "amdgpu", "intel", "pci", "cpu", "context", "stamps"}
    assert set(started) == live | {"hip", "level_zero"}, done  # an absence is always asked again
    assert selection["selected"]["source"] == "passport", done
    assert not selection["warnings"], done


def test_a_new_mask_starts_no_wgpu_probe(measured, tmp_path):
    mask = measured.json("select", "--for", "cuda")["env"]
    done, started = probes_started(measured, tmp_path, "select", "--gpu", env=mask)
    assert "nvml" in started and "webgpu" not in started, (done, started)


def test_without_a_passport_the_winner_computes_first(real_cli):
    selection = real_cli.json("select", "--gpu")
    chosen = selection["selected"]
    assert (chosen["backend"], chosen["source"]) == ("cuda", "default"), selection
    assert by("backend", selection["trials"])["cuda"]["outcome"] == "ok", selection


def test_an_empty_mask_withholds_the_gpu_on_every_backend(measured):
    done = measured("select", "--gpu", "--env", env={"CUDA_VISIBLE_DEVICES": ""}, status=1)
    assert (done.stdout, "CUDA_VISIBLE_DEVICES" in done.stderr) == ("", True), done

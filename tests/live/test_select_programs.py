"""Real programs obey the pin. The two Vulkan "GPUs" are lavapipe under other names."""

import re
import subprocess
import sys

import pytest

from tests.support.command import Cli, lavapipe, require, software_only
from tests.support.doubles.vulkan import only, vulkan_driver
from tests.support.lean import loaders
from tests.support.tiers import thorough

WGPU_PY = "import wgpu; print(wgpu.gpu.request_adapter_sync().summary)"
PYOPENCL = "import pyopencl; print(*(d.name for d in pyopencl.create_some_context(False).devices))"


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    alpha = vulkan_driver(folder / "a", "Alpha", device=1, uuid_byte=0x11)
    beta = vulkan_driver(folder / "b", "Beta", device=2, uuid_byte=0x22, kind="INTEGRATED_GPU")
    drivers = {**only(beta, lavapipe(), alpha), "POCL_DEVICES": "basic pthread"}
    return Cli(software_only(folder) | drivers)


@pytest.mark.parametrize(
    ("flags", "summary"),
    [
        thorough("", r"Alpha \(DiscreteGPU\) via Vulkan"),
        ("--for wgpu-py --device beta --verify", r"Beta \(IntegratedGPU\) via Vulkan"),
        thorough("--for wgpu-py --allow-software --type software", r"llvmpipe .* via Vulkan"),
        ("--for wgpu-py --allow-software --backend gl", r"llvmpipe .* via OpenGL"),
    ],
)
def test_wgpu_py(two, flags, summary):
    earlier_pin = {"WGPU_BACKEND_TYPE": "Metal", "WGPUPY_WGPU_ADAPTER_NAME": "gone"}
    env = earlier_pin | loaders("gl" if flags.endswith("gl") else "vulkan")
    done = two("select", *flags.split(), "--", sys.executable, "-c", WGPU_PY, env=env)
    assert re.fullmatch(summary, done.stdout.strip())


@pytest.mark.thorough
def test_a_saved_pin_survives_a_driver_update(two, tmp_path):
    def machine(llvm):
        card = vulkan_driver(tmp_path / llvm, f"Beta (LLVM {llvm}, 256 bits)", device=2)
        return only(lavapipe(), card) | loaders("vulkan")

    pin = two.json("select", "--for", "wgpu-py", env=machine("15.0.6"))["env"]
    env = two.environment(machine("19.1.7") | pin)
    done = subprocess.run([sys.executable, "-c", WGPU_PY], env=env, capture_output=True, text=True)
    assert done.stdout.startswith("Beta (LLVM 19.1.7"), done.stderr


@pytest.mark.parametrize("name", [thorough("basic"), "pthread"])
def test_pyopencl(two, name):
    flags = ("--for", "pyopencl", "--allow-software", "--device", name)
    done = two("select", *flags, "--", sys.executable, "-c", PYOPENCL, env=loaders("opencl"))
    assert re.findall("basic|pthread", done.stdout) == [name]


@pytest.mark.parametrize("name", [thorough("Alpha"), "Beta"])
def test_vulkaninfo(two, name):
    flags = ("--for", "vulkan", "--device", name, "--verify")
    done = two("select", *flags, "--", require("vulkaninfo"), "--summary", env=loaders("vulkan"))
    assert re.findall(r"deviceName\s*= (.*)", done.stdout) == [name]
    assert "vulkan itself was not examined" in done.stderr and "verified" not in done.stderr
    assert done.stderr.splitlines()[1].endswith("; the drivers confirm the choice")

"""Asks wgpu's first Vulkan adapter one question, as `python -m` with a function's name."""

import json
import subprocess
import sys

from gpudoctor.compute.engines.webgpu import MAPPABLE, WgpuEngine
from gpudoctor.compute.reference import WrongResult
from gpudoctor.drivers import webgpu
from gpudoctor.passport.bench import cooperative_matrix, transfers
from gpudoctor.passport.bench.harness import Bench
from tests.support.command import REPOSITORY

SPIRV_HEADER = [0x07230203, 0x10000, 0, 1, 0]


def ask(question, env):
    """Give the answer, and what the process wrote to stderr."""
    command = [sys.executable, "-m", __name__, question.__name__]
    done = subprocess.run(command, env=env, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def transfer(adapter):
    """The two figures, or what their check said."""
    bench = Bench(WgpuEngine(adapter), 4 << 20, samples=3)
    bench.engine.compile([bench.kernel("fill"), bench.kernel("gather")], 8)
    bench.allocate()
    try:
        return transfers.measure(bench, transfers.allocate(bench))
    except WrongResult as error:
        return str(error)


def transfer_without_the_feature(adapter):
    adapter.features.remove(MAPPABLE)
    return transfer(adapter)


def features(adapter):
    return sorted(adapter.features)


def ways_to_matrices(adapter):
    """What wgpu says to each way of reaching cooperative matrices, and what the passport says."""
    from wgpu.backends.wgpu_native import _api, ffi

    engine, words = WgpuEngine(adapter), ffi.new("uint32_t[]", SPIRV_HEADER)
    spirv = ffi.new("WGPUShaderModuleDescriptorSpirV *", {"sourceSize": 5, "source": words})
    device, create = engine.device, _api.libf.wgpuDeviceCreateShaderModuleSpirV
    ways = {
        "feature": lambda: adapter.request_device_sync(required_features=["cooperative-matrix"]),
        "wgsl": lambda: device.create_shader_module(code="enable wgpu_cooperative_matrix;"),
        "spirv": lambda: create(device._internal, spirv),
    }
    return {name: _refusal(way) for name, way in ways.items()} | {
        "passthrough": [name for name in adapter.features if "passthrough" in name],
        "switches": [name for name, _ in ffi.typeof("WGPUDeviceExtras").fields],
        "omitted": cooperative_matrix.omitted(engine),
    }


def assert_matrices_are_out_of_reach(env):
    """This fails once wgpu has a way to them. Then measure them, and drop the reason."""
    said, _ = ask(ways_to_matrices, env)
    assert "experimental features are not enabled" in said["feature"]
    assert said["switches"] == ["chain", "tracePath"]  # none enables them
    assert "extension is not supported in the current environment" in said["wgsl"]
    assert "PASSTHROUGH_SHADERS" in said["spirv"] and not said["passthrough"]
    assert said["omitted"] == {"tensor_f16_gflops": cooperative_matrix.REASON}


def _refusal(way):
    from wgpu import GPUError

    try:
        way()
    except (GPUError, RuntimeError) as error:
        return str(error)
    return "accepted"


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](webgpu.adapters("vulkan")[0][0])))

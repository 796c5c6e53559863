"""The kernels under the vendors' own compilers. Each function here runs in a child."""

import ctypes
import importlib.util
import os
import sys
from pathlib import Path

from gpudoctor.compute.engines import hip
from gpudoctor.compute.engines.base import Kernel, Params
from gpudoctor.compute.engines.cuda import CudaEngine
from gpudoctor.compute.engines.level_zero import LevelZeroEngine
from gpudoctor.drivers import hiprtc
from gpudoctor.drivers.hip import Hip
from gpudoctor.isolation.call import call
from gpudoctor.isolation.runner import Child
from gpudoctor.passport.bench import metrics, worker
from gpudoctor.passport.bench.harness import Bench
from gpudoctor.stress import arithmetic, memory
from tests.support.command import REPOSITORY

FILES = ("accumulate", "copy", "fill", "gather", "gemv", "link", "matmul")
OF_STRESS = (memory.WRITE, memory.CHECK, arithmetic.METHODS["fp32"].kernel)


def in_child(function, env, **arguments):
    path = os.pathsep.join(filter(None, [str(REPOSITORY), os.environ.get("PYTHONPATH")]))
    env = {**os.environ, "PYTHONPATH": path, **env}
    with Child(call(function, **arguments), env, python=sys.executable) as child:
        result = child.result(300)
    assert result.outcome == "ok", result
    return result.value


def every_kernel(lanes):
    fma = [Kernel("fma", 256, scalar) for scalar in lanes]
    return [*(Kernel(file, 256) for file in FILES), Kernel("chase", 1), *fma, *OF_STRESS]


def compile_for_amd(target, file):
    lanes = hip.lanes_of(target)
    text = hip.program_text(every_kernel(lanes), lanes, worker.UNROLL)
    Path(file).write_bytes(hiprtc.build(hiprtc.load(Hip()), text, [hip.target_option(target)]))


def launch_on_intel(folder):
    """Make every call of the engine. The driver's simulation writes a trace, and runs nothing."""
    os.chdir(folder)
    engine = LevelZeroEngine(0)
    kernels = every_kernel(engine.lanes)
    engine.compile(kernels, worker.UNROLL)
    buffer = engine.buffer(1 << 20)
    engine.write(buffer, engine.host_memory(1 << 20))
    for kernel in kernels:
        launch = engine.bind(kernel, 4, (buffer,) * 3, Params())
        engine.run(launch)
        engine.run_timed(launch, 3)
    engine.read(buffer, memoryview(bytearray(4096)))
    return {"lanes": engine.lanes, "hertz": engine.ze.timer(engine.device).timerResolution}


def find_nvrtc():
    """The library of pip's nvidia-cuda-nvrtc, or None."""
    package = importlib.util.find_spec("nvidia")
    folders = package.submodule_search_locations if package else ()
    found = [file for folder in folders for file in Path(folder).glob("*/lib/libnvrtc.so.*")]
    return str(max(found, key=lambda file: file.name)) if found else None


class Nvrtc:
    """NVRTC under hiprtc's names, since hiprtc follows it call for call."""

    def __init__(self, path):
        for builtins in Path(path).parent.glob("libnvrtc-builtins.so.*"):
            ctypes.CDLL(str(builtins))
        self.library = ctypes.CDLL(path)

    def __getattr__(self, name):
        return getattr(self.library, name.replace("hiprtc", "nvrtc").replace("Code", "CUBIN"))


def compile_for_nvidia(path, kernels, architecture, unroll):
    text = hip.program_text(kernels, {"f32": 1, "f64": 1}, unroll)
    return hiprtc.build(Nvrtc(path), text, [hip.target_option(f"sm_{architecture}")])


class HipSourceOnCuda(CudaEngine):
    """It lacks f16, whose pairs are a type of clang's."""

    def __init__(self, nvrtc):
        super().__init__(0)
        self.nvrtc, self.lanes = nvrtc, {"f32": 1, "f64": 1}

    def compile(self, kernels, unroll):
        self.load(compile_for_nvidia(self.nvrtc, kernels, self.architecture, unroll), kernels)


def measure_on(engine, size):
    """Each kernel's figure. A wrong result raises."""
    bench = Bench(engine, size, samples=3)
    methods = {name: one for name, one in metrics.methods(bench).items() if "tensor" not in name}
    methods["matmul"] = metrics.matmul, bench.kernel("matmul")
    helpers = [bench.kernel(file) for file in ("fill", "gather", "link")]
    engine.compile(helpers + [kernel for _, kernel in methods.values()], worker.UNROLL)
    bench.allocate()
    return {name: measure(bench, kernel)["median"] for name, (measure, kernel) in methods.items()}


def measure_on_nvidia(nvrtc):
    return measure_on(HipSourceOnCuda(nvrtc), 1 << 30)

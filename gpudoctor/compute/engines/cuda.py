"""PTX text through the CUDA driver, which compiles it itself: no toolkit is needed."""

from collections.abc import Collection, Sequence
from ctypes import addressof, c_float, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cached_property
from typing import Any

from gpudoctor.compute.engines import RouteAddress, tensor_cores
from gpudoctor.compute.engines.base import (
    Buffer,
    Engine,
    Kernel,
    Launch,
    Params,
    Scalar,
    address,
    source,
    view,
)
from gpudoctor.compute.identity import locate
from gpudoctor.drivers.cuda import Cuda
from gpudoctor.isolation.channel import note

# The oldest PTX that has what we use: mma needs sm_80, and f16 arithmetic sm_53.
TARGETS = ((80, "7.0"), (53, "4.2"), (35, "4.0"))
SCALARS: dict[Scalar, dict[str, str]] = {
    "f32": {
        "TYPE": "f32",
        "BITS": "b32",
        "FROM_F32": "mov.f32 %t, %f0;",
        "TO_F32": "mov.f32 %f0, %t;",
    },
    "f64": {
        "TYPE": "f64",
        "BITS": "b64",
        "FROM_F32": "cvt.f64.f32 %t, %f0;",
        "TO_F32": "cvt.rn.f32.f64 %f0, %t;",
    },
    "f16": {
        "TYPE": "f16x2",
        "BITS": "b32",
        "FROM_F32": "cvt.rn.f16.f32 %low, %f0; cvt.rn.f16.f32 %high, %f1;"
        " mov.b32 %t, {%low, %high};",
        "TO_F32": "mov.b32 {%low, %high}, %t; cvt.f32.f16 %f0, %low; cvt.f32.f16 %f1, %high;"
        " add.f32 %f0, %f0, %f1;",
    },
}


def module_text(kernels: Collection[Kernel], architecture: int, unroll: int) -> str:
    """One module's PTX. If it has kernels for the tensor cores, they share one target."""
    oldest, version = next((pair for pair in TARGETS if pair[0] <= architecture), TARGETS[-1])
    target, entries = str(oldest), []
    for kernel in kernels:
        if kernel.file in ("mma", "wgmma"):
            one = tensor_cores.instruction(kernel.scalar, architecture)
            assert one
            target, version = one.target, one.version
            values = tensor_cores.template_values(kernel.scalar, one)
        else:
            values = {"UNROLL": unroll, **SCALARS[kernel.scalar]}
        body = source("ptx", kernel.file, kernel, **values)
        entries.append(source("ptx", "entry", kernel, BODY=body))
    return "\n".join([f".version {version}", f".target sm_{target}", ".address_size 64", *entries])


def open_device(route: RouteAddress) -> Engine:
    return CudaEngine(locate(route))


class CudaEngine:
    copy_words = 4

    def __init__(self, index: int) -> None:
        self.cuda = cuda = Cuda()
        device = cuda.start()[index]
        attributes = cuda.attributes(device)
        major, minor = (attributes[f"COMPUTE_CAPABILITY_{part}"] for part in ("MAJOR", "MINOR"))
        self.architecture = major * 10 + minor
        self.multiprocessors = attributes["MULTIPROCESSOR_COUNT"]
        self.max_buffer_bytes = cuda.memory_bytes(device)
        self.max_group = attributes["MAX_THREADS_PER_BLOCK"]
        self.lanes: dict[Scalar, int] = {"f32": 1, "f64": 1}
        if self.architecture >= 53:
            self.lanes["f16"] = 2
        self.has_tensor_cores = self.architecture >= 80
        self.functions: dict[Kernel, c_void_p] = {}
        note(step="cuDevicePrimaryCtxRetain")
        cuda.call("cuCtxSetCurrent", cuda.get(c_void_p, "cuDevicePrimaryCtxRetain", device))

    @cached_property
    def events(self) -> list[c_void_p]:
        return [self.cuda.get(c_void_p, "cuEventCreate", 0) for _ in range(2)]

    def compile(self, kernels: Collection[Kernel], unroll: int) -> None:
        note(step="cuModuleLoadData")
        text = module_text(kernels, self.architecture, unroll).encode()
        module = self.cuda.get(c_void_p, "cuModuleLoadData", text)
        self.functions |= {
            kernel: self.cuda.get(c_void_p, "cuModuleGetFunction", module, kernel.name.encode())
            for kernel in kernels
        }

    def buffer(self, size: int) -> Buffer:
        return self.cuda.get(c_uint64, "cuMemAlloc_v2", c_size_t(size))

    def host_memory(self, size: int) -> memoryview:
        return view(self.cuda.get(c_void_p, "cuMemHostAlloc", c_size_t(size), 0).value, size)

    def write(self, buffer: Buffer, data: memoryview) -> None:
        self.cuda.call("cuMemcpyHtoD_v2", buffer, address(data), c_size_t(data.nbytes))
        self.cuda.call("cuCtxSynchronize")

    def read(self, buffer: Buffer, data: memoryview) -> None:
        self.cuda.call("cuMemcpyDtoH_v2", address(data), buffer, c_size_t(data.nbytes))

    def bind(
        self, kernel: Kernel, groups: int, buffers: Sequence[Buffer], params: Params
    ) -> Launch:
        values: list[Any] = [*buffers, *map(c_uint32, params[:2]), *map(c_float, params[2:])]
        pointers = (c_void_p * len(values))(*map(addressof, values))
        shape = (groups, 1, 1, kernel.group, 1, 1)
        return (self.functions[kernel], *shape, 0, None, pointers, None), values

    def run(self, launch: Launch) -> None:
        self.cuda.call("cuLaunchKernel", *launch[0])
        self.cuda.call("cuCtxSynchronize")

    def run_timed(self, launch: Launch, repeats: int) -> None:
        start, end = self.events
        self.cuda.call("cuEventRecord", start, None)
        for _ in range(repeats):
            self.cuda.call("cuLaunchKernel", *launch[0])
        self.cuda.call("cuEventRecord", end, None)
        self.cuda.call("cuEventSynchronize", end)

    def elapsed(self) -> float | None:
        return float(self.cuda.get(c_float, "cuEventElapsedTime", *self.events).value) / 1e3

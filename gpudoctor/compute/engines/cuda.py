"""PTX text through the CUDA driver, which compiles it itself: no toolkit is needed."""

from collections.abc import Collection
from ctypes import c_size_t, c_uint64, c_void_p

from gpudoctor.compute.engines import RouteAddress, tensor_cores
from gpudoctor.compute.engines.base import Buffer, Engine, Kernel, Scalar, address, source
from gpudoctor.compute.engines.modules import ModuleEngine, Names
from gpudoctor.compute.identity import locate
from gpudoctor.drivers.cuda import Cuda
from gpudoctor.isolation.channel import Failed, note

NAMES = Names("cu", "cuMemHostAlloc", "cuLaunchKernel", ("cuCtxSynchronize",), ("cuEventCreate", 0))
UNSUPPORTED_PTX_VERSION = 222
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


class CudaEngine(ModuleEngine):
    copy_words = 4

    def __init__(self, index: int) -> None:
        cuda = Cuda()
        super().__init__(cuda, NAMES)
        device = cuda.start()[index]
        self.name = cuda.name(device)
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
        note(step="cuDevicePrimaryCtxRetain")
        cuda.call("cuCtxSetCurrent", cuda.get(c_void_p, "cuDevicePrimaryCtxRetain", device))

    def compile(self, kernels: Collection[Kernel], unroll: int) -> None:
        note(step="cuModuleLoadData")
        text = module_text(kernels, self.architecture, unroll)
        try:
            self.load(text.encode(), kernels)
        except Failed as error:
            if error.code != UNSUPPORTED_PTX_VERSION:
                raise
            major, minor = text.split()[1].split(".")  # PTX 8.4 came with CUDA 12.4, and so on
            needed = f"that needs a driver of CUDA {int(major) + 4}.{minor} or later"
            raise Failed(f"{needed}: {error}", error.code) from None

    def buffer(self, size: int) -> Buffer:
        return self.api.get(c_uint64, "cuMemAlloc_v2", c_size_t(size))

    def write(self, buffer: Buffer, data: memoryview) -> None:
        self.api.call("cuMemcpyHtoD_v2", buffer, address(data), c_size_t(data.nbytes))
        self.api.call("cuCtxSynchronize")

    def read(self, buffer: Buffer, data: memoryview) -> None:
        self.api.call("cuMemcpyDtoH_v2", address(data), buffer, c_size_t(data.nbytes))

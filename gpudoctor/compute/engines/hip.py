"""The OpenCL C kernels as HIP source, through hiprtc, which comes with the runtime."""

from collections.abc import Collection, Mapping
from ctypes import c_size_t, c_void_p

from gpudoctor.compute.engines import RouteAddress
from gpudoctor.compute.engines.base import (
    KERNELS,
    Buffer,
    Engine,
    Kernel,
    Scalar,
    address,
    lane_offsets,
    source,
)
from gpudoctor.compute.engines.compiler import compiling
from gpudoctor.compute.engines.modules import ModuleEngine, Names
from gpudoctor.compute.identity import locate
from gpudoctor.drivers import hiprtc, library
from gpudoctor.drivers.hip import DEVICE_TO_HOST, HOST_TO_DEVICE, Hip
from gpudoctor.isolation.channel import note

NAMES = Names(
    "hip",
    "hipHostMalloc",
    "hipModuleLaunchKernel",
    ("hipStreamSynchronize", None),
    ("hipEventCreate",),
)
COPY_WORDS = 4
SCALARS: dict[Scalar, str] = {"f32": "float", "f64": "double", "f16": "_Float16"}
PAIRS: dict[Scalar, str] = {"f32": "FloatPair", "f16": "HalfPair"}
# From CDNA 2 on, only v_pk_fma_f32 reaches the whole of the fp32 rate.
PACKED_FP32 = ("gfx90a", "gfx94", "gfx95")


def lanes_of(target: str) -> dict[Scalar, int]:
    return {"f32": 2 if target.startswith(PACKED_FP32) else 1, "f64": 1, "f16": 2}


def target_option(target: str) -> str:
    return f"--gpu-architecture={target}"


def program_text(kernels: Collection[Kernel], lanes: Mapping[Scalar, int], unroll: int) -> str:
    parts = [(KERNELS / "hip" / "prelude.hip").read_text()]
    for kernel in kernels:
        count = lanes[kernel.scalar]
        kind = (PAIRS if count > 1 else SCALARS)[kernel.scalar]
        values = {
            "COPY_WORDS": COPY_WORDS,
            "SCALAR": SCALARS[kernel.scalar],
            "TYPE": kind,
            "LANES": count,
            "LANE_OFFSETS": f"{kind}{{{lane_offsets(count)}}}",
        }
        parts.append(source("cl", kernel.file, kernel, UNROLL=unroll, **values))
    return "\n".join(parts)


def open_device(route: RouteAddress) -> Engine:
    return HipEngine(locate(route))


class HipEngine(ModuleEngine):
    copy_words = COPY_WORDS
    has_tensor_cores = False

    def __init__(self, index: int) -> None:
        self.hip = hip = Hip()
        super().__init__(hip, NAMES)
        hip.count()
        self.target = library.text(hip.properties(index)["gcnArchName"])
        self.max_buffer_bytes = hip.get(c_size_t, "hipDeviceTotalMem", index).value
        self.max_group = hip.attributes(index)["MaxThreadsPerBlock"]
        self.lanes = lanes_of(self.target)
        self.codes: list[bytes] = []  # the runtime may read a module's code only when it is used
        note(step="hipSetDevice")
        hip.call("hipSetDevice", index)

    def compile(self, kernels: Collection[Kernel], unroll: int) -> None:
        with compiling():
            text = program_text(kernels, self.lanes, unroll)
            code = hiprtc.build(hiprtc.load(self.hip), text, [target_option(self.target)])
            self.codes.append(code)
            self.load(code, kernels)

    def buffer(self, size: int) -> Buffer:
        return self.api.get(c_void_p, "hipMalloc", c_size_t(size))

    def write(self, buffer: Buffer, data: memoryview) -> None:
        self.api.call("hipMemcpy", buffer, address(data), c_size_t(data.nbytes), HOST_TO_DEVICE)
        self.api.call("hipStreamSynchronize", None)

    def read(self, buffer: Buffer, data: memoryview) -> None:
        self.api.call("hipMemcpy", address(data), buffer, c_size_t(data.nbytes), DEVICE_TO_HOST)

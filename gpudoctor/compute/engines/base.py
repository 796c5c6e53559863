"""What the harness asks of an API, and the kernels' source text."""

import ctypes
import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from string import Template
from typing import Any, Literal, NamedTuple, Protocol

KERNELS = Path(__file__).parent.parent / "kernels"
COLUMNS = 8192  # of gemv's matrix: the width of a large language model's layer
REPEAT = re.compile(r" *// repeat (\d+)\n(.*?) *// end\n", re.DOTALL)

Buffer = Any
Launch = Any
Language = Literal["cl", "ptx", "wgsl"]  # the folders of KERNELS
KernelFile = Literal[
    "accumulate", "chase", "copy", "fill", "fma", "gather", "gemv", "link", "matmul",
    "mma", "wgmma",  # for NVIDIA's tensor cores
    "write_pattern", "check_pattern", "multiply", "multiply_tensor",  # in stress/kernels
    "entry", "prelude",  # these two wrap the others
]  # fmt: skip
Scalar = Literal["f16", "f32", "f64", "bf16", "tf32", "fp8", "int8"]


class Kernel(NamedTuple):
    file: KernelFile
    group: int  # threads in a workgroup
    scalar: Scalar = "f32"
    folder: Path = KERNELS

    @property
    def name(self) -> str:
        return f"{self.file}_{self.scalar}_{self.group}"


class Params(NamedTuple):
    """The numbers that every kernel takes. `first` lets a slow device work in slices."""

    first: int = 0
    total: int = 0  # the kernel's `count`
    x: float = 0
    y: float = 0


class Engine(Protocol):
    max_buffer_bytes: int
    max_group: int
    lanes: dict[Scalar, int]  # for each scalar type that it has, how many make one fma operand
    copy_words: int  # that each thread of the copy kernel moves
    has_tensor_cores: bool

    def compile(self, kernels: Collection[Kernel], unroll: int) -> None:
        """Add these to the kernels that can be bound."""

    def buffer(self, size: int) -> Buffer: ...

    def host_memory(self, size: int) -> memoryview:
        """Memory that the device reaches fastest: pinned, where the API offers that."""

    def write(self, buffer: Buffer, data: memoryview) -> None: ...

    def read(self, buffer: Buffer, data: memoryview) -> None: ...

    def bind(
        self, kernel: Kernel, groups: int, buffers: Sequence[Buffer], params: Params
    ) -> Launch:
        """`buffers` are the inputs a and b, then the output. `groups` is a power of two."""

    def run(self, launch: Launch) -> None:
        """Launch once and wait, with nothing else in the way."""

    def run_timed(self, launch: Launch, repeats: int) -> None:
        """Launch and wait, between two readings of the device's own timer."""

    def elapsed(self) -> float | None:
        """The seconds between the last two readings, if the device has a timer."""


def source(language: Language, file: KernelFile, kernel: Kernel, **values: object) -> str:
    """Fill in ${NAMES}, and write out each `// repeat N` block N times, with # counting."""
    folder = kernel.folder if file == kernel.file else KERNELS
    text = Template((folder / language / f"{file}.{language}").read_text()).substitute(
        values,
        NAME=kernel.name,
        GROUP=kernel.group,
        TILE=math.isqrt(kernel.group),
        COLUMNS=COLUMNS,
        ROW_PASSES=COLUMNS // 4 // kernel.group,
    )
    return REPEAT.sub(
        lambda block: "".join(block[2].replace("#", str(i)) for i in range(int(block[1]))), text
    )


def lane_offsets(lanes: int) -> str:
    """Each lane's starting value. They differ, so that no compiler can merge two chains."""
    return ", ".join(str(8 * lane) for lane in range(lanes))


def address(data: memoryview) -> ctypes.c_void_p:
    return ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(data)))


def view(pointer: int | None, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(pointer or 0)).cast("B")

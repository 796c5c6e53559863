"""Which instruction drives each NVIDIA architecture's tensor cores, and its text in PTX.

The shapes, and the versions that brought them, are from the PTX manual's chapters on mma and wgmma.
"""

import re
from collections.abc import Iterable
from itertools import product
from typing import Literal, NamedTuple

from gpudoctor.compute.engines.base import Scalar

# A turn of a kernel passes several times over its slices, each of which is 32 bytes deep.
SLICES = 4
HOPPER = 90
VOLTA_SHAPE = "m8n8k4"
# The cards of TU116 and TU117. They are sm_75, and run mma.sync on their ordinary cores.
IMITATORS = r"GTX 16|MX[45]50|CMP 30HX|\bT\d{1,2}[05]0\b"


class Instruction(NamedTuple):
    file: Literal["mma", "wgmma"]
    shape: str
    target: str  # the oldest architecture that has it
    version: str  # of PTX
    passes: int = 4

    @property
    def name(self) -> str:
        return "mma.sync" if self.file == "mma" else self.file


# By type: PTX's name for it, then from the newest architecture down, its mma.sync.
TYPES: dict[Scalar, tuple[str, list[Instruction]]] = {
    "f16": (
        "f16",
        [
            Instruction("mma", "m16n8k16", "80", "7.0"),
            Instruction("mma", "m16n8k8", "75", "6.5"),
            Instruction("mma", VOLTA_SHAPE, "70", "6.4"),
        ],
    ),
    "bf16": ("bf16", [Instruction("mma", "m16n8k16", "80", "7.0")]),
    "tf32": ("tf32", [Instruction("mma", "m16n8k8", "80", "7.0")]),
    "fp8": ("e4m3", [Instruction("mma", "m16n8k32", "89", "8.4")]),
    "int8": (
        "s8",
        [Instruction("mma", "m16n8k32", "80", "7.0"), Instruction("mma", "m8n8k16", "75", "6.5")],
    ),
}
BYTES: dict[Scalar, int] = {"f16": 2, "bf16": 2, "tf32": 4, "fp8": 1, "int8": 1}


def instruction(scalar: Scalar, architecture: int) -> Instruction | None:
    """The fastest that we have for this type, or None if the architecture lacks the type."""
    if architecture == HOPPER:  # no later one has wgmma
        passes = 8 if scalar == "fp8" else 64  # fp8's sums are too coarse to run on for longer
        return Instruction("wgmma", f"m64n256k{32 // BYTES[scalar]}", "90a", "8.0", passes)
    return next((one for one in TYPES[scalar][1] if int(one.target) <= architecture), None)


def only_imitates(architecture: int, name: str) -> bool:
    """Whether a card takes the instructions, and has no tensor cores."""
    return architecture == 75 and bool(re.search(IMITATORS, name))


def first_architecture(scalar: Scalar) -> str:
    return f"sm_{TYPES[scalar][1][-1].target}"


def faster_instruction(scalar: Scalar, architecture: int) -> str | None:
    """What this architecture has that beats our instruction."""
    if architecture <= HOPPER or (architecture, scalar) == (103, "int8"):  # its tcgen05 lacks int8
        return None
    if architecture < 120:
        return "tcgen05.mma"
    if architecture <= 121:  # a GeForce has its full rate in fp8 only there
        return "the block-scaled mma.sync" if scalar == "fp8" else None
    return "whatever this architecture has added"


def template_values(scalar: Scalar, one: Instruction) -> dict[str, object]:
    """What mma.ptx and wgmma.ptx leave open."""
    element, total = TYPES[scalar][0], "s32" if scalar == "int8" else "f32"
    types = f"{total}.{element}.{element}"
    if one.file == "wgmma":
        lines = _wgmma(f"wgmma.mma_async.sync.aligned.{one.shape}.{types}", scalar)
    else:
        lines = _mma(f"mma.sync.aligned.{one.shape}.row.col.{types}.{total}", one.shape, scalar)
    return {
        "PRODUCTS": "\n".join(f"    {line};" for line in lines),
        "PASSES": one.passes,
        "SUM": total,
        "ZERO": "0" if scalar == "int8" else "0.0",
    }


def _wgmma(verb: str, scalar: Scalar) -> Iterable[str]:
    # Floats name each operand's sign, and those of 16 bits that the columns are not transposed.
    ending = "" if scalar == "int8" else ", 1, 1, 0" if BYTES[scalar] == 2 else ", 1, 1"
    for part in range(SLICES):
        sums, rows = _registers("%c", 0, 128), _registers(f"%u{part}_", 0, 4)
        yield f"{verb} {sums}, {rows}, %slice{part}, {1 if part else '%adding'}{ending}"


def _mma(verb: str, shape: str, scalar: Scalar) -> Iterable[str]:
    for part in range(SLICES):
        for c, u, v in _pieces(shape, scalar):
            sums = _registers("%c", *c)
            rows, columns = _registers(f"%u{part}_", *u), _registers(f"%v{part}_", *v)
            yield f"{verb} {sums}, {rows}, {columns}, {sums}"


def _pieces(shape: str, scalar: Scalar) -> list[tuple[tuple[int, int], ...]]:
    """For each instruction of a slice, the first and the count of its sums, rows and columns.

    Ampere's takes 16 rows, 8 columns and the whole depth. Older ones take several for as much.
    """
    blocks, halves = range(4), range(2)
    if shape == VOLTA_SHAPE:
        return [((8 * r, 8), (2 * r, 2), (2 * n, 2)) for n, r in product(blocks, halves)]
    if shape == "m8n8k16":
        return [
            ((4 * n + 2 * r, 2), (2 * k + r, 1), (2 * n + k, 1))
            for k, n, r in product(halves, blocks, halves)
        ]
    if (shape, scalar) == ("m16n8k8", "f16"):
        return [((4 * n, 4), (2 * k, 2), (2 * n + k, 1)) for k, n in product(halves, blocks)]
    return [((4 * n, 4), (0, 4), (2 * n, 2)) for n in blocks]


def _registers(name: str, first: int, count: int) -> str:
    return "{" + ", ".join(f"{name}{number}" for number in range(first, first + count)) + "}"

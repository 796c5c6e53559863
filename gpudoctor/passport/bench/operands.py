"""Random operands for the tensor cores, laid out as the kernels load them, and their totals.

Both matrices lie in blocks of 8 lines of 16 bytes. A block has one word for each lane of a warp,
and is also what wgmma's descriptor counts in, so one layout serves every instruction and type.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpudoctor.compute.engines.base import Scalar
from gpudoctor.compute.engines.tensor_cores import BYTES, SLICES, VOLTA_SHAPE, Instruction
from gpudoctor.compute.reference import Floats

GROUP, WARP = 256, 32
COLUMNS = {"wgmma": 256, "mma": 32}  # that a warp multiplies by


class Operands(NamedTuple):
    data: NDArray[np.generic]
    totals: Floats  # of one turn, for each thread of a workgroup


def operands(scalar: Scalar, one: Instruction, random: np.random.Generator) -> Operands:
    """Columns for the workgroup and rows for each warp, with what they must add up to."""
    in_word = 4 // BYTES[scalar]
    column_bits, columns = numbers(scalar, random, (SLICES, 64, WARP, in_word))
    row_bits, rows = numbers(scalar, random, (GROUP // WARP, WARP, SLICES, 4, in_word))
    columns = columns[:, : COLUMNS[one.file] // 4]
    totals = (_volta_totals if one.shape == VOLTA_SHAPE else _totals)(rows, columns)
    data = np.concatenate([column_bits.ravel(), row_bits.ravel()])
    return Operands(data, one.passes * totals.ravel())


def operations(scalar: Scalar, one: Instruction) -> int:
    """Those of one workgroup in one turn. A multiply-add counts as two."""
    rows, depth = 16 * GROUP // WARP, one.passes * SLICES * 32 // BYTES[scalar]
    return 2 * rows * COLUMNS[one.file] * depth


def numbers(
    scalar: Scalar, random: np.random.Generator, shape: tuple[int, ...]
) -> tuple[NDArray[np.generic], Floats]:
    """Random numbers as the type stores them, and their values.

    Floats are normally distributed and use all their bits, since the clock follows the power drawn.
    """
    if scalar == "int8":
        whole = random.integers(-128, 128, shape, np.int8)
        return whole, whole.astype(np.float64)
    values = random.standard_normal(shape, np.float32)
    if scalar == "f16":
        return values.astype(np.float16), values.astype(np.float16).astype(np.float64)
    if scalar == "fp8":
        # e4m3 without its sign, in rising order. The last code is not a number.
        exponent, mantissa = np.divmod(np.arange(127), 8)
        sizes = np.where(exponent, 8 + mantissa, 2 * mantissa) * 2.0 ** (exponent - 10)
        codes = np.searchsorted(sizes, np.abs(values))
        return (codes + 128 * (values < 0)).astype(np.uint8), np.copysign(sizes[codes], values)
    # Both are a float32 with less of its mantissa.
    bits = values.view(np.uint32) & np.uint32(0xFFFF0000 if scalar == "bf16" else 0xFFFFE000)
    stored = (bits >> 16).astype(np.uint16) if scalar == "bf16" else bits
    return stored, bits.view(np.float32).astype(np.float64)


def _totals(rows: Floats, columns: Floats) -> Floats:
    """Lane 4g + t loads word t of line g. It gets rows g and g + 8 by columns 2t and 2t + 1."""
    # warp, g, word, slice, half of the depth, upper or lower rows, number in the word
    left = rows.reshape(-1, 8, 4, SLICES, 2, 2, rows.shape[-1]).sum(axis=5)
    # slice, block of columns, half of the depth, t, column of the pair, word, number in the word
    right = columns.reshape(SLICES, -1, 2, 4, 2, 4, rows.shape[-1]).sum(axis=(1, 4))
    return np.asarray(np.einsum("wgksde,sdtke->wgt", left, right))


def _volta_totals(rows: Floats, columns: Floats) -> Floats:
    """Each four lanes, with the four that are 16 further, have a product of their own.

    A lane loads a whole row and column. It gets two of its own four lanes' rows, by two columns of
    each four lanes.
    """
    # warp, first or second 16 lanes, product, lane // 2, lane % 2, slice, instruction, depth
    left = rows.reshape(-1, 2, 4, 2, 2, SLICES, 2, 4).sum(axis=(3, 6))
    # slice, instruction, register, 16 lanes, product, lane // 2, lane % 2, number in the word
    right = columns.reshape(SLICES, 4, 2, 2, 4, 2, 2, 2).sum(axis=(1, 3, 6))
    deep = left.reshape(*left.shape[:-1], 2, 2)
    return np.asarray(np.einsum("whposre,srpte->whpto", deep, right))

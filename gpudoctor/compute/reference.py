"""What each kernel must compute, worked out on the host."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpudoctor.isolation.channel import Failed

Words = NDArray[np.uint32]
Floats = NDArray[np.float64]


class WrongResult(Failed):
    """A kernel computed wrongly, which makes its route unfit whichever kernel it was."""


def expect(what: str, got: ArrayLike, wanted: ArrayLike, tolerance: ArrayLike = 0) -> None:
    """Raise WrongResult unless every value is within the tolerance, which a NaN never is."""
    with np.errstate(invalid="ignore"):
        right = np.abs(np.asarray(got, np.float64) - np.asarray(wanted, np.float64)) <= tolerance
    if not right.all():
        wrong = f"{right.size - right.sum()} of {right.size} checked values"
        raise WrongResult(f"{what} computed a wrong result in {wrong}")


def filled(places: ArrayLike, seed: int) -> Words:
    """The fill kernel's words. As floats they lie between 1/8 and 2, with either sign."""
    h = (np.asarray(places, np.uint32) + np.uint32(seed)) * np.uint32(0x9E3779B1)
    h = (h ^ (h >> 15)) * np.uint32(0x85EBCA77)
    h = (h ^ (h >> 13)) * np.uint32(0xC2B2AE3D)
    return np.asarray((h ^ (h >> 16)) & 0x81FFFFFF | 0x3E000000, np.uint32)


def floats(words: Words) -> Floats:
    with np.errstate(invalid="ignore"):
        return words.view(np.float32).astype(np.float64)


def chains(inputs: Floats, lanes: int, steps: int, m: float) -> Floats:
    """The sum of a thread's chains after `steps` of x = x * m + 1, in closed form."""
    count = 8 * lanes
    starts = count * (np.floor(inputs * 128) - 1536) + count * (count - 1) / 2
    added = steps if m == 1 else (1 - m**steps) / (1 - m)
    return np.asarray(starts * m**steps + count * added, np.float64)


def chased(lines: int, steps: int) -> int:
    """The word at which the chase stands after `steps` from line 0."""
    line = 0
    for _ in range(steps):
        line = (line * 1664525 + 1013904223) % lines
    return line * 32

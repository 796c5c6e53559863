"""The CUDA engine on an interpreter that also knows the tensor cores' instructions.

Each element's place is from the PTX manual's figures of the fragments, one element at a time, and
shares nothing with the product's own layout. Sums are exact, where a card cuts them short.
"""

import time

import numpy as np

from gpudoctor.compute.engines.cuda import CudaEngine, module_text
from gpudoctor.passport.bench.harness import Bench
from tests.support.ptx_machine import F32, U32, PtxMachine, _list

LANE = np.arange(32)
GROUP, IN_GROUP = LANE // 4, LANE % 4


def decode(words, kind):
    """The numbers in each word, along a new last axis."""
    words = np.ascontiguousarray(words, U32)[..., None]
    if kind == "bf16":
        return (words.view(np.uint16).astype(U32) << 16).view(F32).astype(float)
    if kind == "e4m3":
        bits = words.view(np.uint8).astype(int)
        sign, exponent, mantissa = 1 - 2 * (bits >> 7), bits >> 3 & 15, (bits & 7) / 8
        return sign * np.where(exponent, (1 + mantissa) * 2.0 ** (exponent - 7), mantissa / 64)
    if kind == "tf32":
        words = words & U32(0xFFFFE000)
    return words.view({"f16": np.float16, "tf32": F32, "s8": np.int8}[kind]).astype(float)


class TensorMachine(PtxMachine, CudaEngine):
    multiprocessors, name = 1, "NVIDIA Test GPU"

    def __init__(self, architecture):
        super().__init__()
        self.architecture, self.lanes = architecture, {"f32": 1}
        self.shared = np.zeros(1 << 14, U32)  # every workgroup stores the same there

    def compile(self, kernels, unroll):
        self._load(module_text(kernels, self.architecture, unroll))

    def run_timed(self, launch, repeats):
        start = time.perf_counter()
        self.run(launch)
        self.seconds = time.perf_counter() - start

    def elapsed(self):
        return self.seconds

    def _execute(self, name, operands):
        if name[0] in ("", "fence", "bar") or (name[0] == "wgmma" and name[1] != "mma_async"):
            return
        if operands[1] == "columns":
            self._set(operands[0], np.full(len(self.live), 1024))
        elif name[:2] == ["st", "shared"]:
            base, offset = operands[0].strip("[]").split(" + ")
            places = (self._get(base, "u32") + self._get(offset, "u32")) // 4
            for word, register in enumerate(_list(operands[1])):
                self.shared[places + word] = self._get(register, "u32")
        elif name == ["cvt", "u64", "u32"]:
            self._set(operands[0], self._get(operands[1], "u32"))
        elif name[0] == "wgmma":
            self._wgmma(name[-2], _list(operands[0]), _list(operands[1]), *operands[2:4])
        elif name[0] == "mma":
            multiply = self._volta if name[3] == "m8n8k4" else self._any_mma
            multiply(name[-2], *map(_list, operands[:3]))
        else:
            super()._execute(name, operands)

    def _numbers(self, register, kind):
        return decode(self._get(register, "b32").reshape(-1, 32), kind)

    def _matrix(self, registers, kind, lines):
        """The rows of A, or the columns of B, of each warp."""
        parts = [self._numbers(register, kind) for register in registers]
        warps, _, per_word = parts[0].shape
        stacked = lines // 8
        matrix = np.zeros((warps, lines, len(parts) // stacked * 4 * per_word))
        for place, part in enumerate(parts):
            for element in range(per_word):
                depth = (IN_GROUP + 4 * (place // stacked)) * per_word + element
                matrix[:, GROUP + 8 * (place % stacked), depth] = part[..., element]
        return matrix

    def _add(self, register, share, kind, adding=True):
        if kind == "s8":
            before = self._get(register, "u32") if adding else 0
            self._set(register, before + share.ravel().astype(np.int32).view(U32))
        else:
            before = self._get(register, "f32") if adding else 0
            self._set(register, (before + share.ravel()).astype(F32).view(U32))

    def _any_mma(self, kind, d, a, b):
        product = self._matrix(a, kind, 4 * len(d)) @ self._matrix(b, kind, 8).swapaxes(1, 2)
        for place, register in enumerate(d):
            self._add(
                register, product[:, GROUP + 8 * (place // 2), 2 * IN_GROUP + place % 2], kind
            )

    def _volta(self, kind, d, a, b):
        pair, high = LANE % 16 // 4, 4 * (LANE // 16)
        left, right = np.zeros((2, len(self.live) // 32, 4, 8, 4))
        for matrix, registers in ((left, a), (right, b)):
            held = np.concatenate([self._numbers(register, kind) for register in registers], -1)
            matrix[:, pair, IN_GROUP + high] = held
        product = left @ right.swapaxes(2, 3)
        for i, register in enumerate(d):
            row, column = (LANE & 1) + (i & 2) + high, (i & 4) + (LANE & 2) + (i & 1)
            self._add(register, product[:, pair, row, column], kind)

    def _wgmma(self, kind, d, a, descriptor, adding):
        bits = int(self.registers[descriptor][0])
        start, along, across = ((bits >> shift & 0x3FFF) * 16 for shift in (0, 16, 32))
        column, word = np.ogrid[: 2 * len(d), :8]
        places = start + column // 8 * across + column % 8 * 16 + word // 4 * along + word % 4 * 4
        right = decode(self.shared[places // 4], kind).reshape(2 * len(d), -1)
        product = self._matrix(a, kind, 16) @ right.T
        for i, register in enumerate(d):
            share = product[:, GROUP + 8 * (i // 2 % 2), 8 * (i // 4) + 2 * IN_GROUP + i % 2]
            self._add(register, share, kind, bool(self._get(adding, "u32")[0]))


def bench_on(architecture):
    bench = Bench(TensorMachine(architecture), 1 << 14, samples=2)
    bench.engine.compile([bench.kernel(file) for file in ("fill", "gather")], 1)
    bench.allocate()
    bench.slow_launches, bench.random = False, np.random.default_rng(architecture)
    return bench

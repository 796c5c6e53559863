"""Faults planted between `stress` and a real engine, in the worker's process.

with planted():
    inline_cli("stress", env={FAULT: "flipped_bit"})
"""

import ctypes
import mmap
import os
import shutil
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from gpudoctor.compute.engines import open_engine
from gpudoctor.isolation.channel import Failed
from gpudoctor.stress import calls
from tests.support.doubles import values

FAULT, FOLDER = "STRESS_FAULT", "STRESS_FAULT_FOLDER"
WORD, BIT = 123_456, 13
ADDRESS_LINE = 1 << 20

# After the line, one thread gets one product wrong, once. On the tensor cores it is one operand.
ONE_THREAD = (
    "setp.eq.u32 %p, %thread, 647; setp.eq.and.u32 %p, %turn, 1, %p;"
    " setp.eq.and.u32 %p, %step, 1, %p;"
)
WRONG_PRODUCTS = {
    "wgsl/multiply.wgsl": (
        "let b1 = b[64u * step + lane % 32u + 32u];",
        "if thread_of(id, lane) == 647u && turn == 1u && step == 1u { c0.x += a0.x * b0.x; }",
    ),
    "cl/multiply.cl": (
        "b1 = b[64 * step + lane % 32 + 32];",
        "if (THREAD == 647 && turn == 1 && step == 1) c0.x += a0.x * b0.x;",
    ),
    "ptx/multiply.ptx": ("[%to + 512];", f"{ONE_THREAD} @%p fma.rn.f32 %c0_0, %u0, %v0, %c0_0;"),
    "ptx/multiply_tensor.ptx": (
        "[%to + # * 512];\n    // end\n",
        f"{ONE_THREAD} @%p xor.b32 %v0_0, %v0_0, 0x8000;\n",
    ),
}


@contextmanager
def planted():
    """Let the worker import this file. It inherits our `sys.path`, but not the current folder."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tests").symlink_to(Path(__file__).parents[1])
        path = mock.patch.object(sys, "path", [*sys.path, folder])
        with path, mock.patch.object(calls, "stress_card", stress_card):
            yield


def stress_card(route, orders):
    from gpudoctor.stress.worker import Worker

    worker = Worker(open_engine(route), orders, time.monotonic())
    for fault in filter(None, os.environ[FAULT].split(";")):
        name, _, argument = fault.partition(" ")
        globals()[name](worker, route, argument)
    worker.run()


def with_wrong_products(folder):
    """A copy of the kernels, in which each multiplication makes one mistake."""
    from gpudoctor.stress.card import KERNELS

    copy = Path(shutil.copytree(KERNELS, Path(folder, "kernels")))
    for file, (line, mistake) in WRONG_PRODUCTS.items():
        text = (copy / file).read_text()
        assert text.count(line) == 1, file
        (copy / file).write_text(text.replace(line, line + mistake))
    return copy


def _on_entering(worker, phase, act):
    enter = worker._enter
    worker._enter = lambda entered: (enter(entered), entered == phase and act())


def interpreted(worker, *_):
    """No fault: make the fake CUDA driver compute, on little enough for an interpreter."""
    from gpudoctor.stress import arithmetic, memory
    from tests.support.ptx_machine import PtxMachine

    worker.card.engine.api.call = PtxMachine().driver_call
    arithmetic.STEPS = arithmetic.FIRST_TURNS = arithmetic.MOST_TURNS = 2
    memory.SAMPLE_BYTES, worker.orders["memory_bytes"] = 1 << 19, 1 << 19


def flipped_bit(worker, *_):
    """One cell loses its value while the card is hot."""

    def flip():
        block = worker.memory.blocks[0]
        words = worker.card.read(block.buffer, WORD + 1)
        words[WORD] ^= 1 << BIT
        worker.card.write(block.buffer, words)

    _on_entering(worker, "hot memory", flip)


def stuck_address_line(worker, *_):
    """Give PoCL memory in which addresses that differ in one bit are the same cells."""
    engine, libc = worker.card.engine, ctypes.CDLL(None)
    sound, kept, map_fixed, use_host_pointer = engine.buffer, [], 0x10, 1 | 8

    def buffer(size):
        if size < 8 * ADDRESS_LINE:
            return sound(size)
        file = os.memfd_create("cells")
        os.ftruncate(file, size)
        kept.append(mmap.mmap(file, size))
        start = ctypes.addressof(ctypes.c_char.from_buffer(kept[-1]))
        for offset in range(0, size, 2 * ADDRESS_LINE):
            place = ctypes.c_void_p(start + offset + ADDRESS_LINE), ctypes.c_size_t(ADDRESS_LINE)
            access = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | map_fixed
            libc.mmap(*place, *access, file, ctypes.c_long(offset))
        arguments = ctypes.c_uint64(use_host_pointer), ctypes.c_size_t(size), ctypes.c_void_p(start)
        return engine._create("clCreateBuffer", engine.context, *arguments)

    engine.buffer = buffer


def wrong_product(worker, _, kind):
    """The device itself miscalculates, in the first launch of the arithmetic phase."""

    def spoil():
        load = next(load for load in worker.loads if load.kind == kind)
        sound = load.method
        kernel = sound.kernel._replace(folder=with_wrong_products(os.environ[FOLDER]))
        worker.card.engine.compile([kernel], 1)
        load.method = sound._replace(kernel=kernel)
        load.launch, load.method = load._bind(load.groups), sound

    _on_entering(worker, "arithmetic", spoil)


def wrong_kernel(*_):
    """The same mistake, but ours: it is in the kernel, from the start."""
    from gpudoctor.stress.arithmetic import METHODS

    kernel = METHODS["fp32"].kernel._replace(folder=with_wrong_products(os.environ[FOLDER]))
    METHODS["fp32"] = METHODS["fp32"]._replace(kernel=kernel)


def _then_launches(worker, launch):
    _on_entering(worker, "arithmetic", lambda: setattr(worker.card.engine, "run", launch))


def hang(worker, *_):
    _then_launches(worker, lambda _: time.sleep(3600))


def drop_off(worker, *_):
    def fail(_):
        raise Failed("cuCtxSynchronize gave CUDA_ERROR_LAUNCH_FAILED (719)", 719)

    _then_launches(worker, fail)


def idle(worker, _, phase):
    """Launches succeed and do nothing, as in a context that the driver's reset has voided."""
    _on_entering(worker, phase, lambda: setattr(worker.card.engine, "run", lambda _: None))


def slow(worker, route, uuid):
    """One card's launches take a hundred times as long, by the worker's clock."""
    run = worker.card.run
    if route["identity"]["uuid"].startswith(uuid):
        _on_entering(worker, "memory", lambda: setattr(worker.card, "run", lambda x: 100 * run(x)))


def sensor(worker, _, setting):
    """Set a value of the fake NVML's first card, such as temperature=95, once the load is on."""
    name, value = setting.split("=")
    change = {name: value.replace(",", " ")}
    _on_entering(worker, "memory", lambda: values.write(Path(os.environ[FOLDER]), 0, **change))


def logged(worker, _, line):
    def log():
        with open(f"{os.environ['GPUDOCTOR_SYSROOT']}/dev/kmsg", "a") as file:
            file.write(f"3,9,9000000,-;{line}\n")

    _on_entering(worker, "memory", log)

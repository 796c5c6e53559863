"""One harness for every engine: random buffers, dispatches sized to the device, and timing."""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpudoctor.compute.engines.base import (
    Buffer,
    Engine,
    Kernel,
    KernelFile,
    Launch,
    Params,
    Scalar,
)
from gpudoctor.compute.reference import Words
from gpudoctor.model.metrics import Timer
from gpudoctor.passport.bench.answer import Figure
from gpudoctor.passport.bench.samples import turns, wall_time

# A desktop freezes during a dispatch, and a mobile GPU's watchdog ends one at 500 ms.
DISPATCH_SECONDS, LONGEST_SECONDS = 0.02, 0.08
# Shorter dispatches are repeated up to this, so that a timer's resolution does not count.
SAMPLE_SECONDS = 0.008
MOST_REPEATS = 64
# Beyond this, as through a remote or translated driver, no short dispatch outweighs its launch.
SLOW_LAUNCH_SECONDS = 0.005
CHECKED = 4096  # values of each result, at random places
SMALL_BYTES = 1 << 16

Places = NDArray[np.int64]
Clock = tuple[float | None, float]  # seconds by the device's timer, and by the wall clock


class Job(NamedTuple):
    kernel: Kernel
    groups: int  # the most that the buffers hold; a power of two
    buffers: Sequence[Buffer]
    params: Params = Params()


class Timing(NamedTuple):
    seconds: list[float]  # for one workgroup, in each sample
    timer: Timer
    groups: int  # the first this many have written their output


class Bench:
    """An engine with its buffers. `source` holds random floats; kernels write to `target`."""

    def __init__(self, engine: Engine, size: int, samples: int, share: float = 1) -> None:
        """`share` shortens each dispatch and sample."""
        self.engine, self.samples, self.share = engine, samples, share
        self.size = min(size, power_of_two(engine.max_buffer_bytes))
        self.group = min(256, power_of_two(engine.max_group))
        self.random = np.random.default_rng()
        self.seed = self._new_seed()
        self._slices: dict[Kernel, tuple[int, float]] = {}

    def kernel(self, file: KernelFile, scalar: Scalar = "f32") -> Kernel:
        return Kernel(file, self.group, scalar)

    def allocate(self) -> None:
        self.source, self.target = (self.engine.buffer(self.size) for _ in range(2))
        self.operand, self.small = (self.engine.buffer(SMALL_BYTES) for _ in range(2))
        self.idle = self.bind(
            Job(self.kernel("fill"), 1, (self.small, self.small, self.operand)), 1
        )
        launches = (wall_time(partial(self.engine.run, self.idle)) for _ in range(4))
        self.slow_launches = all(seconds > SLOW_LAUNCH_SECONDS for seconds in launches)
        self.spoil(self.size)
        self._fill(self.source, self.size, self.seed)

    def warm_up(self, seconds: float) -> None:
        """Keep the device busy until it has reached its full clocks."""
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            self.spoil(self.size)

    def spoil(self, size: int) -> None:
        """Overwrite the start of `target`, so that no earlier result passes for the next."""
        self._fill(self.target, size, self._new_seed())

    def put(self, buffer: Buffer, values: NDArray[np.generic]) -> None:
        self.engine.write(buffer, memoryview(bytearray(values.tobytes())))

    def get(self, buffer: Buffer, count: int) -> Words:
        data = bytearray(4 * count)
        self.engine.read(buffer, memoryview(data))
        return np.frombuffer(data, np.uint32)

    def places(self, below: int, count: int = CHECKED) -> Places:
        """Choose random places below `below`, with both ends among them."""
        return np.concatenate([[0, below - 1], self.random.integers(below, size=count - 2)])

    def results(self, places: Places) -> Words:
        """Read the words of `target` at these places."""
        self.put(self.operand, np.resize(places, CHECKED).astype(np.uint32))
        buffers = (self.target, self.operand, self.small)
        self.run(Job(self.kernel("gather"), CHECKED // self.group, buffers))
        return self.get(self.small, len(places))

    def run(self, job: Job) -> None:
        self.engine.run(self.bind(job, job.groups))

    def sweep(self, job: Job) -> None:
        """Run every workgroup, in dispatches that are short enough."""
        groups = min(job.groups, self._slice(job)[0])
        for first in range(0, job.groups, groups):
            self.engine.run(self.bind(job, groups, first))

    def time(self, job: Job, output_bytes: int, streaming: bool = False) -> Timing:
        """Time a job, each of whose workgroups writes `output_bytes`.

        A `streaming` job moves on through its buffers, so that no slice is still cached.
        """
        groups, seconds = self._slice(job)
        slices = min(self.samples, job.groups // groups) if streaming else 1
        repeats = min(MOST_REPEATS, int(self.share * SAMPLE_SECONDS / seconds) + 1)
        single = self.overhead(self.bind(job, 1), repeats) if groups > 1 else None
        self.spoil(self.size if streaming else groups * output_bytes)
        launches = [self.bind(job, groups, first * groups) for first in range(slices)]
        clocks = [self.clock(launches[turn % slices], repeats) for turn in turns(self.samples)]
        net = single and without_launch(clocks, single)
        (spans, timer), timed = (net, groups - 1) if net else (trusted(clocks), groups)
        done = groups * min(slices, len(spans))
        return Timing([span / repeats / timed for span in spans], timer, done)

    def bind(self, job: Job, groups: int, first: int = 0) -> Launch:
        return self.engine.bind(job.kernel, groups, job.buffers, job.params._replace(first=first))

    def clock(self, launch: Launch, repeats: int = 1) -> Clock:
        wall = wall_time(partial(self.engine.run_timed, launch, repeats))
        return self.engine.elapsed(), wall

    def overhead(self, launch: Launch, repeats: int = 1) -> Clock | None:
        """Time a launch of one workgroup, if launches are so slow that they must be deducted."""
        if not self.slow_launches:
            return None
        return min((self.clock(launch, repeats) for _ in range(3)), key=lambda clock: clock[1])

    def _slice(self, job: Job) -> tuple[int, float]:
        """The workgroups of one dispatch, and its seconds: grown from one, so none is long."""
        if job.kernel not in self._slices:
            groups, aim = 1, self.share * DISPATCH_SECONDS
            while True:
                run = partial(self.engine.run, self.bind(job, groups))
                seconds = wall_time(run)
                if groups == 1 or seconds > aim / 2:  # a driver may have compiled it only now
                    seconds = min(seconds, wall_time(run))
                if groups == 1:  # where a launch alone is slow, the work must outweigh it
                    first, aim = seconds, min(max(aim, 16 * seconds), LONGEST_SECONDS)
                growth = power_of_two(aim / seconds)
                if self.slow_launches:  # only the work must be short; jitter may hide some of it
                    work = (seconds - first) * groups / (groups - 1) if groups > 1 else aim / 2
                    growth = max(growth, power_of_two(aim / max(work, aim / 4)))
                growth = min(growth, job.groups // groups)
                if growth <= 1:
                    break
                groups *= growth
            self._slices[job.kernel] = groups, seconds
        return self._slices[job.kernel]

    def _fill(self, buffer: Buffer, size: int, seed: int) -> None:
        groups = max(1, size // (16 * self.group))
        buffers = (self.operand, self.operand, buffer)
        self.sweep(Job(self.kernel("fill"), groups, buffers, Params(total=seed)))

    def _new_seed(self) -> int:
        return int(self.random.integers(1 << 32))


Measure = Callable[[Bench, Kernel], Figure]


class Method(NamedTuple):
    measure: Measure
    kernel: Kernel


def trusted(clocks: Sequence[Clock]) -> tuple[list[float], Timer]:
    """The device's times, unless the wall clock shows that its timer's period is wrong."""
    shares = [(device or 0) / wall for device, wall in clocks]
    if min(shares) > 0 and max(shares) > 0.6 and statistics.median(shares) < 1.02:
        return [device or 0 for device, _ in clocks], "device"
    return [wall for _, wall in clocks], "wall"


def without_launch(clocks: Sequence[Clock], launch: Clock) -> tuple[list[float], Timer] | None:
    """The times beyond that of a slow launch, or None if no clock can tell them from its jitter."""
    devices = [(device or 0) - (launch[0] or 0) for device, _ in clocks]
    walls, jitter = [wall - launch[1] for _, wall in clocks], launch[1] / 10
    if min(devices) > 0 and abs(statistics.median(devices) - statistics.median(walls)) < jitter:
        return devices, "device"
    return trusted(list(zip(devices, walls, strict=True))) if min(walls) > jitter else None


def power_of_two(limit: float) -> int:
    """The largest power of two that is not above `limit`, and at least 1."""
    return 1 << max(0, int(limit).bit_length() - 1)

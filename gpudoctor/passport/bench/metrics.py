"""One function for each metric: time a kernel, then check what it wrote."""

from functools import partial

import numpy as np

from gpudoctor.compute import reference
from gpudoctor.compute.engines.base import COLUMNS, Kernel, KernelFile, Params, Scalar
from gpudoctor.compute.reference import expect, filled, floats
from gpudoctor.compute.smoke import ACCUMULATE, accumulated
from gpudoctor.model.metrics import MetricName, TuningKind
from gpudoctor.passport.bench import tensor
from gpudoctor.passport.bench.answer import Figure
from gpudoctor.passport.bench.harness import Bench, Job, Measure, Method, trusted, without_launch
from gpudoctor.passport.bench.samples import figure, rate, turns, wall_time

# Half precision counts whole numbers exactly from -2048 to 2048, and a chain stays within them.
FMA_STEPS = 3072
CHASE_STEPS = 4096
LAUNCHES = 101
MATRIX_SIDE = 2048
FMA_METRICS: dict[Scalar, MetricName] = {
    "f16": "fp16_gflops",
    "f32": "fp32_gflops",
    "f64": "fp64_gflops",
}


def bandwidth(bench: Bench, kernel: Kernel) -> Figure:
    size = 4 * bench.engine.copy_words * kernel.group
    job = Job(kernel, bench.size // size, (bench.source, bench.source, bench.target))
    timing = bench.time(job, size, streaming=True)
    places = bench.places(timing.groups * size // 4)
    expect("copy", bench.results(places), filled(places, bench.seed))
    return rate(2 * size, timing.seconds, timing.timer, 2 * timing.groups * size)


def gemv(bench: Bench, kernel: Kernel) -> Figure:
    vector, row_bytes = bench.random.standard_normal(COLUMNS, np.float32), 4 * COLUMNS
    bench.put(bench.operand, vector)
    job = Job(kernel, bench.size // row_bytes, (bench.source, bench.operand, bench.target))
    timing = bench.time(job, 4, streaming=True)
    rows = bench.places(timing.groups, 64)
    terms = floats(filled(rows[:, None] * COLUMNS + np.arange(COLUMNS), bench.seed)) * vector
    tolerance = 1e-5 * np.abs(terms).sum(axis=1)
    expect("matrix-vector", floats(bench.results(rows)), terms.sum(axis=1), tolerance)
    return rate(row_bytes, timing.seconds, timing.timer, timing.groups * row_bytes)


def fma(bench: Bench, kernel: Kernel) -> Figure:
    m, tolerance = 1.0, 0.0
    if kernel.scalar != "f16":  # a decay so slow that the last steps still show in the result
        m, tolerance = float(np.float32(1 - bench.random.uniform(1, 1.5) / 4096)), 1e-3
    buffers, lanes = (bench.source, bench.source, bench.target), bench.engine.lanes[kernel.scalar]
    job = Job(kernel, bench.size // (4 * kernel.group), buffers, Params(0, FMA_STEPS, m, m))
    timing = bench.time(job, 4 * kernel.group)
    threads = bench.places(timing.groups * kernel.group)
    wanted = reference.chains(floats(filled(threads, bench.seed)), lanes, FMA_STEPS, m)
    got = floats(bench.results(threads))
    expect(f"{kernel.scalar} arithmetic", got, wanted, tolerance * np.abs(wanted))
    return rate(2 * 8 * lanes * FMA_STEPS * kernel.group, timing.seconds, timing.timer)


def matmul(bench: Bench, kernel: Kernel) -> Figure:
    side = MATRIX_SIDE
    buffers = (bench.source, bench.source, bench.target)
    job = Job(kernel, side * side // kernel.group, buffers, Params(total=side))
    timing = bench.time(job, 4 * side * side // job.groups, streaming=True)
    tile, line = int(kernel.group**0.5), np.arange(side)
    tiles = bench.places(timing.groups, 64)
    down, across = bench.random.integers(tile, size=(2, len(tiles)))
    rows, columns = tiles // (side // tile) * tile + down, tiles % (side // tile) * tile + across
    left = floats(filled(rows[:, None] * side + line, bench.seed))
    terms = left * floats(filled(line * side + columns[:, None], bench.seed))
    got = floats(bench.results(rows * side + columns))
    expect("matrix multiply", got, terms.sum(axis=1), 1e-5 * np.abs(terms).sum(axis=1))
    return rate(2 * side * kernel.group, timing.seconds, timing.timer)


def memory_latency(bench: Bench, kernel: Kernel) -> Figure:
    lines = bench.size // 128
    buffers = (bench.source, bench.source, bench.target)
    bench.sweep(Job(bench.kernel("link"), lines // bench.group, buffers, Params(total=lines)))
    bench.put(bench.small, np.zeros(1, np.uint32))
    job = Job(kernel, 1, (bench.target, bench.target, bench.small), Params(total=CHASE_STEPS))
    launch = bench.bind(job, 1)
    bench.engine.run(launch)
    clocks, idle = [bench.clock(launch) for _ in turns(bench.samples)], bench.overhead(bench.idle)
    seconds, timer = (idle and without_launch(clocks, idle)) or trusted(clocks)
    steps = (1 + len(seconds)) * CHASE_STEPS
    expect("pointer chase", bench.get(bench.small, 1), reference.chased(lines, steps))
    return figure([span / CHASE_STEPS * 1e9 for span in seconds], timer, bench.size)


def dispatch(bench: Bench, kernel: Kernel) -> Figure:
    inputs, before = bench.random.integers(1 << 32, size=(2, kernel.group), dtype=np.uint32)
    bench.put(bench.operand, inputs)
    bench.put(bench.small, before)
    launch = bench.bind(Job(kernel, 1, (bench.operand, bench.operand, bench.small)), 1)
    bench.engine.run(launch)
    seconds = [wall_time(partial(bench.engine.run, launch)) for _ in turns(LAUNCHES)]
    wanted = accumulated(before.tolist(), inputs.tolist(), 1 + len(seconds))
    expect("dispatch", bench.get(bench.small, kernel.group), wanted)
    return figure([span * 1e6 for span in seconds])


def methods(bench: Bench) -> dict[MetricName, Method]:
    """The metrics that this engine has a kernel for, in the order in which they are measured."""
    found: dict[MetricName, Method] = {
        "bandwidth_gbps": Method(bandwidth, bench.kernel("copy")),
        "gemv_gbps": Method(gemv, bench.kernel("gemv")),
    }
    for scalar in bench.engine.lanes:
        found[FMA_METRICS[scalar]] = Method(fma, bench.kernel("fma", scalar))
    found["dispatch_us"] = Method(dispatch, ACCUMULATE)
    found["memory_latency_ns"] = Method(memory_latency, Kernel("chase", 1))
    return found | tensor.methods(bench)  # last, since the clock dips after them


def sweeps(bench: Bench) -> dict[TuningKind, list[Method]]:
    """For --tune: each kind of kernel at each workgroup size that the device allows."""

    def at_sizes(measure: Measure, file: KernelFile, sizes: tuple[int, ...]) -> list[Method]:
        allowed = [size for size in sizes if size <= bench.engine.max_group]
        return [Method(measure, Kernel(file, size)) for size in allowed]

    return {
        "element_wise": at_sizes(bandwidth, "copy", (32, 64, 128, 256, 512, 1024)),
        "reduction": at_sizes(gemv, "gemv", (32, 64, 128, 256, 512, 1024)),
        "matrix_multiply": at_sizes(matmul, "matmul", (16, 64, 256, 1024)),  # a tile is square
    }

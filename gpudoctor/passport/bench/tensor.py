"""The figures of NVIDIA's tensor cores: a short burst in each type, with its result checked."""

import time
from functools import partial

import numpy as np

from gpudoctor.compute.engines import tensor_cores
from gpudoctor.compute.engines.base import Kernel, Params, Scalar
from gpudoctor.compute.engines.cuda import CudaEngine
from gpudoctor.compute.reference import expect, floats
from gpudoctor.model.metrics import TENSOR_METRICS, MetricName, TensorType
from gpudoctor.passport.bench.answer import Figure
from gpudoctor.passport.bench.harness import (
    DISPATCH_SECONDS,
    Bench,
    Clock,
    Job,
    Method,
    trusted,
    without_launch,
)
from gpudoctor.passport.bench.operands import GROUP, operands, operations
from gpudoctor.passport.bench.samples import rate, turns

# A longer load would measure the power limit and the cooling, as `stress` does.
PAUSE_SECONDS, SAMPLE_SECONDS = 0.02, 0.004
SLOW_WAIT_SECONDS = 0.0003  # for a launch, as through a virtual or remote GPU
# Least first. A card lowers its clock for a while after the others, which only tf32 would feel.
BY_POWER: tuple[TensorType, ...] = ("tf32", "int8", "bf16", "fp8", "f16")
FIRST_PASSES, MOST_PASSES = 128, 32768
# Of a typical total. The tensor cores cut their sums short, and fp8's to 13 bits.
TOLERANCE: dict[Scalar, float] = {"f16": 2e-3, "bf16": 2e-3, "tf32": 2e-3, "fp8": 0.05}


def methods(bench: Bench) -> dict[MetricName, Method]:
    """A method for each type that the card has."""
    if not isinstance(engine := bench.engine, CudaEngine):
        return {}
    if tensor_cores.only_imitates(engine.architecture, engine.name):
        return {}
    return {
        TENSOR_METRICS[scalar]: Method(partial(_measure, engine), Kernel(one.file, GROUP, scalar))
        for scalar in BY_POWER
        if (one := tensor_cores.instruction(scalar, engine.architecture))
    }


def lacking(bench: Bench) -> dict[MetricName, str]:
    """Why each of the other types has no figure."""
    if not isinstance(engine := bench.engine, CudaEngine):
        return {}
    if tensor_cores.only_imitates(engine.architecture, engine.name):
        return dict.fromkeys(TENSOR_METRICS.values(), "this GPU has no tensor cores")
    return {
        name: f"its instruction came with {tensor_cores.first_architecture(scalar)}, "
        f"and this GPU is sm_{engine.architecture}"
        for scalar, name in TENSOR_METRICS.items()
        if not tensor_cores.instruction(scalar, engine.architecture)
    }


def _measure(engine: CudaEngine, bench: Bench, kernel: Kernel) -> Figure:
    one = tensor_cores.instruction(kernel.scalar, engine.architecture)
    assert one
    data, totals = operands(kernel.scalar, one, bench.random)
    bench.put(bench.operand, data)
    # The same number for each multiprocessor, or some would stand idle at the end.
    groups = engine.multiprocessors * (1 if one.file == "wgmma" else 2)
    job = Job(kernel, groups, (bench.source, bench.operand, bench.target))

    def clock(count: int) -> Clock:
        return bench.clock(bench.bind(job._replace(params=Params(total=count)), groups))

    few = max(1, FIRST_PASSES // one.passes)
    most = max(1, MOST_PASSES // one.passes)
    # The first launch loads the kernel.
    first = min(clock(few), clock(few), key=lambda times: times[1])
    is_slow = first[1] - (first[0] or 0) > SLOW_WAIT_SECONDS
    count = max(1, min(most, int(few * SAMPLE_SECONDS / first[1])))
    if is_slow:  # the work must outweigh the wait, and still be brief
        count, aim = few, first[1] + max(SAMPLE_SECONDS, min(first[1], DISPATCH_SECONDS))
        while count < most and clock(count)[1] < aim:
            count = min(most, 2 * count)
    bench.spoil(4 * groups * GROUP)
    time.sleep(PAUSE_SECONDS)
    clocks = [clock(count) for _ in turns(bench.samples)]
    net = without_launch(clocks, first) if is_slow and count > few else None
    (seconds, timer), timed = (net, count - few) if net else (trusted(clocks), count)

    threads = bench.places(groups * GROUP)
    got, wanted = bench.results(threads), count * totals[threads % GROUP]
    what = f"tensor {kernel.scalar}"
    if kernel.scalar == "int8":  # exact, and the total wraps around
        expect(what, got, wanted % 2**32)
    else:
        expect(what, floats(got), wanted, TOLERANCE[kernel.scalar] * np.sqrt(np.mean(wanted**2)))
    figure = rate(groups * timed * operations(kernel.scalar, one), seconds, timer)
    figure["method"] = one.name
    figure["floor"] = tensor_cores.faster_instruction(kernel.scalar, engine.architecture)
    return figure

"""Measure one route: get ready beside the other children, then wait to run alone."""

from collections.abc import Collection, Iterator

from gpudoctor.compute.engines.base import Engine
from gpudoctor.compute.reference import WrongResult
from gpudoctor.compute.sensors import DeviceIdentity, Sensors
from gpudoctor.isolation.channel import Failed, note, wait_for_turn
from gpudoctor.model.metrics import TENSOR_METRICS, MetricName, TuningKind
from gpudoctor.passport.bench import cooperative_matrix, metrics, tensor, transfers
from gpudoctor.passport.bench.answer import Figure, Measured
from gpudoctor.passport.bench.harness import Bench, Method
from gpudoctor.passport.bench.rivals import Rivals
from gpudoctor.probes.host import Host

QUICK: tuple[MetricName, ...] = ("bandwidth_gbps", "gemv_gbps", "fp32_gflops")
# A driver that offers one of these and then refuses its kernel is still fit for everything else.
OPTIONAL: tuple[MetricName, ...] = ("fp16_gflops", "fp64_gflops", *TENSOR_METRICS.values())
BRIEF = 0.4  # a card with memory and cores of its own is steady over this share of a sample
# A GPU spends an issue slot on each turn of a loop. Software renderers compile long loops slowly.
UNROLL, SOFTWARE_UNROLL = 128, 8


def measure(
    host: Host,
    engine: Engine,
    device: DeviceIdentity,
    size: int,
    warm_up_seconds: float,
    quick: bool,
    tune: bool,
    main: int,
) -> Measured:
    is_brief = quick and device["type"] == "discrete"
    bench = Bench(engine, size, samples=5 if quick else 7, share=BRIEF if is_brief else 1)
    sensors = Sensors(host, device)
    unroll = SOFTWARE_UNROLL if device["type"] == "software" else UNROLL
    methods = metrics.methods(bench)
    if quick:
        methods = {name: methods[name] for name in QUICK}
    omitted = _compile(bench, methods, unroll)
    methods = {name: method for name, method in methods.items() if name not in omitted}
    omitted |= {} if quick else tensor.lacking(bench) | cooperative_matrix.omitted(engine)
    note(step="allocating buffers")
    bench.allocate()
    host_end = None if quick else transfers.allocate(bench)
    wait_for_turn()

    sweeps = metrics.sweeps(bench) if tune else {}
    steps = len(methods) + len(sweeps) + 1
    progress = (step / steps for step in range(steps))
    rivals = Rivals(sensors, main)
    bench.warm_up(0 if sensors.is_at_full_clocks() else warm_up_seconds)
    figures: dict[MetricName, Figure] = {}
    for name, method in methods.items():
        note(step=f"measuring {name}", progress=next(progress))
        with sensors.sampling(name == "fp32_gflops"):
            figures[name] = method.measure(bench, method.kernel)
        rivals.look()
    if host_end is not None:
        note(step="measuring transfers", progress=next(progress))
        figures |= transfers.measure(bench, host_end)
    sizes: dict[TuningKind, int] = {}
    for kind, sweep in sweeps.items():
        rivals.look()
        note(step=f"tuning {kind}", progress=next(progress))
        if speeds := list(_speeds(bench, sweep, unroll)):
            sizes[kind] = max(speeds)[1]
    return Measured(
        metrics=figures,
        omitted=omitted,
        workgroup_sizes=sizes,
        under_load=sensors.health,
        disturbed=rivals.look(),
    )


def _compile(bench: Bench, methods: dict[MetricName, Method], unroll: int) -> dict[MetricName, str]:
    """Compile the kernels. Returns the optional metrics that the driver refused, with its words."""
    helpers = [bench.kernel("fill"), bench.kernel("gather")]
    helpers += [bench.kernel("link")] if "memory_latency_ns" in methods else []

    def compile_all_but(apart: Collection[MetricName]) -> Collection[MetricName]:
        kernels = [method.kernel for name, method in methods.items() if name not in apart]
        bench.engine.compile(helpers + kernels, unroll)
        return apart

    try:  # each build has a fixed cost, but a tensor kernel needs a target of its own
        apart = compile_all_but(TENSOR_METRICS.values())
    except Failed:
        apart = compile_all_but(OPTIONAL)
    omitted: dict[MetricName, str] = {}
    for name in filter(methods.__contains__, apart):
        try:
            bench.engine.compile([methods[name].kernel], unroll)
        except Failed as error:
            omitted[name] = " ".join(str(error).split())
    return omitted


def _speeds(bench: Bench, sweep: list[Method], unroll: int) -> Iterator[tuple[float, int]]:
    """The speed at each workgroup size that works.

    A kernel's registers can rule out a size that the device allows.
    """
    for measure, kernel in sweep:
        try:
            bench.engine.compile([kernel], unroll)
            yield measure(bench, kernel)["median"], kernel.group
        except WrongResult:
            raise
        except Failed:
            continue

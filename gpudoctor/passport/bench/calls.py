"""What a measuring child is asked to do. The parent imports this too, so numpy comes later."""

import os
from typing import TYPE_CHECKING

from gpudoctor.compute.engines import RouteAddress, open_engine
from gpudoctor.isolation.channel import note
from gpudoctor.probes.host import Host

if TYPE_CHECKING:
    from gpudoctor.compute.sensors import DeviceIdentity
    from gpudoctor.passport.bench.answer import Measured

OPENED = "opened"


def measure_route(
    root: str,
    route: RouteAddress,
    device: "DeviceIdentity",
    size: int,
    warm_up_seconds: float,
    quick: bool,
    tune: bool,
    main: int,
) -> "Measured":
    """Measure one route with our kernels, on two buffers of `size` bytes."""
    # First, since numpy loads the system's C++ library, which is too old for a conda ROCm.
    engine = open_engine(route)
    note(partial=OPENED)
    from gpudoctor.passport.bench.imports import worker

    return worker.measure(
        Host(root, os.environ), engine, device, size, warm_up_seconds, quick, tune, main
    )


def measure_cpu(
    root: str, device: "DeviceIdentity", size: int, cores: int, main: int
) -> "Measured":
    """Measure the CPU with numpy, on this many cores."""
    os.environ["OPENBLAS_NUM_THREADS"] = str(cores)  # read once, when numpy is imported
    from gpudoctor.passport.bench import baseline

    return baseline.measure(Host(root, os.environ), device, size, cores, main)

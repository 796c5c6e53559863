"""What a measuring child is asked to do. The parent imports this too, so numpy comes later."""

import os
import threading
from importlib import import_module
from typing import TYPE_CHECKING

from gpudoctor.compute.engines import RouteAddress, open_engine
from gpudoctor.isolation.channel import note
from gpudoctor.probes.host import Host

if TYPE_CHECKING:
    from gpudoctor.compute.sensors import DeviceIdentity
    from gpudoctor.passport.bench.answer import Measured

BLAS_THREADS = "OPENBLAS_NUM_THREADS"  # read once, when numpy is imported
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
    has_driver: bool = False,
) -> "Measured":
    """Measure one route with our kernels, on two buffers of `size` bytes.

    A child that `has_driver` has listed the route, and so has loaded its driver already.
    """
    # The BLAS would start a spinning thread on every core, for sums that only check results.
    os.environ[BLAS_THREADS] = "1"
    # Never before the driver: numpy loads the system's C++ library, too old for a conda ROCm.
    if has_driver:
        threading.Thread(target=import_module, args=["numpy.random"], daemon=True).start()
    engine = open_engine(route)
    note(partial=OPENED)
    from gpudoctor.passport.bench import worker

    return worker.measure(
        Host(root, os.environ), engine, device, size, warm_up_seconds, quick, tune, main
    )


def measure_cpu(
    root: str, device: "DeviceIdentity", size: int, cores: int, main: int
) -> "Measured":
    """Measure the CPU with numpy, on this many cores."""
    os.environ[BLAS_THREADS] = str(cores)
    from gpudoctor.passport.bench import baseline

    return baseline.measure(Host(root, os.environ), device, size, cores, main)

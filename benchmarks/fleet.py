"""Invented passports of eight-GPU nodes, with figures of about an H100's size."""

import random
from datetime import UTC, datetime
from uuid import UUID

from gpudoctor.model.backends import Backend
from gpudoctor.model.device import Health
from gpudoctor.model.metrics import MetricName
from gpudoctor.model.passport import Measurement, Metric, Passport

DRIVER = "580.178.04"
# Each metric's usual figure, and how much it differs from card to card.
FIGURES: dict[MetricName, tuple[float, float]] = {
    "bandwidth_gbps": (2900, 0.01),
    "gemv_gbps": (3000, 0.01),
    "fp32_gflops": (62_000, 0.015),
    "fp16_gflops": (118_000, 0.015),
    "fp64_gflops": (31_000, 0.015),
    "tensor_f16_gflops": (900_000, 0.02),
    "tensor_bf16_gflops": (930_000, 0.02),
    "tensor_tf32_gflops": (480_000, 0.02),
    "tensor_fp8_gflops": (1_850_000, 0.02),
    "tensor_int8_gops": (1_900_000, 0.02),
    "upload_gbps": (53, 0.04),
    "download_gbps": (52, 0.04),
    "dispatch_us": (8, 0.08),
    "memory_latency_ns": (370, 0.01),
}
BACKENDS: tuple[Backend, ...] = ("cuda", "opencl", "vulkan", "gl")
UNDER_LOAD = Health(
    load_percent=100,
    temperature_celsius=52,
    power_watts=480,
    power_limit_watts=700,
    clock_mhz=1980,
    clock_max_mhz=1980,
    throttles=(),
    link_generation=5,
    link_generation_max=5,
    link_width=16,
    link_width_max=16,
)
STAMP = {
    "gpudoctor kernels": "64305deb5ddf",
    "kernel": "6.8.0-45-generic",
    "nvidia module": DRIVER,
    **{f"/usr/lib/libdriver{n}.so.1": "96276264 bytes, time 1780583149" for n in range(6)},
}


def passport(number: int, cards: int = 8, backends: tuple[Backend, ...] = BACKENDS) -> Passport:
    """Invent a node's passport, which is the same for the same number."""
    generator = random.Random(number)
    devices = [f"GPU-{UUID(int=generator.getrandbits(128))}" for _ in range(cards)]
    return Passport(
        machine=f"{generator.getrandbits(48):012x}",
        host=f"node{number:04}",
        measurements=tuple(
            _route(device, backend, generator) for device in devices for backend in backends
        ),
    )


def _route(device: str, backend: Backend, generator: random.Random) -> Measurement:
    metrics = {
        name: Metric(
            median=float(f"{generator.gauss(usual, usual * scatter):.6g}"),
            spread=round(generator.uniform(0, scatter), 5),
            samples=7,
            timer="device",
            working_set_bytes=1 << 31,
        )
        for name, (usual, scatter) in FIGURES.items()
    }
    return Measurement(
        device=device,
        backend=backend,
        name="NVIDIA H100 80GB HBM3",
        type="discrete",
        driver=DRIVER,
        date=datetime(2026, 1, 1, tzinfo=UTC),
        metrics=metrics,
        under_load=UNDER_LOAD,
        stamp=STAMP,
    )

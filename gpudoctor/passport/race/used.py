"""Whether a command's work went through the route that it was pinned to."""

import math
from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from gpudoctor.model.backends import Backend
from gpudoctor.model.card_names import name_or_number
from gpudoctor.model.command import Usage
from gpudoctor.model.device import Device, Route
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.occupancy.use import GL_CONTEXT_BYTES

UNSEEN_SOFTWARE = "a software renderer with no threads of its own may have done the work"


class Used(NamedTuple):
    answer: bool | None
    seen: str | None = None  # unless it is yes: where the work went, or why that is not known


def saw_work(usage: Usage) -> bool:
    return bool(usage.used_gpu or usage.software)


def judge(
    usage: Usage, device: Device, route: Route, snapshot: Snapshot, backends: Collection[Backend]
) -> Used:
    """Judge one run. `backends` are all that the program can use."""
    usage = _without_listings(usage, device)
    if usage.used_gpu:
        places = [gpu.device for gpu in usage.gpus]
        where = name_or_number(snapshot, *places) if places else "a GPU"
        if not device.is_gpu or set(places) - {device.id}:
            return Used(False, f"it ran on {where}")
        alone = bool(places) or sum(bool(gpu.route(route.backend)) for gpu in snapshot.gpus) == 1
    elif usage.software:
        where = " and ".join(usage.software)
        places = _software_devices(usage, route.backend, snapshot)
        if device.id not in places and not usage.backends:
            return Used(None, f"{where} may have done the work")
        if device.id not in places:
            return Used(False, f"it ran on {where}{_through(usage.backends)}")
        alone = len(places) == 1
    elif usage.why_unknown or usage.possible_backends:
        return Used(None, usage.why_unknown or UNSEEN_SOFTWARE)
    else:
        return Used(True) if device.type == "cpu" else Used(False, "it ran on the CPU")
    possible = {backend for backend in usage.possible_backends if backend in backends}
    if route.backend not in {*usage.backends, *possible}:
        if usage.backends or usage.possible_backends:
            others = usage.backends or usage.possible_backends
            return Used(False, f"it ran on {where}{_through(others)}")
        return Used(None, f"it ran on {where}, but its backend was not seen")
    if route.backend not in usage.backends and len(possible) > 1:
        return Used(None, f"it ran on {where}{_through(possible)}; the driver does not tell which")
    return Used(True) if alone else Used(None, f"it ran on {where}, which several devices may be")


def _without_listings(usage: Usage, device: Device) -> Usage:
    """Where the pinned device worked, overlook the context that listing opens on other cards."""
    on_software = device.type == "software" and usage.software
    if not usage.gpus or not (on_software or any(gpu.device == device.id for gpu in usage.gpus)):
        return usage
    gpus = tuple(
        gpu
        for gpu in usage.gpus
        if gpu.device == device.id or (gpu.peak_memory_bytes or math.inf) > GL_CONTEXT_BYTES
    )
    return replace(usage, gpus=gpus, used_gpu=bool(gpus))


def _software_devices(usage: Usage, backend: Backend, snapshot: Snapshot) -> list[str]:
    """The devices that these software drivers serve. PoCL names its device after the CPU."""
    routes = [(device, route) for device, route in snapshot.routes() if route.backend == backend]
    named = [
        device.id
        for device, route in routes
        if any(name.lower() in f"{device.name} {route.driver}".lower() for name in usage.software)
    ]
    return named or [device.id for device, _ in routes if device.type == "software"]


def _through(backends: Collection[Backend]) -> str:
    return f" through {' or '.join(sorted(backends))}" if backends else ""

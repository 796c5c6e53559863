"""What a maintainer asks of a bug report first: versions, ids, the display and wgpu's adapters."""

import re
from collections import Counter
from collections.abc import Iterator

from gpudoctor.backends.table import TITLES
from gpudoctor.model.device import Device, Route
from gpudoctor.model.drivers import CudaFacts, HipFacts, WgpuFacts
from gpudoctor.model.other_drivers import each_driver
from gpudoctor.model.python import Python
from gpudoctor.model.snapshot import Snapshot

# As wgpu's request_adapter lists the backends, and sorts the types when asked for performance.
BACKEND_ORDER = ("vulkan", "metal", "dx12", "gl")
FASTEST_FIRST = ("DiscreteGPU", "IntegratedGPU", "Unknown", "VirtualGPU", "CPU")
SESSIONS = {"x11": "X11", "wayland": "Wayland", "xwayland": "Wayland, with XWayland"}


def first_facts(snapshot: Snapshot) -> Iterator[tuple[str, str | None]]:
    cards = snapshot.gpus or [device for device in snapshot.devices if device.type == "software"]
    for card, count in Counter(_card(device) for device in cards if not device.parent).items():
        yield "GPU" if snapshot.gpus else "Software", card if count == 1 else f"{count} x {card}"
    cuda, hip, python = (
        snapshot.facts(CudaFacts),
        snapshot.facts(HipFacts),
        snapshot.facts(Python),
    )
    yield "CUDA", cuda.cuda_version if cuda else None
    yield "HIP", hip.hip_version if hip and any(gpu.route("hip") for gpu in snapshot.gpus) else None
    if snapshot.platform == "linux":
        session = snapshot.context.session
        yield "Display", SESSIONS.get(session, session) if session else "not recorded"
    yield "wgpu", _wgpu_version(snapshot)
    yield from _default_adapters(snapshot)
    if python:
        ours = (package for package in python.packages if not package.name.startswith("nvidia-"))
        versions = (f"{package.name} {package.version}" for package in ours)
        yield "Python", ", ".join([python.version, *versions])


def _card(device: Device) -> str:
    parts = [device.name]
    if device.vendor_id is not None:
        parts.append(f"vendor 0x{device.vendor_id:04x}")
    if device.device_id is not None:
        parts.append(f"device 0x{device.device_id:04x}")
    if device.driver or device.kernel_driver:
        module = device.kernel_driver and f"({device.kernel_driver})"
        parts.append(" ".join(filter(None, ["driver", device.driver, module])))
    return ", ".join(parts)


def _wgpu_version(snapshot: Snapshot) -> str | None:
    """Name the wgpu that listed the adapters, which is gpudoctor's and not the program's."""
    stamps = snapshot.stamps.backends.get("vulkan", {}) if snapshot.stamps else {}
    facts = (probe.read(WgpuFacts) for probe in snapshot.probes if probe.name.startswith("wgpu-"))
    native = next((known.version for known in facts if known and known.version), None)
    versions = {"wgpu-native": native, "wgpu-py": stamps.get("wgpu")}
    named = ", ".join(f"{name} {version}" for name, version in versions.items() if version)
    return f"{named} (gpudoctor's own)" if named else None


def _adapters(snapshot: Snapshot) -> list[Route]:
    routes = (*(route for _, route in snapshot.routes()), *snapshot.unattributed)
    drivers = (driver for route in routes for driver in each_driver(route))
    return sorted(
        (driver for driver in drivers if driver.adapter and driver.backend in BACKEND_ORDER),
        key=lambda route: (BACKEND_ORDER.index(route.backend), route.adapter_index or 0),
    )


def _default_adapters(snapshot: Snapshot) -> Iterator[tuple[str, str | None]]:
    """Follow wgpu's rule: the first adapter, or for performance the first of the fastest type."""
    adapters = _adapters(snapshot)
    if not adapters:
        asked = any(probe.name.startswith("wgpu-") for probe in snapshot.probes)
        yield "wgpu's default adapter", "none" if asked else None
        return
    yield "wgpu's default adapter", adapters[0].adapter
    if (fastest := min(adapters, key=_speed_rank)) is not adapters[0]:
        yield "With HighPerformance", fastest.adapter


def _speed_rank(route: Route) -> int:
    kind = re.search(r"\((\w+)\) via \w+$", route.adapter or "")
    return FASTEST_FIRST.index(kind[1] if kind and kind[1] in FASTEST_FIRST else "Unknown")


def features_and_limits(snapshot: Snapshot) -> Iterator[str]:
    """Set the adapters side by side, like ones once. Beside a GPU's, software is left out."""
    adapters = _adapters(snapshot)
    adapters = [one for one in adapters if "(CPU)" not in (one.adapter or "")] or adapters
    like = {(one.adapter, one.driver, one.features, *one.limits.values()): one for one in adapters}
    columns = list(like.values())
    for number, route in enumerate(columns, 1):
        yield f"{number}: {route.adapter_name or route.adapter} through {TITLES[route.backend]}"
    features = sorted({name for route in columns for name in route.features})
    limits = sorted({name for route in columns for name in route.limits})
    rows = [(name, [_has(route, name) for route in columns]) for name in features]
    rows += [(name, [str(one.limits.get(name, "?")) for one in columns]) for name in limits]
    if rows:
        yield ""
    for name, values in rows:
        yield f"{name}: {values[0] if len(set(values)) == 1 else ' / '.join(values)}"


def _has(route: Route, feature: str) -> str:
    return "yes" if feature in route.features else "no" if route.features else "unknown"

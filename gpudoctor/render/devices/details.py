"""What `devices -v` adds: a paragraph for each device, and how each probe ended."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from gpudoctor.backends.gl import old_gl
from gpudoctor.model import other_drivers
from gpudoctor.model.device import Device, Health
from gpudoctor.model.sizes import format_size
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.render.devices.backend_table import LISTED, status_cell
from gpudoctor.render.terminal import cell, indented, table
from gpudoctor.render.text import joined
from gpudoctor.render.topology import topology_lines


def details(snapshot: Snapshot, width: int) -> Iterator[RenderableType]:
    for number, device in enumerate(snapshot.devices):
        yield _heading(number, device, width)
        for line in (*_facts(device), *topology_lines(snapshot, device)):
            yield indented(cell(line))
        yield indented(_routes(device)) if device.routes else "  no compute API lists it"
        yield ""
    for route in snapshot.unattributed:
        name = route.adapter_name or f"its device {route.index}"
        yield cell(f"Not tied to one card: {route.backend} on {name}", "dim")
    yield _probes(snapshot)


def _heading(number: int, device: Device, width: int) -> Text:
    """Name a device, with the number and the id by which other commands take it."""
    name, id = cell(f"{number} {device.name}", "bold"), cell(device.id, "dim")
    return Text("  " if name.cell_len + 2 + id.cell_len <= width else "\n  ").join([name, id])


def _facts(device: Device) -> list[str]:
    memory = None
    if device.memory_total_bytes is not None:
        memory = format_size(device.memory_total_bytes)
        if device.memory_free_bytes is not None:
            memory = f"{format_size(device.memory_free_bytes)} of {memory} free"
        if device.unified_memory and device.is_gpu:
            memory += ", unified"
    driver = device.driver and f"driver {device.driver}"
    if not driver and device.pci_address:
        driver = f"kernel driver {device.kernel_driver}" if device.kernel_driver else "no driver"
    compute_class = device.compute_class if device.is_gpu else None
    lines = [joined(device.vendor, device.type, memory, compute_class, driver)]
    health = device.health
    if health.fault:
        lines.append(f"unhealthy: {health.fault}")
    state = joined(
        health.load_percent is not None and f"load {health.load_percent}%",
        health.temperature_celsius is not None and f"{health.temperature_celsius:.0f} C",
        health.power_watts is not None and f"{health.power_watts:.0f} W",
        health.power_limit_watts is not None and f"limit {health.power_limit_watts:.0f} W",
        health.clock_mhz is not None and f"{health.clock_mhz} MHz",
        bool(health.throttles) and f"throttled by {', '.join(health.throttles or ())}",
    )
    bus = joined(device.pci_address and f"PCI {device.pci_address}", _link(health))
    return [*lines, *filter(None, (state, bus))]


def _link(health: Health) -> str | None:
    """Describe the link, and its best where that is more. An idle card slows its link."""
    now = _link_words(health.link_generation, health.link_width)
    best = _link_words(health.link_generation_max, health.link_width_max)
    return now and (f"link {now}, of {best}" if best and best != now else f"link {now}")


def _link_words(generation: int | None, width: int | None) -> str | None:
    return f"Gen {generation} x{width}" if generation and width else f"x{width}" if width else None


def _routes(device: Device) -> Table:
    routes = table("backend", "status", "detail", show_header=False)
    routes.columns[0].min_width, routes.columns[1].min_width = 6, 5
    for route in device.routes:
        detail = route.reason.message if route.reason else route.detail
        status = LISTED if route.status == "ready" and old_gl(route) else status_cell(route)
        routes.add_row(route.backend, status, cell(detail))
        for other in route.other_drivers:
            also = f"through {other_drivers.name(route)}, or {other_drivers.name(other)}"
            routes.add_row("", "", cell(also, "dim"))
    return routes


def _probes(snapshot: Snapshot) -> Table:
    probes = table("probe", "outcome", ">seconds", "detail")
    for probe in snapshot.probes:
        seconds = None if probe.seconds is None else f"{probe.seconds:.2f}"
        messages = [probe.message, *probe.output.splitlines()[-3:]]
        detail = Text("\n").join(cell(line) for line in messages if line)
        probes.add_row(cell(probe.name), probe.outcome, seconds, detail)
    return probes

"""The report of `devices`."""

import re
from collections.abc import Iterator

from rich.console import Group, RenderableType

from gpudoctor.backends import masks
from gpudoctor.model.device import Device, Route
from gpudoctor.model.selection import Selection
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.records.ranking import BY_DEFAULT
from gpudoctor.render.devices.backend_table import backend_table
from gpudoctor.render.devices.details import details
from gpudoctor.render.devices.gpu_table import gpu_table
from gpudoctor.render.devices.gpu_words import ready_backends
from gpudoctor.render.terminal import cell, console, cut, wrapped
from gpudoctor.render.text import joined, replayed
from gpudoctor.render.topology import ranges

NO_NEWS = ("partitioned", "lost")  # the row says all of it


def show(snapshot: Snapshot, selection: Selection, verbose: bool) -> None:
    out = console()
    out.print(Group(*_report(snapshot, out.width, verbose)))
    out.print(wrapped(_verdict(snapshot, selection), "bold"))


def _report(snapshot: Snapshot, width: int, verbose: bool) -> Iterator[RenderableType]:
    if snapshot.replayed:
        yield wrapped(replayed(snapshot.date), "yellow")
    if snapshot.gpus:
        yield from gpu_table(snapshot, width, verbose)
    else:
        yield cell("No GPU found.", "bold")
    yield from (wrapped(line, "yellow") for line in _obstacles(snapshot))
    yield from (cut(cell(line, "dim"), width) for line in _not_gpus(snapshot))
    yield ""
    yield from backend_table(snapshot, width, verbose)
    yield ""
    if verbose:
        yield from details(snapshot, width)
        yield ""
    if surroundings := _surroundings(snapshot):
        yield wrapped(surroundings, "dim")


def _obstacles(snapshot: Snapshot) -> Iterator[str]:
    """Say why a GPU lacks a backend, once for all the GPUs that have one reason."""
    numbers: dict[str, list[int]] = {}
    for number, device in enumerate(snapshot.devices):
        for why in dict.fromkeys(_why_lacking(snapshot, device) if device.is_gpu else ()):
            numbers.setdefault(why, []).append(number)
    for why, gpus in numbers.items():
        yield f"GPU{'s' if gpus[1:] else ''} {ranges(gpus)}: {why}"


def _why_lacking(snapshot: Snapshot, gpu: Device) -> Iterator[str]:
    def is_missed(route: Route) -> bool:
        """Whether the table of backends does not explain it. Twin cards leave GL to no one."""
        backend = snapshot.backend(route.backend)
        unattributed = route.reason is not None and route.reason.kind == "unattributed"
        return bool(backend and backend.reason != route.reason and not unattributed)

    for route in gpu.routes:
        if not route.reason or route.reason.kind in NO_NEWS:
            continue
        if route.reason.kind in ("masked", "not-granted"):  # these hold for every backend
            yield route.reason.message
        elif is_missed(route) or not ready_backends(gpu):
            yield f"no {route.backend}: {route.reason.message}"


def _not_gpus(snapshot: Snapshot) -> Iterator[str]:
    """Fold into a line those that only look like GPUs. What is in brackets is left to -v."""
    kinds: dict[str, list[str]] = {"Software renderers": [], "Not for computing": []}
    software, others = kinds.values()
    for number, device in enumerate(snapshot.devices):
        if device.type != "cpu" and not device.is_gpu:
            name = re.sub(r" ?\(.*?\)", "", device.name)
            (software if device.type == "software" else others).append(f"#{number} {name}")
    return (f"{kind}: {', '.join(names)}" for kind, names in kinds.items() if names)


def _surroundings(snapshot: Snapshot) -> str:
    """Say where this runs and which masks are set, since both decide which devices show."""
    context, environment = snapshot.context, snapshot.environment
    return joined(
        context.system,
        context.wsl and f"WSL{context.wsl}",
        context.container and f"{context.container} container",
        context.scheduler and f"{context.scheduler} job",
        *(f"{name}={environment[name]}" for name in masks.VARIABLES if name in environment),
    )


def _verdict(snapshot: Snapshot, selection: Selection) -> str:
    choice = selection.selected
    device = choice and snapshot.device(choice.device)
    if not choice or not device:
        return f"No default: {selection.failure}."
    if not device.is_gpu and choice.reason.startswith("the fallback"):
        why = "" if snapshot.replayed else " `gpudoctor doctor` says why."
        return f"Default: the CPU, since no GPU works.{why}"
    where = f"GPU {snapshot.devices.index(device)}" if device.is_gpu else device.name
    default = f"Default: {choice.backend} on {where}"
    if not choice.reason.startswith(BY_DEFAULT):
        return f"{default}, {choice.reason}."
    unmeasured = choice.source == "default" and not snapshot.replayed
    hint = " Run `gpudoctor passport` to choose by measurement." if unmeasured else ""
    return f"{default}.{hint}"

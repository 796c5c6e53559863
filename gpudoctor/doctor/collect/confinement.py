"""Keep a framework off the cards that others use, and off those that --device does not name."""

from contextlib import suppress

from gpudoctor.backends import masks
from gpudoctor.backends.mask_lists import Inexpressible
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.model.device import Device
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.system import NvmlCards
from gpudoctor.occupancy.use import FRAMEWORK_BYTES, is_in_use, may_open
from gpudoctor.probes.host import Host
from gpudoctor.probes.registry import ProbeSpec

# A framework's context, kernels and workspaces, with room to spare for the desktop.
ROOM_FOR_EACH = 2 * FRAMEWORK_BYTES


def confined_host(host: Host, snapshot: Snapshot, spec: ProbeSpec) -> Host | None:
    """The host in which a framework can take only a card that we may open, if there is a way."""
    barred = _barred(snapshot)
    if not spec.obeys_masks:
        exposed = (gpu for gpu, route in snapshot.routes() if route.adapter)
        return None if any(gpu.masked_by or gpu in barred for gpu in exposed) else host
    if all(_is_still_masked(host, snapshot, gpu) for gpu in barred):
        return host
    for backend in masks.MASKS:
        picks = [
            (gpu, route)
            for gpu, route in snapshot.routes()
            if route.backend == backend and route.usable() and gpu not in barred
        ]
        if picks:
            with suppress(Inexpressible):
                return host.with_env(masks.show_only(snapshot, picks))
    return None


def contexts_at_once(snapshot: Snapshot, most: int) -> int:
    """Count the frameworks that may compute together. A card that others use gets one."""
    barred = _barred(snapshot)
    for gpu in snapshot.gpus:
        if gpu.masked_by or gpu in barred:
            continue
        if is_in_use(gpu) or system_facts.card(snapshot, gpu, NvmlCards).compute_mode:
            return 1
        # A processor's own graphics report only a sliver of the memory that they can use.
        if gpu.memory_free_bytes is not None and gpu.type != "integrated":
            most = min(most, gpu.memory_free_bytes // ROOM_FOR_EACH)
    return max(1, most)


def _barred(snapshot: Snapshot) -> list[Device]:
    return [
        gpu
        for gpu in snapshot.gpus
        if not gpu.slice_count and not may_open(gpu, snapshot.goal.devices, FRAMEWORK_BYTES)
    ]


def _is_still_masked(host: Host, snapshot: Snapshot, gpu: Device) -> bool:
    """A search may have changed the variable that hid it."""
    mask = gpu.masked_by
    return bool(mask and host.env.get(mask) == snapshot.environment.get(mask))

"""How full a card's memory is."""

from gpudoctor.model.device import Device, Sighting
from gpudoctor.model.sizes import GIB

# A CUDA context alone takes about 0.5 GiB on an H100. A busy server keeps a twentieth free.
FULL_BYTES, FULL_SHARE = GIB, 0.03


def used_bytes(gpu: Device | Sighting) -> int | None:
    """Count as nvidia-smi does, so that an idle card has none used."""
    total, free = gpu.memory_total_bytes, gpu.memory_free_bytes
    reserved = gpu.memory_reserved_bytes or 0
    return max(0, total - free - reserved) if total and free is not None else None


def is_full(device: Device) -> bool:
    """Whether a card has no room for one more program.

    An integrated GPU never counts: its small share of memory is full as a rule, and then grows.
    """
    free, total = device.memory_free_bytes, device.memory_total_bytes
    if free is None or not total or device.unified_memory or device.type == "integrated":
        return False
    return device.is_gpu and total > GIB and free < min(FULL_BYTES, FULL_SHARE * total)


def is_nearly_full(device: Device) -> bool:
    """Whether so little is free that a failed allocation is no surprise."""
    free, total = device.memory_free_bytes, device.memory_total_bytes or 0
    return device.is_gpu and free is not None and free < min(2 * GIB, total / 4)

"""How a report says which card it means."""

import re
from collections.abc import Iterable

from gpudoctor.model.device import Device
from gpudoctor.model.snapshot import Snapshot


def which(snapshot: Snapshot, device: Device) -> str:
    """Give the number that --device takes, and the address that the kernel and a technician use."""
    if not device.is_gpu:
        return device.name
    number = [other.id for other in snapshot.devices].index(device.id)
    # A lost card may be known only by NVML's number, which need not be ours.
    name = re.sub(r"^NVIDIA (GPU \d+)$", r"nvidia-smi's \1", device.name)
    return f"GPU {number} ({device.pci_address or name})"


def name_or_number(snapshot: Snapshot, *ids: str) -> str:
    """Give the name of like devices, or their numbers if other GPUs have that name too."""
    first, *others = (device for device in snapshot.devices if device.id in ids)
    if not first.is_gpu or all(gpu.id in ids or gpu.name != first.name for gpu in snapshot.gpus):
        return first.name
    return several(snapshot, [first, *others]) if others else which(snapshot, first)


def several(snapshot: Snapshot, gpus: Iterable[Device]) -> str:
    """Give the numbers alone, since a list of addresses is too long to read."""
    ids = {gpu.id for gpu in gpus}
    *most, last = (str(place) for place, gpu in enumerate(snapshot.devices) if gpu.id in ids)
    return f"GPUs {', '.join(most)} and {last}" if most else f"GPU {last}"

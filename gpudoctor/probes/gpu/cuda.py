"""NVIDIA GPUs as the CUDA driver lists them, after CUDA_VISIBLE_DEVICES. Python 3.9."""

from __future__ import annotations

from ctypes import byref, c_uint, create_string_buffer

from gpudoctor.drivers.cuda import STATUSES, Cuda
from gpudoctor.drivers.library import pci_address, uuid
from gpudoctor.isolation.channel import Failed, note
from gpudoctor.model import vendors
from gpudoctor.probes.host import Host
from gpudoctor.probes.values import Access, Answer, CudaFacts, Sighting


def probe(host: Host, only: int | None = None) -> Answer:
    """List the devices, or `only` the one at this index."""
    cuda = Cuda()
    version = cuda.version()
    note(facts=CudaFacts(cuda_version=version))
    try:
        devices = cuda.start()
    except Failed as error:
        if error.code != STATUSES["NO_DEVICE"]:
            raise
        note(message=str(error), code=error.code)
        devices = []
    note(step="cuDeviceGetAttribute")
    wanted = (device for device in devices if only in (None, device))
    return Answer(sightings=[_sighting(cuda, device, version) for device in wanted])


def _sighting(cuda: Cuda, device: int, version: str | None) -> Sighting:
    attributes = cuda.attributes(device)
    integrated = bool(attributes["INTEGRATED"])
    architecture = "sm_{COMPUTE_CAPABILITY_MAJOR}{COMPUTE_CAPABILITY_MINOR}".format(**attributes)
    units = attributes["MULTIPROCESSOR_COUNT"]
    address = [attributes[f"PCI_{part}_ID"] for part in ("DOMAIN", "BUS", "DEVICE")]
    parent = _card_of_slice(cuda, device)
    # A Jetson's GPU is on no PCI bus, and reports zeros. A MIG slice reports its card's address.
    on_bus = (any(address) or not integrated) and not parent
    return Sighting(
        name=cuda.name(device),
        vendor_id=vendors.NVIDIA,
        type="integrated" if integrated else "discrete",
        uuid=cuda.uuid(device),
        pci_address=pci_address(*address) if on_bus else None,
        luid=_luid(cuda, device),
        parent=parent,
        memory_total_bytes=cuda.memory_bytes(device),
        unified_memory=integrated,
        compute_class=architecture,
        compute_units=units,
        access=Access(
            index=device,
            detail=f"{architecture}, {units} SMs",
            driver=version and f"CUDA {version}",
            subgroup_min_size=attributes["WARP_SIZE"],
            subgroup_max_size=attributes["WARP_SIZE"],
            native=dict(attributes),
        ),
    )


def _card_of_slice(cuda: Cuda, device: int) -> str | None:
    """Find a MIG slice's card. The first cuDeviceGetUuid predates MIG, and answers for that."""
    buffer = create_string_buffer(16)
    refused = cuda.library.cuDeviceGetUuid(buffer, device)
    card = None if refused else uuid(buffer.raw)
    return f"GPU-{card}" if card and card != cuda.uuid(device) else None


def _luid(cuda: Cuda, device: int) -> str | None:
    """Windows' name for the adapter, which is all that DXGI knows it by."""
    buffer, nodes = create_string_buffer(8), c_uint()
    ask = getattr(cuda.library, "cuDeviceGetLuid", None)
    found = ask and not ask(buffer, byref(nodes), device) and any(buffer.raw)
    return buffer.raw.hex() if found else None

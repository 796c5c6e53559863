"""AMD GPUs as HIP lists them, after its masks. Python 3.9."""

from __future__ import annotations

from ctypes import c_size_t

from gpudoctor.drivers.hip import NO_DEVICE, Hip
from gpudoctor.drivers.library import text
from gpudoctor.isolation.channel import Failed, note
from gpudoctor.model import vendors
from gpudoctor.probes.host import Host
from gpudoctor.probes.values import Access, Answer, HipFacts, Sighting


def probe(host: Host, only: int | None = None) -> Answer:
    """List the devices, or `only` the one at this index."""
    hip = Hip()
    version = hip.version()
    note(facts=HipFacts(hip_version=version))
    try:
        count = hip.count()
    except Failed as error:
        if error.code != NO_DEVICE:
            raise
        note(message=str(error), code=error.code)
        count = 0
    note(step="hipGetDeviceProperties")
    wanted = (device for device in range(count) if only in (None, device))
    return Answer(sightings=[_sighting(hip, device, version) for device in wanted])


def _sighting(hip: Hip, device: int, version: str | None) -> Sighting:
    attributes, properties = hip.attributes(device), hip.properties(device)
    full_target = text(properties["gcnArchName"])  # "gfx90a:sramecc+:xnack-"
    target = full_target.partition(":")[0] or None
    # The partitions of an Instinct card count in the function's digit.
    slot, _, function = hip.text("hipDeviceGetPCIBusId", device).lower().rpartition(".")
    luid = properties.get("luid", b"")
    # ROCm 5 says "not integrated" of an APU too, so only a yes is believed there.
    integrated = bool(attributes.get("Integrated")) or (False if luid else None)
    return Sighting(
        name=hip.text("hipDeviceGetName", device) or None,
        vendor_id=vendors.AMD,
        type=None if integrated is None else "integrated" if integrated else "discrete",
        pci_address=f"{slot}.0",
        luid=luid.hex() if any(luid) else None,
        memory_total_bytes=hip.get(c_size_t, "hipDeviceTotalMem", device).value,
        unified_memory=integrated,
        compute_class=target,
        access=Access(
            index=device,
            detail=", ".join(filter(None, [target, version and f"HIP {version}"])),
            driver=version and f"HIP {version}",
            subgroup_min_size=attributes.get("WarpSize"),
            subgroup_max_size=attributes.get("WarpSize"),
            native={**attributes, "gcnArchName": full_target, "PciFunction": int(function, 16)},
        ),
    )

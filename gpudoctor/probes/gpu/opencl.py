"""The devices of every OpenCL platform. Python 3.9."""

from __future__ import annotations

from ctypes import c_void_p
from typing import Any

from gpudoctor.drivers import opencl
from gpudoctor.drivers.library import pci_address, uuid
from gpudoctor.isolation.channel import Absent, note
from gpudoctor.model import vendors
from gpudoctor.probes.host import Host
from gpudoctor.probes.values import Access, Answer, OpenClFacts, Sighting, merged

# macOS makes up vendor ids, and layers over D3D12 may give their own.
VENDORS = {
    "nvidia": vendors.NVIDIA,
    "amd": vendors.AMD,
    "advanced": vendors.AMD,
    "intel": vendors.INTEL,
    "apple": vendors.APPLE,
    "qualcomm": vendors.QUALCOMM,
}
TOPOLOGY_PCIE = 1


def probe(host: Host) -> Answer:
    cl = opencl.OpenCL()
    platforms = cl.platforms()
    if not platforms:
        raise Absent("the OpenCL loader found no usable driver")
    names = [cl.platform_name(platform) for platform in platforms]
    sightings: list[Sighting] = []
    for outer, platform in enumerate(platforms):
        for inner, device in enumerate(cl.devices_of(platform)):
            note(step="clGetDeviceInfo")
            place = {"platform_index": outer, "device_index": inner, "platform_name": names[outer]}
            sightings.append(_sighting(len(sightings), {**_queries(cl, device), **place}))
            if names[outer] == vendors.POCL_PLATFORM and sightings[-1].type != "software":
                note(holds_cards=True)  # PoCL opens a CUDA context to list a card
    note(facts=OpenClFacts(platforms=tuple(names), failures=tuple(map(str, cl.failures))))
    if cl.failures and not sightings:
        raise cl.failures[0]
    return Answer(sightings=sightings)


def _queries(cl: opencl.OpenCL, device: c_void_p) -> dict[str, Any]:
    names = [name for name in opencl.QUERIES if name != "PLATFORM"]
    for extension in (cl.info(device, "EXTENSIONS") or "").split():
        names += opencl.EXTENSION_QUERIES.get(extension, ())
    answers = {name: cl.info(device, name) for name in names}
    return {name: value for name, value in answers.items() if value is not None}


def _sighting(index: int, info: dict[str, Any]) -> Sighting:
    extensions = info.pop("EXTENSIONS", "").split()
    version = " ".join(info.get("VERSION", "OpenCL").split()[:2])
    width = info.get("WARP_SIZE_NV") or info.get("WAVEFRONT_WIDTH_AMD")
    widths = info.get("SUB_GROUP_SIZES_INTEL") or [width]
    sighting = Sighting(
        # AMD's driver names a device after its instruction set.
        name=info.get("BOARD_NAME_AMD") or info.get("NAME"),
        memory_total_bytes=info.get("GLOBAL_MEM_SIZE"),
        access=Access(
            index=index,
            detail=", ".join(filter(None, [version, info["platform_name"]])),
            driver=info.get("DRIVER_VERSION"),
            subgroup_min_size=min(widths),
            subgroup_max_size=max(widths),
            extensions=tuple(extensions),
            native=info,
        ),
    )
    return merged(sighting, Sighting(type="software") if _is_software(info) else _hardware(info))


def _is_software(info: dict[str, Any]) -> bool:
    """Tell whether the device runs on the CPU.

    Oclgrind claims every type at once, and oneAPI's FPGA emulator claims to be an accelerator.
    """
    kind = info.get("TYPE", 0)
    emulated = not kind & opencl.DEVICE_TYPE_GPU and "Emulation" in info.get("NAME", "")
    return bool(kind & opencl.DEVICE_TYPE_CPU) or emulated


def _hardware(info: dict[str, Any]) -> Sighting:
    maker = info.get("VENDOR", "").lower()
    named = (number for word, number in VENDORS.items() if maker.startswith(word))
    unified = info.get("INTEGRATED_MEMORY_NV", info.get("HOST_UNIFIED_MEMORY"))
    return Sighting(
        vendor_id=next(named, info.get("VENDOR_ID", 0) & 0xFFFF or None),
        device_id=info.get("PCIE_ID_AMD") or info.get("ID_INTEL") or None,
        type=None if unified is None else "integrated" if unified else "discrete",
        unified_memory=None if unified is None else bool(unified),
        uuid=uuid(bytes.fromhex(info.get("UUID_KHR", ""))),
        luid=info.get("LUID_KHR") if info.get("LUID_VALID_KHR") else None,
        pci_address=_address(info),
    )


def _address(info: dict[str, Any]) -> str | None:
    """Find the PCI address. AMD's function number is dropped: it counts a card's partitions."""
    if len(place := info.get("PCI_BUS_INFO_KHR", ())) == 4:
        return pci_address(*place[: 3 if "TOPOLOGY_AMD" in info else 4]) if any(place) else None
    # cl_device_topology_amd: a type, 17 unused bytes, then bus, device and function.
    # It has no domain, which discovery/identity.py takes from the other probes.
    topology = bytes.fromhex(info.get("TOPOLOGY_AMD", ""))
    if len(topology) == 24 and topology[0] == TOPOLOGY_PCIE:
        return pci_address(0, *topology[21:23])
    return None

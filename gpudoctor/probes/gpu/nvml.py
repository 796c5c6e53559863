"""NVIDIA GPUs and their state, from NVML. It ignores CUDA_VISIBLE_DEVICES."""

from __future__ import annotations

import os
import re
from typing import Any

from gpudoctor.drivers.library import pci_address
from gpudoctor.drivers.nvml import GPU_IS_LOST, Nvml
from gpudoctor.isolation.channel import Failed, note
from gpudoctor.model import vendors
from gpudoctor.probes.gpu import pci
from gpudoctor.probes.host import Host
from gpudoctor.probes.values import Answer, Health, NvmlFacts, Sighting, UnreachableCard, merged

# nvmlClocksEventReason*; idle and application settings are not throttling.
THROTTLES = {
    0x4: "power-cap",
    0x8: "hardware-slowdown",
    0x20: "thermal",
    0x40: "hardware-thermal",
    0x80: "power-brake",
}
GIB = 1 << 30
VGPU = 2  # NVML_GPU_VIRTUALIZATION_MODE_VGPU
RECOVERY_ACTION = 230  # NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, since driver 570
# nvmlDeviceGpuRecoveryAction_t. A drain stops only the traffic between GPUs.
RECOVERIES = ("none", "reset", "reboot", "drain", "reset", "drain", "reset", "reboot")


def probe(host: Host) -> Answer:
    nvml = Nvml()
    driver = nvml.call("SystemGetDriverVersion")
    sightings: list[Sighting] = []
    unreachable: list[UnreachableCard] = []
    for index in range(nvml.call("DeviceGetCount")):
        note(step=f"reading GPU {index}")
        try:
            device = nvml.call("DeviceGetHandleByIndex", index)
        except Failed as error:
            unreachable.append(UnreachableCard(index=index, code=error.code, message=str(error)))
        else:
            card = _card(nvml, device)
            slices = _slices(nvml, device, card)
            card = merged(card, Sighting(slice_count=None if slices is None else len(slices)))
            sightings += [card, *(slices or ())]
    if lost := [failure.index for failure in unreachable if failure.code == GPU_IS_LOST]:
        sightings += _lost_cards(nvml, host, lost, sightings)
    common = Sighting(vendor_id=vendors.NVIDIA, driver=driver)
    return Answer(
        sightings=[merged(sighting, common) for sighting in sightings],
        facts=NvmlFacts(driver=driver, unreachable=tuple(unreachable)),
    )


def _card(nvml: Nvml, device: Any) -> Sighting:
    bus = nvml.get("PciInfo", device)
    capability = nvml.get("CudaComputeCapability", device)
    return merged(
        _name_and_memory(nvml, device),
        Sighting(
            device_id=bus and bus.pciDeviceId >> 16,
            pci_address=bus and pci_address(bus.domain, bus.bus, bus.device),
            compute_class=capability and "sm_{}{}".format(*capability),
            health=health(nvml, device),
        ),
    )


def _name_and_memory(nvml: Nvml, device: Any) -> Sighting:
    """Read what a card and a slice both have. A part with unified memory gives no size."""
    memory, uuid = nvml.get("MemoryInfo", device), nvml.get("UUID", device)
    parts = nvml.get("MemoryInfo", device, nvml.api.nvmlMemory_v2)  # since driver 510
    return Sighting(
        name=nvml.get("Name", device),
        uuid=uuid and uuid.removeprefix("GPU-").removeprefix("MIG-"),
        memory_total_bytes=memory and memory.total,
        memory_free_bytes=memory and memory.free,
        memory_reserved_bytes=getattr(parts, "reserved", None),
    )


def _slices(nvml: Nvml, device: Any, card: Sighting) -> list[Sighting] | None:
    """The MIG slices that this process may see, or None if the card is whole."""
    mode = nvml.get("MigMode", device)
    if not mode or mode[0] != nvml.api.NVML_DEVICE_MIG_ENABLE:
        return None
    places = range(nvml.get("MaxMigDeviceCount", device) or 0)
    handles = [nvml.get("MigDeviceHandleByIndex", device, place) for place in places]
    return [
        merged(
            _name_and_memory(nvml, handle),
            Sighting(
                parent=f"GPU-{card.uuid}",
                health=Health(
                    in_use=_in_use(nvml, handle, nvml.get("ComputeRunningProcesses", handle))
                ),
                type="discrete",
                compute_class=card.compute_class,
                compute_units=getattr(nvml.get("Attributes", handle), "multiprocessorCount", None),
            ),
        )
        for handle in filter(None, handles)
    ]


def _lost_cards(
    nvml: Nvml, host: Host, indices: list[int], reached: list[Sighting]
) -> list[Sighting]:
    """Find the lost cards by asking for each address on the bus, since they give no handle."""
    known = {sighting.pci_address for sighting in reached}
    on_bus = [os.path.basename(folder) for folder in pci.held_by(host, "nvidia")]
    found = []
    for address in on_bus:
        if address not in known and _is_lost(nvml, "HandleByPciBusId", address):
            # The kernel module remembers what the card was.
            text = host.read(f"/proc/driver/nvidia/gpus/{address}/information") or ""
            name = re.search(r"^Model:\s+(?!Unknown)(\S.*)", text, re.MULTILINE)
            uuid = re.search(r"GPU-([0-9a-f-]{36})", text)
            found.append(
                Sighting(name=name and name[1], uuid=uuid and uuid[1], pci_address=address)
            )
    # A container may hide the bus, and NVML may not know a lost card by its address.
    found += [Sighting(name=f"NVIDIA GPU {index}") for index in indices[len(found) :]]
    return [merged(card, Sighting(type="discrete", health=Health(lost=True))) for card in found]


def _is_lost(nvml: Nvml, fact: str, argument: Any) -> bool:
    try:
        nvml.call(f"DeviceGet{fact}", argument)
    except Failed as error:
        return error.code == GPU_IS_LOST
    return False


def health(nvml: Nvml, device: Any) -> Health:
    api = nvml.api
    load = nvml.get("UtilizationRates", device)
    processes = nvml.get("ComputeRunningProcesses", device)
    state = Health(
        lost=load is None and _is_lost(nvml, "UtilizationRates", device),
        load_percent=load and load.gpu,
        in_use=_in_use(nvml, device, processes),
        process_count=None if processes is None else len(processes),
        temperature_celsius=nvml.get("Temperature", device, api.NVML_TEMPERATURE_GPU),
        power_watts=_watts(nvml.get("PowerUsage", device)),
        power_limit_watts=_watts(nvml.get("EnforcedPowerLimit", device)),
        clock_mhz=nvml.get("ClockInfo", device, api.NVML_CLOCK_SM),
        clock_max_mhz=nvml.get("MaxClockInfo", device, api.NVML_CLOCK_SM),
        memory_clock_mhz=nvml.get("ClockInfo", device, api.NVML_CLOCK_MEM),
        memory_clock_max_mhz=nvml.get("MaxClockInfo", device, api.NVML_CLOCK_MEM),
        throttles=_throttles(nvml, device),
        link_generation=nvml.get("CurrPcieLinkGeneration", device),
        link_generation_max=nvml.get("MaxPcieLinkGeneration", device),
        link_width=nvml.get("CurrPcieLinkWidth", device),
        link_width_max=nvml.get("MaxPcieLinkWidth", device),
        ecc_uncorrected=nvml.get(
            "TotalEccErrors", device, api.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, api.NVML_VOLATILE_ECC
        ),
        ecc_corrected=nvml.get(
            "TotalEccErrors", device, api.NVML_MEMORY_ERROR_TYPE_CORRECTED, api.NVML_VOLATILE_ECC
        ),
    )
    return merged(state, _repairs(nvml, device))


def _throttles(nvml: Nvml, device: Any) -> tuple[str, ...] | None:
    """Name what holds the card back. The driver slows a vGPU with no licence, and sets no flag."""
    reasons = nvml.get("CurrentClocksThrottleReasons", device)
    flagged = tuple(name for bit, name in THROTTLES.items() if (reasons or 0) & bit)
    if is_licensed(nvml, device) is False:
        return (*flagged, "no-licence")
    return None if reasons is None else flagged


def is_licensed(nvml: Nvml, device: Any) -> bool | None:
    """A vGPU may take any of several licences. Where a cloud licenses it, none may be listed."""
    virtual = nvml.get("VirtualizationMode", device) == VGPU
    answer = nvml.get("GridLicensableFeatures", device) if virtual else None
    if not answer or not answer.isGridLicenseSupported:
        return None
    features = answer.gridLicensableFeatures[: answer.licensableFeaturesCount]
    return any(feature.featureState for feature in features) if features else None


def _in_use(nvml: Nvml, device: Any, computing: list[Any] | None) -> bool | None:
    """Tell a job from a desktop, whose browser or screen sharing computes a little as it draws."""
    drawing = nvml.get("GraphicsRunningProcesses", device) or []
    sizes = {process.pid: process.usedGpuMemory or 0 for process in (*drawing, *(computing or ()))}
    desktop = {process.pid for process in drawing if sizes[process.pid] < GIB}
    if any(process.pid not in desktop for process in computing or ()):
        return True
    memory = nvml.get("MemoryInfo", device)
    if computing is None or not memory:
        return None
    # A container may be shown no process but its own. The driver itself keeps a little.
    if memory.total - memory.free - sum(sizes.values()) < GIB + memory.total // 16:
        return False
    return True if nvml.get("DisplayActive", device) == 0 else None


def _repairs(nvml: Nvml, device: Any) -> Health:
    """Read the state of memory repairs. Since Ampere a card remaps rows, and not whole pages."""
    pending, failed = (nvml.get("RemappedRows", device) or [None] * 4)[2:]
    if pending is None:
        pending = nvml.get("RetiredPagesPendingStatus", device)
    (action,) = nvml.fields(device, [(RECOVERY_ACTION, 0)])
    return Health(
        remap_pending=None if pending is None else bool(pending),
        remap_failed=None if failed is None else bool(failed),
        recovery=None if action is None else dict(enumerate(RECOVERIES)).get(action),
    )


def _watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else milliwatts / 1000

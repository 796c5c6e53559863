"""A GPU that works, and is held back. An idle card slows itself, so most of this needs load."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import hardware
from gpudoctor.doctor.queries.drivers import route_status
from gpudoctor.doctor.queries.hardware import links
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Confidence, Finding, Fix
from gpudoctor.model.sizes import format_size
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.system import NvmlCards, SysfsCards
from gpudoctor.model.vendors import NVIDIA

BUSY_PERCENT = 50
LOW_POWER = 0.8  # of the card's rating; a smaller cut costs little speed
NEAR_CELSIUS = 2
MUCH_SPILLED = 1 << 30  # a desktop keeps some system memory mapped anyway


def _busy(gpu: Device) -> bool:
    """Tell whether the GPU is under real load.

    Load is a share of time, so a desktop shows much of it at idle clocks. Heat and power lower the
    core's clock, but only idling takes the memory's this far down.
    """
    now, best = gpu.health.memory_clock_mhz, gpu.health.memory_clock_max_mhz
    idle = now and best and now < best / 4
    return (gpu.health.load_percent or 0) >= BUSY_PERCENT and not idle


def _slowed(
    snapshot: Snapshot,
    gpu: Device,
    summary: str,
    evidence: list[str],
    fix: Fix,
    confidence: Confidence = "certain",
) -> Finding:
    return Finding(
        severity="warning",
        confidence=confidence,
        summary=f"{system_facts.title(snapshot, gpu)} {summary}",
        evidence=tuple(evidence),
        fix=fix,
        scope=system_facts.about(gpu),
    )


def _clock_evidence(gpu: Device) -> list[str]:
    now, best = gpu.health.clock_mhz, gpu.health.clock_max_mhz
    return [f"It runs at {now} of {best} MHz."] if now and best else []


@check("thermal-throttling", "speed", "Heat is lowering a GPU's clocks.")
def thermal_throttling(snapshot: Snapshot) -> Iterator[Finding]:
    for gpu in system_facts.wanted_cards(snapshot):
        if evidence := list(_signs_of_heat(snapshot, gpu)):
            text = "Improve its cooling: clear the dust and the airflow, or speed the fans."
            evidence += _clock_evidence(gpu)
            yield _slowed(snapshot, gpu, "is slowed by heat", evidence, Fix(text=text))


def _signs_of_heat(snapshot: Snapshot, gpu: Device) -> Iterator[str]:
    for heat in system_facts.card(snapshot, gpu, SysfsCards).heat:
        if heat.celsius >= heat.critical_celsius - NEAR_CELSIUS:
            allowed = heat.critical_celsius
            yield f"Its {heat.sensor} is at {heat.celsius:.0f} C, of {allowed:.0f} allowed."
    throttles, now = gpu.health.throttles or (), gpu.health.temperature_celsius
    limit = system_facts.card(snapshot, gpu, NvmlCards).slowdown_celsius
    # Laptops raise the software flag while idle and cool.
    hot = now is not None and now >= (limit - 10 if limit else 80)
    if "hardware-thermal" in throttles or ("thermal" in throttles and (_busy(gpu) or hot)):
        temperature = "" if now is None else f" at {now:.0f} C"
        yield f"The driver reports a thermal slowdown{temperature}."


@check("power-brake", "speed", "The power supply or the board is braking a GPU.")
def power_brake(snapshot: Snapshot) -> Iterator[Finding]:
    for gpu in system_facts.wanted_cards(snapshot):
        throttles = gpu.health.throttles or ()
        # The general flag also shows for a moment while an idle card changes its clocks.
        unexplained = "hardware-slowdown" in throttles and "hardware-thermal" not in throttles
        if (braked := "power-brake" in throttles) or (unexplained and _busy(gpu)):
            reason = "an external power brake" if braked else "a hardware slowdown without heat"
            evidence = [f"The driver reports {reason}.", *_clock_evidence(gpu)]
            fix = Fix(text="Check the power supplies and the card's power cables.")
            summary = "is slowed for lack of power"
            yield _slowed(snapshot, gpu, summary, evidence, fix, "certain" if braked else "likely")


@check("power-limit-too-low", "speed", "A busy GPU is held at a power limit far below its rating.")
def power_limit_too_low(snapshot: Snapshot) -> Iterator[Finding]:
    confidence: Confidence = "likely" if system_facts.system(snapshot).laptop else "certain"
    for gpu in system_facts.wanted_cards(snapshot):
        limit, rating = gpu.health.power_limit_watts, _rated_watts(snapshot, gpu)
        if not limit or not rating or limit >= LOW_POWER * rating:
            continue
        if not _busy(gpu) or not _at_power_limit(gpu, limit):
            continue
        evidence = [f"Its limit is {limit:.0f} W, and it is rated for {rating:.0f} W."]
        if gpu.vendor_id == NVIDIA and system_facts.lacks_dynamic_boost(snapshot):
            evidence.append("nvidia-powerd, which lends it the CPU's spare power, is not running.")
        fix = hardware.raise_power_limit(snapshot, gpu, rating)
        yield _slowed(snapshot, gpu, "is held back by its power limit", evidence, fix, confidence)


def _rated_watts(snapshot: Snapshot, gpu: Device) -> float | None:
    """Give the limit that it should have: on a laptop without its boost, the boosted one."""
    card = system_facts.card(snapshot, gpu, NvmlCards if gpu.vendor_id == NVIDIA else SysfsCards)
    if system_facts.lacks_dynamic_boost(snapshot) and card.power_max_watts:
        return card.power_max_watts
    return card.power_default_watts


def _at_power_limit(gpu: Device, limit: float) -> bool:
    if gpu.health.throttles is not None:
        return "power-cap" in gpu.health.throttles
    return (gpu.health.power_watts or 0) >= 0.95 * limit


@check("pcie-link-degraded", "speed", "A PCIe link is narrower or slower than both its ends allow.")
def pcie_link_degraded(snapshot: Snapshot) -> Iterator[Finding]:
    system = system_facts.system(snapshot)
    for gpu in system_facts.wanted_cards(snapshot):
        guest = system.virtual or system_facts.card(snapshot, gpu, NvmlCards).passed_through
        if guest or snapshot.context.wsl or gpu.unified_memory or gpu.health.lost:
            continue
        steady = _busy(gpu) or (not system.laptop and links.keeps_lanes(snapshot, gpu))
        if steady and (evidence := list(_weak_links(snapshot, gpu))):
            fix = Fix(text="Reseat the card and its riser, or try a slot that shares no lanes.")
            yield _slowed(snapshot, gpu, "has a degraded PCIe link", evidence, fix, "likely")


def _weak_links(snapshot: Snapshot, gpu: Device) -> Iterator[str]:
    path, health = system_facts.card(snapshot, gpu, SysfsCards).links, gpu.health
    wired = links.fewest_wired_lanes(snapshot, gpu)
    for link in path:
        if links.is_saving_power(snapshot, gpu, link):
            continue
        own = link.address == gpu.pci_address or link == links.at_own_switch(snapshot, gpu)
        name = "Its link" if own else f"The link to {link.address}"
        if link.width < min(link.best_width, wired):
            yield f"{name} is x{link.width}, and both ends can do x{link.best_width}."
        now, best = link.speed_gtps, links.top_speed(snapshot, gpu, link)
        if _busy(gpu) and now and best and now < best:
            yield f"{name} runs at {now:g} GT/s under load, and both ends can do {best:g}."
    if not path and gpu.vendor_id == NVIDIA:  # NVML's maximum allows for the slot too
        width, widest = health.link_width, health.link_width_max
        if width and widest and width < min(widest, wired):
            yield f"Its link is x{width}, and can do x{widest}."
        generation, newest = health.link_generation, health.link_generation_max
        if _busy(gpu) and generation and newest and generation < newest:
            yield f"Its link runs at Gen {generation} under load, and can do Gen {newest}."


@check("vram-full-spills-to-ram", "speed", "Video memory is full, and work spills into system RAM.")
def vram_full_spills_to_ram(snapshot: Snapshot) -> Iterator[Finding]:
    for gpu in system_facts.wanted_cards(snapshot):
        total, free = gpu.memory_total_bytes, gpu.memory_free_bytes
        if gpu.type != "discrete" or not total or free is None or free > 0.05 * total:
            continue
        spilled = system_facts.card(snapshot, gpu, SysfsCards).gtt_used_bytes or 0
        evidence = [f"{format_size(free)} of {format_size(total)} is free."]
        text = "Use less memory, or close other programs that use the GPU."
        if spilled >= MUCH_SPILLED:
            evidence.append(f"It also holds {format_size(spilled)} of system memory.")
        elif (snapshot.platform == "win32" or snapshot.context.wsl) and gpu.vendor_id == NVIDIA:
            text += " To fail instead, turn off the sysmem fallback in NVIDIA's control panel."
        else:  # under Linux's own driver, CUDA's allocations fail rather than spill
            continue
        finding = _slowed(
            snapshot, gpu, "spills into system memory", evidence, Fix(text=text), "likely"
        )
        # Once it is quite full, this is evidence under the finding that names the holder.
        if route_status.is_out_of_memory(snapshot, gpu):
            finding = replace(finding, scope=system_facts.scope([gpu]))
        yield finding

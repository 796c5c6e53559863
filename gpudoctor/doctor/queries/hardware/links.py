"""What a card's PCIe link should be, so that a design or a saving of power is not called a fault.

Both ends of a link report their chip's lanes, and nothing reports how many the board has wired.
"""

from gpudoctor.doctor.queries.hardware import quirks
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.model.device import Device
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.system import NvmlCards, PcieLink, SysfsCards

FEWEST_LANES, ALL_LANES = 4, 16
# Only small cards save on lanes. The RTX 5060 Ti, at 180 W, is among the largest that have eight.
LARGE_CARD_WATTS = 220
LOWEST_LEVEL = (2.5, 1)  # GT/s and lanes, at which most Radeons rest


def fewest_wired_lanes(snapshot: Snapshot, gpu: Device) -> int:
    """Give the lanes that this card surely has: by its size, or by what a like card uses."""
    sources = (NvmlCards, SysfsCards)
    ratings = (system_facts.card(snapshot, gpu, source).power_default_watts for source in sources)
    large = any(watts and watts >= LARGE_CARD_WATTS for watts in ratings)
    by_design = quirks.wired_lanes(gpu) or (ALL_LANES if large else FEWEST_LANES)
    twins = (other for other in snapshot.gpus if other is not gpu and other.name == gpu.name)
    levels = system_facts.card(snapshot, gpu, SysfsCards).link_levels
    if levels and at_own_switch(snapshot, gpu):  # the board's firmware sets its top level
        by_design = max(by_design, levels[-1][1])
    return max([by_design, *(_lanes_in_use(snapshot, twin) for twin in twins)])


def at_own_switch(snapshot: Snapshot, gpu: Device) -> PcieLink | None:
    """Give the link at the connector of a card that holds a switch, as Arcs and most Radeons do."""
    links = system_facts.card(snapshot, gpu, SysfsCards).links
    return links[0] if links and links[0].address != gpu.pci_address else None


def keeps_lanes(snapshot: Snapshot, gpu: Device) -> bool:
    """Tell whether the card would use the lanes that it has now under load too.

    NVIDIA's and Intel's cards only slow their links to save power. A Radeon may drop lanes as well,
    and those with a switch say to how many.
    """
    if gpu.kernel_driver in ("nvidia", "i915", "xe"):
        return True
    link = at_own_switch(snapshot, gpu)
    lanes = [count for _, count in system_facts.card(snapshot, gpu, SysfsCards).link_levels]
    if not link or not lanes:
        return bool(link) and quirks.has_no_graphics(gpu)  # an Instinct has no levels
    return link.width == lanes[-1] or link.width not in lanes


def is_saving_power(snapshot: Snapshot, gpu: Device, link: PcieLink) -> bool:
    """Tell whether a Radeon has put the link at one of its lower levels.

    Its firmware chooses the level, so a high load does not show that the top one is due.
    """
    if gpu.kernel_driver != "amdgpu":
        return False
    levels = system_facts.card(snapshot, gpu, SysfsCards).link_levels
    lower = {level for level in levels if level != levels[-1]} if levels else {LOWEST_LEVEL}
    return (link.speed_gtps, link.width) in lower


def top_speed(snapshot: Snapshot, gpu: Device, link: PcieLink) -> float | None:
    """Give the speed, in GT/s, that both ends can do and that the driver would ask for."""
    levels = system_facts.card(snapshot, gpu, SysfsCards).link_levels
    if levels and link.best_speed_gtps:
        return min(link.best_speed_gtps, max(speed for speed, _ in levels))
    return link.best_speed_gtps


def _lanes_in_use(snapshot: Snapshot, gpu: Device) -> int:
    """Give the narrowest link's lanes, since one inside the card may be wider than its edge."""
    links = system_facts.card(snapshot, gpu, SysfsCards).links
    return min((link.width for link in links), default=gpu.health.link_width or 0)

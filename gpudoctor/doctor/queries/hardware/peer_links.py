"""Which of a card's NVLinks or XGMI links are down.

A driver calls a link inactive whether it is broken or has nothing plugged in. An H100 NVL uses 12
of its 18, a PCIe card may have no bridge, and a virtual machine may be given part of a board. So
an inactive link counts only where something shows that it should be up.
"""

import re
from typing import NamedTuple

from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.model.device import Device
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.system import NvmlCards
from gpudoctor.model.topology import NvLinks, PeerLink
from gpudoctor.model.vendors import NVIDIA

ONE_CONNECTOR = ("sm_75", "sm_86")  # the bridge of a GeForce, Quadro or A40 carries every link
LINKS_TO_A_PEER = {"sm_80": 4, "sm_90": 2}  # two cards are joined by a multiple of this
UNEVEN_MESH = ("sm_60", "sm_70")  # in a part of their board, some cards have more links than others
FEWER_BY_DESIGN = r"\b[AH]800\b"
WHOLE_BOARD = 8
STALL_SECONDS = 10  # a probe that was given less may only have been slow


class Down(NamedTuple):
    numbers: tuple[int, ...]  # the inactive links, of which some may be unused
    reason: str
    certain: bool


def links(snapshot: Snapshot, card: Device) -> tuple[PeerLink, ...]:
    return snapshot.nvlinks(card) or snapshot.slot(card).xgmi_links


def noun(card: Device) -> str:
    return "NVLink" if card.vendor_id == NVIDIA else "XGMI link"


def in_guest(snapshot: Snapshot) -> bool:
    """Tell whether this is a virtual machine. An Arm processor does not say, and NVML does."""
    cards = (system_facts.card(snapshot, gpu, NvmlCards) for gpu in snapshot.gpus)
    return system_facts.system(snapshot).virtual or any(card.passed_through for card in cards)


def linked_cards(snapshot: Snapshot) -> list[Device]:
    """List this process's cards that have links, if there are several. MIG turns NVLink off."""
    cards = [
        card
        for card in system_facts.wanted_cards(snapshot)
        if links(snapshot, card) and not card.health.lost
        if card.slice_count is None or card.vendor_id != NVIDIA
    ]
    return cards if len(cards) > 1 else []


def stalled(snapshot: Snapshot, card: Device) -> PeerLink | None:
    """Find the link about which the driver never answered."""
    probe = snapshot.probe(NvLinks.probe)
    if not probe or probe.outcome != "timed-out" or (probe.seconds or 0) < STALL_SECONDS:
        return None
    return next((link for link in snapshot.nvlinks(card) if link.state == "no-answer"), None)


def down(snapshot: Snapshot, card: Device, cards: list[Device]) -> Down | None:
    """Give the inactive links of one of `cards`, if some of them should be up."""
    own = links(snapshot, card)
    up, inactive = _up(snapshot, card), [link.number for link in own if link.state == "inactive"]
    if not inactive or any(link.state == "no-answer" for link in own):
        return None
    alike = [other for other in cards if other.name == card.name]
    best = max((_up(snapshot, other) for other in alike), key=len)
    # A board wires every link of its cards. A guest may lack the cards or switches at their ends.
    on_board = card.vendor_id != NVIDIA or any(link.peer == "switch" for link in best)
    whole_board = on_board and not in_guest(snapshot)
    if up and whole_board and not re.search(FEWER_BY_DESIGN, card.name):
        return Down(tuple(inactive), "Its board connects them all.", True)
    if not best and _should_reach_switches(snapshot, card):
        return Down(tuple(inactive), "Its board has NVSwitches, and no card reaches them.", False)
    if up and card.compute_class in ONE_CONNECTOR:
        return Down(tuple(inactive), "One bridge carries them all.", True)
    even = on_board or card.compute_class not in UNEVEN_MESH or len(alike) >= WHOLE_BOARD
    if len(up) < len(best) and even and (up or on_board):
        expected = [number for number in inactive if number in {link.number for link in best}]
        reason = f"Another card of this model has {len(best)} up."
        return Down(tuple(expected or inactive), reason, on_board)
    step = LINKS_TO_A_PEER.get(card.compute_class or "", 1)
    if len(up) % step and not on_board:
        return Down(tuple(inactive), f"Such cards are joined by a multiple of {step} links.", False)
    return None


def are_linked(snapshot: Snapshot, card: Device, other: Device) -> bool:
    """Tell whether the traffic between two cards keeps off PCIe."""
    ends, far_ends = ({link.peer for link in _up(snapshot, gpu)} for gpu in (card, other))
    direct = other.pci_address in {*ends, *snapshot.slot(card).xgmi_peers} - {None}
    return direct or bool(ends & far_ends & {"switch", "processor", None})


def takes_a_bridge(card: Device) -> bool:
    return card.compute_class in ONE_CONNECTOR or bool(re.search("PCIe|PCIE|NVL", card.name))


def _should_reach_switches(snapshot: Snapshot, card: Device) -> bool:
    """Where CUDA does not start, the fabric has yet to be set up, which is another fault."""
    on_board = system_facts.system(snapshot).nvswitches and not takes_a_bridge(card)
    return bool(on_board) and not in_guest(snapshot) and system_facts.listed(card, "cuda")


def _up(snapshot: Snapshot, card: Device) -> list[PeerLink]:
    return [link for link in links(snapshot, card) if link.works]

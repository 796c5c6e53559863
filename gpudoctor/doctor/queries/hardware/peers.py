"""What stands between GPUs that work together, and whether this user needs them to."""

from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import NamedTuple

from gpudoctor.doctor.queries.hardware import peer_links
from gpudoctor.doctor.queries.programs.failures import failures
from gpudoctor.model.device import Device
from gpudoctor.model.python import Python
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.topology import PeerCopy
from gpudoctor.model.vendors import NVIDIA
from gpudoctor.occupancy.use import is_in_use

NCCL_PROGRAMS = ("torch", "jax", "tensorflow", "vllm")
NCCL_STEP = "NCCL"

Pair = tuple[Device, Device]


class Obstacles(NamedTuple):
    """What is in the way of peer traffic over PCIe."""

    acs_ports: tuple[str, ...] = ()
    acs_seen: bool = False  # in the ports' own registers, and not inferred from IOMMU groups
    translated: tuple[Device, ...] = ()  # the cards whose addresses an IOMMU translates


def team(snapshot: Snapshot) -> list[Device]:
    """List the whole cards that one job could use together, if there are several."""
    teams = (
        [
            card
            for card in snapshot.gpus
            if (route := card.route(backend)) and route.usable()
            if not card.parent and card.type != "integrated" and snapshot.goal.covers(card.id)
        ]
        for backend in ("cuda", "hip")
    )
    largest = max(teams, key=len)
    return largest if len(largest) > 1 else []


def pair_of(snapshot: Snapshot, copy: PeerCopy) -> list[Device]:
    return [card for id in (copy.source, copy.target) if (card := snapshot.device(id))]


def pairs_with_access(snapshot: Snapshot) -> Iterator[Pair]:
    """Yield the pairs whose driver offers peer access. Most GeForce cards have none."""
    refused = {
        frozenset((copy.source, copy.target))
        for copy in snapshot.peer_copies
        if copy.outcome == "no-access"
    }
    cards = [card for card in team(snapshot) if _may_have_peers(card)]
    return (pair for pair in combinations(cards, 2) if {card.id for card in pair} not in refused)


def obstacles(snapshot: Snapshot, pairs: Iterable[Iterable[Device]]) -> Obstacles:
    """Find what is in these pairs' way. A guest needs both ACS and the IOMMU, and sees neither."""
    if peer_links.in_guest(snapshot):
        return Obstacles()
    seen: set[str] = set()
    inferred: set[str] = set()
    translated: dict[str, Device] = {}
    for card, other in pairs:
        if peer_links.are_linked(snapshot, card, other):
            continue
        slots = snapshot.slot(card), snapshot.slot(other)
        translated |= {gpu.id: gpu for gpu in (card, other) if snapshot.slot(gpu).iommu_translates}
        if not {port.switch for port in slots[0].ports} & {port.switch for port in slots[1].ports}:
            continue  # their traffic goes through the processor in any case
        ports = set(slots[0].ports) ^ set(slots[1].ports)
        seen |= {port.address for port in ports if port.redirects}
        # Linux gives the cards under one switch a group each only where ACS keeps them apart.
        if slots[0].iommu_group != slots[1].iommu_group:
            inferred |= {port.address for port in ports if port.redirects is None}
    return Obstacles(tuple(sorted(seen or inferred)), bool(seen), tuple(translated.values()))


def nccl_matters(snapshot: Snapshot) -> bool:
    """Tell whether the program, or else the user's Python, would join several GPUs by NCCL."""
    goal, python = snapshot.goal, snapshot.facts(Python)
    if goal.gpu_count == 1:
        return False
    if goal.program:
        return goal.program in NCCL_PROGRAMS
    builds = python.builds if python else {}
    return bool(goal.gpu_count) or any(name in NCCL_PROGRAMS for name in builds)


def nccl_worked(snapshot: Snapshot) -> bool:
    return any(step.name == NCCL_STEP and step.outcome == "passed" for step in snapshot.steps)


def failures_with(snapshot: Snapshot, *messages: str) -> tuple[str, ...]:
    """Give the ids of the failures in which one of these rows of the catalogue was heard."""
    return tuple(
        failure.id
        for failure in failures(snapshot)
        if any(heard.message in messages for heard in failure.transcript.causes)
    )


def hangs(snapshot: Snapshot) -> tuple[str, ...]:
    """Give the ids of the failures in which NCCL waited in vain."""
    steps = (step for step in snapshot.steps if step.name == NCCL_STEP)
    hung = (step.id for step in steps if step.ending == "timed-out")
    return tuple(dict.fromkeys([*hung, *failures_with(snapshot, "nccl-timeout")]))


def is_set(snapshot: Snapshot, variable: str) -> bool:
    return snapshot.environment.get(variable) == "1"


def not_tested(snapshot: Snapshot) -> Iterator[str]:
    """Say why cards that computed alone were left without a copy between them."""
    judged = {
        frozenset((copy.source, copy.target))
        for copy in snapshot.peer_copies
        if copy.outcome != "not-tested"
    }
    left = [pair for pair in pairs_with_access(snapshot) if {gpu.id for gpu in pair} not in judged]
    if not left or not snapshot.trials or any(copy.failed for copy in snapshot.peer_copies):
        return
    reasons = [copy.message for copy in snapshot.peer_copies if copy.outcome == "not-tested"]
    reasons += ["in use" for pair in left if any(map(is_in_use, pair))]
    if reasons:
        yield f"copies between {'some ' if judged else ''}GPUs ({reasons[0]})"


def _may_have_peers(card: Device) -> bool:
    route = card.route("cuda")
    return card.vendor_id != NVIDIA or bool(route and route.native.get("peer_count"))

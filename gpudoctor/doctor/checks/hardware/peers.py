"""Faults that show only when several GPUs work together."""

from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import peers as fixes
from gpudoctor.doctor.queries.hardware import peer_links, peers
from gpudoctor.doctor.queries.hardware.health import faults_of
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.doctor.queries.words import listing, names, sentence
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Finding, Scope, Severity
from gpudoctor.model.sizes import GIB, MIB, format_size
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.topology import PeerCopy, Topology

# NCCL takes 9.2 MiB for each connection, and a GPU has two channels each of a ring and a tree.
SHARED_BYTES_PER_GPU = 40 * MIB
LEAST_LOCKED_BYTES = GIB  # NVIDIA asks for no limit; the usual defaults are 64 KiB to 64 MiB
COPIES_SHOWN = 2


@check("peer-link-down", "hardware", "An NVLink or XGMI link that should be up is down.")
def peer_link_down(snapshot: Snapshot) -> Iterator[Finding]:
    cards = peer_links.linked_cards(snapshot)
    for card in cards:
        if faults_of(snapshot, card) or not (down := peer_links.down(snapshot, card, cards)):
            continue
        links, noun = peer_links.links(snapshot, card), peer_links.noun(card)
        up = sum(link.works for link in links)
        yield Finding(
            severity="warning",
            summary=f"{system_facts.title(snapshot, card)} has an {noun} that is down",
            evidence=(
                f"It has {up} of {len(links)} links up. {down.reason}",
                f"Inactive: {listing(f'link {number}' for number in down.numbers)}.",
                "Traffic between GPUs is then slower, and may hang.",
            ),
            confidence="certain" if down.certain else "likely",
            fix=fixes.mend_link(snapshot, card),
            scope=system_facts.about(card),
            explains=peers.hangs(snapshot),
        )


@check("nvlink-stalls", "hardware", "The driver does not answer when asked about an NVLink.")
def nvlink_stalls(snapshot: Snapshot) -> Iterator[Finding]:
    for card in system_facts.wanted_cards(snapshot):
        if link := peer_links.stalled(snapshot, card):
            yield Finding(
                severity="error",
                summary=f"{system_facts.title(snapshot, card)} has an NVLink that cannot come up",
                evidence=(
                    f"The driver did not answer about link {link.number}, as with a bridge that "
                    "makes poor contact. NCCL asks the same as it starts.",
                ),
                confidence="likely",
                fix=fixes.mend_link(snapshot, card),
                scope=system_facts.about(card),
                explains=peers.hangs(snapshot),
            )


@check("peer-copy-fails", "routes", "A direct copy between two GPUs loses its bytes, or hangs.")
def peer_copy_fails(snapshot: Snapshot) -> Iterator[Finding]:
    failed = [copy for copy in snapshot.peer_copies if copy.failed]
    if not failed:
        return
    pairs = [peers.pair_of(snapshot, copy) for copy in failed]
    cards = [gpu for gpu in snapshot.gpus if any(gpu in pair for pair in pairs)]
    found = peers.obstacles(snapshot, pairs)
    tried = sum(copy.failed or copy.outcome == "ok" for copy in snapshot.peer_copies)
    told = [_told(snapshot, copy) for copy in failed]
    suspects = f", most likely because of {_causes(found)}" if any(found) else ""
    yield Finding(
        severity="error",
        summary=f"direct copies between {names(cards)} fail{suspects}",
        evidence=(
            f"The driver offers peer access, and {len(failed)} of {tried} copies failed. Programs "
            "on several GPUs then hang, or give wrong results.",
            *_in_the_way(found),
            *told[:COPIES_SHOWN],
        ),
        details=tuple(told[COPIES_SHOWN:]),
        fix=fixes.clear_the_way(snapshot, found, broken=True),
        scope=_about(cards),
        explains=peers.hangs(snapshot),
    )


@check("peer-traffic-detour", "speed", "ACS or an IOMMU is in the way of traffic between GPUs.")
def peer_traffic_detour(snapshot: Snapshot) -> Iterator[Finding]:
    """Many machines work with either, so it is a warning only for someone whom it can hurt."""
    pairs = list(peers.pairs_with_access(snapshot))
    found = peers.obstacles(snapshot, pairs)
    if not any(found) or any(copy.failed for copy in snapshot.peer_copies):
        return
    arrived = {(copy.source, copy.target) for copy in snapshot.peer_copies if copy.outcome == "ok"}
    proven = all((card.id, other.id) in arrived for card, other in pairs)
    hangs = peers.hangs(snapshot)
    harms = bool(found.acs_ports) or not proven
    matters = peers.nccl_matters(snapshot) and not peers.is_set(snapshot, fixes.NO_P2P)
    yield Finding(
        severity="warning" if hangs or (harms and matters) else "info",
        summary=f"traffic between the GPUs has {_causes(found)} in its way",
        evidence=(
            *_in_the_way(found),
            "Test copies arrived intact. Traffic may still be slower than it could be."
            if proven
            else "On some machines that loses data, or hangs NCCL. Not every copy was tested.",
        ),
        confidence="likely" if hangs or (found.acs_ports and not found.acs_seen) else "certain",
        fix=fixes.clear_the_way(snapshot, found, broken=bool(hangs)),
        scope=_about(peers.team(snapshot)),
        explains=hangs,
    )


@check("shared-memory-too-small", "context", "/dev/shm has too little room for NCCL.")
def shared_memory_too_small(snapshot: Snapshot) -> Iterator[Finding]:
    cards, size = peers.team(snapshot), snapshot.context.shm_bytes
    if not cards or not size or snapshot.process or peers.is_set(snapshot, "NCCL_SHM_DISABLE"):
        return
    free = (snapshot.facts(Topology) or Topology()).shm_free_bytes
    room, needed = size if free is None else min(size, free), SHARED_BYTES_PER_GPU * len(cards)
    if room >= needed:
        return
    full = size >= needed
    has = f"{format_size(room)} free of {format_size(size)}" if full else format_size(size)
    failures = peers.failures_with(snapshot, "nccl-shared-memory", "nccl-failed")
    yield Finding(
        severity=_severity_for_nccl(snapshot, failures, peers.nccl_worked(snapshot)),
        summary=f"/dev/shm has only {has}, too little for NCCL on {len(cards)} GPUs",
        evidence=(
            "NCCL passes data between GPUs through it, and fails with a system error or a bus "
            "error when it is full.",
        ),
        confidence="likely",
        fix=fixes.more_shared_memory(snapshot, full),
        explains=failures,
    )


@check("locked-memory-too-small", "context", "The locked-memory limit is too low for InfiniBand.")
def locked_memory_too_small(snapshot: Snapshot) -> Iterator[Finding]:
    """The limit binds only memory that a network adapter pins, and not CUDA's own."""
    topology, limit = snapshot.facts(Topology) or Topology(), snapshot.context.limits.get("MEMLOCK")
    if limit is None or limit >= LEAST_LOCKED_BYTES or topology.exempt_from_memlock:
        return
    unused = snapshot.process or peers.is_set(snapshot, "NCCL_IB_DISABLE")
    if unused or not topology.rdma_devices or not peers.team(snapshot):
        return
    failures = peers.failures_with(snapshot, "nccl-locked-memory")
    yield Finding(
        severity=_severity_for_nccl(snapshot, failures, worked=False),
        summary=f"locked memory is limited to {format_size(limit)}, too little for NCCL over "
        "InfiniBand or RoCE",
        evidence=(
            f"Between nodes, NCCL pins its buffers for {listing(topology.rdma_devices)}. Past the "
            "limit, ibv_reg_mr or ibv_create_qp fails.",
        ),
        confidence="likely",
        fix=fixes.more_locked_memory(snapshot),
        explains=failures,
    )


def _severity_for_nccl(snapshot: Snapshot, failures: tuple[str, ...], worked: bool) -> Severity:
    return "warning" if failures or (peers.nccl_matters(snapshot) and not worked) else "info"


def _about(cards: list[Device]) -> Scope:
    """Name these cards, each of which still works alone."""
    return Scope(devices=tuple(card.id for card in cards), backends=())


def _told(snapshot: Snapshot, copy: PeerCopy) -> str:
    source, target = (card.pci_address or card.id for card in peers.pair_of(snapshot, copy))
    return f"From {source} to {target}: {sentence(copy.message or copy.outcome)}"


def _causes(found: peers.Obstacles) -> str:
    present = {"ACS": found.acs_ports, "the IOMMU": found.translated}
    return listing(name for name, where in present.items() if where)


def _in_the_way(found: peers.Obstacles) -> Iterator[str]:
    if found.acs_seen:
        ports = listing(found.acs_ports)
        yield f"ACS on the switch ports {ports} sends their traffic up to the processor."
    elif found.acs_ports:
        yield (
            "Cards under one PCIe switch are in different IOMMU groups, which means that ACS was "
            "on at boot. Only root can read it, as ACSCtl in `lspci -vvv`."
        )
    if found.translated:
        yield f"An IOMMU translates the addresses of {names(found.translated)}."

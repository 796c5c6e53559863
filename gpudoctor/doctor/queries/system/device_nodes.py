"""Which device nodes keep this process from a GPU."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from gpudoctor.backends.masks import MASKS
from gpudoctor.doctor.queries.system import kernel_driver, system_facts
from gpudoctor.doctor.queries.words import listing
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Scope, Severity
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.system import Node
from gpudoctor.model.vendors import AMD, NVIDIA
from gpudoctor.programs import places

Errno = Literal[
    "ENOENT", "ENXIO", "EACCES", "EPERM", "EINVAL", "ENOMEM", "EAGAIN", "ENODEV", "EFAULT"
]
KFD, UVM, DXG = "/dev/kfd", "/dev/nvidia-uvm", "/dev/dxg"
SHARED: dict[int | None, tuple[str, ...]] = {NVIDIA: ("/dev/nvidiactl", UVM), AMD: (KFD,)}
SLURM_GPUS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")
GROUP_READS_AND_WRITES = 0o060


class Obstacle(NamedTuple):
    """One vendor's cards that lack a route, and their nodes that will not open."""

    gpus: list[Device]
    nodes: list[Node]

    @property
    def vendor_id(self) -> int | None:
        return self.gpus[0].vendor_id

    def is_only(self, path: str) -> bool:
        return {node.path for node in self.nodes} == {path}


def obstacles(snapshot: Snapshot, *errors: Errno) -> list[Obstacle]:
    """Find, for each vendor, the cards that are kept away by one of these errors."""
    if slurm_gave_none(snapshot):
        return []
    by_vendor: dict[int | None, Obstacle] = {}
    for gpu in system_facts.wanted_cards(snapshot):
        parts = [other for other in snapshot.gpus if other.slice_index is not None]
        parts = [other for other in parts if other.parent == gpu.id]
        if (
            gpu.health.lost
            or kernel_driver.cause(snapshot, gpu)
            or any(map(_reached, [gpu, *parts]))
        ):
            continue
        broken = [node for node in nodes_of(system_facts.nodes(snapshot), gpu) if node.error]
        if parts:  # the card's render node is its first partition's, which may be someone else's
            broken = [node for node in broken if not node.card or node.error == "EACCES"]
        # The first decides: with no control node, the rest are missing for the same reason.
        if broken and broken[0].error in errors:
            gpus, nodes = by_vendor.setdefault(gpu.vendor_id, Obstacle([], []))
            gpus.append(gpu)
            nodes += [node for node in broken if node.error in errors and node not in nodes]
    return list(by_vendor.values())


def slurm_gave_none(snapshot: Snapshot) -> bool:
    """Tell whether Slurm names no GPU for this process, and hides them all from it.

    Both are needed: a cluster that does not schedule its GPUs names none, and hides none either.
    """
    given = any(snapshot.environment.get(name) for name in SLURM_GPUS)
    cards = [gpu for gpu in snapshot.gpus if not system_facts.built_in(gpu)] or snapshot.gpus
    in_reach = any(
        not gpu.masked_by and (system_facts.listed(gpu) or system_facts.opens(snapshot, gpu))
        for gpu in cards
    )
    return snapshot.context.scheduler == "slurm" and not given and not in_reach


def impact(snapshot: Snapshot, obstacle: Obstacle) -> tuple[Severity, Scope]:
    """Say how much it breaks. Without /dev/kfd or nvidia-uvm, graphics still works."""
    if obstacle.is_only(KFD):
        usable = places.backends_of(snapshot.goal.program)
        needed = not usable or "hip" in usable or "opencl" in usable
        severity: Severity = "error" if needed and system_facts.has_hip(snapshot) else "info"
        return severity, system_facts.scope(obstacle.gpus, "hip", "opencl")
    if obstacle.is_only(UVM):
        return "error", system_facts.scope(obstacle.gpus, "cuda", "opencl")
    if system_facts.is_spare(snapshot, obstacle.gpus):
        return "info", system_facts.scope(obstacle.gpus)
    return system_facts.severity_for(snapshot, obstacle.gpus), system_facts.scope(obstacle.gpus)


def joinable(nodes: list[Node]) -> list[Node]:
    """List the nodes that would open if this process were in their group."""
    return [
        node
        for node in nodes
        if (node.mode or 0) & GROUP_READS_AND_WRITES == GROUP_READS_AND_WRITES
        and node.gid
        and not node.in_group
    ]


def joined_since_login(nodes: list[Node]) -> bool:
    """Tell whether the user has joined the nodes' groups, and this process is older than that."""
    waiting = joinable(nodes)
    return bool(waiting) and all(node.joined for node in waiting)


def paths(nodes: list[Node]) -> str:
    named = [node.path for node in nodes]
    return listing(named if len(named) < 4 else [*named[:2], f"{len(named) - 2} more"])


def owners(nodes: list[Node]) -> list[str]:
    """Give the nodes' groups and modes, as evidence."""
    by_owner: dict[str, list[Node]] = {}
    for node in nodes:
        group = f"{node.group} ({node.gid})" if node.group else str(node.gid)
        owner = f"group {group}, mode {node.mode:04o}" if node.mode is not None else "out of reach"
        by_owner.setdefault(owner, []).append(node)
    return [f"{paths(owned)}: {owner}." for owner, owned in by_owner.items()]


def refusal(nodes: list[Node]) -> str:
    """Say what a process finds at these nodes, which fail alike."""
    if nodes[0].error in ("ENOENT", "ENXIO"):
        return f"Its /dev lacks {paths(nodes)}."
    return f"It may not open {paths(nodes)}."


def _reached(gpu: Device) -> bool:
    """Tell whether a compute API has it. NVIDIA's make their nodes, perhaps after we looked."""
    by_nvml = gpu.vendor_id == NVIDIA and gpu.masked_by and gpu.uuid
    return bool(by_nvml) or system_facts.listed(gpu, *MASKS)


def nodes_of(known: Iterable[Node], gpu: Device) -> list[Node]:
    """List the card's nodes in the order in which its driver needs them."""
    shared = SHARED.get(gpu.vendor_id, ()) if gpu.kernel_driver in ("nvidia", "amdgpu") else ()
    nodes = [
        node
        for node in known
        if node.path in shared or (node.card and node.card == gpu.pci_address)
    ]
    return sorted(nodes, key=lambda node: node.path in (KFD, UVM))

"""Fixes for GPUs that work together."""

from gpudoctor.doctor.fixes import hardware, remedies
from gpudoctor.doctor.fixes.host import on_host
from gpudoctor.doctor.queries.hardware import peer_links, peers
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Fix
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.topology import Topology
from gpudoctor.model.vendors import NVIDIA

NO_P2P = "NCCL_P2P_DISABLE"
MORE_SHARED_MEMORY = {
    "docker": "Start the container with --shm-size=8g or --ipc=host; in Compose, set shm_size.",
    "podman": "Start the container with --shm-size=8g or --ipc=host.",
    "kubernetes": "Mount an emptyDir volume with `medium: Memory` at /dev/shm in the pod.",
}
MORE_LOCKED_MEMORY = {
    "docker": "Start the container with --ulimit memlock=-1.",
    "podman": "Start the container with --ulimit memlock=-1, from a login that has no such limit.",
    "kubernetes": "Give the pod the IPC_LOCK capability, or have LimitMEMLOCK=infinity set for "
    "the node's container runtime.",
    "slurm": "For the node's administrator: set LimitMEMLOCK=infinity for slurmd, and "
    "PropagateResourceLimitsExcept=MEMLOCK in slurm.conf.",
}


def mend_link(snapshot: Snapshot, card: Device) -> Fix:
    own = peer_links.links(snapshot, card)
    bridged = peer_links.takes_a_bridge(card)
    if card.vendor_id == NVIDIA and bridged and all(link.peer != "switch" for link in own):
        text = "Turn the machine off, and reseat the NVLink bridge until it is home on both cards."
        return on_host(snapshot, text)
    return hardware.reset(snapshot, card, "If the link stays down, have the hardware serviced.")


def clear_the_way(snapshot: Snapshot, found: peers.Obstacles, broken: bool) -> Fix:
    """Say how to mend peer traffic, and if it is broken, how NCCL can do without it meanwhile."""
    steps = []
    if found.translated:
        steps.append("boot with iommu=pt, or turn the IOMMU (VT-d, AMD-Vi) off in the firmware")
    if found.acs_ports:
        steps.append("turn ACS off in the firmware, or on the switches' ports with setpci")
    if steps:
        text = f"Unless virtual machines are given these cards, {'. Also '.join(steps)}."
    elif peer_links.in_guest(snapshot):
        text = "Ask whoever runs the hypervisor to set up peer-to-peer traffic for these cards."
    else:
        text = "Update the driver and the firmware, and see that ACS and the IOMMU are off there."
    text = on_host(snapshot, text).text
    if not broken or peers.is_set(snapshot, NO_P2P) or snapshot.platform != "linux":
        return Fix(text=text)
    text += " Until then, have NCCL go through the host's memory. Other copies stay unsafe."
    return remedies.fix(snapshot, text, env={NO_P2P: "1"})


def more_shared_memory(snapshot: Snapshot, full: bool) -> Fix:
    if full:
        return Fix(text="Remove the files that ended jobs have left in /dev/shm, such as nccl-*.")
    if text := MORE_SHARED_MEMORY.get(snapshot.context.container or ""):
        return Fix(text=text)
    text = "Make /dev/shm larger, and keep that size in /etc/fstab."
    return on_host(snapshot, text, ["sudo mount -o remount,size=50% /dev/shm"])


def more_locked_memory(snapshot: Snapshot) -> Fix:
    if (snapshot.facts(Topology) or Topology()).may_lift_memlock:
        return Fix(text="Lift the limit before the job starts.", commands=("ulimit -l unlimited",))
    context = snapshot.context
    if text := MORE_LOCKED_MEMORY.get(context.container or context.scheduler or ""):
        return Fix(text=text)
    text = "Add the line `* - memlock unlimited` to /etc/security/limits.conf, and log in again."
    return on_host(snapshot, text)

"""Fixes that let this process open a device node."""

from gpudoctor.doctor.fixes import containers
from gpudoctor.doctor.queries.system import device_nodes
from gpudoctor.doctor.queries.system.device_nodes import Obstacle
from gpudoctor.model.finding import Fix
from gpudoctor.model.quoting import posix_quote
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.vendors import NVIDIA

UDEV_RULES = "/etc/udev/rules.d/70-gpu.rules"


def grant_access(snapshot: Snapshot, obstacle: Obstacle) -> Fix:
    """Join the nodes' group or, where no group may use them, change their mode."""
    if snapshot.context.scheduler:  # a job's groups are those of its submission
        text = "Have an administrator give you access to it, then log in and submit again."
        return Fix(text=text)
    if device_nodes.joined_since_login(obstacle.nodes):
        return Fix(text="Log out and in again.")
    to_join = [node for node in device_nodes.joinable(obstacle.nodes) if not node.joined]
    if nameless := [str(node.gid) for node in to_join if not node.group]:  # usermod refuses them
        return Fix(text=f"Create a group with the number {nameless[0]}, join it, and log in again.")
    if groups := dict.fromkeys(node.group for node in to_join if node.group):
        command = f'sudo usermod -aG {posix_quote(",".join(groups))} "$USER"'
        return Fix(text="Join the group, then log in again.", commands=(command,))
    if obstacle.vendor_id == NVIDIA:
        return Fix(text="Set NVreg_DeviceFileMode=0666 for nvidia in /etc/modprobe.d, and reboot.")
    # Only these nodes, since others may serve another group's users.
    nodes = "|".join(node.path.rpartition("/")[2] for node in obstacle.nodes)
    rule = f'KERNEL=="{nodes}", GROUP="render", MODE="0660"'
    return Fix(
        text="Give it to the render group by a udev rule, join that, and log in again.",
        commands=(
            "sudo groupadd --system --force render",
            f"echo {posix_quote(rule)} | sudo tee -a {UDEV_RULES}",
            'sudo udevadm trigger && sudo usermod -aG render "$USER"',
        ),
    )


def allow_in_cgroup(snapshot: Snapshot, vendor: int | None) -> Fix:
    """Ask whoever made the device cgroup: the scheduler, the container's runtime or systemd."""
    if snapshot.context.scheduler:
        return Fix(text="Ask the scheduler for a GPU, for this job and for this step.")
    if snapshot.context.container:
        return Fix(text=f"A mount is not enough. {containers.pass_in(snapshot, vendor).text}")
    text = "Run it outside this service or sandbox, or add the node to the unit's DeviceAllow."
    return Fix(text=text)

"""Which settings of a systemd unit keep a process from a device node.

The sources are systemd.exec(5) and systemd.resource-control(5).
"""

import fnmatch
import re
from collections.abc import Iterable
from typing import NamedTuple

from gpudoctor.doctor.queries.system import device_nodes, system_facts
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.system import Node, Nodes, Setting, Unit

# What /proc/devices calls each node's driver. NVIDIA's has changed its names between releases.
DEVICE_GROUPS = {
    r"/dev/nvidia(ctl|\d+)": ("nvidia", "nvidiactl", "nvidia-frontend"),
    "/dev/nvidia-uvm": ("nvidia-uvm",),
    "/dev/kfd": ("kfd",),
    "/dev/dri/.*": ("drm",),
    "/dev/dxg": ("misc",),
}
# Each stops a setuid program, or the loading of a module. The plainest come first.
NO_PRIVILEGES = (
    "NoNewPrivileges", "DynamicUser", "ProtectKernelModules", "ProtectKernelTunables",
    "ProtectKernelLogs", "ProtectClock", "ProtectHostname", "LockPersonality",
    "MemoryDenyWriteExecute", "RestrictAddressFamilies", "RestrictNamespaces", "RestrictRealtime",
    "RestrictSUIDSGID", "SystemCallFilter", "SystemCallArchitectures",
)  # fmt: skip
INACCESSIBLE = ("InaccessiblePaths", "InaccessibleDirectories")
PRIVATE = "It gives the unit a /dev of its own, with no GPU in it."
COVERED = "It covers the GPU's device nodes."
CLOSED = "The unit may then open only the devices that DeviceAllow names."
UNPRIVILEGED = "NVIDIA's libraries then cannot run nvidia-modprobe, which makes their nodes."


class Barrier(NamedTuple):
    unit: Unit
    setting: Setting
    effect: str  # one of the sentences above
    nodes: list[Node]  # all that the process needs

    @property
    def line(self) -> str:
        shown = self.effect != UNPRIVILEGED or self.setting.name in NO_PRIVILEGES[:3]
        return f"{self.setting.name}={self.setting.value}" if shown else self.setting.name

    @property
    def title(self) -> str:
        return f"{self.line} in {self.unit.service}"

    @property
    def evidence(self) -> tuple[str, str]:
        return f"{self.setting.file} sets it.", self.effect


def our_unit(snapshot: Snapshot) -> Unit | None:
    """Give the unit that doctor runs in. A container's cgroup may name one of its host's."""
    unit = (snapshot.facts(Nodes) or Nodes()).unit
    return None if snapshot.context.container else unit


def is_system_service(unit: Unit) -> bool:
    """Tell a service from one whose children are logins, which take their groups anew."""
    logins = re.match(r"(sshd?|(ana)?crond?|atd|\w*-?getty|user)[@.]", unit.service)
    return unit.service.endswith(".service") and not (unit.of_user or unit.transient or logins)


def around_us(snapshot: Snapshot, obstacle: device_nodes.Obstacle) -> Barrier | None:
    """Find the setting that accounts for what doctor itself met at these nodes."""
    facts, unit = snapshot.facts(Nodes) or Nodes(), our_unit(snapshot)
    needed = needed_by(obstacle, system_facts.nodes(snapshot))
    found = unit and barrier(unit, obstacle.nodes[0], needed, facts.private_dev)
    unmade = obstacle.nodes[0].error in ("ENOENT", "ENXIO") and "nvidia" in obstacle.nodes[0].path
    if unit and not found and unmade and not system_facts.absent(snapshot, "cuda"):
        return unprivileged(unit, needed, facts.no_new_privileges)
    return found or None


def needed_by(obstacle: device_nodes.Obstacle, nodes: Iterable[Node]) -> list[Node]:
    known = list(nodes)
    return list(
        dict.fromkeys(n for gpu in obstacle.gpus for n in device_nodes.nodes_of(known, gpu))
    )


def barrier(unit: Unit, node: Node, needed: list[Node], private_dev: bool | None) -> Barrier | None:
    """Find the setting that gives this node's error. One that would give another is not blamed."""
    settings, effect = [], ""
    if node.error in ("ENOENT", "EACCES"):
        settings, effect = _covering(unit, node.path, *INACCESSIBLE), COVERED
    if node.error == "ENOENT" and not settings:
        settings = _covering(unit, node.path, "TemporaryFileSystem")
    if node.error == "ENOENT" and private_dev is not False and named(unit, "PrivateDevices"):
        settings, effect = named(unit, "PrivateDevices"), PRIVATE
    if node.error == "EPERM" and not allows(unit, node.path):
        # Before systemd 253, ProtectClock added a DeviceAllow for the clock.
        settings, effect = closing(unit) or named(unit, "ProtectClock"), CLOSED
    return Barrier(unit, settings[0], effect, needed) if settings else None


def unprivileged(unit: Unit, needed: list[Node], no_new_privileges: bool) -> Barrier | None:
    """Find the setting that keeps the process from making NVIDIA's nodes."""
    settings = named(unit, *(NO_PRIVILEGES if no_new_privileges else ["ProtectKernelModules"]))
    return Barrier(unit, settings[0], UNPRIVILEGED, needed) if settings else None


def foreseen(unit: Unit, path: str, mounts_known: bool) -> str | None:
    """Give the error that the settings would cause, where it cannot be seen from outside."""
    if not mounts_known:
        if _covering(unit, path, *INACCESSIBLE):
            return "EACCES"
        emptied = named(unit, "PrivateDevices") or _covering(unit, path, "TemporaryFileSystem")
        if emptied and not _covering(unit, path, "BindPaths", "BindReadOnlyPaths"):
            return "ENOENT"
    # A user's manager may not attach the filter.
    return "EPERM" if closing(unit) and not allows(unit, path) and not unit.of_user else None


def named(unit: Unit, *names: str) -> list[Setting]:
    return [setting for name in names for setting in unit.settings if setting.name == name]


def closing(unit: Unit) -> list[Setting]:
    """List the settings that forbid every device but those that are allowed."""
    policy = [setting for setting in named(unit, "DevicePolicy") if setting.value != "auto"]
    return policy + named(unit, "DeviceAllow", "PrivateDevices")


def allows(unit: Unit, path: str) -> bool:
    """Tell whether a DeviceAllow may name the node. One that is a link is given the benefit."""
    groups = next((names for key, names in DEVICE_GROUPS.items() if re.fullmatch(key, path)), ())
    for setting in named(unit, "DeviceAllow"):
        device, _, rights = setting.value.partition(" ")
        by_group = device.startswith("char-") and fnmatch.filter(groups, device[5:])
        link = device.startswith(("/dev/char/", "/dev/dri/by-path/"))
        if (device == path or by_group or link) and set("rw") <= set(rights or "rwm"):
            return True
    return False


def _covering(unit: Unit, path: str, *names: str) -> list[Setting]:
    """List the settings that name this path or a folder above it."""
    return [
        setting
        for setting in named(unit, *names)
        for word in setting.value.split()
        if f"{path}/".startswith(word.strip("\"'").lstrip("-+").partition(":")[0].rstrip("/") + "/")
    ]

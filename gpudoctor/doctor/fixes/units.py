"""Fixes that change a systemd unit, by a drop-in that an update of its package leaves alone."""

from collections.abc import Iterable

from msgspec.structs import replace

from gpudoctor.doctor.fixes import nvidia
from gpudoctor.doctor.queries.system import device_nodes, sandbox
from gpudoctor.doctor.queries.system.sandbox import Barrier
from gpudoctor.doctor.queries.words import listing
from gpudoctor.model.finding import Fix
from gpudoctor.model.quoting import posix_quote
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.system import Node, Unit

DROP_IN = "zz-gpu.conf"  # read after the override.conf that `systemctl edit` writes


def drop_in(unit: Unit, text: str, lines: Iterable[str]) -> Fix:
    """Add these lines to a unit, and restart it. `text` says what they do, with no full stop."""
    lines = list(lines)
    if unit.transient or not unit.service.endswith(".service"):
        return Fix(text=f"{text}: whatever starts {unit.service} must give it {listing(lines)}.")
    if not all(line.isprintable() for line in lines):
        return Fix(text=f"{text} in {unit.service}, and restart it.")
    sudo, base = (
        ("", "~/.config/systemd/user") if unit.of_user else ("sudo ", "/etc/systemd/system")
    )
    folder = f"{base}/{posix_quote(unit.service + '.d')}"
    words = " ".join(map(posix_quote, ["[Service]", *lines]))
    return Fix(
        text=f"{text} in {unit.service}, and restart it.",
        commands=(
            f"{sudo}mkdir -p {folder}",
            f"printf '%s\\n' {words} | {sudo}tee -a {folder}/{DROP_IN}",
            f"{_systemctl(unit)} daemon-reload && {restart(unit)}",
        ),
    )


def restart(unit: Unit) -> str:
    return f"{_systemctl(unit)} restart {posix_quote(unit.service)}"


def assignment(name: str, value: str | None) -> str:
    """Give the line that sets or unsets a variable."""
    if value is None:
        return f"UnsetEnvironment={name}"
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'Environment="{name}={escaped}"'


def add_groups(unit: Unit, nodes: list[Node]) -> Fix | None:
    """Give the service the groups of these nodes. A user's own manager may not."""
    groups = dict.fromkeys(node.group or str(node.gid) for node in device_nodes.joinable(nodes))
    if not groups or unit.of_user:
        return None
    return drop_in(unit, "Add the group", [f"SupplementaryGroups={' '.join(groups)}"])


def add_unseen_group(unit: Unit) -> Fix:
    """In a user namespace every other group shows as nogroup, which it is no use to join."""
    where = "your user" if unit.of_user else f"SupplementaryGroups in {unit.service}"
    return Fix(text=f"See the node's group with `ls -l` outside the unit, and add it to {where}.")


def open_sandbox(snapshot: Snapshot, barrier: Barrier) -> Fix:
    """Open no more of the sandbox than the GPU needs."""
    unit, setting = barrier.unit, barrier.setting
    if barrier.effect == sandbox.UNPRIVILEGED:
        made = nvidia.create_nodes(snapshot)
        return replace(made, text=f"{made.text} Do so at each boot, before {unit.service} starts.")
    if barrier.effect == sandbox.COVERED:
        where = f"{setting.name} in {setting.file}"
        return Fix(text=f"Take the GPU's nodes out of {where}, then reload systemd and restart it.")
    if unit.transient and unit.service.startswith("jupyter-") and setting.name == "PrivateDevices":
        return Fix(
            text="Turn off PrivateDevices: set `c.SystemdSpawner.isolate_devices = False` in "
            "JupyterHub's configuration, restart the hub, and then this notebook's server."
        )
    lifted = setting.name == "ProtectClock" or barrier.effect == sandbox.PRIVATE
    lines = [f"{setting.name}=no"] if lifted else []
    # In a unit that is otherwise open, one DeviceAllow would forbid every other device.
    if not lifted or any(other != setting for other in sandbox.closing(unit)):
        closed = (node.path for node in barrier.nodes if not sandbox.allows(unit, node.path))
        lines += [f"DeviceAllow={path} rw" for path in closed]
    return drop_in(unit, f"Turn off {setting.name}" if lifted else "Allow the GPU's nodes", lines)


def _systemctl(unit: Unit) -> str:
    return "systemctl --user" if unit.of_user else "sudo systemctl"

"""Fixes that only root on the host can make, and what keeps any fix within the user's reach."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from gpudoctor.doctor.queries.system import installed, system_facts
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Fix
from gpudoctor.model.quoting import posix_quote
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.vendors import NVIDIA

SUDO = re.compile(r"(^|[|&;] )sudo ")


def within_reach(snapshot: Snapshot, fix: Fix) -> Fix:
    """Take out the commands that cannot run here. Every finding's fix passes through this.

    A job or a container has no root on the host, so there the text says who must act.
    """
    text, commands = fix.text, list(fix.commands)
    if system_facts.confined(snapshot) and any(map(SUDO.search, commands)):
        text = on_host(snapshot, text).text
        commands = [command for command in commands if not SUDO.search(command)]
    for program in dict.fromkeys(map(_program, commands)):
        if installed.lacks_program(snapshot, program):
            text += f" {program} is not installed here, so its command is left out."
            commands = [command for command in commands if _program(command) != program]
    return replace(fix, text=text, commands=tuple(commands))


def _program(command: str) -> str:
    return command.removeprefix("sudo ").partition(" ")[0]


def on_host(snapshot: Snapshot, text: str, commands: Iterable[str] = ()) -> Fix:
    """Make a fix for the host. In a container or a job it says who must act, and has no commands.

    A container's distribution says nothing of the host's.
    """
    if not system_facts.confined(snapshot):
        return Fix(text=text, commands=tuple(commands))
    who = "On the host" if snapshot.context.container else "For the node's administrator"
    return Fix(text=f"{who}: {text[:1].lower()}{text[1:]}")


def nvidia_smi(snapshot: Snapshot, gpu: Device, arguments: str) -> tuple[str, ...]:
    """Give the command that changes an NVIDIA card, if it works from here. WSL's can only read."""
    if system_facts.confined(snapshot) or snapshot.context.wsl or gpu.vendor_id != NVIDIA:
        return ()
    command = f"nvidia-smi -i {posix_quote(gpu.pci_address or gpu.id)} {arguments}"
    return (f"sudo {command}" if snapshot.platform == "linux" else command,)

"""Fixes that reset a card, give it power, or free its memory."""

from gpudoctor.doctor.fixes.host import nvidia_smi, on_host
from gpudoctor.doctor.queries.system import installed, system_facts
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Fix
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.vendors import NVIDIA


def reset(snapshot: Snapshot, gpu: Device, afterwards: str) -> Fix:
    """Reset the card, or reboot where that is not possible or not enough."""
    resettable = gpu.vendor_id == NVIDIA and snapshot.platform == "linux"
    if not resettable or snapshot.context.wsl or gpu.health.recovery == "reboot":
        return on_host(snapshot, f"Stop its work and reboot the machine. {afterwards}")
    text = f"Stop its work and reset it, or reboot. {afterwards}"
    return on_host(snapshot, text, nvidia_smi(snapshot, gpu, "--gpu-reset"))


def raise_power_limit(snapshot: Snapshot, gpu: Device, watts: float) -> Fix:
    """Raise the limit. A laptop's is set by its firmware and by nvidia-powerd."""
    if gpu.vendor_id == NVIDIA and system_facts.lacks_dynamic_boost(snapshot):
        then = "and choose the laptop's performance profile."
        if "nvidia-powerd" in installed.facts(snapshot).units:
            start = "sudo systemctl enable --now nvidia-powerd"
            return on_host(snapshot, f"Start nvidia-powerd, {then}", [start])
        # Ubuntu ships the unit only as an example, among the driver's documents.
        text = f"Install the unit of nvidia-powerd as the driver's README says, start it, {then}"
        return on_host(snapshot, text)
    if system_facts.system(snapshot).laptop:
        return Fix(text="Plug the laptop in, and choose its performance profile.")
    return Fix(
        text=f"Unless the limit is deliberate, have it raised to {watts:.0f} W.",
        commands=nvidia_smi(snapshot, gpu, f"-pl {watts:.0f}"),
    )


def free_memory(snapshot: Snapshot, own_pid: int | None) -> Fix:
    """End the holder. Only the user's own process, on this machine and now, gets a command."""
    if own_pid is None or own_pid <= 1 or snapshot.replayed:
        return Fix(text="Wait for it, use another GPU, or have its owner end the process.")
    command = "Stop-Process" if snapshot.platform == "win32" else "kill"
    text = "Wait for it or use another GPU. If you no longer need that process, end it."
    return Fix(text=text, commands=(f"{command} {own_pid}",))

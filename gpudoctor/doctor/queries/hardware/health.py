"""What is wrong with a card now. One failure sets several flags."""

from typing import Literal

from gpudoctor.doctor.queries.hardware import kernel_events
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.doctor.queries.words import listing
from gpudoctor.model.device import Device
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.system import SysfsCards

# Each is the id of the check that reports it.
Fault = Literal[
    "gpu-fell-off-bus",
    "row-remap-failed",
    "uncorrectable-ecc",
    "row-remap-pending",
    "gpu-reset-requested",
]


def faults_of(snapshot: Snapshot, gpu: Device) -> dict[Fault, str]:
    """Find what is wrong with a card, the gravest first, each with its evidence."""
    health = system_facts.card(snapshot, gpu, SysfsCards).added_to(gpu.health)
    errors = {"memory": health.ecc_uncorrected, **(health.uncorrected_by_block or {})}
    faults: dict[Fault, str] = {}
    if health.lost:
        faults["gpu-fell-off-bus"] = "The driver can no longer reach it."
    elif kernel_events.is_lost(snapshot, kernel_events.history_of(snapshot, gpu)):
        faults["gpu-fell-off-bus"] = "No API has reached it since the kernel lost it."
    if health.remap_failed:
        faults["row-remap-failed"] = "It tried to take bad memory out of use, and failed."
    if counts := listing(f"{count} in its {block}" for block, count in errors.items() if count):
        faults["uncorrectable-ecc"] = f"Errors since the driver loaded: {counts}."
    if health.remap_pending:
        faults["row-remap-pending"] = (
            "Bad memory is marked, and is replaced only at the next reset."
        )
    if health.recovery in ("reset", "reboot"):
        faults["gpu-reset-requested"] = f"Its driver asks for a {health.recovery}."
    return faults

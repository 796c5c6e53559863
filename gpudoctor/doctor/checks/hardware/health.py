"""Faults of the card itself. One failure sets several flags, so a card gets only its gravest."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import hardware
from gpudoctor.doctor.fixes.host import on_host
from gpudoctor.doctor.queries.drivers.statuses import CUDA, failed_with
from gpudoctor.doctor.queries.hardware import kernel_events
from gpudoctor.doctor.queries.hardware.health import Fault, faults_of
from gpudoctor.doctor.queries.programs.failures import LOG
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.doctor.queries.words import counted
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Finding, Fix, Scope
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.system import NvmlCards
from gpudoctor.model.vendors import NVIDIA

# No vendor gives a number. This is the lowest that an operator publishes: Oracle's check of its GPU
# nodes (oci-dr-hpc-v2) warns above it. Meta's (gcm) fails a node only at 50 million.
MOST_CORRECTED = 1000


def _affected_devices(snapshot: Snapshot, gravest: Fault) -> list[Device]:
    cards = (gpu for gpu in snapshot.gpus if not gpu.parent)  # a slice repeats its card's faults
    return [gpu for gpu in cards if next(iter(faults_of(snapshot, gpu)), None) == gravest]


def _unhealthy(snapshot: Snapshot, gpu: Device, summary: str, fix: Fix) -> Finding:
    # A card with bad memory may still compute, and then explains no other fault.
    with_slices = (gpu.id, *(other.id for other in snapshot.gpus if other.parent == gpu.id))
    trials = [trial for trial in snapshot.trials if trial.device in with_slices]
    failed = tuple(dict.fromkeys(trial.backend for trial in trials if trial.outcome != "ok"))
    logged = kernel_events.history_of(snapshot, gpu).of(*kernel_events.OF_HARDWARE, "bus")
    ours, faults = gpu in system_facts.wanted_cards(snapshot), faults_of(snapshot, gpu)
    return Finding(
        severity="error" if ours else "info",
        summary=f"{system_facts.title(snapshot, gpu)} {summary}",
        evidence=(*faults.values(), *kernel_events.told(logged)),
        fix=fix,
        scope=Scope(devices=with_slices, backends=None if "gpu-fell-off-bus" in faults else failed),
        explains=(LOG,) if ours and any(event.brought for event in logged) else (),
        details=tuple(system_facts.log_of(snapshot, gpu)),
    )


@check("gpu-fell-off-bus", "hardware", "A GPU no longer answers on the PCIe bus.")
def gpu_fell_off_bus(snapshot: Snapshot) -> Iterator[Finding]:
    text = "Reboot the machine. If it happens again, likely causes are power, seating and heat."
    for gpu in _affected_devices(snapshot, "gpu-fell-off-bus"):
        finding = _unhealthy(snapshot, gpu, "has fallen off the bus", on_host(snapshot, text))
        # cuInit starts every card, so one that is lost can fail it for all.
        if gpu.vendor_id == NVIDIA and failed_with(snapshot, "cuda", CUDA.beside_lost_card):
            every_card = system_facts.cards_of(snapshot, NVIDIA)
            finding = replace(finding, scope=system_facts.scope(every_card))
        yield finding


@check("row-remap-failed", "hardware", "A GPU could not take bad memory out of use.")
def row_remap_failed(snapshot: Snapshot) -> Iterator[Finding]:
    fix = on_host(snapshot, "Have it replaced; a reset does not cure this.")
    for gpu in _affected_devices(snapshot, "row-remap-failed"):
        yield _unhealthy(snapshot, gpu, "has bad memory that it cannot replace", fix)


@check("uncorrectable-ecc", "hardware", "A GPU had uncorrectable errors since its driver loaded.")
def uncorrectable_ecc(snapshot: Snapshot) -> Iterator[Finding]:
    for gpu in _affected_devices(snapshot, "uncorrectable-ecc"):
        fix = hardware.reset(snapshot, gpu, "If errors return, have the card replaced.")
        yield _unhealthy(snapshot, gpu, "has uncorrectable ECC errors", fix)


@check("row-remap-pending", "hardware", "A GPU waits for a reset to replace bad memory.")
def row_remap_pending(snapshot: Snapshot) -> Iterator[Finding]:
    for gpu in _affected_devices(snapshot, "row-remap-pending"):
        fix = hardware.reset(snapshot, gpu, "It can then go back into service.")
        yield _unhealthy(snapshot, gpu, "needs a reset to replace bad memory", fix)


@check("gpu-reset-requested", "hardware", "NVIDIA's driver asks for a reset or a reboot.")
def gpu_reset_requested(snapshot: Snapshot) -> Iterator[Finding]:
    for gpu in _affected_devices(snapshot, "gpu-reset-requested"):
        fix = hardware.reset(snapshot, gpu, "The kernel log's Xid lines say what happened.")
        yield _unhealthy(snapshot, gpu, f"needs a {gpu.health.recovery}", fix)


@check("many-corrected-ecc", "hardware", "A GPU has corrected over 1,000 errors in its memory.")
def many_corrected_ecc(snapshot: Snapshot) -> Iterator[Finding]:
    """Only warn, since every result was right. A few such errors are what ECC is for."""
    text = "It can stay in use. If the count goes on rising, have the card tested or replaced."
    for gpu in system_facts.wanted_cards(snapshot):
        count = gpu.health.ecc_corrected or 0
        if count > MOST_CORRECTED and not faults_of(snapshot, gpu):
            yield Finding(
                severity="warning",
                summary=f"{system_facts.title(snapshot, gpu)} has corrected many memory errors",
                evidence=(
                    f"It has corrected {count:,} since the driver loaded.",
                    "No result was wrong, but so many can be a sign of failing memory.",
                ),
                fix=Fix(text=text),
                scope=system_facts.about(gpu),
            )


@check("nvlink-errors", "hardware", "An NVLink went down and had to recover.")
def nvlink_errors(snapshot: Snapshot) -> Iterator[Finding]:
    """Count only recoveries. Healthy links have some replays and CRC errors, and correct them."""
    for gpu in system_facts.wanted_cards(snapshot):
        recoveries = enumerate(system_facts.card(snapshot, gpu, NvmlCards).nvlink_recoveries)
        evidence = [f"Link {link} recovered {counted(n, 'time')}." for link, n in recoveries if n]
        if gpu.health.recovery == "drain":
            evidence.append("Its driver asks that traffic to other GPUs be stopped.")
        if not evidence or faults_of(snapshot, gpu):
            continue
        advice = "If they return, have the card or its bridge reseated."
        yield Finding(
            severity="warning",
            summary=f"{system_facts.title(snapshot, gpu)} has had NVLink errors",
            evidence=tuple(evidence),
            fix=hardware.reset(snapshot, gpu, advice),
            scope=system_facts.about(gpu),
        )

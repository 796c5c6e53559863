"""The gauges that say which card is sick."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from gpudoctor.doctor.queries.hardware.health import faults_of
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Diagnosis, Finding
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.system import NvmlCards

MEANINGS = {
    "health": "0 if an error is about this GPU, else 1; absent if it could not be examined.",
    "problems": "Errors and warnings about this GPU.",
    "problem": "1 for each error or warning about this GPU.",
    "lost": "1 if it has fallen off the bus.",
    "memory_errors": "Corrected and uncorrected memory errors since the driver loaded.",
    "block_errors": "Uncorrected errors outside the memory, since the driver loaded.",
    "remap_pending": "1 if bad memory waits for a reset to be replaced.",
    "remap_failed": "1 if bad memory could not be replaced.",
    "reset_needed": "1 if its driver asks for a reset or a reboot.",
    "nvlink_recoveries": "How often its NVLinks went down and recovered.",
    "temperature_celsius": "Its temperature.",
}
SENSORS = {"nvidia": "nvml", "amdgpu": "amdgpu", "i915": "intel", "xe": "intel"}  # by kernel driver

Sample = tuple[Mapping[str, str | None], float | None]


def card_gauges(
    snapshot: Snapshot, diagnosis: Diagnosis
) -> Mapping[tuple[str, str], Iterable[Sample]]:
    samples: dict[str, list[Sample]] = {name: [] for name in MEANINGS}
    for gpu in (gpu for gpu in snapshot.gpus if snapshot.goal.covers(gpu.id)):
        card = {"device": gpu.id, "name": gpu.name, "pci_address": gpu.pci_address}
        for name, labels, value in _readings(snapshot, diagnosis, gpu):
            samples[name].append((card | labels, value))
    return {(f"device_{name}", MEANINGS[name]): found for name, found in samples.items()}


def _readings(
    snapshot: Snapshot, diagnosis: Diagnosis, gpu: Device
) -> Iterator[tuple[str, dict[str, str], float | None]]:
    health = gpu.health
    findings = [finding for finding in diagnosis.findings if _is_fault_of(finding, gpu)]
    counts = Counter(finding.severity for finding in findings)
    faults = faults_of(snapshot, gpu)
    sick = bool(counts["error"] or faults)
    yield "health", {}, 0 if sick else 1 if _was_examined(snapshot, diagnosis, gpu) else None
    for severity in ("error", "warning"):
        yield "problems", {"severity": severity}, counts[severity]
    for finding in findings:
        yield "problem", {"id": finding.id, "severity": finding.severity}, 1
    yield "lost", {}, "gpu-fell-off-bus" in faults or health.lost
    yield "temperature_celsius", {}, health.temperature_celsius
    if gpu.parent:  # a slice repeats its card's counts, which a sum would then multiply
        return
    yield "memory_errors", {"kind": "corrected"}, health.ecc_corrected
    yield "memory_errors", {"kind": "uncorrected"}, health.ecc_uncorrected
    for block, count in (health.uncorrected_by_block or {}).items():
        yield "block_errors", {"block": block}, count
    yield "remap_pending", {}, health.remap_pending
    yield "remap_failed", {}, health.remap_failed
    yield "reset_needed", {}, "gpu-reset-requested" in faults if health.recovery else None
    links = system_facts.card(snapshot, gpu, NvmlCards).nvlink_recoveries
    known = [count for count in links if count is not None]
    yield "nvlink_recoveries", {}, sum(known) if known else None


def _is_fault_of(finding: Finding, gpu: Device) -> bool:
    """Tell whether it names the card, or breaks one of its backends for every card."""
    scope = finding.scope
    if not scope or finding.severity == "info":
        return False
    if scope.devices is not None:
        return gpu.id in scope.devices
    return any(scope.holds(gpu.id, route.backend) for route in gpu.routes)


def _was_examined(snapshot: Snapshot, diagnosis: Diagnosis, gpu: Device) -> bool:
    """Tell whether every check saw the card, through a driver and through its sensors."""
    sensors = SENSORS.get(gpu.kernel_driver or ("nvidia" if gpu.vendor == "NVIDIA" else ""))
    unread = any(probe.name == sensors and probe.broken for probe in snapshot.probes)
    crashed = any(finding.id == "check-failed" for finding in diagnosis.findings)
    reached = system_facts.listed(gpu) or bool(gpu.slice_count)
    return reached and not unread and not crashed

"""A card whose driver is installed, and did not start it.

A finding's id goes by the card's state, so it is the same whether or not the kernel's log can be
read. The log only adds the reason.
"""

from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import kernel_modules, logged_faults
from gpudoctor.doctor.fixes.host import on_host
from gpudoctor.doctor.queries.drivers import needs
from gpudoctor.doctor.queries.drivers.statuses import NVML
from gpudoctor.doctor.queries.hardware import kernel_events
from gpudoctor.doctor.queries.hardware.kernel_events import History
from gpudoctor.doctor.queries.hardware.logged_cards import is_broken, name_of, ours
from gpudoctor.doctor.queries.programs import pasted
from gpudoctor.doctor.queries.programs.failures import LOG
from gpudoctor.doctor.queries.system import kernel_driver, system_facts
from gpudoctor.doctor.queries.words import names
from gpudoctor.model.device import Device
from gpudoctor.model.drivers import NvmlFacts
from gpudoctor.model.finding import Finding
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.vendors import NVIDIA


@check("gpu-has-no-kernel-driver", "kernel", "No kernel driver holds a card, though it has one.")
def gpu_has_no_kernel_driver(snapshot: Snapshot) -> Iterator[Finding]:
    for cards in kernel_driver.affected_devices(snapshot, "gpu-has-no-kernel-driver"):
        logged = [_with_reason(snapshot, gpu) for gpu in cards]
        yield from filter(None, logged)
        if not (gpus := [gpu for gpu, found in zip(cards, logged, strict=True) if not found]):
            continue
        name = kernel_driver.MODULES[gpus[0].vendor_id]
        loaded = kernel_driver.module_of(snapshot, gpus[0]).loaded
        state = "is loaded, and did not take it" if loaded else "is not loaded"
        yield Finding(
            severity=system_facts.severity_for(snapshot, gpus),
            summary=f"no kernel driver holds {names(gpus)}",
            evidence=(f"The {name} module {state}.", *system_facts.last_logged(snapshot, gpus[0])),
            fix=kernel_modules.load_and_read_log(snapshot, name, loaded),
            scope=system_facts.scope(gpus),
            details=tuple(line for gpu in gpus for line in system_facts.log_of(snapshot, gpu)),
        )


@check("gpu-failed-to-start", "kernel", "NVIDIA's driver holds a card and cannot start it.")
def gpu_failed_to_start(snapshot: Snapshot) -> Iterator[Finding]:
    for gpu in system_facts.cards_of(snapshot, NVIDIA):
        if gpu.kernel_driver != "nvidia" or gpu.uuid or gpu.health.lost:
            continue
        if kernel_driver.cause(snapshot, gpu):
            continue
        if logged := _with_reason(snapshot, gpu):
            yield logged
        elif failure := _start_failure(snapshot, gpu):
            text = "Power the machine off and on. If it stays so, check the card's power and seat."
            yield Finding(
                severity="error",
                confidence="likely",
                summary=f"{system_facts.title(snapshot, gpu)} does not start under its driver",
                evidence=(failure, *system_facts.last_logged(snapshot, gpu)),
                fix=on_host(snapshot, text),
                scope=system_facts.scope([gpu]),
            )


def _start_failure(snapshot: Snapshot, gpu: Device) -> str | None:
    """Say how the card's node, or else NVML, shows that it did not start."""
    failing = {node.card: node for node in system_facts.nodes(snapshot) if node.error}
    if node := failing.get(gpu.pci_address):  # any other error of a node is one of access
        return f"Opening {node.path} gives an I/O error." if node.error == "EIO" else None
    nvml = snapshot.probe("nvml")
    for card in ((nvml and nvml.read(NvmlFacts)) or NvmlFacts()).unreachable:
        if card.code in NVML.failed_to_start.values():
            return f"{card.message}."
    logged = kernel_events.start_failures(snapshot, kernel_events.history_of(snapshot, gpu))
    return "No API reaches it." if logged else None


@check("driver-start-failed", "kernel", "Only the kernel's log shows that a GPU did not start.")
def driver_start_failed(snapshot: Snapshot) -> Iterator[Finding]:
    for history in ours(snapshot):
        gpu = history.gpu
        by_nvidia = gpu and gpu.kernel_driver == "nvidia"
        if not by_nvidia and not any(kernel_driver.cause(snapshot, card) for card in history.cards):
            yield from filter(None, [_from_log(snapshot, history)])


def _with_reason(snapshot: Snapshot, gpu: Device) -> Finding | None:
    """Give the log's account of a card, if that says why it did not start."""
    own = (history for history in ours(snapshot) if history.gpu == gpu)
    history = next(own, None) if kernel_events.start_reason(snapshot, gpu) else None
    return _from_log(snapshot, history) if history else None


def _from_log(snapshot: Snapshot, history: History) -> Finding | None:
    events, gpu = kernel_events.start_failures(snapshot, history), history.gpu
    row = events[0].message if events else None
    if not row or is_broken(history):
        return None
    severity = system_facts.severity_for(snapshot, history.cards) if gpu else "error"
    scope = system_facts.scope([gpu]) if gpu else None
    if row.backend:
        spare = gpu and system_facts.is_spare(snapshot, [gpu])
        severity = "info" if spare else needs.severity(snapshot, history.cards, row.backend)
        scope = system_facts.scope([gpu], row.backend) if gpu else None
    summary = f"{name_of(snapshot, history)} did not start{' for ROCm' if row.backend else ''}"
    if row.breadth < 2:
        summary += f": {row.meaning.removeprefix('that ')}"
    answers = any(event.brought for event in events) and severity != "info"
    return Finding(
        severity=severity,
        confidence="likely",
        summary=summary,
        evidence=tuple(f"The kernel logged: {event.logged.line}" for event in events),
        fix=logged_faults.fix(snapshot, history, events[:1]),
        scope=scope,
        explains=(LOG,) if answers or pasted.foreign(snapshot) else (),
    )

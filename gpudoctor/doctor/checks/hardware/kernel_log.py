"""What the kernel's log says of the GPUs. docs/kernel-log.md gives the rules.

The log outlives a fault, so what it says is held against what the card does now.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import logged_faults
from gpudoctor.doctor.queries.hardware import kernel_events
from gpudoctor.doctor.queries.hardware.kernel_events import (
    OF_HARDWARE,
    Event,
    History,
    histories,
    works,
)
from gpudoctor.doctor.queries.hardware.logged_cards import is_broken, name_of, ours
from gpudoctor.doctor.queries.programs import pasted
from gpudoctor.doctor.queries.programs.failures import LOG
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.model.finding import Finding, Fix, Severity
from gpudoctor.model.snapshot import Snapshot

SAME_INCIDENT_SECONDS = 120
FALL = "a fall off the bus"


def _finding(
    snapshot: Snapshot,
    history: History,
    events: list[Event],
    severity: Severity,
    summary: str,
    fix: Fix,
) -> Finding:
    answers = any(event.brought for event in events) and severity != "info"
    return Finding(
        severity=severity,
        confidence="likely",
        summary=summary,
        evidence=tuple(kernel_events.told(events)),
        fix=fix,
        scope=system_facts.about(history.gpu) if history.gpu else None,
        explains=(LOG,) if answers or pasted.foreign(snapshot) else (),
        details=tuple(event.logged.line for event in events),
    )


def _fault(
    snapshot: Snapshot, history: History, events: list[Event], what: str, advice: str = ""
) -> Finding:
    """Warn of a fault, or make a note of an old one on a card that works now."""
    name, last = name_of(snapshot, history), events[-1]
    present = [event for event in events if not event.is_old]
    if not present and works(snapshot, history):
        summary = f"{name} had {what} in the past{last.when}, and answers now"
        fix = Fix(text="Nothing is needed unless it happens again.")
        return _finding(snapshot, history, events, "info", summary, fix)
    fix = logged_faults.fix(snapshot, history, present or events, advice)
    earlier = " before a restart" if all(event.restarted for event in events) else ""
    happened = "fell off the bus" if what == FALL else f"has had {what}"
    return _finding(snapshot, history, events, "warning", f"{name} {happened}{earlier}", fix)


def _hardware_faults(snapshot: Snapshot, with_xid: bool) -> Iterator[Finding]:
    for history in ours(snapshot):
        events = history.of(*OF_HARDWARE)
        if not events or with_xid != any(": Xid (" in event.logged.line for event in events):
            continue
        lost = history.of("lost")
        finding = _fault(snapshot, history, events, FALL if lost else "a hardware fault")
        finding = replace(
            finding, evidence=(*finding.evidence, *kernel_events.told(history.of("bus")))
        )
        rows = [event.message for event in events if event.message and not event.restarted]
        if any(row.recovery for row in rows):
            if history.gpu and is_broken(history) and kernel_events.fails(snapshot, history):
                finding = replace(
                    finding, severity="error", scope=system_facts.scope([history.gpu])
                )
            elif pasted.foreign(snapshot) or not (history.cards or system_facts.confined(snapshot)):
                finding = replace(finding, severity="error")
        yield finding


@check("xid-logged", "hardware", "The kernel logged a hardware fault of an NVIDIA GPU.")
def xid_logged(snapshot: Snapshot) -> Iterator[Finding]:
    return _hardware_faults(snapshot, with_xid=True)


@check("gpu-fault-logged", "hardware", "The kernel logged a GPU's hardware fault, with no Xid.")
def gpu_fault_logged(snapshot: Snapshot) -> Iterator[Finding]:
    return _hardware_faults(snapshot, with_xid=False)


@check("nvswitch-fault-logged", "hardware", "The kernel logged a fatal SXid of an NVSwitch.")
def nvswitch_fault_logged(snapshot: Snapshot) -> Iterator[Finding]:
    for history in histories(snapshot):
        if events := history.of("switch"):
            finding = _fault(snapshot, history, events, "a fault")
            present = [event for event in events if not event.restarted]
            fatal = any(", Fatal," in event.logged.line for event in present)
            yield replace(finding, severity="error" if fatal else "warning" if present else "info")


@check("pcie-fault-logged", "hardware", "The PCI core or the IOMMU logged an error of a GPU.")
def pcie_fault_logged(snapshot: Snapshot) -> Iterator[Finding]:
    for history in ours(snapshot):
        if (events := history.of("bus")) and not is_broken(history):
            yield _fault(snapshot, history, events, "errors on PCIe or in the IOMMU")


@check("gpu-hang-logged", "kernel", "The kernel logged that a GPU hung.", role="independent")
def gpu_hang_logged(snapshot: Snapshot) -> Iterator[Finding]:
    for history in ours(snapshot):
        if not (hangs := history.of("hang")) or is_broken(history):
            continue
        if causes := _faults_behind(history):
            what, advice = "a hang after a program's fault", logged_faults.PROGRAM
        else:
            what, advice = "a hang", logged_faults.HANG
        finding = _fault(snapshot, history, [*causes, *hangs], what, advice)
        after = history.events[history.events.index(hangs[0]) :]
        recovered = kernel_events.told(event for event in after if event.topic == "recovered")
        yield replace(finding, evidence=(*finding.evidence, *recovered))


def _faults_behind(history: History) -> list[Event]:
    """List the programs' faults that came just before the last hang."""
    hangs = history.of("hang")
    if not hangs:
        return []
    before = history.events[: history.events.index(hangs[-1])]
    return [
        event
        for event in before
        if event.topic == "program"
        and event.restarted == hangs[-1].restarted
        and (event.age or 0) - (hangs[-1].age or 0) <= SAME_INCIDENT_SECONDS
    ]


@check(
    "program-fault-logged",
    "kernel",
    "The kernel logged a program's fault on a GPU.",
    role="independent",
)
def program_fault_logged(snapshot: Snapshot) -> Iterator[Finding]:
    for history in ours(snapshot):
        events = history.of("program")
        if events and not is_broken(history) and not _faults_behind(history):
            first = events[0].message.meaning if events[0].message else ""
            summary = (
                f"a program faulted on {name_of(snapshot, history)}, which does not blame the "
                f"card: {first}{events[0].when}"
            )
            fix = Fix(text=logged_faults.PROGRAM)
            yield _finding(snapshot, history, events, "info", summary, fix)


@check(
    "kernel-log-remark",
    "kernel",
    "The kernel logged something of a GPU that does not stop it.",
    role="independent",
)
def kernel_log_remark(snapshot: Snapshot) -> Iterator[Finding]:
    """This machine's modules are examined, but of another's only the log tells."""
    for history in ours(snapshot):
        present = (event for event in history.of("remark", "setup") if not event.restarted)
        for meaning, event in {e.message.meaning: e for e in present if e.message}.items():
            grave = event.topic == "setup" and pasted.foreign(snapshot)
            about = f"{name_of(snapshot, history)}: " if history.slot else ""
            summary = f"{about}the kernel logged {meaning}{event.when}"
            fix = logged_faults.fix(snapshot, history, [event])
            finding = _finding(
                snapshot, history, [event], "warning" if grave else "info", summary, fix
            )
            yield replace(finding, evidence=(f"It said: {event.logged.line}",), details=())


@check(
    "kernel-log-not-understood",
    "kernel",
    "A GPU's driver logged an error that is not a known one.",
    role="independent",
)
def kernel_log_not_understood(snapshot: Snapshot) -> Iterator[Finding]:
    """Warn only where the card was not seen to work, since healthy machines print many."""
    for history in histories(snapshot):
        if not (events := [event for event in history.of(None) if not event.restarted]):
            continue
        marked = [event for event in events if _is_marked(event) and not event.is_old]
        shown = (marked or events)[0]
        explained = history.of(*OF_HARDWARE, "hang", "start-failed", "switch")
        grave = marked and shown.driver != "drm" and not explained and not works(snapshot, history)
        summary = f"a GPU's driver logged an unknown error{shown.when}: {shown.logged.line}"
        fix = Fix(next="Search the driver's bug tracker for the line, or try a newer driver.")
        finding = _finding(snapshot, history, events, "warning" if grave else "info", summary, fix)
        others = tuple(f"It also said: {e.logged.line}" for e in events if e is not shown)
        yield replace(finding, summary=summary.rstrip("."), evidence=others, details=())


def _is_marked(event: Event) -> bool:
    """Tell whether the driver itself calls the line an error."""
    line = event.logged.line
    return event.logged.is_error or any(mark in line for mark in ("ERROR", "Xid (", "RIP: "))

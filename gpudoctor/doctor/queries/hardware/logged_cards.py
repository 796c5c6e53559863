"""Which of the cards in the kernel's log a check should speak of, and by what name."""

from collections.abc import Iterator

from gpudoctor.doctor.queries.hardware.health import faults_of
from gpudoctor.doctor.queries.hardware.kernel_events import OF_HARDWARE, History, histories
from gpudoctor.doctor.queries.programs import pasted
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.model.snapshot import Snapshot


def name_of(snapshot: Snapshot, history: History) -> str:
    if history.gpu:
        return system_facts.title(snapshot, history.gpu)
    if not history.slot:
        return "a GPU"
    if "SXid" in history.events[0].logged.line:
        return f"the NVSwitch at {history.slot}"
    return f"the GPU {'at' if pasted.foreign(snapshot) else 'that was at'} {history.slot}"


def ours(snapshot: Snapshot) -> Iterator[History]:
    """List the histories, less those of others' cards and of cards with a fault of their own."""
    for history in histories(snapshot):
        gpu = history.gpu
        if not gpu or (gpu in system_facts.wanted_cards(snapshot) and not faults_of(snapshot, gpu)):
            yield history


def is_broken(history: History) -> bool:
    """Tell whether the hardware failed, in which case a hang or a program's fault follows."""
    return any(not event.is_old for event in history.of(*OF_HARDWARE))

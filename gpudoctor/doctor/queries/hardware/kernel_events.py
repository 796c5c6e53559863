"""What the kernel's log says happened to each GPU, and whether that still holds."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpudoctor.doctor.queries.programs import pasted
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.messages import kernel
from gpudoctor.messages.catalogue import Message, Topic
from gpudoctor.model import kernel_lines
from gpudoctor.model.backends import Backend
from gpudoctor.model.device import Device
from gpudoctor.model.kernel_log import KernelLog, LogLine
from gpudoctor.model.snapshot import Snapshot

PIPE = "sudo dmesg | gpudoctor doctor --log -"
OLD_SECONDS = 24 * 3600
# A test on one card does not cross these links, so time alone does not clear them.
LASTING = ("fabric", "switch")
OF_HARDWARE: tuple[Topic, ...] = ("lost", "hardware", "fabric")
UNITS = (("day", 24 * 3600), ("hour", 3600), ("minute", 60))


class Event(NamedTuple):
    logged: LogLine
    message: Message | None  # None if no row knows it
    driver: str | None
    slot: str | None
    age: float | None  # at least this many seconds
    restarted: bool  # the machine or the driver has started anew since
    brought: bool  # it is in the log of --log

    @property
    def topic(self) -> Topic | None:
        return self.message.topic if self.message else None

    @property
    def is_old(self) -> bool:
        aged = (self.age or 0) >= OLD_SECONDS and self.topic not in LASTING
        return self.restarted or aged

    @property
    def when(self) -> str:
        """Say how often and how long ago, as the end of a clause."""
        parts = [f"{self.logged.count} times"] if self.logged.count > 1 else []
        last = "last " if parts else ""
        if self.restarted:
            parts.append(f"{last}before a restart")
        elif span := next((unit for unit in UNITS if (self.age or 0) >= 2 * unit[1]), None):
            parts.append(f"{last}{(self.age or 0) // span[1]:.0f} {span[0]}s ago")
        return f" ({', '.join(parts)})" if parts else ""


class History(NamedTuple):
    """The events of one card, or of a driver where its lines do not say which card."""

    slot: str | None
    gpu: Device | None  # None if it is gone, is another machine's, or is not named
    cards: list[Device]  # those of this machine that it may be about
    events: list[Event]

    def of(self, *topics: Topic | None) -> list[Event]:
        return [event for event in self.events if event.topic in topics]


def histories(snapshot: Snapshot) -> list[History]:
    """Group the events by card, and leave out those of other devices."""
    gpus = [] if pasted.foreign(snapshot) else [gpu for gpu in snapshot.gpus if not gpu.parent]
    by_slot = {system_facts.slot(gpu): gpu for gpu in gpus if gpu.pci_address}
    events = _events(snapshot)
    drivers = {slot: name for log, _ in _logs(snapshot) for slot, name in log.cards.items()}
    found: dict[str | None, History] = {}
    for event in events:
        if event.topic in ("restart", "version", "module-rejected"):
            continue
        for slot in _slots(snapshot, event, {*by_slot, *drivers}, gpus):
            vendor = kernel_lines.VENDORS.get(event.driver or "")
            gpu = by_slot.get(slot or "")
            kin = [card for card in gpus if vendor and card.vendor_id == vendor and not slot]
            history = History(slot, gpu, [gpu] if gpu else kin, [])
            found.setdefault(slot or event.driver, history).events.append(event)
    return list(found.values())


def history_of(snapshot: Snapshot, gpu: Device) -> History:
    own = (history for history in histories(snapshot) if history.gpu and history.gpu.id == gpu.id)
    return next(own, History(system_facts.slot(gpu), gpu, [gpu], []))


def works(snapshot: Snapshot, history: History, *backends: Backend) -> bool:
    """Tell whether its cards were seen to answer, and failed no trial."""

    def answers(gpu: Device) -> bool:
        parts = [part for part in snapshot.gpus if gpu.id in (part.id, part.parent)]
        listed = any(system_facts.listed(part, *backends) for part in parts)
        by_nvml = gpu.kernel_driver == "nvidia" and gpu.uuid and not backends
        return bool(listed or by_nvml) and not gpu.health.lost

    return bool(history.cards) and all(map(answers, history.cards)) and not fails(snapshot, history)


def fails(snapshot: Snapshot, history: History) -> bool:
    """Tell whether the card was tried, and computed through no backend."""
    ids = {gpu.id for gpu in history.cards}
    outcomes = {trial.outcome for trial in snapshot.trials if trial.device in ids}
    return bool(outcomes) and "ok" not in outcomes


def is_lost(snapshot: Snapshot, history: History) -> bool:
    """Tell whether the card fell off the bus, and has not been seen to answer since."""
    return any(not event.restarted for event in history.of("lost")) and not works(snapshot, history)


def start_failures(snapshot: Snapshot, history: History) -> list[Event]:
    """List what kept a card from starting, the most telling first. One that works has none."""
    gpu = history.gpu
    holder = gpu.kernel_driver if gpu else None

    def stands(event: Event) -> bool:
        backend = event.message.backend if event.message else None
        if event.restarted or (holder and event.driver not in (None, holder)):
            return False
        return not works(snapshot, history, *([backend] if backend else []))

    failures = [event for event in history.of("start-failed") if stands(event)]
    whole = any(event.message and not event.message.backend for event in failures)
    if whole or (gpu and not holder):
        failures = [event for event in history.of("start-failed", "start-reason") if stands(event)]
    return sorted(failures, key=_vagueness)


def start_reason(snapshot: Snapshot, gpu: Device) -> Message | None:
    """Find the row that says why the whole card did not start, and not only that it did not."""
    rows = (event.message for event in start_failures(snapshot, history_of(snapshot, gpu)))
    return next((row for row in rows if row and row.breadth < 2 and not row.backend), None)


def told(events: Iterable[Event]) -> list[str]:
    """Give a sentence for each meaning among these events."""
    latest = {event.message.meaning: event for event in events if event.message}
    return [f"The kernel logged {meaning}{event.when}." for meaning, event in latest.items()]


def unread(snapshot: Snapshot) -> Iterator[str]:
    """Say how to bring the log, where there is a card that it could speak of."""
    own = system_facts.system(snapshot).kernel
    cards = [gpu for gpu in snapshot.gpus if gpu.vendor_id in kernel_lines.VENDORS.values()]
    # Only a snapshot that has `bridges` was taken by a release that can read a piped log.
    if own.bridges is not None and own.log is None and cards and not _logs(snapshot):
        where = ", on the host" if snapshot.context.container else ""
        if not snapshot.context.wsl:
            yield f"the kernel's log (`{PIPE}` reads it{where})"


def _vagueness(event: Event) -> tuple[int, bool]:
    row = event.message
    return (row.breadth, bool(row.backend)) if row else (2, True)


def _logs(snapshot: Snapshot) -> list[tuple[KernelLog, bool]]:
    """List this machine's log and the one that the user brought, with True for the second."""
    own = system_facts.system(snapshot).kernel
    log = own.sifted
    if not log and own.log is not None:  # 0.1.0 kept only the texts
        log = KernelLog(lines=tuple(LogLine(line=line) for line in own.log))
    logs = [(log, False)] if log and not pasted.foreign(snapshot) else []
    brought = snapshot.pasted.kernel if snapshot.pasted else None
    return [*logs, (brought, True)] if brought else logs


def _events(snapshot: Snapshot) -> list[Event]:
    found: dict[str, Event] = {}
    for log, brought in _logs(snapshot):
        for event in _events_of(log, _silence(snapshot, log), brought):
            found[event.logged.line] = found.get(event.logged.line, event)._replace(brought=brought)
    return list(found.values())


def _events_of(log: KernelLog, silence: float, brought: bool) -> list[Event]:
    events: list[Event] = []
    for logged in log.lines:
        row = kernel.look_up(logged.line)
        if row and not row.topic:
            continue
        driver, slot = kernel_lines.driver_of(logged.line), kernel_lines.slot_of(logged.line)
        age = None if logged.age is None else logged.age + silence
        event = Event(logged, row, driver, slot, age, restarted=False, brought=brought)
        if event.topic == "restart":
            events = [
                earlier._replace(restarted=True) if _restarts(event, earlier) else earlier
                for earlier in events
            ]
        events.append(event)
    return events


def _restarts(restart: Event, earlier: Event) -> bool:
    if restart.slot and earlier.slot:
        return restart.slot == earlier.slot
    if restart.slot and earlier.message and earlier.message.backend:
        return False  # amdkfd gives up on a card before amdgpu says that it has started
    return restart.driver in (None, earlier.driver)


def _silence(snapshot: Snapshot, log: KernelLog) -> float:
    """Give the seconds since the log's last line, if its times fit this boot of this machine."""
    uptime = system_facts.system(snapshot).kernel.uptime
    if uptime is None or pasted.foreign(snapshot):
        return 0
    if log.end_date is not None and snapshot.date:
        since = snapshot.date.timestamp() - log.end_date
        return since if 0 <= since <= uptime else 0
    return 0 if log.end_uptime is None else max(uptime - log.end_uptime, 0)


def _slots(
    snapshot: Snapshot, event: Event, known: set[str], gpus: list[Device]
) -> Iterable[str | None]:
    """Find the cards that a line is about. A driver with one card need not name it."""
    if not event.slot:
        vendor = kernel_lines.VENDORS.get(event.driver or "")
        own = {system_facts.slot(gpu) for gpu in gpus if vendor and gpu.vendor_id == vendor}
        for log, _ in _logs(snapshot):
            own |= {slot for slot, driver in log.cards.items() if driver == event.driver}
        return own if len(own) == 1 and "" not in own else [None]
    if event.slot in known or event.driver in kernel_lines.VENDORS:
        return [event.slot]
    # The ports of a processor share a slot, so here the function counts.
    bridges = (system_facts.system(snapshot).kernel.bridges or {}) if gpus else {}
    return [
        card.rpartition(".")[0]
        for card, above in bridges.items()
        if any(port in event.logged.line and port.startswith(event.slot) for port in above)
    ]

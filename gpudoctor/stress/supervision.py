"""One card's two children, as the main process follows them."""

from contextlib import ExitStack
from queue import SimpleQueue

from gpudoctor.compute.sensors import DeviceIdentity
from gpudoctor.compute.trial import address_of, start_on_route
from gpudoctor.isolation.call import call
from gpudoctor.isolation.channel import Notes
from gpudoctor.isolation.runner import Child, Result
from gpudoctor.model.device import Device
from gpudoctor.model.sizes import format_size
from gpudoctor.model.stress import Verdict
from gpudoctor.model.value import convert_exactly
from gpudoctor.probes.host import Host
from gpudoctor.stress import calls
from gpudoctor.stress.choice import EMPTY_BYTES, NAME_IT, Choice, shares_memory
from gpudoctor.stress.history import History, alarm
from gpudoctor.stress.orders import Orders, Progress, Reading

SPARE_TURNS = 4  # a second's work, so that the worker never waits while we are watching
BLIND_SECONDS = 5
BUSY_PERCENT = 50  # a game or a container's hidden job; a desktop stays below it
COMPILING_FACTOR = 4  # of the timeout


class Supervised:
    """A card under test. Its clocks advance only in `poll`, so a suspend of ours is no hang."""

    def __init__(self, choice: Choice) -> None:
        self.choice = choice
        self.stopped: tuple[Verdict, str] | None = choice.refusal  # by us, or never started
        self.ending: Result | None = None  # of the worker
        self.progress: Progress | None = None
        self.history: History | None = None
        self.notes: list[str] = []
        self.worker: Child | None = None
        self.watcher: Child | None = None
        self.claim = ExitStack()
        self.readings = 0
        self.silence = self.blindness = 0.0  # seconds without a report, and without a temperature
        self._reports: SimpleQueue[Notes] = SimpleQueue()
        self._readings: SimpleQueue[Notes] = SimpleQueue()
        self._released = False

    @property
    def running(self) -> bool:
        return bool(self.worker and not self.stopped and not self.ending)

    @property
    def watched(self) -> bool:
        return bool(self.watcher and self.watcher.alive)

    def watch(self, host: Host, card: Device, stack: ExitStack) -> None:
        identity = DeviceIdentity(
            type=card.type,
            vendor_id=card.vendor_id,
            uuid=card.uuid,
            pci_address=card.pci_address,
            parent=card.parent,
        )
        work = call(calls.watch_card, host.root, identity)
        self.watcher = stack.enter_context(Child(work, host.env, on_note=self._readings.put))

    def start(self, host: Host, orders: Orders, stack: ExitStack) -> None:
        device, route = self.choice.device, self.choice.route
        assert route
        work = call(calls.stress_card, address_of(device, route), orders)
        env = {**host.env, "OPENBLAS_NUM_THREADS": "1"}  # eight workers would each take every core
        self.worker = start_on_route(work, route, env, stack, on_note=self._reports.put)
        self.progress, self.silence = Progress(), 0

    def release(self) -> None:
        """Let a prepared worker begin."""
        if self.worker and not self._released:
            self._released, self.silence = True, 0
            for _ in range(1 + SPARE_TURNS):
                self.worker.proceed()

    def stop(self, verdict: Verdict, reason: str) -> None:
        if self.worker:
            self.worker.kill()
        if verdict != "fail":  # or it would be the one free card, and get the next job
            self.claim.close()
        if not self.stopped or (verdict == "fail" and self.stopped[0] != "fail"):
            self.stopped = verdict, reason

    def poll(self, seconds: float, timeout: float) -> None:
        self.silence += seconds
        # A card that drops off silences both children, and that is for the timeout to judge.
        if self.silence < 1:
            self.blindness += seconds
        alive = self.worker and self.worker.alive
        self._take_readings()
        self._take_reports()
        if not (self.worker and self.progress and self.running):
            return
        waiting = self.progress.ready and not self._released
        patience = timeout * (COMPILING_FACTOR if self.progress.stage == "compiling" else 1)
        if not alive:
            self.ending = self.worker.result(timeout)
            self._take_reports()
        elif self.silence > patience and not waiting:
            self.ending = self.worker.result(0)
        elif self.blindness > BLIND_SECONDS and self._had_temperature:
            self.stop("not-tested", "its temperature could no longer be read, so it was stopped")

    @property
    def busy(self) -> bool:
        """Whether it shows other work before ours, and the user has not named it."""
        return not (self.stopped or self.choice.named) and bool(self._other_work)

    def refuse_if_unsafe(self) -> None:
        choice, hint = self.choice, NAME_IT.format(self.choice.number)
        blind = not self._had_temperature and choice.device.type != "software"
        if self.busy:
            self.stop("not-tested", f"{self._other_work}; {hint}")
        elif blind and not choice.named:
            self.stop("not-tested", f"its temperature cannot be read; {hint}")
        elif blind:
            self.notes.append("Its temperature cannot be read, so only the card guards its heat.")

    @property
    def _other_work(self) -> str | None:
        """A slice's neighbours load its card, and take nothing from it."""
        if not self.history or self.choice.device.parent:
            return None
        last = self.history.last
        if (load := last.health.load_percent or 0) > BUSY_PERCENT:
            return f"it is {load}% busy with other work"
        # No list of processes shows a job in another container.
        is_bare = last.display is False and not shares_memory(self.choice.device)
        if is_bare and (used := last.used_bytes or 0) >= EMPTY_BYTES:
            return f"another program holds {format_size(used)} of its memory"
        return None

    @property
    def _had_temperature(self) -> bool:
        return bool(self.history and self.history.first.temperatures)

    def _take_reports(self) -> None:
        while not self._reports.empty():
            note, self.silence = self._reports.get(), 0
            if "partial" in note:
                self.progress = convert_exactly(note["partial"], Progress)
                if self.worker and self._released:
                    self.worker.proceed()

    def _take_readings(self) -> None:
        while not self._readings.empty():
            if "facts" not in (note := self._readings.get()):
                continue
            reading = convert_exactly(note["facts"], Reading)
            self.readings += 1
            self.history = self.history or History(reading, reading)
            phase = (self.progress or Progress()).work.phase
            self.history.add(reading, phase if self.running else "done")
            if reading.temperatures:
                self.blindness = 0
            found = alarm(reading, shares_memory(self.choice.device))
            if found and (found[0] == "fail" or not self.ending):
                self.stop(*found)
            elif self.running and self._has_newcomer(self.history):
                self.stop("not-tested", "another process began to compute on it, so it was stopped")

    def _has_newcomer(self, history: History) -> bool:
        """One new process is ours. A desktop's come and go, and slices share their card's count."""
        before, now = history.first.health.process_count, history.last.health.process_count
        if self.choice.named or self.choice.device.parent or history.first.display is not False:
            return False
        return before is not None and now is not None and now > before + 1

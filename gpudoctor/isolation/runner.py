"""The parent's side: start a child, collect what it says, and end it."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Self

from gpudoctor.isolation import pipes
from gpudoctor.isolation.call import Call
from gpudoctor.isolation.channel import END_OF_OUTPUT, Notes
from gpudoctor.isolation.forking import Fork, can_fork
from gpudoctor.isolation.limits import record
from gpudoctor.isolation.process import Process, describe_ending

OUTPUT_KEPT_BYTES = 8192
# A process stuck inside the kernel driver ignores SIGKILL, so it is not waited for any longer.
REAP_SECONDS = 0.25
# On Windows, Ctrl-C does not interrupt a wait.
WAKE_SECONDS = 0.1


class Result(NamedTuple):
    """How a call ended. `notes` holds the latest value of each note."""

    outcome: Literal["ok", "absent", "failed", "crashed", "timed-out"]
    value: Any
    message: str | None
    notes: Notes
    output: str
    seconds: float


def _start(call: Call, env: Mapping[str, str], python: str | None) -> Process | Fork:
    if not python and can_fork(env):
        return Fork([call.target.partition(":")[0], *call.shared], env)
    return Process(call.label, env, python)


class Child:
    """A call running in a new process. Use it in a `with` block.

    With `stay`, a child whose call succeeded lives on, and `begin` gives it another: a driver that
    has listed its devices need not be loaded again to try them. A `python` that cannot be started
    raises OSError. The child takes these soft `limits` before its call, and dies with this process.
    """

    def __init__(
        self,
        call: Call,
        env: Mapping[str, str],
        *,
        python: str | None = None,
        limits: Mapping[str, int] | None = None,
        stay: bool = False,
        on_note: Callable[[Notes], None] | None = None,
    ) -> None:
        self._output = self._unfinished_line = b""
        self._silent = False  # its channel has closed
        self._killed: float | None = None
        self._limits = dict(limits or {})
        self._process = _start(call, env, python)
        self._output_complete = threading.Event()
        try:
            self.begin(call, stay=stay, on_note=on_note)
            pipes.follow(self._process.output, self._hear_output)
            pipes.follow(self._process.answers, self._hear_answers)
        except OSError:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        with contextlib.suppress(OSError):  # it never started, and nobody asked
            self._process.wait(self._grace())
        self._process.close()

    @property
    def idle(self) -> bool:
        """Whether it has answered and stayed, so that it can be given another call."""
        return self._result is not None and self._killed is None and self._process.wait(0) is None

    @property
    def alive(self) -> bool:
        """Whether its call is still going on."""
        return not self._ended.is_set() and self._process.wait(0) is None

    def begin(
        self, call: Call, *, stay: bool = False, on_note: Callable[[Notes], None] | None = None
    ) -> None:
        """Give an idle child its next call, and a fresh clock."""
        self._stay, self._on_note = stay, on_note
        self._notes: Notes = {}
        self._result: Result | None = None
        self._briefed, self._resting, self._ended = (threading.Event() for _ in range(3))
        self._started = self._finished = time.monotonic()
        order = {
            "target": call.target,
            "label": call.label,
            "arguments": call.arguments,
            "stay": stay,
            "then_import": call.then_import,
            "variables": self._process.variables,
            "limits": self._limits,
        }
        pipes.send(self._process.orders, json.dumps(order).encode() + b"\n", self._briefed)
        if self._silent:
            self._end()

    def wait_until_resting(self, timeout: float) -> None:
        """Return once the child waits for its turn or has ended; past `timeout`, end it."""
        if not self._wait(self._resting, timeout):
            self.result(timeout)

    def give_time(self, seconds: float) -> None:
        """Return once the child waits for its turn or has ended, or is this old."""
        self._wait(self._resting, seconds)

    def proceed(self) -> None:
        """Give a child that calls `channel.wait_for_turn` its turn, and a fresh clock."""
        self._briefed.wait(REAP_SECONDS)
        self._resting.clear()
        if self._ended.is_set():
            self._resting.set()
        self._started = time.monotonic()
        pipes.send(self._process.orders, b"\n", self._briefed)

    def result(self, timeout: float) -> Result:
        """Wait until `timeout` seconds after the start, then end the child unless it stays."""
        if not self._result:
            self._result = result = self._conclude(timeout)
            if result.outcome != "ok":
                record(result.message or "", result.output, result.outcome == "crashed")
        return self._result

    def close_if_ended(self) -> None:
        """Give back the files of a child that has ended, and keep its result."""
        if self._ended.is_set() and not self._stay:
            self.result(0)
            self.__exit__()

    def kill(self) -> None:
        """End the child and whatever its drivers started."""
        if self._killed is None:
            self._killed = time.monotonic()
            self._process.kill()

    def _conclude(self, timeout: float) -> Result:
        ended = self._wait(self._ended, timeout)
        died = ended and "outcome" not in self._notes
        # Its own exit status, before ours replaces it.
        ending = describe_ending(self._process.wait(1 if died else 0))
        if not self._stay or self._notes.get("outcome") != "ok" or "holds_cards" in self._notes:
            self.kill()
        if ended:
            self._ended.wait(max(REAP_SECONDS, self._left(timeout)))  # for its last notes
            self._output_complete.wait(REAP_SECONDS)
            self._output_complete.clear()
        notes = self._notes.copy()
        output = self._output.decode(errors="replace").strip()
        seconds = max(0, self._finished - self._started) if ended else timeout
        if "outcome" in notes:
            value = notes.pop("value", None)
            return Result(notes["outcome"], value, notes.get("message"), notes, output, seconds)
        step = f" in {notes['step']}" if "step" in notes else ""
        if ended:
            ending = notes.get("crash", ending)
            return Result("crashed", None, f"crashed{step} ({ending})", notes, output, seconds)
        message = f"timed out{step} after {timeout:g} s"
        return Result("timed-out", None, message, notes, output, seconds)

    def _wait(self, event: threading.Event, timeout: float) -> bool:
        """Whether `event` came or the child died. A driver's fork can hold the channel open."""
        while not event.is_set() and self._process.wait(0) is None:
            if (left := self._left(timeout)) <= 0:
                return False
            event.wait(min(left, WAKE_SECONDS))
        return True

    def _left(self, timeout: float) -> float:
        return self._started + timeout - time.monotonic()

    def _grace(self) -> float:
        """What is left of the time that a killed child gets to go."""
        assert self._killed is not None
        return max(0, self._killed + REAP_SECONDS - time.monotonic())

    def _hear_answers(self, chunk: bytes) -> None:
        *lines, self._unfinished_line = (self._unfinished_line + chunk).split(b"\n")
        for line in lines:
            if not self._ended.is_set():
                self._hear_note(line)
        if not chunk:
            self._silent = True
            self._end()

    def _hear_note(self, line: bytes) -> None:
        try:
            note = json.loads(line)
            self._notes.update(note)
        except (ValueError, TypeError):  # a driver wrote to a descriptor that is not its own
            self._end()
            return
        if self._on_note:
            # A display of progress that fails must not stop the reading of every child.
            with contextlib.suppress(Exception):
                self._on_note(note)
        if "waiting" in note:
            self._resting.set()
        if "outcome" in note:
            self._end()

    def _end(self) -> None:
        resting = self._resting  # the next call may begin as soon as this one has ended
        if not self._ended.is_set():
            self._finished = time.monotonic()
            self._ended.set()
        resting.set()

    def _hear_output(self, chunk: bytes) -> None:
        before, end, after = (self._output + chunk).partition(END_OF_OUTPUT)
        self._output = (before + after)[-OUTPUT_KEPT_BYTES:]
        if end or not chunk:
            self._output_complete.set()

"""Run a user's command once, as the shell would, and watch it."""

import contextlib
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from gpudoctor.isolation.process import WINDOWS_CRASHES
from gpudoctor.messages.listening import Listener
from gpudoctor.model.command import CommandRun
from gpudoctor.model.device import Device
from gpudoctor.model.errors import BadInput
from gpudoctor.probes.host import Host
from gpudoctor.watching import shell
from gpudoctor.watching.job import Job, cannot_run, send
from gpudoctor.watching.pace import Attention
from gpudoctor.watching.relay import Relay, destinations
from gpudoctor.watching.signals import Signals, handling
from gpudoctor.watching.watcher import Watcher

Output = Literal["stdout", "stderr", "hidden"]
WAKE_SECONDS = 0.2
TERMINAL_WAKE_SECONDS = 0.05  # the longest that a key waits, where it has to be passed on
# How long its other processes get to follow the command: helpers, or workers that save their state.
LINGER_SECONDS, INTERRUPTED_LINGER_SECONDS = 0.5, 5
KILL_SECONDS = 5  # a process stuck inside the kernel's driver ignores SIGKILL
TIDY_SECONDS = 0.1
KILLED = -9


def watch(
    argv: Sequence[str],
    host: Host,
    devices: Sequence[Device],
    *,
    output: Output,
    interactive: bool = True,
    timeout: float | None = None,
    attention: Attention = "usual",
    on_output: Callable[[bytes], None] | None = None,
) -> CommandRun:
    """Run a command with the host's environment and limits, and say what was seen.

    An interactive command has our input and terminal, and the signals that we get are its own.
    Any other has neither, and is killed if we are interrupted. `on_output` is given whole lines,
    from another thread. Raises BadInput if the command cannot start.
    """
    if not argv:
        raise BadInput("no command was given")
    host = host._replace(env=shell.without_our_locale(host.env))
    if not (file := shell.find(argv[0], host.env)):
        raise cannot_run(argv[0], shell.why_not_found(argv[0]))
    listener, listening, signals = Listener(), threading.Lock(), Signals()

    with Watcher(file, host, devices, attention) as watcher:

        def hear(lines: bytes) -> None:
            watcher.nudge()
            with listening:
                listener.feed(lines)
                if on_output:
                    on_output(lines)

        with _relays(output, hear) as relays, contextlib.ExitStack() as running:
            if interactive:
                running.enter_context(handling(dict.fromkeys(signals.numbers, signals.receive)))
            inlets = [relays[0].inlet, relays[-1].inlet]
            try:
                job = Job(
                    file, argv, host, inlets, interactive=interactive, witnessed=signals.numbers
                )
            finally:
                for relay in relays:
                    os.close(relay.inlet)
            running.callback(job.close)
            running.enter_context(handling(_terminal_handlers(job, relays)))
            watcher.follow(job)
            started = time.monotonic()
            job.begin()
            deadline = math.inf if timeout is None else started + timeout
            timed_out = _wait(job, signals, relays, deadline)
            code = KILLED if job.code is None else job.code
            seconds = job.seconds or time.monotonic() - started
            _linger(job, signals)
            watcher.stop()
        status = 128 - code if code < 0 else code
        killed_by_us = timed_out or signals.insisted
        with listening:
            transcript = listener.transcript()
        return CommandRun(
            argv=tuple(argv),
            status=status,
            signal=_signal_name(code),
            interrupted=signals.interrupted,
            timed_out=timed_out,
            killed_for_memory=None if killed_by_us else watcher.killed_for_memory(status),
            seconds=seconds,
            python=watcher.python(),
            usage=watcher.usage(seconds),
            transcript=transcript,
        )


@contextlib.contextmanager
def _relays(output: Output, hear: Callable[[bytes], None]) -> Iterator[list[Relay]]:
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32" and output != "hidden":
            from gpudoctor.watching.terminal import restored

            for descriptor in (0, 1, 2):
                stack.enter_context(restored(descriptor))
        relays = [Relay(stream, hear) for stream in destinations(output)]
        try:
            yield relays
        finally:
            for relay in relays:
                relay.finish(wait=sys.exception() is None)


def _terminal_handlers(job: Job, relays: list[Relay]) -> dict[int, Callable[[int], None]]:
    terminals = [relay.terminal for relay in relays if relay.terminal]

    def refresh(number: int) -> None:
        assert sys.platform != "win32"
        for terminal in terminals:
            if number == signal.SIGCONT:
                terminal.resume()
            if terminal.resize():  # it was told already, but may have read the old size
                send(signal.SIGWINCH, job.group())

    def suspend(number: int) -> None:
        """Stop, once a full-screen program has had time to give the screen back."""
        if any(terminal.is_changed for terminal in terminals):
            time.sleep(TIDY_SECONDS)
            for terminal in terminals:
                terminal.keep_in_step()
        handler = signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, handler)

    if sys.platform == "win32" or not terminals:
        return {}
    handlers: dict[int, Callable[[int], None]] = {signal.SIGWINCH: refresh, signal.SIGCONT: refresh}
    if signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL:
        handlers[signal.SIGTSTP] = suspend
    return handlers


def _wait(job: Job, signals: Signals, relays: list[Relay], deadline: float) -> bool:
    """Wait for the command's end, and say whether the deadline brought it."""
    terminals = [relay.terminal for relay in relays if relay.terminal]
    while job.code is None and not signals.insisted and time.monotonic() < deadline:
        job.wait(TERMINAL_WAKE_SECONDS if terminals else WAKE_SECONDS)
        signals.pass_on(job)
        for terminal in terminals:
            terminal.keep_in_step()
    if job.code is not None:
        return False
    job.kill()
    deadline = time.monotonic() + KILL_SECONDS
    while job.code is None and time.monotonic() < deadline:
        job.wait(WAKE_SECONDS)
    return not signals.insisted


def _linger(job: Job, signals: Signals) -> None:
    seconds = INTERRUPTED_LINGER_SECONDS if signals.interrupted else LINGER_SECONDS
    deadline = time.monotonic() + seconds
    while job.left_processes and time.monotonic() < deadline:
        signals.pass_on(job)
        if signals.insisted:
            job.kill()
        job.wait(WAKE_SECONDS)


def _signal_name(code: int) -> str | None:
    if code >= 0:
        return WINDOWS_CRASHES.get(code)
    return signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"

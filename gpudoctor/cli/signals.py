"""Ctrl-C, SIGTERM and SIGHUP: unwind, so that children end, then exit as a shell reports it."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

STOPPING = [n for n in signal.Signals if n.name in ("SIGINT", "SIGTERM", "SIGHUP")]
RESEND_SECONDS = 0.01
PATIENCE_SECONDS = 2


@contextmanager
def stoppable() -> Iterator[None]:
    """Exit with 128 plus the signal's number, wherever the signal lands.

    A handler's exception can surface anywhere, and imports often wrap it or drop it.
    """
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        # Once a KeyboardInterrupt has crossed `exec`, `python -m` dies of it, caught or not.
        sys.exit(128 + number)

    def resend(dropped: "sys.UnraisableHookArgs") -> None:
        """Send the signal again if it landed in a finaliser, whose exceptions Python drops."""
        if received and dropped.exc_type is SystemExit:
            threading.Timer(RESEND_SECONDS, signal.raise_signal, received[:1]).start()
        else:
            sys.__unraisablehook__(dropped)

    sys.unraisablehook = resend
    # A shell's background job is meant to ignore Ctrl-C.
    handled = [number for number in STOPPING if signal.getsignal(number) != signal.SIG_IGN]
    try:
        for number in handled:
            signal.signal(number, stop)
        yield
    finally:
        for number in handled:  # a resent signal may still be on its way
            signal.signal(number, signal.SIG_IGN if received else signal.SIG_DFL)
        if received:  # Python 3.11 makes it a RuntimeError if a class was being made
            sys.exit(128 + received[0])


@contextmanager
def deferred() -> Iterator[list[int]]:
    """Gather the signals for a block that looks for them, and obey the first when it has ended.

    A second Ctrl-C, or a wrapper that passes on the first, then cannot cut a report short. One
    that comes much later is obeyed at once.
    """
    received: list[int] = []
    times: list[float] = []
    handlers = {n: signal.getsignal(n) for n in STOPPING if signal.getsignal(n) != signal.SIG_IGN}

    def obey() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])

    def gather(number: int, _: object) -> None:
        received.append(number)
        times.append(time.monotonic())
        if times[-1] - times[0] > PATIENCE_SECONDS:
            obey()

    for number in handlers:
        signal.signal(number, gather)
    try:
        yield received
    finally:
        obey()

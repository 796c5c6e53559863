"""The program of every child: call the functions that the parent names, and answer.

It starts by file path and needs only Python 3.9's standard library, so it also runs under an
interpreter that has none of our packages.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterable

HERE = os.path.dirname(os.path.abspath(__file__))
PR_SET_PDEATHSIG, PR_SET_NAME, SIGKILL = 1, 15, 9


def expose_package() -> None:
    """Make `gpudoctor` importable without exposing the packages installed beside it."""
    sys.path[:] = [entry for entry in sys.path if entry not in (HERE, os.path.realpath(HERE))]
    package = type(sys)("gpudoctor")
    package.__path__ = [os.path.dirname(HERE)]
    sys.modules["gpudoctor"] = package


def open_channel(handle: int) -> int:
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        ctypes.windll.kernel32.SetErrorMode(0x8003)  # a crash must not wait on a dialog box
        # This folder, which holds no driver, takes the current one's place in the search.
        ctypes.windll.kernel32.SetDllDirectoryW(HERE)
        return msvcrt.open_osfhandle(handle, os.O_WRONLY | os.O_BINARY)
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crashing driver must leave no core file
    os.set_inheritable(handle, False)
    return handle


def die_with_parent() -> None:
    """A driver that hangs while it loads holds the GIL, so only the kernel can end us then."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, SIGKILL)


def take_name(label: str) -> None:
    """Forks share one command line, so only this shows in `top` which of them is stuck."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_NAME, label.encode())


def perform(target: str, arguments: dict[str, object]) -> None:
    """Call `module:function`, and leave its value or its failure as the last note."""
    import importlib

    from gpudoctor.isolation import channel

    module, _, name = target.partition(":")
    try:
        value = getattr(importlib.import_module(module), name)(**arguments)
        channel.note(outcome="ok", value=value)
    except channel.Absent as error:
        channel.note(outcome="absent", message=str(error))
    except channel.Failed as error:
        channel.note(outcome="failed", message=str(error), code=error.code)
    except Exception as error:
        if isinstance(error, OSError) and str(error).startswith("exception: "):
            # On Windows, ctypes catches a driver's crash and raises it.
            channel.note(crash=str(error).removeprefix("exception: "))
            os._exit(0)
        channel.note(outcome="failed", message=f"{type(error).__name__}: {error}")


def listen(parent: Iterable[bytes]) -> Callable[[], bytes]:
    """Read the parent's lines in a thread, and exit when they end. Returns what gives the next."""
    import _thread
    from queue import SimpleQueue

    orders: SimpleQueue[bytes] = SimpleQueue()

    def read() -> None:
        for line in parent:
            orders.put(line)
        os._exit(1)

    _thread.start_new_thread(read, ())
    return orders.get


def main() -> None:
    expose_package()

    import ctypes  # noqa: F401 (every fork needs it)
    import json

    from gpudoctor.isolation import channel

    forked = not sys.argv[1].isdecimal()
    if not forked:
        handle = int(sys.argv[1])
    else:
        import socket

        from gpudoctor.isolation.fork_server import serve

        handle = serve(socket.socket(fileno=os.dup(0)))
    die_with_parent()
    answers = open_channel(handle)
    # Drivers get an empty stdin: on Windows a pending read of the real one blocks DLL loading.
    parent, output = os.fdopen(os.dup(0), "rb"), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    order = json.loads(parent.readline())
    for name, value in order["variables"].items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if order["limits"]:
        from gpudoctor.isolation import limits

        limits.apply(order["limits"])
    # A fork needs no thread to notice the parent's death, since its server ends it then.
    channel.connect(answers, parent.readline if forked else listen(parent))
    while True:
        take_name(order["label"])
        perform(order["target"], order["arguments"])
        if not order["stay"]:
            os._exit(0)  # some drivers crash or hang in their exit handlers
        os.write(output, channel.END_OF_OUTPUT)
        if order["then_import"]:
            with contextlib.suppress(Exception):  # the next call meets the same error
                __import__(order["then_import"])
        order = json.loads(next(line for line in iter(channel.next_order, b"") if line.strip()))


if __name__ == "__main__":
    main()

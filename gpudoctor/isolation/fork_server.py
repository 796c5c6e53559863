"""On Linux, one child that loads no driver and forks the others.

Starting Python and importing the standard library takes longer than most probes do. The server
pays that once. It is the parent of its forks, so it ends them and reports how they ended.
"""

import contextlib
import gc
import importlib
import os
import selectors
import signal
import socket

# A request is the names of modules to import, with these descriptors.
ORDERS, OUTPUT, ANSWERS, LIFELINE = range(4)
# A fork is ended when its lifeline is shut. The server then sends one of these, and a number.
ENDED, NOT_STARTED = b"E", b"N"


def serve(requests: socket.socket) -> int:
    """Fork for each request. Returns only in a fork, with the descriptor for its answers."""
    lifelines: dict[int, socket.socket] = {}  # by process id
    deaths, alarm = socket.socketpair()
    alarm.setblocking(False)
    signal.set_wakeup_fd(alarm.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    selector = selectors.PollSelector()
    for source in (requests, deaths):
        selector.register(source, selectors.EVENT_READ)

    while True:
        for event, _ in selector.select():
            if event.data:
                selector.unregister(event.fileobj)
                _kill_family(event.data)
            elif event.fileobj is deaths:
                deaths.recv(4096)
            else:
                modules, descriptors, _, _ = socket.recv_fds(requests, 1024, LIFELINE + 1)
                if len(descriptors) <= LIFELINE:  # the parent is done, or has died
                    _leave(lifelines)
                lifeline = socket.socket(fileno=descriptors.pop())
                pid = _fork(modules.decode().split(), lifeline)
                if pid == 0:
                    for inherited in (requests, deaths, alarm, lifeline, *lifelines.values()):
                        inherited.close()
                    return _take_streams(descriptors)
                for descriptor in descriptors:
                    os.close(descriptor)
                if pid:
                    lifelines[pid] = lifeline
                    selector.register(lifeline, selectors.EVENT_READ, pid)
        for pid in [pid for pid in lifelines if _has_ended(pid)]:
            _kill_family(pid)  # until it is reaped, no other process can take its id
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            with contextlib.suppress(KeyError):
                selector.unregister(lifelines[pid])
            _report(lifelines.pop(pid), ENDED, status)


def _fork(modules: list[str], lifeline: socket.socket) -> int | None:
    for module in modules:
        with contextlib.suppress(Exception):  # the fork meets the same error, and reports it
            importlib.import_module(module)
    gc.freeze()  # or each fork's first collection would copy every page
    try:
        return os.fork()
    except OSError as error:
        _report(lifeline, NOT_STARTED, error.errno or 0)
        return None


def _take_streams(descriptors: list[int]) -> int:
    """Leave a fork as a new process would be: in a session of its own, on its own pipes."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    for given, standard in ((ORDERS, 0), (OUTPUT, 1), (OUTPUT, 2)):
        os.dup2(descriptors[given], standard)
    os.close(descriptors[ORDERS])
    os.close(descriptors[OUTPUT])
    return descriptors[ANSWERS]


def _has_ended(pid: int) -> bool:
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def _kill_family(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)  # it may not have its own group yet
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)


def _report(lifeline: socket.socket, kind: bytes, number: int) -> None:
    with lifeline, contextlib.suppress(OSError):
        lifeline.send(b"%s%d" % (kind, number))


def _leave(lifelines: dict[int, socket.socket]) -> None:
    for pid in lifelines:
        _kill_family(pid)
    os._exit(0)

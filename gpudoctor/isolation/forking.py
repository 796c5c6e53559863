"""The parent's side of the fork server: one for each way of starting Python, while it is used."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import IO

from gpudoctor.isolation.fork_server import NOT_STARTED
from gpudoctor.isolation.process import CHILD, SERVE, own_python

# The linker, the C library and Python read these once, so a change to one needs a new process.
READ_AT_START = re.compile(r"(LD|MALLOC|LC)_.*|PYTHON.*|LANG.*|GLIBC_TUNABLES|LOCPATH|GCONV_PATH")


class Server:
    def __init__(
        self, popen: "subprocess.Popen[bytes]", requests: socket.socket, env: Mapping[str, str]
    ) -> None:
        self.popen, self.requests, self.env = popen, requests, env
        self.users = 0


_servers: dict[object, Server] = {}
_lock = threading.Lock()


class Fork:
    """A child that a server forked. It has the methods of `process.Process`."""

    def __init__(self, modules: Sequence[str], env: Mapping[str, str]) -> None:
        command, env = _server_command(env)
        self._key = _key(env)
        self._status: int | None = None
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            server = _join(self._key, command, env)
            ours.callback(_release, self._key)

            def pipe(mode: str, buffering: int = 0) -> tuple[IO[bytes], int]:
                """Our end, open in this mode, and the fork's."""
                own, other = os.pipe()[:: 1 if mode == "rb" else -1]
                theirs.callback(os.close, other)
                return ours.enter_context(open(own, mode, buffering)), other

            (self.orders, orders), (self.output, output) = pipe("wb"), pipe("rb")
            self.answers, answers = pipe("rb", buffering=-1)
            self._lifeline, lifeline = socket.socketpair()
            ours.enter_context(self._lifeline)
            theirs.enter_context(lifeline)
            descriptors = [orders, output, answers, lifeline.fileno()]
            with contextlib.suppress(ConnectionError):  # it has died, as `wait` will show
                socket.send_fds(server.requests, [" ".join(modules).encode()], descriptors)
            ours.pop_all()
        self.variables: Mapping[str, str | None] = {
            name: env.get(name)
            for name in {*server.env, *env}
            if server.env.get(name) != env.get(name)
        }

    def wait(self, seconds: float) -> int | None:
        """Its exit status, if it ends in this time. Raises OSError if it could not be forked."""
        if self._status is None and self._lifeline.fileno() >= 0:
            self._lifeline.settimeout(seconds)
            try:
                report = self._lifeline.recv(64)
            except (TimeoutError, BlockingIOError):
                return None
            # With no report the server was killed, and the kernel has killed its forks.
            self._status = int(report[1:]) if report else -signal.SIGKILL
            if report.startswith(NOT_STARTED):
                reason = os.strerror(self._status)
                raise OSError(f"no process can be started ({reason}); see `ulimit -u`")
        return self._status

    def kill(self) -> None:
        """End it and whatever its drivers started."""
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        if self._lifeline.fileno() >= 0:
            self.orders.close()
            self._lifeline.close()
            _release(self._key)


def can_fork(env: Mapping[str, str]) -> bool:
    """Whether a fork is as good as a new process. A preloaded library may do anything at start."""
    return sys.platform == "linux" and not env.get("LD_PRELOAD")


@contextlib.contextmanager
def server_ready(env: Mapping[str, str]) -> Iterator[None]:
    """Start the server for this environment now, so that it gets ready while we import."""
    if not can_fork(env):
        yield
        return
    command, env = _server_command(env)
    _join(_key(env), command, env)
    try:
        yield
    finally:
        _release(_key(env))


def _server_command(env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    python, env = own_python(env)
    return [*python, CHILD, SERVE], env


def _key(env: Mapping[str, str]) -> object:
    return os.getpid(), frozenset(item for item in env.items() if READ_AT_START.fullmatch(item[0]))


def _join(key: object, command: list[str], env: Mapping[str, str]) -> Server:
    with _lock:
        if key not in _servers:
            _servers[key] = _start(command, env)
        elif (server := _servers[key]).popen.poll() is not None:  # as when memory ran out
            _servers[key] = _start(command, env)
            _servers[key].users = server.users
            server.requests.close()
        _servers[key].users += 1
        return _servers[key]


def _start(command: list[str], env: Mapping[str, str]) -> Server:
    """It is not waited for: requests queue up while it starts. Ctrl-C reaches only the parent."""
    requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        popen = subprocess.Popen(
            command,
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=env,
            start_new_session=True,
        )
    return Server(popen, requests, env)


def _release(key: object) -> None:
    with _lock:
        server = _servers[key]
        server.users -= 1
        if server.users:
            return
        del _servers[key]
    server.requests.close()
    server.popen.kill()  # its forks have been ended, and any that is left dies with it
    server.popen.wait()

"""Starting a command as a shell does: its file, its environment, and why it cannot start."""

import errno
import os
import re
import shlex
import shutil
import signal
import sys
from collections.abc import Mapping
from pathlib import Path

SHELLS = ("sh", "bash", "dash", "busybox")
COERCED_LOCALES = ("C.UTF-8", "C.utf8", "UTF-8")  # what Python puts in LC_CTYPE (PEP 538)


def starting_environment() -> dict[str, str]:
    """The environment that this process was given. Python's start-up adds LC_CTYPE, for one."""
    if sys.platform == "darwin":
        import psutil

        return psutil.Process().environ()
    try:
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:  # Windows, where Python adds nothing, or no /proc
        return dict(os.environ)
    pairs = (os.fsdecode(entry).partition("=") for entry in entries)
    return {name: value for name, equals, value in pairs if name and equals}


def without_our_locale(env: Mapping[str, str]) -> dict[str, str]:
    """Undo the change that Python's start-up made to LC_CTYPE, if `env` still has it."""
    locale = env.get("LC_CTYPE")
    if locale not in COERCED_LOCALES or locale != os.environ.get("LC_CTYPE"):
        return dict(env)
    restored = {**env, "LC_CTYPE": starting_environment().get("LC_CTYPE")}
    return {name: value for name, value in restored.items() if value is not None}


def signals_to_restore() -> list[int]:
    """The signals that we ignore only because Python does."""
    if sys.platform == "win32":
        return []
    return [int(n) for n in (signal.SIGPIPE, signal.SIGXFSZ) if not _shell_ignores(n)]


def _shell_ignores(number: int) -> bool:
    """Whether our parent is a shell that ignores this signal, and so handed that on to us.

    Python overwrites what we inherited without recording it. Other parents, Python among them,
    ignore SIGPIPE for their own sake and restore it for their children.
    """
    try:
        status = Path(f"/proc/{os.getppid()}/status").read_bytes()
        program = Path(f"/proc/{os.getppid()}/exe").readlink().name
    except OSError:
        return False
    ignored = re.search(rb"^SigIgn:\s*(\w+)", status, re.MULTILINE)
    return bool(program in SHELLS and ignored and int(ignored[1], 16) >> (number - 1) & 1)


def find(name: str, env: Mapping[str, str]) -> str | None:
    """The file that a command's first word means. It may be one that cannot be run."""
    path = os.pathsep.join(os.get_exec_path(env)) or os.curdir
    found = shutil.which(name, path=path) or shutil.which(name, os.F_OK, path)
    return found or (name if os.path.dirname(name) else None)


def is_text(file: str) -> bool:
    """Whether a shell would take a file that the kernel refuses for a script of its own."""
    return b"\0" not in _first_line(file)[:80]


def interpreter_line(file: str) -> list[str]:
    """The words after a script's `#!`. As for the kernel, a carriage return is part of a word."""
    line = _first_line(file)
    return re.findall(r"[^ \t\n]+", os.fsdecode(line[2:])) if line.startswith(b"#!") else []


def why_not_found(name: str) -> str:
    """Say what to type, where a first word that is on no PATH is a file of this folder."""
    if not os.path.isfile(name):
        return "command not found"
    meant = ["python", name] if name.endswith(".py") else [os.path.join(os.curdir, name)]
    return f"command not found; did you mean `-- {shlex.join(meant)}`?"


def why_not_started(file: str, code: int) -> str:
    """Explain exec's error, which says "no such file" of a missing interpreter too."""
    interpreter = next(iter(interpreter_line(file)), None)
    if os.path.isdir(file):
        return "it is a folder"
    if code == errno.EACCES and os.path.exists(file) and not os.access(file, os.X_OK):
        return "permission denied: it is not executable"
    if interpreter and interpreter.endswith("\r"):
        return f"bad interpreter {interpreter!r}: the script has Windows line endings"
    if interpreter and code in (errno.ENOENT, errno.EACCES, errno.ENOTDIR, errno.ELOOP):
        return f"bad interpreter {interpreter!r}: {os.strerror(code).lower()}"
    if code == errno.ENOENT and os.path.exists(file):
        return "the dynamic linker that it was built for is not on this system"
    if code == errno.ENOEXEC:
        return "it is not a program for this system or processor"
    return os.strerror(code).lower()


def _first_line(file: str) -> bytes:
    if not os.path.isfile(file):  # opening a named pipe would wait for ever
        return b""
    try:
        with open(file, "rb") as program:
            return program.readline(256)
    except OSError:
        return b""

"""Run a command under the pin. Only the command line does this: it ends the calling process."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import NoReturn

from gpudoctor.model.errors import Error
from gpudoctor.watching.shell import find, is_text, signals_to_restore, why_not_found


class CannotRun(Error):
    """It exits as a shell would."""

    kind = "cannot-run"
    exit_status = 126


class NotFound(CannotRun):
    exit_status = 127


def become(command: list[str], env: Mapping[str, str]) -> NoReturn:
    """Replace this process, so that the command's signals and exit status are its own."""
    try:
        if sys.platform == "win32":  # there is no exec; the console sends Ctrl-C to both
            signal.signal(signal.SIGINT, lambda *_: None)
            sys.exit(subprocess.call(command, env=env))
        for number in signals_to_restore():
            signal.signal(number, signal.SIG_DFL)
        _execute(command, env)
    except OSError as error:
        kind = NotFound if isinstance(error, FileNotFoundError) else CannotRun
        why = error.strerror
        if kind is NotFound and not find(command[0], env):
            why = why_not_found(command[0])
        raise kind(f"cannot run {command[0]!r}: {why}") from None


def _execute(command: list[str], env: Mapping[str, str]) -> NoReturn:
    """Start a command as a shell does, which takes a text file with no `#!` for its own script."""
    file = shutil.which(command[0]) or command[0]
    try:
        os.execvpe(file, command, env)
    except OSError as error:
        if error.errno != errno.ENOEXEC or not is_text(file):
            raise
        os.execve("/bin/sh", ["sh", "--", file, *command[1:]], env)

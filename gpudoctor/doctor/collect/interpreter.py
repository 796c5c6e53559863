"""Which Python is the user's. gpudoctor is often installed apart from it."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gpudoctor.doctor.collect import command_python, project_python
from gpudoctor.doctor.collect.environments import (
    PLACES_IN_ENVIRONMENT,
    environment_of,
    holds_only_gpudoctor,
    python_in,
)
from gpudoctor.model.errors import BadInput
from gpudoctor.model.python import ChosenPython
from gpudoctor.probes.host import Host

NAMES = ("python", "python3")
COMMANDS, ACTIVE = "the command's", "the active environment"
PROJECT, ON_PATH = "the project's", "the first on PATH"


def choose(
    host: Host,
    given: str | None,
    *,
    seen: str | None,
    argv: Sequence[str] = (),
    may_use_project: bool,
) -> ChosenPython | None:
    """Choose the interpreter to examine: --python, the command's, the active one, the project's.

    `seen` is the one that the command or process was seen to run. Links are not followed: a
    virtual environment is known by the link's own place.
    """
    if given is not None:
        return ChosenPython(path=_named(host, given), source="--python")
    if python := seen or command_python.find(host, argv):
        return ChosenPython(path=python, source=COMMANDS, passed_over=_unused(host, python))
    passed_over: dict[str, str] = {}
    for python, source in _candidates(host):
        if reason := _objection(python, source, may_use_project):
            folder = str(environment_of(python) or python)
            passed_over.setdefault(folder, f"{folder} was not examined: {reason}.")
        else:
            return ChosenPython(path=python, source=source, passed_over=tuple(passed_over.values()))
    return None


def _unused(host: Host, python: str) -> tuple[str, ...]:
    """Name the project's environment, if the command took another Python from PATH."""
    if os.path.dirname(python) not in host.env.get("PATH", "").split(os.pathsep):
        return ()
    with suppress(FileNotFoundError):  # the current folder was deleted
        found = map(environment_of, project_python.pythons(host, Path.cwd()))
        folders = [folder for folder in found if folder]
        used = environment_of(python)
        if folders and not (used and any(map(used.samefile, folders))):
            return (f"The command did not use the project's environment, {folders[0]}.",)
    return ()


def _named(host: Host, given: str) -> str:
    """Find the interpreter that --python names by path, name or folder."""
    path = os.path.expanduser(given)
    search_path = host.env.get("PATH", "")
    found = python_in(path) if os.path.isdir(path) else shutil.which(path, path=search_path)
    if not found:
        raise BadInput(f"--python: {_why_not(path)}")
    _require_python(host, found)
    return os.path.abspath(found)


def _candidates(host: Host) -> Iterator[tuple[str, str]]:
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if (folder := host.env.get(variable)) and (python := python_in(folder)):
            yield python, ACTIVE
    # An image often activates its environment by PATH alone.
    for python in _on_path(host):
        if not environment_of(python):
            break
        yield python, ACTIVE
    with suppress(FileNotFoundError):  # the current folder was deleted
        yield from ((python, PROJECT) for python in project_python.pythons(host, Path.cwd()))
    yield from ((python, ON_PATH) for python in _on_path(host))


def _objection(python: str, source: str, may_use_project: bool) -> str | None:
    if source == PROJECT and not may_use_project:
        return "that takes --for PROGRAM without --passive, or --python"
    if source == PROJECT and (unsafe := project_python.why_unsafe(python)):
        return unsafe
    return "it holds only gpudoctor" if holds_only_gpudoctor(python) else None


def _on_path(host: Host) -> Iterator[str]:
    """Yield each Python on PATH. A relative entry would take whatever this folder holds."""
    ending = ".exe" if os.name == "nt" else ""
    for folder in filter(os.path.isabs, host.env.get("PATH", "").split(os.pathsep)):
        found = (shutil.which(os.path.join(folder, name + ending)) for name in NAMES)
        if python := next(filter(None, found), None):
            yield python


def _why_not(path: str) -> str:
    for link in (path, *(os.path.join(path, name) for name in PLACES_IN_ENVIRONMENT)):
        if os.path.islink(link) and not os.path.exists(link):  # its base Python was upgraded away
            return f"{link} links to {os.path.realpath(link)}, which is gone"
    if os.path.isfile(path):
        return f"{path} is not executable, or not on PATH"
    return f"{path!r} is neither an interpreter nor an environment"


def _require_python(host: Host, path: str) -> None:
    command = [path, "-S", "-E", "-c", "import sys; print(sys.version_info >= (3, 9))"]
    try:
        done = subprocess.run(
            command, env=host.env, stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BadInput(f"--python: cannot run {path}: {error}") from None
    if done.returncode and (stderr := done.stderr.decode(errors="replace").strip()):
        raise BadInput(f"--python: {path} does not start as Python: {stderr.splitlines()[0][:300]}")
    if done.stdout.split()[-1:] != [b"True"]:
        raise BadInput(f"--python: {path} is not Python 3.9 or later")

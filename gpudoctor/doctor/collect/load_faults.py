"""After a failure in which a library would not load, have a child read the files concerned."""

import os
import re
import shutil
from collections.abc import Iterator

import msgspec

from gpudoctor.discovery.probing import start_probe
from gpudoctor.doctor.collect.interpreter import COMMANDS
from gpudoctor.doctor.queries.frameworks import extensions
from gpudoctor.doctor.queries.programs.failures import COMMAND, LOG, Failure, failures
from gpudoctor.doctor.queries.system import systems
from gpudoctor.model.probe import framework_probe
from gpudoctor.model.python import LoadFault, LoadFaults
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.probes.host import Host
from gpudoctor.probes.registry import ProbeSpec
from gpudoctor.programs.table import FRAMEWORKS

# glibc's three refusals, and cuDNN's own for the libraries that it opens.
REFUSALS = (
    r"(?P<file>\.{0,2}/[^:]+): undefined symbol: (?P<symbol>\w+)"
    r"(?:, version (?P<version>[\w.]+))?",
    r"(?P<provider>\.{0,2}/[^:]+): version [`'](?P<version>[\w.]+)' not found "
    r"\(required by (?P<file>.+)\)",
    r"(?P<library>lib[\w.+-]+): cannot open shared object file",
    r"Unable to load any of \{(?:[^}]*, )?(?P<library>lib\w+\.so\.\d+), ",
    r"Library (?P<library>lib[\w.]+) is not found or cannot be loaded",
)
# Windows' own words are in the user's language, so only Python's, torch's and dyld's are read.
DESKTOP_REFUSALS = (
    r"DLL load failed while importing (?P<module>\w+)",
    r"(?:Error loading \"|Could not find module '|when trying to load \")"
    r"(?P<file>[A-Za-z]:[^\"]+?)['\"] ?(?:\(?or one|$)",
    r"dlopen\((?P<file>/[^,]+), \w+\)",
    r"Referenced from: (?:<[\w -]+> )?(?P<file>/\S+)",
)
# STATUS_DLL_NOT_FOUND, _ENTRYPOINT_NOT_FOUND and _INVALID_IMAGE_FORMAT, which print nothing.
NEVER_STARTED = (0xC0000135, 0xC0000139, 0xC000007B)


def trace(host: Host, snapshot: Snapshot, timeout: float) -> tuple[LoadFault, ...]:
    on_linux = snapshot.platform == "linux"
    refusals = list((_refusals if on_linux else desktop_refusals)(host, snapshot))
    if not refusals:
        return ()
    module, arguments = "python.linking", dict[str, object](refusals=refusals)
    if not on_linux:
        module = "python.desktop_linking"
        arguments |= {"system": snapshot.platform, "macos": systems.version(snapshot)}
    spec = ProbeSpec(framework_probe("linking"), module, arguments=lambda: arguments)
    with start_probe(spec, host, snapshot.python) as child:
        answer = child.result(timeout).value
    # Without an answer each failure is still reported, in the loader's own words.
    return msgspec.convert(answer["facts"], LoadFaults).faults if answer else ()


def _refusals(host: Host, snapshot: Snapshot) -> Iterator[dict[str, object]]:
    for failure in failures(snapshot):
        # A log may be older than these files, or another machine's.
        parts = _parts(snapshot, failure) if failure.id != LOG else None
        if parts:
            suspects, opener = _suspects(host, snapshot, failure, parts.get("library"))
            yield {
                **parts,
                **{
                    key: os.path.abspath(parts[key]) for key in ("file", "provider") if key in parts
                },
                "failure": failure.id,
                "suspects": list(map(os.path.abspath, suspects)),
                "opener": opener,
                "in_python": _is_python(snapshot, failure),
            }


def desktop_refusals(host: Host, snapshot: Snapshot) -> Iterator[dict[str, object]]:
    run = snapshot.watched
    for failure in failures(snapshot):
        parts = _parts(snapshot, failure, DESKTOP_REFUSALS) if failure.id != LOG else None
        in_python = _is_python(snapshot, failure)
        status = (run.status or 0) & 0xFFFFFFFF if run and failure.id == COMMAND else 0
        if run and status in NEVER_STARTED:
            program = shutil.which(run.argv[0], path=host.env.get("PATH", ""))
            parts, in_python = {"file": os.path.abspath(program)} if program else None, False
        if parts:
            step = extensions.step_of(snapshot, failure.id)
            lines = (
                *failure.transcript.tail,
                failure.transcript.error,
                step.reason if step else "",
            )
            words = "\n".join([*filter(None, lines), f"{status:x}"]).replace("\\", "/")
            yield {**parts, "failure": failure.id, "words": words, "in_python": in_python}


def _is_python(snapshot: Snapshot, failure: Failure) -> bool:
    if step := extensions.step_of(snapshot, failure.id):
        return step.program in FRAMEWORKS or step.name.startswith("import ")
    choice = snapshot.python_choice
    return bool(snapshot.watched and snapshot.watched.python) or bool(
        choice and choice.source == COMMANDS
    )


def _parts(
    snapshot: Snapshot, failure: Failure, patterns: tuple[str, ...] = REFUSALS
) -> dict[str, str] | None:
    step, transcript = extensions.step_of(snapshot, failure.id), failure.transcript
    lines = [step.reason if step else None, transcript.error]
    lines += [heard.line for heard in transcript.causes if heard.fatal or not transcript.error]
    found = (re.search(pattern, line) for line in filter(None, lines) for pattern in patterns)
    return next((match.groupdict() for match in found if match), None)


def _suspects(
    host: Host, snapshot: Snapshot, failure: Failure, library: str | None
) -> tuple[list[str], str | None]:
    """List the files that may link a library, and name the one that opens it late, if any."""
    step, run = extensions.step_of(snapshot, failure.id), snapshot.watched
    if step and (file := step.facts.get("file")):
        return [file], file
    files = [file for found in extensions.installed(snapshot) for file in found.files]
    suspects = list(step.libraries) if step else []
    if run and failure.id == COMMAND:
        program = shutil.which(run.argv[0], path=host.env.get("PATH", ""))
        suspects += [*filter(None, [program]), *run.usage.libraries]
    if failure.id == COMMAND:  # its traceback may name the package that it was importing
        tail = "\n".join(failure.transcript.tail)
        found = extensions.installed(snapshot)
        named = (package for package in found if f"/{package.module}/" in tail)
        suspects += [file.path for package in named for file in package.files]
    openers = (file.path for file in files if library in file.late and failure.id == COMMAND)
    return suspects, next(openers, None)

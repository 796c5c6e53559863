"""How the user's command ended, and where it ran."""

import re
from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.queries.drivers import route_status
from gpudoctor.doctor.queries.frameworks.frameworks import installed
from gpudoctor.doctor.queries.programs.commands import ending
from gpudoctor.doctor.queries.programs.failures import COMMAND, has_failed, ran_on_cpu
from gpudoctor.doctor.queries.words import listing, names
from gpudoctor.model.command import CommandRun
from gpudoctor.model.finding import Finding, Fix, Scope
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.programs.command_line import title
from gpudoctor.programs.table import PROGRAMS

RERUN = "--rerun would run it again with other settings, to find one that it works under."
NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '(\w+)'$")


@check(
    "command-killed-for-memory",
    "framework",
    "The command was killed because the machine or its cgroup ran out of memory.",
    role="independent",
)
def command_killed_for_memory(snapshot: Snapshot) -> Iterator[Finding]:
    run = snapshot.watched
    if run and run.killed_for_memory and run.status:
        yield Finding(
            severity="error",
            summary=f"{title(run.argv)} ran out of the machine's memory, not the GPU's",
            evidence=(f"It, or a child of it, was killed by {run.killed_for_memory}.",),
            fix=Fix(
                text="Load less at once or with fewer workers, or give the job or the container "
                "more memory."
            ),
            explains=(COMMAND,),
        )


@check(
    "command-has-own-error",
    "framework",
    "The command failed for a reason that has nothing to do with the GPU.",
    fallback=True,
)
def command_has_own_error(snapshot: Snapshot) -> Iterator[Finding]:
    run = snapshot.watched
    if run and has_failed(run) and run.transcript.ordinary:
        yield _lacks_module(snapshot, run) or Finding(
            severity="error",
            summary=f"{title(run.argv)} failed for a reason that has nothing to do with the GPU",
            evidence=_last_words(run),
            explains=(COMMAND,),
        )


@check("command-failed", "framework", "The command failed, and no cause was found.", fallback=True)
def command_failed(snapshot: Snapshot) -> Iterator[Finding]:
    run = snapshot.watched
    if run and has_failed(run) and not run.transcript.ordinary:
        searched = any(search.failure == COMMAND for search in snapshot.searches)
        yield _lacks_module(snapshot, run) or Finding(
            severity="error",
            summary=f"{title(run.argv)} {ending(run)}, for no known reason",
            evidence=_last_words(run),
            fix=Fix() if searched else Fix(next=RERUN),
            explains=(COMMAND,),
        )


@check(
    "command-ran-on-cpu",
    "framework",
    "The command used no GPU, though the machine has one.",
    role="symptom",
    fallback=True,
)
def command_ran_on_cpu(snapshot: Snapshot) -> Iterator[Finding]:
    run = snapshot.watched
    if not run or not ran_on_cpu(snapshot):
        return
    working = [gpu for gpu in snapshot.gpus if route_status.works(snapshot, gpu)]
    reason, fix = _why_on_cpu(snapshot, run)
    yield Finding(
        severity="warning",
        summary=f"{title(run.argv)} ran on the CPU"
        + (f", though {names(working)} {'work' if working[1:] else 'works'}" if working else ""),
        evidence=(reason,),
        fix=fix,
        scope=_blocked_routes(snapshot),
        explains=(COMMAND,),
    )


def _lacks_module(snapshot: Snapshot, run: CommandRun) -> Finding | None:
    """Say that a module is missing. Most often the command ran outside its environment."""
    if not (missing := NO_MODULE.search(run.transcript.telling_line or "")):
        return None
    choice = snapshot.python_choice
    unused = choice.passed_over if choice and choice.source == "the command's" else ()
    if unused:
        fix = "Run it in that environment: activate it, or in a uv project put `uv run` in front."
    else:
        fix = f"Install the package that has {missing[1]}, or run it in the environment that does."
    return Finding(
        severity="error",
        summary=f"{title(run.argv)} failed because its Python has no module {missing[1]}",
        evidence=(*_last_words(run), *unused),
        fix=Fix(text=fix),
        explains=(COMMAND,),
    )


def _blocked_routes(snapshot: Snapshot) -> Scope | None:
    """Give the program's routes if it had no way to a GPU. Otherwise their faults are no cause."""
    if not (program := PROGRAMS.get(snapshot.goal.program or "")):
        return None
    backends = tuple(backend for backend in program.backends if backend != "cpu")
    reached = any(route_status.works(snapshot, gpu, *backends) for gpu in snapshot.gpus)
    fails = any(framework.fails for framework in installed(snapshot))
    return Scope(backends=backends) if fails or not reached else None


def _why_on_cpu(snapshot: Snapshot, run: CommandRun) -> tuple[str, Fix]:
    if run.usage.software:
        return (
            f"It computed through {listing(run.usage.software)}, a driver that runs on the CPU.",
            Fix(text="Have it choose the GPU, or start it with `gpudoctor select -- COMMAND`."),
        )
    if framework := _framework_works(snapshot):
        return (
            f"{framework} computes on the GPU in the same Python, so the program never chose it.",
            Fix(
                text="Have the program put its model and data on the GPU. Look in its code and its "
                "flags for the choice of device, and for VISIBLE_DEVICES."
            ),
        )
    if not run.usage.libraries:
        return (
            "It loaded no GPU library, so it has no GPU code or never reached it.",
            Fix(text="Use a build with GPU support, or the flag that turns that on."),
        )
    return "It loaded GPU libraries, and opened no context on a GPU.", Fix(next=RERUN)


def _framework_works(snapshot: Snapshot) -> str | None:
    working = (framework for framework in installed(snapshot) if framework.works)
    return next(map(str, working), None)


def _last_words(run: CommandRun) -> tuple[str, ...]:
    if line := run.transcript.telling_line:
        return (f"It said: {line}",)
    return tuple(f"Its last line was: {line}" for line in run.transcript.tail[-1:])

"""The executable that --for or the command names, and what became of its steps."""

from typing import Final

from gpudoctor.doctor.queries.drivers import route_status
from gpudoctor.doctor.queries.programs import failures
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.model.device import Device
from gpudoctor.model.exercise import Step
from gpudoctor.model.process import Process
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.tool import Tool
from gpudoctor.programs.executable import NativeProgram
from gpudoctor.programs.table import PROGRAMS, program_of

DEVICES: Final = "list of devices"
COMPILATION: Final = "compilation"
KERNEL: Final = "kernel"


def entry(snapshot: Snapshot) -> NativeProgram | None:
    program = PROGRAMS.get(snapshot.goal.program or "")
    return program.native if program else None


def of_kind(snapshot: Snapshot, *kinds: str) -> Tool | None:
    """Give the goal's executable, if it is of one of these kinds and its build was read."""
    native, tool = entry(snapshot), snapshot.facts(Tool)
    read = native and native.kind in kinds and tool and tool.path and not tool.unread
    return tool if read else None


def own_command(snapshot: Snapshot) -> tuple[str, ...]:
    """Give the user's command, if that starts the goal's program itself."""
    argv = snapshot.watched.argv if snapshot.watched else ()
    return argv if argv and program_of(argv[:1]) == snapshot.goal.program else ()


def own_process(snapshot: Snapshot) -> Process | None:
    """Give the process that was examined, if it runs the goal's program."""
    process, name = snapshot.process, snapshot.goal.program
    if not process or not process.executable:
        return None
    return process if name in (process.server, program_of([process.executable])) else None


def was_examined(snapshot: Snapshot) -> bool:
    """Tell whether the executable was read or run, or was found not to be installed."""
    tool = snapshot.facts(Tool)
    if not tool or not entry(snapshot):
        return False
    return not tool.unread or any(step.outcome != "not-tested" for step in steps(snapshot))


def why_unread(snapshot: Snapshot) -> str | None:
    tool = snapshot.facts(Tool)
    return tool.unread if tool else None


def used_a_gpu(snapshot: Snapshot) -> bool:
    """Tell whether the program was seen on a GPU, which outweighs all that its files suggest."""
    process, run = own_process(snapshot), snapshot.watched
    if process and (process.usage.used_gpu or (process.log and process.log.gpus)):
        return True
    return bool(run and own_command(snapshot) and not run.status and run.usage.used_gpu)


def steps(snapshot: Snapshot) -> list[Step]:
    return [step for step in snapshot.steps if step.program == snapshot.goal.program]


def step(snapshot: Snapshot, name: str) -> Step | None:
    return next((step for step in steps(snapshot) if step.name == name), None)


def passed(snapshot: Snapshot, name: str) -> bool:
    return any(step.name == name and step.outcome == "passed" for step in steps(snapshot))


def failed(snapshot: Snapshot, *names: str) -> tuple[str, ...]:
    """Give the ids of those of these steps that failed."""
    return tuple(s.id for s in steps(snapshot) if s.name in names and s.outcome == "failed")


def left_on_cpu(snapshot: Snapshot) -> tuple[str, ...]:
    """Give the ids of the user's runs of the program that did their work without a GPU."""
    run, process = snapshot.watched, own_process(snapshot)
    on_cpu = run and own_command(snapshot) and run.usage.used_gpu is not True
    well = run and (not run.status or run.interrupted)
    return (
        *([failures.COMMAND] if on_cpu and well else []),
        *([failures.PROCESS] if process else []),
    )


def failed_command(snapshot: Snapshot) -> tuple[str, ...]:
    """Give the id of the user's run of the program, if that failed."""
    run = snapshot.watched
    return (failures.COMMAND,) if run and run.status and own_command(snapshot) else ()


def gpus(snapshot: Snapshot) -> list[Device]:
    """List the GPUs that the program should use. One in a processor counts only if it is alone."""
    wanted = [gpu for gpu in route_status.expected(snapshot) if snapshot.goal.covers(gpu.id)]
    return [gpu for gpu in wanted if not system_facts.built_in(gpu)] or wanted

"""What the user asks `doctor`, and the first look at the program that they bring."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from gpudoctor.discovery.discover import snapshot_of
from gpudoctor.discovery.probing import DEFAULT_TIMEOUT, Probing
from gpudoctor.doctor.collect import process
from gpudoctor.doctor.collect.search.programs import Rerun
from gpudoctor.model.command import CommandRun
from gpudoctor.model.errors import BadInput
from gpudoctor.model.lookup import find_devices
from gpudoctor.model.process import Process
from gpudoctor.model.snapshot import Goal, Snapshot
from gpudoctor.model.transcript import Transcript
from gpudoctor.probes.host import Host
from gpudoctor.probes.registry import DISCOVERY_PROBES
from gpudoctor.programs.places import parse_program_or_place
from gpudoctor.programs.recognition import recognised

if TYPE_CHECKING:
    from gpudoctor.watching.command import Output


class Question(NamedTuple):
    goal: Goal
    python: str | None = None  # --python
    passive: bool = False
    timeout: float = DEFAULT_TIMEOUT
    rerun: Rerun | None = None
    watched: CommandRun | None = None
    process: Process | None = None
    pasted: Transcript | None = None


def goal_of(program: str | None, gpu_count: int | None, devices: Iterable[str] = ()) -> Goal:
    """Read --for, --expect-gpus and --device."""
    if gpu_count is not None and gpu_count < 0:
        raise BadInput(f"cannot expect {gpu_count} GPUs")
    return Goal(
        program=None if program is None else parse_program_or_place(program),
        gpu_count=gpu_count,
        devices=tuple(devices) or None,
    )


def with_goal(snapshot: Snapshot, goal: Goal) -> Snapshot:
    """The snapshot with this goal, whose devices are then named by their ids."""
    found = (find_devices(snapshot.devices, text) for text in goal.devices or ())
    ids = dict.fromkeys(
        device.id for devices in found for device in devices if device.type != "cpu"
    )
    if goal.devices and not ids:
        raise BadInput("--device names only the CPU, which doctor does not test")
    slices = [gpu.id for gpu in snapshot.gpus if gpu.parent in ids and gpu.id not in ids]
    return replace(snapshot, goal=replace(goal, devices=(*ids, *slices) or None))


def with_command(question: Question, host: Host, argv: Sequence[str], output: "Output") -> Question:
    """Run the user's command, and ask about the program that it turns out to be."""
    from gpudoctor.watching.command import watch

    machine = _listing(host, question)
    run = watch(argv, host, machine.devices, output=output)
    question = question._replace(watched=run)
    failed = run.status and not run.interrupted
    if failed:
        worth_trying = bool(machine.gpus) or not run.transcript.ordinary
    else:  # a run that did its work on a GPU is better evidence than any exercise
        worth_trying = bool(machine.gpus) and not run.usage.used_gpu
    program = recognised(argv, run.usage.libraries, run.transcript.tail if failed else ())
    return _about(question, program) if worth_trying else question


def with_process(question: Question, host: Host, pid: int) -> Question:
    """Read a running process, and ask about its program if that has no GPU."""
    machine = _listing(host, question)
    found = process.read(host, pid, machine.devices, question.timeout)
    question = question._replace(process=found)
    if found.server or (machine.gpus and not found.usage.used_gpu):
        return _about(question, found.server or recognised(found.argv, found.usage.libraries, ()))
    return question


def _listing(host: Host, question: Question) -> Snapshot:
    """List the devices, with no context and no child left over, and refuse a wrong --device."""
    specs = [spec for spec in DISCOVERY_PROBES if spec.module != "gpu.webgpu"]
    with Probing(host, stay=False) as probing:
        return with_goal(snapshot_of(host, probing.collect(question.timeout, specs)), question.goal)


def _about(question: Question, program: str | None) -> Question:
    if question.goal.program or not program:
        return question
    return question._replace(goal=replace(question.goal, program=program, inferred=True))

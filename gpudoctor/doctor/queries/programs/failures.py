"""What went wrong for the user's program: its run, its log, or a step tried on its behalf."""

import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from typing import Final, NamedTuple

from msgspec.structs import replace

from gpudoctor.doctor.queries.programs import processes
from gpudoctor.model.command import CommandRun
from gpudoctor.model.finding import Severity
from gpudoctor.model.python import LoadFault
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.transcript import Transcript
from gpudoctor.programs.command_line import title
from gpudoctor.programs.table import leaves_gpu_to_others

COMMAND: Final = "command"
LOG: Final = "log"
PROCESS: Final = "process"
SHARE_IN_COMMON = 0.8  # of the shorter line; a framework wraps an error in words of its own
LEAST_IN_COMMON = 20


class Failure(NamedTuple):
    """Findings that name its id in `explains` are joined into one."""

    id: str
    subject: str  # what a summary calls it: "train.py", "torch's convolution"
    transcript: Transcript
    severity: Severity
    on_cpu: bool = False  # it ended well, and used no GPU


def failures(snapshot: Snapshot) -> Iterator[Failure]:
    if run := snapshot.watched:
        if has_failed(run):
            yield Failure(COMMAND, title(run.argv), run.transcript, "error")
        elif ran_on_cpu(snapshot):
            yield Failure(COMMAND, title(run.argv), run.transcript, "warning", on_cpu=True)
    if (process := processes.without_gpu(snapshot)) and process.transcript and process.running:
        yield Failure(
            PROCESS, processes.subject(process), process.transcript, "warning", on_cpu=True
        )
    if snapshot.pasted:
        yield Failure(LOG, "the program", snapshot.pasted, "error")
    for step in snapshot.steps:
        if step.outcome == "failed":
            severity: Severity = "warning" if step.affects else "error"
            yield Failure(step.id, step.title, step.transcript, severity)


def by_load_fault(
    snapshot: Snapshot, faults: Iterable[LoadFault]
) -> dict[LoadFault, list[Failure]]:
    """Give each distinct fault with the failures that it caused, so that they share one finding."""
    by_id = {failure.id: failure for failure in failures(snapshot)}
    alike: dict[LoadFault, list[Failure]] = {}
    for fault in faults:
        if fault.failure in by_id:
            alike.setdefault(replace(fault, failure=""), []).append(by_id[fault.failure])
    return alike


def has_failed(run: CommandRun) -> bool:
    """Tell a failure from the end that Ctrl-C gave it. A hung job may have failed before that."""
    fatal = any(heard.fatal for heard in run.transcript.heard)
    return bool(run.status) and (fatal or not run.interrupted)


def ran_on_cpu(snapshot: Snapshot) -> bool:
    """Tell whether the command did not fail, and used none of the GPUs that are here."""
    run = snapshot.watched
    if not run or has_failed(run) or leaves_gpu_to_others(run.argv):
        return False
    return bool(snapshot.gpus) and run.usage.used_gpu is False


def steps_like_command(snapshot: Snapshot) -> tuple[str, ...]:
    """Give the ids of the steps that failed as the command did.

    The snapshot keeps the answer, since a saved one has lost the command's words.
    """
    run, failed = snapshot.watched, [step for step in snapshot.steps if step.outcome == "failed"]
    if not run or not has_failed(run):
        return ()
    return tuple(step.id for step in failed if _alike(run.transcript, step.transcript))


def _alike(first: Transcript, second: Transcript) -> bool:
    if {heard.message for heard in first.causes} & {heard.message for heard in second.causes}:
        return True
    # Sizes, addresses and temporary folders differ from run to run.
    one, other = (re.sub(r"0x\w+|/tmp/\S+|\d+", "", text.error or "") for text in (first, second))
    common = SequenceMatcher(None, one, other, autojunk=False).find_longest_match().size
    return common >= max(LEAST_IN_COMMON, SHARE_IN_COMMON * min(len(one), len(other)))

"""What a program printed, looked up in the catalogue of messages."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes.messages import fix_for
from gpudoctor.doctor.queries.hardware import out_of_memory
from gpudoctor.doctor.queries.programs import message_facts
from gpudoctor.doctor.queries.programs.explanations import Explanation, Known, blamed, explain
from gpudoctor.doctor.queries.programs.failures import COMMAND, LOG, PROCESS, Failure, failures
from gpudoctor.doctor.queries.programs.pasted import foreign
from gpudoctor.model.backends import Backend
from gpudoctor.model.finding import Finding, Fix, Scope
from gpudoctor.model.sizes import format_size
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.occupancy.holders import holders_of, who_holds
from gpudoctor.occupancy.use import OUT_OF_MEMORY


@check("known-message", "framework", "A program printed a known message.", role="symptom")
def known_message(snapshot: Snapshot) -> Iterator[Finding]:
    for failure in failures(snapshot):
        if not (lines := blamed(failure)):
            continue
        machine = _where_it_ran(snapshot, failure)
        message, heard = lines[0]
        found = explain(message, heard.line, failure.transcript, machine)
        finding = _finding(failure, lines, found, machine)
        if message.id.endswith(OUT_OF_MEMORY):
            finding = _with_neighbours(finding, found, machine)
        if machine and message.backend:
            finding = _beside_backend(finding, machine, message.backend)
        if not (failure.on_cpu or lines[-1].heard.fatal):
            finding = _outlived(finding, failure, snapshot)
        yield finding


def _where_it_ran(snapshot: Snapshot, failure: Failure) -> Snapshot | None:
    """Give no machine for another system's log, and a running process its own variables."""
    if failure.id == PROCESS and snapshot.process:
        return replace(snapshot, environment=snapshot.process.environment or {})
    return None if failure.id == LOG and foreign(snapshot) else snapshot


def _finding(
    failure: Failure, lines: tuple[Known, ...], found: Explanation, machine: Snapshot | None
) -> Finding:
    evidence = [f"It said: {found.line}", *(f"Then: {line.heard.line}" for line in lines[1:])]
    if detail := found.advice.detail or found.message.detail:
        evidence.append(found.say(detail))
    summary = found.say(found.advice.meaning)
    if failure.id not in (COMMAND, LOG, PROCESS):
        summary = f"{failure.subject} fails: {summary}"
    # A log is only assumed to be from this machine.
    alone = explain(found.message, found.line, failure.transcript, None)
    assumed = failure.id == LOG and alone.advice is not found.advice
    linked = len(lines) == 1 or found.message.id in lines[-1].message.follows
    return Finding(
        severity=failure.severity,
        summary=summary,
        evidence=tuple(evidence),
        confidence="certain" if found.is_singled_out and linked and not assumed else "likely",
        fix=fix_for(found, machine),
        explains=(failure.id,),
    )


def _outlived(finding: Finding, failure: Failure, snapshot: Snapshot) -> Finding:
    """Weaken the finding of a line after which the program went on.

    Where something else ended the user's program, the line is a warning of its own.
    """
    run = snapshot.watched if failure.id == COMMAND else None
    ended_otherwise = failure.transcript.failed or (run and run.killed_for_memory)
    if failure.id in (COMMAND, LOG) and ended_otherwise:
        evidence = (*finding.evidence, "The program went on after this, and failed otherwise.")
        return replace(
            finding, severity="warning", evidence=evidence, confidence="likely", explains=()
        )
    if failure.id == LOG:
        return replace(finding, severity="warning")
    return replace(finding, confidence="likely")


def _beside_backend(finding: Finding, snapshot: Snapshot, backend: Backend) -> Finding:
    """Let this machine's fault be the cause of an API that did not start, if it has one."""
    if not message_facts.works(snapshot, backend):
        return replace(finding, scope=Scope(backends=(backend,)))
    leaves = (
        f"{TITLES[backend]} works from this shell. That leaves what is the program's own: its "
        "build, its libraries, the variables that it sets, or the place where it runs."
    )
    return replace(finding, evidence=(*finding.evidence, leaves))


def _with_neighbours(finding: Finding, found: Explanation, machine: Snapshot | None) -> Finding:
    """Say who holds the GPU's memory, and blame them if they hold much of it."""
    gpu = machine and out_of_memory.gpu_that_ran_out(machine, found.facts)
    then, now = out_of_memory.others_then(found.facts), gpu and out_of_memory.others_now(gpu)
    evidence = list(finding.evidence)
    if machine and gpu and now:
        held = f"Now {format_size(now.held)} of the {format_size(now.total)} of {gpu.name} is held."
        named = now.are_to_blame or holders_of(machine, gpu)
        evidence += [held, *(who_holds(machine, gpu) if named else ())]
    others = then or now
    would_never_fit = others and (message_facts.size_in(found.facts("asked")) or 0) > others.total
    if not others or not others.are_to_blame or would_never_fit:
        return replace(finding, evidence=tuple(evidence))
    return replace(
        finding,
        summary=f"the GPU ran out of memory, since other processes {'held' if then else 'hold'} "
        f"{format_size(others.held)} of its {format_size(others.total)}",
        evidence=tuple(evidence),
        confidence="certain" if then else "likely",
        fix=Fix(text="Wait for them, use another GPU, or end those that are no longer needed."),
    )

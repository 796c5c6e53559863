"""What a finding about this shell means for a process that has settings of its own."""

from msgspec.structs import replace

from gpudoctor.backends import masks
from gpudoctor.discovery.variables import GPU_VARIABLES
from gpudoctor.doctor.fixes import processes as fixes
from gpudoctor.doctor.fixes import remedies
from gpudoctor.doctor.fixes.host import within_reach
from gpudoctor.doctor.queries.programs import processes
from gpudoctor.doctor.queries.programs.failures import PROCESS
from gpudoctor.model.finding import Finding, Fix
from gpudoctor.model.process import Cure, Process
from gpudoctor.model.snapshot import Snapshot


def for_process(snapshot: Snapshot, finding: Finding) -> Finding:
    """Make a note of a fault that the process does not share, and move the fix of one it does."""
    process = snapshot.process
    if not process or PROCESS in finding.explains:
        return finding
    theirs = bool(finding.explains) and processes.is_exercised(process)  # a step's failure
    if not theirs and _only_here(snapshot, process, finding):
        return replace(
            finding,
            severity="info",
            summary=f"in this shell only, {finding.summary}",
            evidence=(f"That is not passed on to {processes.subject(process)}.",),
            consequences=(),
            explains=(),
            fix=Fix(),
        )
    env = finding.fix.env
    if not env or process.environment is None:
        return finding
    if _differs(snapshot, process, list(env)) and not (theirs and finding.fix.tried):
        return finding
    moved = fixes.change(snapshot, process, Cure(env=env))
    exports = remedies.exports(snapshot, env)
    kept = (command for command in finding.fix.commands if command not in exports)
    fix = replace(moved, commands=(*kept, *moved.commands), tried=finding.fix.tried)
    explains = finding.explains if processes.has_gpu(process) else (*finding.explains, PROCESS)
    return replace(finding, fix=within_reach(snapshot, fix), explains=explains)


def _only_here(snapshot: Snapshot, process: Process, finding: Finding) -> bool:
    if finding.link == "permissions":  # another user's nodes have a check of their own
        fine = not any(node.error for node in processes.nodes_for(snapshot, process))
        return bool(process.nodes) and (fine or not process.ours)
    names = list(finding.fix.env)
    if finding.link == "masks" and not names:  # a scheduler's, which no fix changes
        names = [name for name in masks.VARIABLES if name in snapshot.environment]
    reach = process.reach
    # Its other value may hold the same bad entry.
    unexplained = reach and not reach.devices and not reach.cure and finding.link != "masks"
    return _differs(snapshot, process, names) and not unexplained


def _differs(snapshot: Snapshot, process: Process, names: list[str]) -> bool:
    """Tell whether it has another value for one of these. Another user's inherits none of ours."""
    env = process.environment if process.ours else process.environment or {}
    return env is not None and any(
        GPU_VARIABLES.fullmatch(name) and env.get(name) != snapshot.environment.get(name)
        for name in names
    )

"""From a snapshot to its diagnosis. Pure, so a saved snapshot gives the same one."""

from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from gpudoctor import __version__
from gpudoctor.doctor import accounts, alike, blindness, bugs, catalogue, chain, elsewhere, gaps
from gpudoctor.doctor.catalogue import Check
from gpudoctor.doctor.fixes.host import within_reach
from gpudoctor.doctor.queries import harm, proof, window
from gpudoctor.doctor.queries.hardware import kernel_events, peers
from gpudoctor.doctor.queries.programs import pasted, tools
from gpudoctor.doctor.queries.programs.explanations import with_known_message
from gpudoctor.doctor.queries.programs.failures import COMMAND, LOG, PROCESS
from gpudoctor.doctor.queries.words import names
from gpudoctor.model.device import Device, Route
from gpudoctor.model.finding import (
    SEVERITIES,
    CommandResult,
    Diagnosis,
    Finding,
    RouteResult,
    StepResult,
)
from gpudoctor.model.probe import Probe
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.occupancy.use import NOT_TESTED, is_left_alone
from gpudoctor.probes.registry import DOCTOR_PROBES, PROBES


def judge(snapshot: Snapshot, checks: Iterable[Check] | None = None) -> Diagnosis:
    snapshot = replace(snapshot, probes=tuple(map(_validated, snapshot.probes)))
    everything = catalogue.all_checks()
    checks = everything if checks is None else list(checks)
    narrowed = len(checks) < len(everything)
    found = [
        (check, with_known_message(snapshot, chain.with_slices(snapshot, finding)))
        for check in checks
        for finding in run_check(check, snapshot)
        if _concerns_named_cards(snapshot, finding)
    ]
    if pasted.foreign(snapshot):  # this machine is neither blamed nor cleared
        about_it = [(check, finding) for check, finding in found if LOG in finding.explains]
        told = accounts.join(snapshot, chain.fold(about_it), checks)
        return Diagnosis(version=__version__, replayed=snapshot.replayed, findings=tuple(told))
    causes = alike.merge(snapshot, accounts.join(snapshot, chain.fold(found), checks))
    findings = [_with_final_fix(snapshot, finding) for finding in causes]
    findings += _failed_proposers(snapshot)
    findings += list(gaps.unfinished(snapshot, findings))
    findings += blindness.nothing_examined(snapshot, checks if narrowed and not found else None)
    if not any(finding.severity == "error" for finding in findings):
        findings += blindness.named_out_of_reach(snapshot)
    routes = tuple(
        _result(snapshot, device, route)
        for device, route in snapshot.routes()
        if device.type != "cpu" and snapshot.goal.covers(device.id)
    )
    return Diagnosis(
        version=__version__,
        replayed=snapshot.replayed,
        goal=snapshot.goal,
        findings=tuple(sorted(findings, key=_order)),
        routes=routes,
        not_tested=tuple(_not_tested(snapshot, routes)),
        not_examined=gaps.not_examined(snapshot),
        chosen_checks=tuple(check.id for check in checks) if narrowed else None,
        command=_command(snapshot),
        python=snapshot.python,
        displays=window.seen(snapshot).displays,
        frames=window.seen(snapshot).frames,
        steps=tuple(
            StepResult(
                program=step.program, name=step.name, result=step.outcome, reason=step.reason
            )
            for step in snapshot.steps
        ),
    )


def _with_final_fix(snapshot: Snapshot, finding: Finding) -> Finding:
    """Hold a fix against the rest of this shell's routes, or against the process that it is for."""
    if PROCESS in finding.explains:
        return finding
    finding = harm.without_harm(snapshot, proof.with_joint_value(snapshot, finding))
    return elsewhere.for_process(snapshot, finding)


def _order(finding: Finding) -> tuple[bool, int, bool]:
    """Put first the faults of the program that the user brought, and then the gravest.

    A log that was not understood answers nothing, so a fault that may be its cause goes before it.
    """
    unknown = finding.id == "log-not-understood"
    answer = finding.severity != "info" and accounts.answers_the_question(finding) and not unknown
    return not answer, SEVERITIES.index(finding.severity), unknown


def _command(snapshot: Snapshot) -> CommandResult | None:
    run, process = snapshot.watched, snapshot.process
    if not (seen := run or (process if process and process.running else None)):
        return None
    again = sum(search.runs for search in snapshot.searches if search.failure == COMMAND)
    uses = seen.usage.gpus
    return CommandResult(
        argv=seen.argv,
        status=run.status if run else None,
        used_gpu=seen.usage.used_gpu,
        devices=tuple(use.device for use in uses),
        runs=1 + again if run else 0,
        peak_memory_bytes={
            use.device: use.peak_memory_bytes for use in uses if use.peak_memory_bytes is not None
        },
        libraries=seen.usage.libraries,
    )


def run_check(check: Check, snapshot: Snapshot) -> list[Finding]:
    """Give what a check finds. One that raises gives `check-failed`, so that the rest go on."""
    findings = []
    try:
        for finding in check.find(snapshot):
            fix = within_reach(snapshot, finding.fix)
            findings.append(replace(finding, id=check.id, link=check.link, fix=fix))
    except Exception as error:
        findings.append(replace(bugs.report(check.id, error), link=check.link))
    return findings


def _failed_proposers(snapshot: Snapshot) -> Iterator[Finding]:
    """Ask the proposers again, as in the first round and the last, since they are pure."""
    for proposer in () if snapshot.replayed else catalogue.all_proposers():
        try:
            list(proposer.propose(replace(snapshot, experiments=())))
            list(proposer.propose(snapshot))
        except Exception as error:
            yield bugs.report(proposer.propose.__name__, error)


def _concerns_named_cards(snapshot: Snapshot, finding: Finding) -> bool:
    """False only if it is surely about other cards than --device names.

    One that only an experiment has seen may be a named card, under the id that its driver gives.
    """
    about = finding.scope and finding.scope.devices
    parents = {gpu.parent for gpu in snapshot.gpus if snapshot.goal.covers(gpu.id)}
    others = {gpu.id for gpu in snapshot.gpus if not snapshot.goal.covers(gpu.id)} - parents
    return not about or not others.issuperset(about)


def _validated(probe: Probe) -> Probe:
    """Count a doctor-only probe as failed if its facts were edited out of shape."""
    spec = PROBES.get(probe.name)
    try:
        if spec and spec.doctor_only and probe.outcome == "ok":
            msgspec.convert(probe.facts, spec.facts)
    except msgspec.ValidationError as error:
        return Probe.invalid(probe.name, error)
    return probe


def _result(snapshot: Snapshot, device: Device, route: Route) -> RouteResult:
    trial = snapshot.trial(device.id, route.backend)
    result = RouteResult(
        device=device.id,
        name=device.name,
        gpu=device.is_gpu,
        backend=route.backend,
        result="not-tested",
        presents=window.presents(snapshot, device.id, route.backend),
    )
    if not route.usable(allow_software=True):
        return replace(result, result="unavailable", reason=route.reason and route.reason.message)
    if trial and trial.outcome != "ok":
        return replace(result, result="fails", reason=trial.message)
    if trial:
        computed = trial.method == "kernel"
        return replace(
            result, result="computes" if computed else "round-trip", reason=trial.message
        )
    return replace(result, reason=NOT_TESTED) if is_left_alone(snapshot, device) else result


def _not_tested(snapshot: Snapshot, routes: Iterable[RouteResult]) -> Iterator[str]:
    untested = [route for route in routes if route.result == "not-tested"]
    if in_use := {route.device: route for route in untested if route.reason == NOT_TESTED}:
        yield f"computing on {names(in_use.values())} (in use)"
    if any(route.device not in in_use for route in untested):
        yield "computing (--passive)" if snapshot.passive else "computing through some backends"
    yield from peers.not_tested(snapshot)
    yield from window.not_tested(snapshot)
    yield from kernel_events.unread(snapshot)
    if why := tools.why_unread(snapshot):
        yield f"the build of {snapshot.goal.program} ({why})"
    for answer in snapshot.probes:
        if answer.name in gaps.BACKEND_OF and answer.outcome in ("timed-out", "crashed"):
            yield f"{answer.name} (its probe {answer.outcome})"
    own = (spec.name for spec in DOCTOR_PROBES if spec.name != "holders")  # `devices` asks it too
    if snapshot.replayed and not any(map(snapshot.probe, own)):
        yield "most checks, which need a snapshot from `gpudoctor doctor --save FILE`"
        return
    for spec in DOCTOR_PROBES:
        probe = snapshot.probe(spec.name)
        if probe and probe.broken and not spec.program:  # a program that fails was tested
            yield f"{spec.name} (its probe {probe.outcome})"
        elif not probe and snapshot.platform in spec.platforms:
            if spec.program and spec.program == snapshot.goal.program:
                yield f"running {snapshot.goal.program}"
            elif snapshot.replayed and not spec.program and not spec.when:
                yield f"{spec.name} (not in the snapshot)"

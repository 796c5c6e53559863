"""Gather every input of the checks: probes, then trials, then experiments."""

from collections.abc import Callable

from msgspec.structs import replace

from gpudoctor.compute.other_drivers import try_other_drivers
from gpudoctor.compute.trial import try_routes
from gpudoctor.discovery.discover import snapshot_of
from gpudoctor.discovery.probing import Probing
from gpudoctor.discovery.topology import has_several_cards
from gpudoctor.doctor import catalogue
from gpudoctor.doctor.collect import exercising, experiments, interpreter, load_faults, process
from gpudoctor.doctor.collect.peers import with_peer_copies
from gpudoctor.doctor.collect.question import Question, with_goal
from gpudoctor.doctor.collect.search import programs
from gpudoctor.doctor.collect.tool import with_tool
from gpudoctor.doctor.judge import run_check
from gpudoctor.doctor.queries.programs.failures import steps_like_command
from gpudoctor.model.finding import Scope
from gpudoctor.model.probe import Probe
from gpudoctor.model.python import ChosenPython
from gpudoctor.model.snapshot import Goal, Snapshot
from gpudoctor.occupancy.use import may_open
from gpudoctor.probes.host import Host
from gpudoctor.probes.registry import DISCOVERY_PROBES, DOCTOR_PROBES, TOPOLOGY_PROBES, ProbeSpec
from gpudoctor.records import staleness


def examine(
    probing: Probing, question: Question, doing: Callable[[str], None] = lambda _: None
) -> Snapshot:
    """Gather all that the checks read: the probes' answers, the trials and the experiments."""
    host, (goal, _, passive, timeout, *_) = probing.host, question
    doing("Asking the drivers")
    chosen = _chosen_python(host, question)
    python = chosen.path if chosen else None
    specs = [spec for spec in DISCOVERY_PROBES if not (passive and spec.opens_context)]
    wanted = _doctor_probes(goal, python, passive)
    first = [spec for spec in wanted if not spec.computes and not spec.when]
    probing.start(specs + first, python)
    importing = exercising.head_start(host, None if passive else goal.program, python)
    waiting = probing.enter_context(importing)
    checks = catalogue.all_checks()  # imported while the probes run
    specs += [spec for spec in first if not spec.users_python]
    probes = _first_answers(probing, specs, goal, timeout)
    snapshot = with_goal(snapshot_of(host, probes), goal)
    server = question.process or process.server_of(host, goal.program, snapshot.devices, timeout)
    snapshot = replace(
        snapshot,
        passive=passive,
        python=python,
        python_choice=chosen,
        watched=question.watched,
        process=server,
        pasted=question.pasted,
    )

    hazards = [
        finding.scope
        for check in checks
        for finding in (run_check(check, snapshot) if check.hazard else ())
        if finding.scope
    ]
    later = [spec for spec in first if spec.users_python]
    later += [spec for spec in wanted if spec.when and spec.when(snapshot)]
    later += TOPOLOGY_PROBES if has_several_cards(snapshot) else ()
    probing.start(later, python)
    if not passive:
        doing("Running a small computation on each device")
        snapshot = _with_trials(probing, snapshot, hazards, timeout)
    for child in probing.idle_children().values():
        child.kill()
    doing(f"Examining {goal.program or 'the libraries'}")
    probes += probing.collect(timeout, later, python)

    snapshot = replace(snapshot, probes=tuple(probes), standing=staleness.stored_status(snapshot))
    snapshot = with_peer_copies(host, snapshot, timeout)
    snapshot = process.compare(host, with_tool(host, snapshot, timeout), timeout)
    theirs = process.host_for_steps(host, snapshot, timeout)
    if snapshot.goal.window or snapshot.goal.program == "wgpu":
        from gpudoctor.doctor.collect.graphics import with_graphics

        snapshot = with_graphics(host, snapshot, timeout)
    snapshot = exercising.with_steps(theirs, snapshot, timeout, waiting, hazard=bool(hazards))
    snapshot = replace(snapshot, load_faults=load_faults.trace(theirs, snapshot, timeout))
    snapshot = replace(snapshot, steps_like_command=steps_like_command(snapshot))
    doing("Trying fixes")
    snapshot = experiments.run(host, snapshot, timeout, may_compute=not passive and not hazards)
    doing("" if question.rerun else "Searching the settings for a cause")  # a rerun speaks itself
    return snapshot if passive else programs.run(theirs, snapshot, timeout, question.rerun)


def _chosen_python(host: Host, question: Question) -> ChosenPython | None:
    run, running, goal = question.watched, question.process, question.goal
    if running and question.python is None:  # this shell's Python says nothing of that process
        return ChosenPython(path=running.python, source="the process's") if running.python else None
    return interpreter.choose(
        host,
        question.python,
        seen=run.python if run else None,
        argv=run.argv if run else (),
        may_use_project=bool(goal.program) and not goal.inferred and not question.passive,
    )


def _first_answers(
    probing: Probing, specs: list[ProbeSpec], goal: Goal, timeout: float
) -> list[Probe]:
    """Ask these probes. GL opens a card of its own choice, so under --device it may have to go."""
    if not goal.devices:
        return probing.collect(timeout, specs)
    probes = probing.collect(timeout, [spec for spec in specs if not spec.opens_context])
    so_far = with_goal(snapshot_of(probing.host, probes), goal)
    if all(may_open(gpu, so_far.goal.devices) for gpu in so_far.gpus):
        probes += probing.collect(timeout, [spec for spec in specs if spec.opens_context])
    return probes


def _doctor_probes(goal: Goal, python: str | None, passive: bool) -> list[ProbeSpec]:
    return [
        spec
        for spec in DOCTOR_PROBES
        if spec.program in (None, goal.program)
        if (python or not spec.users_python) and not (passive and spec.opens_context)
    ]


def _with_trials(
    probing: Probing, snapshot: Snapshot, hazards: list[Scope], timeout: float
) -> Snapshot:
    """Try a small computation on each usable route that we may open and no hazard covers."""
    routes = [
        (device, route)
        for device, route in snapshot.routes()
        if route.usable(allow_software=True) and device.type != "cpu" and not device.health.lost
        if not any(scope.holds(device.id, route.backend) for scope in hazards)
        if may_open(device, snapshot.goal.devices)
    ]
    idle = probing.idle_children()
    for backend in idle.keys() - {route.backend for _, route in routes}:
        idle.pop(backend).kill()  # it may hold a context
    trials = try_routes(probing.host, routes, timeout, idle, probing.early_trial)
    return try_other_drivers(probing.host, replace(snapshot, trials=tuple(trials)), timeout)

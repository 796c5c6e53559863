"""`gpudoctor passport -- COMMAND`. It joins the pins of `select` to the race of `passport`."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from gpudoctor.model.command import CommandRun
from gpudoctor.model.errors import BadInput
from gpudoctor.model.passport import WORKLOADS, PassportOptions, PassportReport
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.passport import neighbours
from gpudoctor.passport.race import rounds, stored
from gpudoctor.passport.race.laps import Course
from gpudoctor.passport.race.metric import parse_metric
from gpudoctor.probes.host import Host
from gpudoctor.programs.table import PROGRAMS, program_to_pin
from gpudoctor.render.passport import race as render
from gpudoctor.render.text import tell
from gpudoctor.reports.secrets import scrubbed
from gpudoctor.selection import entrants


class Plan(NamedTuple):
    command: Sequence[str]
    workload: str | None
    metric: re.Pattern[str] | None
    runs: int


def plan_of(
    command: Sequence[str] | None,
    workload: str | None,
    metric: str | None,
    runs: int | None,
    other_flags: Mapping[str, object],
) -> Plan | None:
    """Check the flags of a race. `other_flags` are those that do not go with one."""
    if command is None:
        if metric is not None or runs is not None:
            raise BadInput(f"{'--runs' if metric is None else '--metric'} needs a command after --")
        return None
    if not (command and command[0]):
        raise BadInput("no command follows --")
    if given := [flag for flag, value in other_flags.items() if value]:
        raise BadInput(f"{given[0]} does not go with a command to race")
    if workload in WORKLOADS:
        raise BadInput(f"the workload {workload} is built in; give the race a name of your own")
    pattern = None if metric is None else parse_metric(metric)
    return Plan(command, workload, pattern, runs or rounds.DEFAULT_RUNS)


def race(
    plan: Plan, options: PassportOptions, host: Host, snapshot: Snapshot, timeout: float
) -> PassportReport:
    waited = stored.wait_for_others(snapshot, bool(plan.workload), tell)
    if waited or any(map(neighbours.seen_before, snapshot.gpus)):
        snapshot = neighbours.settled(host, snapshot, timeout)
    program = options.program or program_to_pin(plan.command)
    if program and (note := PROGRAMS[program].note):
        tell(note)
    course = Course(plan.command, host, snapshot, plan.metric)
    field_of = partial(entrants.field, host, snapshot, options, timeout)
    with render.progress() as progress:
        held = rounds.hold(course, field_of, program, plan.runs, tell, progress)
    # Only NVIDIA lists its processes to the watcher. On other cards, a job shows by its load.
    raced = {result.device for result in held.results if result.runs}
    others = neighbours.seen_after(host, (d for d in snapshot.devices if d.id in raced), timeout)
    results = (replace(r, disturbed=r.disturbed or others.get(r.device)) for r in held.results)
    report = stored.keep(replace(held, workload=plan.workload, results=tuple(results)), snapshot)
    # A command that fails may repeat its arguments, with any key among them.
    run = CommandRun(argv=tuple(plan.command), status=0)
    return scrubbed(report, replace(snapshot, watched=run), host.env)

"""Hold a race: a warm-up, then rounds in which the routes take turns."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from gpudoctor.model.errors import BadInput, Error
from gpudoctor.model.race import Entrant, Field, Race, Unit, label_of
from gpudoctor.passport.measure import Progress
from gpudoctor.passport.race.lanes import Lane, results_of
from gpudoctor.passport.race.laps import Course
from gpudoctor.programs.recognition import loaded_programs
from gpudoctor.records import races

DEFAULT_RUNS = 5
# After this many runs a route is dropped, if its best is this far behind another's worst.
RUNS_BEFORE_DROP, DROP_FACTOR = 2, 2
# A run is stopped once it takes this many times another route's longest. A first run may compile
# shaders for a minute or two, however short the work is.
STOP_FACTOR, STOP_SECONDS = 10, 120


def hold(
    course: Course,
    field_of: Callable[[str | None], Field],
    program: str | None,
    runs: int,
    announce: Callable[[str], None],
    progress: Progress,
) -> Race:
    """Race the command. With no `program`, its first run may show which it is."""
    unit: Unit = "metric" if course.metric else "seconds"
    field = field_of(program)
    lanes = _lanes(course, field)
    announce(_plan(field, lanes, runs))
    if not program:
        first = _running(lanes, runs)[0]
        _take_turn(course, first, lanes, runs, progress)
        if len(found := loaded_programs(first.laps[0].usage.libraries)) == 1:
            field = field_of(found[0])
            lanes = _lanes(course, field)
            for lane in lanes:
                if _is_same_pin(lane.entrant, first.entrant):
                    lane.laps = first.laps
            announce(f"the command loads {found[0]}, which leaves {_plan(field, lanes, runs)}")
    for turn in range(runs + 1):
        due = [lane for lane in _running(lanes, runs) if len(lane.laps) == turn]
        # Each round starts with another route, so that none always follows the same one.
        start = turn % max(1, len(due))
        for lane in due[start:] + due[:start]:
            _take_turn(course, lane, lanes, runs, progress)
        if RUNS_BEFORE_DROP <= turn < runs:
            _drop_hopeless(lanes, unit)
    return Race(
        program=field.program,
        unit=unit,
        date=datetime.now(UTC).replace(microsecond=0),
        cores=races.cores(course.snapshot),
        results=results_of(lanes, unit),
        left_out=field.left_out,
    )


def _lanes(course: Course, field: Field) -> list[Lane]:
    if all(entrant.refusal for entrant in field.entrants):
        reasons = [f"{label_of(e.device, e.route)}: {e.refusal}" for e in field.entrants]
        none = f"{field.program or 'the command'} can use no device and backend that was asked for"
        raise Error(
            f"nothing to race: {'; '.join(filter(None, [*(reasons or [none]), field.hint]))}"
        )
    return [Lane(entrant, course.snapshot, field.program) for entrant in field.entrants]


def _is_same_pin(new: Entrant, old: Entrant) -> bool:
    same_route = (new.device.id, new.route.backend) == (old.device.id, old.route.backend)
    return same_route and not new.refusal and new.env.items() <= old.env.items()


def _running(lanes: Sequence[Lane], runs: int) -> list[Lane]:
    return [
        lane
        for lane in lanes
        if not (lane.entrant.refusal or lane.dropped) and len(lane.laps) <= runs
        if lane.is_sound or not lane.laps
    ]


def _runs_left(lanes: Sequence[Lane], runs: int) -> int:
    return sum(runs + 1 - len(lane.laps) for lane in _running(lanes, runs))


def _plan(field: Field, lanes: Sequence[Lane], runs: int) -> str:
    count = sum(not lane.entrant.refusal for lane in lanes)
    more = " more" if any(lane.laps for lane in lanes) else ""
    where = f"each of {count} candidates" if count > 1 else "the only candidate"
    plan = f"up to {_runs_left(lanes, runs)}{more} runs: a warm-up and {runs} on {where}"
    return f"{plan}; {field.hint}" if field.hint else plan


def _take_turn(
    course: Course, lane: Lane, lanes: Sequence[Lane], runs: int, progress: Progress
) -> None:
    done, turn = sum(len(other.laps) for other in lanes), len(lane.laps)
    doing = f"run {turn} of {runs}" if turn else "warm-up"
    label = label_of(lane.entrant.device, lane.entrant.route)
    progress(done / (done + _runs_left(lanes, runs)), f"{doing}, {label}")
    longest = [max(lap.seconds for lap in r.laps) for r in _rivals(lanes) if r is not lane]
    timeout = max(STOP_SECONDS, STOP_FACTOR * min(longest)) if longest else None
    lane.laps.append(course.run(lane.entrant, not turn, timeout))
    if len(units := {lap.unit for other in lanes for lap in other.laps} - {""}) > 1:
        raise BadInput(
            f"--metric picked numbers in different units, {' and '.join(sorted(units))}; let it"
            " match only one, or leave it out to rank by time"
        )


def _rivals(lanes: Sequence[Lane]) -> list[Lane]:
    """The routes that could still win."""
    return [lane for lane in lanes if lane.is_sound and lane.used.answer is not False]


def _drop_hopeless(lanes: Sequence[Lane], unit: Unit) -> None:
    """Drop the routes that are far behind, and those whose pin the command ignores."""
    rivals = _rivals(lanes)
    speeds = {lane: [races.speed(f, unit) for f in lane.figures] for lane in lanes if lane.is_sound}
    lead = max((min(speeds[lane]) for lane in rivals), default=0)
    for lane, own in speeds.items():
        lane.dropped |= lane not in rivals or max(own) * DROP_FACTOR < lead

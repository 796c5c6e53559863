"""A race as a verdict and a table."""

import contextlib
import shlex
import sys
from collections.abc import Callable, Iterator

from gpudoctor.model.card_names import which
from gpudoctor.model.passport import PassportReport
from gpudoctor.model.race import Race, RaceResult
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.records import races
from gpudoctor.records.ranking import GPU_TYPES
from gpudoctor.render.passport.report import progress_bar
from gpudoctor.render.terminal import cell, console, indented, table
from gpudoctor.render.text import tell

USED = {True: "yes", False: "no", None: "unknown"}


@contextlib.contextmanager
def progress() -> Iterator[Callable[[float, str], None]]:
    """Show a bar on a terminal, and elsewhere a line for each run, since a race can be long."""
    if sys.stderr.isatty():
        with progress_bar() as bar:
            yield bar
    else:
        yield lambda _, doing: tell(doing)


def show(report: PassportReport, race: Race, snapshot: Snapshot) -> None:
    out = console()
    out.print(indented(cell(_verdict(report, race, snapshot), "bold"), 0))
    heading = ">median" if race.unit == "seconds" else ">median metric"
    figures = table("", "", heading, ">spread", ">runs", "used")
    notes = []
    for result in race.results:
        name = _name(result, race, snapshot)
        if result.median is not None:
            spread = "" if result.spread is None else f"{result.spread:.1%}"
            texts = races.figure_of(result, race.unit), spread, result.runs, USED[result.used]
            style = "" if result.counts else "dim"
            figures.add_row(*(cell(text, style) for text in (result.backend, name, *texts)))
        notes += [f"{result.backend} on {name}: {note}" for note in _notes(result)]
    if figures.row_count:
        out.print()
        out.print(indented(figures))
    if notes := notes + list(_next_steps(report, race)):
        out.print()
    for note in notes:
        out.print(indented(cell(note), 0))
    if race.workload and _can_be_followed(report, race):
        command = f"gpudoctor select --workload {shlex.quote(race.workload)} -- COMMAND"
        out.print(cell(f"  {command}"), soft_wrap=True)


def show_check(report: PassportReport) -> None:
    problem = next(iter(report.problems), "the race is sound and current")
    console().print(indented(cell(f"{problem[0].upper()}{problem[1:]}."), 0))


def list_stored(report: PassportReport) -> None:
    if names := dict.fromkeys(race.workload or "" for race in report.races):
        text = f"Stored races: {', '.join(names)}. `--show --workload NAME` shows one."
        console().print(indented(cell(text), 0))


def _verdict(report: PassportReport, race: Race, snapshot: Snapshot) -> str:
    if not report.pin:
        why = races.why_undecided(race)
        return f"No winner, since {why}." if why else "This race is stale, and decides nothing."
    pinned = report.pin.device, report.pin.backend
    best = next(result for result in race.results if (result.device, result.backend) == pinned)
    winner = f"{best.backend} on {_name(best, race, snapshot)}"
    others = [result for result in race.results if result.counts and result is not best]
    if tied := [result for result in races.leaders(race.results, race.unit) if result is not best]:
        labels = ", ".join(f"{r.backend} on {_name(r, race, snapshot)}" for r in tied)
        seen = all(result.used for result in (best, *tied))
        doubt = "" if seen else " But the command may have ignored the choice."
        return f"A tie: {winner} and {labels}. The default order picks the first.{doubt}"
    if not others:
        beaten = any(result.is_beaten for result in race.results)
        return f"Fastest by far: {winner}." if beaten else f"Only {winner} gave a result."
    own, second = (races.speed(result.median or 0, race.unit) for result in (best, others[0]))
    lead = f", {own / second:.2f} times as fast as {others[0].label}" if second else ""
    return f"Fastest: {winner}{lead}."


def _name(result: RaceResult, race: Race, snapshot: Snapshot) -> str:
    has_twin = any(r.name == result.name and r.device != result.device for r in race.results)
    device = snapshot.device(result.device) if has_twin else None
    return which(snapshot, device) if device else result.name


def _notes(result: RaceResult) -> Iterator[str]:
    if result.error:
        yield result.error
    elif result.used is False:
        yield f"the command ignores this choice: {result.seen}."
    elif result.dropped:
        how = "stopped before its end" if result.median is None else "dropped early"
        yield f"{how}, since it was far behind."
    if result.used is None and result.seen:
        yield f"not seen to be used: {result.seen}."
    if result.disturbed and not result.error:
        yield f"disturbed: {result.disturbed}."


def _can_be_followed(report: PassportReport, race: Race) -> bool:
    stored = [(other.workload, other.date) for other in report.races]
    return bool(report.pin) and (race.workload, race.date) in stored


def _next_steps(report: PassportReport, race: Race) -> Iterator[str]:
    if not race.program and any(result.used is False for result in race.results):
        yield "Each program reads its own variables. `--for PROGRAM` says which this one is."
    if any(r.type in GPU_TYPES and (r.error or r.used is False) for r in race.results):
        yield "`gpudoctor doctor -- COMMAND` looks for what keeps a command off a GPU."
    if _can_be_followed(report, race):
        yield f"Raced {race.date:%Y-%m-%d}. To follow it:"
    elif report.pin and not race.workload:
        yield "`--workload NAME` stores a race for `select` to follow."

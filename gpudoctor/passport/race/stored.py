"""A race in the passport: its report, and storing, showing and forgetting it."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from gpudoctor.model.backends import default_order
from gpudoctor.model.errors import BadInput, Error
from gpudoctor.model.passport import Passport, PassportOptions, PassportReport, Pin
from gpudoctor.model.race import Race
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.passport.report import report
from gpudoctor.passport.update import WAITING
from gpudoctor.records import races, staleness, store, turns
from gpudoctor.records.ranking import TYPES


def wait_for_others(snapshot: Snapshot, will_store: bool, tell: Callable[[str], None]) -> bool:
    """Let a running `passport` end, and say whether one had to. Raises if no race can be stored.

    The lock is not kept, since the user's command may itself run `gpudoctor passport`.
    """
    if not (will_store or snapshot.stamps):
        return False
    with turns.locked(_machine(snapshot), lambda: tell(WAITING)) as waited:
        return waited


def keep(race: Race, snapshot: Snapshot) -> PassportReport:
    """Report a race that has just been held, and store it if it has a name."""
    warnings: list[str] = []

    def add(passport: Passport) -> Passport:
        stored = races.with_race(passport.races, race)
        if stored == passport.races and races.why_undecided(race):
            warnings.append(f"kept the earlier race {race.workload!r}, which has a winner")
        return replace(passport, races=stored)

    if race.workload:
        if problem := store.load(_machine(snapshot))[1]:
            warnings.append(f"the passport is not used: {problem}")
        failures = store.update(_machine(snapshot), add)
        warnings += failures
    return replace(_report(race, snapshot, races.why_undecided(race), warnings), measured=True)


def read(workload: str, snapshot: Snapshot) -> PassportReport:
    race, why_not = races.find(staleness.stored_status(snapshot), workload, snapshot)
    return _report(race, snapshot, why_not, [why_not] if why_not else [])


def check(workload: str, snapshot: Snapshot) -> PassportReport:
    """The same, with what keeps `select` from following the race as its `problems`."""
    try:
        shown = read(workload, snapshot)
    except BadInput:
        missing = f"there is no race named {workload!r}"
        return replace(_without_race(snapshot), problems=(missing,))
    return replace(shown, problems=shown.warnings, warnings=())


def forget(workload: str, snapshot: Snapshot) -> PassportReport:
    def remove(passport: Passport) -> Passport:
        kept = (race for race in passport.races if not races.is_named(race, workload))
        return replace(passport, races=tuple(kept))

    races.find(staleness.stored_status(snapshot), workload, snapshot)  # an unknown name raises
    if failures := store.update(_machine(snapshot), remove):
        raise Error(failures[0])
    return _without_race(snapshot)


def _machine(snapshot: Snapshot) -> str:
    if not snapshot.stamps:
        raise Error("cannot tell which drivers this machine has, so a race cannot be stored")
    return snapshot.stamps.machine


def _report(
    race: Race, snapshot: Snapshot, why_not: str | None, warnings: Iterable[str]
) -> PassportReport:
    pin = None if why_not else _pin(race, snapshot.platform)
    return replace(_without_race(snapshot), race=race, pin=pin, warnings=tuple(warnings))


def _without_race(snapshot: Snapshot) -> PassportReport:
    passport = store.load(snapshot.stamps.machine)[0] if snapshot.stamps else Passport()
    return replace(report(snapshot, passport, PassportOptions()), pin=None)


def _pin(race: Race, platform: str) -> Pin:
    """Pin the winner. Of several that tie, that is the first in the default order."""
    first, order = races.leaders(race.results, race.unit), default_order(platform)
    best = min(first, key=lambda result: (TYPES.index(result.type), order.index(result.backend)))
    return Pin(device=best.device, backend=best.backend, reason=races.place_of(best, race))

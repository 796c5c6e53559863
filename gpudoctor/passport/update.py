"""Read, bring up to date or clear this machine's passport."""

import socket

from msgspec.structs import replace

from gpudoctor.compute.trial import IdleChildren
from gpudoctor.discovery.discover import discover
from gpudoctor.discovery.probing import DEFAULT_TIMEOUT, Probing
from gpudoctor.model import other_drivers
from gpudoctor.model.card_names import name_or_number, which
from gpudoctor.model.device import Device
from gpudoctor.model.errors import Error
from gpudoctor.model.passport import (
    Measurement,
    Passport,
    PassportOptions,
    PassportReport,
    PassportStatus,
    PeerRate,
)
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.occupancy.holders import who_holds
from gpudoctor.occupancy.use import is_in_use
from gpudoctor.passport import check, failures, neighbours, peers
from gpudoctor.passport.drivers import with_fallbacks, with_working_drivers
from gpudoctor.passport.measure import Progress, RunSettings, Target, measure_routes
from gpudoctor.passport.report import report
from gpudoctor.passport.targets import chosen_measurements, due_of, names_cpu, targets_of
from gpudoctor.probes.host import Host
from gpudoctor.probes.registry import PROBES
from gpudoctor.records import history, probe_cache, staleness, store, turns
from gpudoctor.records.best import bests
from gpudoctor.records.peers import merged_peers

WAITING = "waiting for another gpudoctor passport"


def read_passport(
    options: PassportOptions,
    host: Host | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    snapshot: Snapshot | None = None,
) -> PassportReport:
    """What the stored passport says of the chosen routes now. It measures and writes nothing."""
    snapshot = snapshot or discover(host, timeout)
    passport, _ = store.load(_machine(snapshot))
    status = staleness.stored_status(snapshot)
    whole = report(snapshot, passport, options, staleness.warnings(status))
    chosen = chosen_measurements(passport, snapshot, options)
    devices = {measurement.device for measurement in chosen}
    keys = {measurement.key for measurement in chosen}
    return replace(  # the pin stays the machine's
        whole,
        measurements=tuple(current for current in whole.measurements if current in chosen),
        stale=tuple(s for s in status.stale if options.is_whole or s.measurement in chosen),
        peers=tuple(
            rate for rate in whole.peers if any((id, rate.backend) in keys for id in rate.pair)
        ),
        bounds=tuple(bound for bound in whole.bounds if bound.device in devices),
    )


def check_passport(options: PassportOptions, snapshot: Snapshot) -> PassportReport:
    """The same, with what keeps the passport from deciding for those routes as its `problems`."""
    shown = read_passport(options, snapshot=snapshot)
    problems = check.problems(snapshot, staleness.stored_status(snapshot), shown, options)
    return replace(shown, problems=tuple(problems), warnings=())


def measure_passport(
    options: PassportOptions,
    host: Host | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    snapshot: Snapshot | None = None,
    progress: Progress = lambda *_: None,
    idle: IdleChildren | None = None,
) -> PassportReport:
    """Measure the routes that have no sound and current figures, and store them with the rest."""
    host = host or Host.local()
    snapshot = snapshot or discover(host, timeout)
    machine = _machine(snapshot)
    with turns.locked(machine, lambda: progress(0, WAITING)) as waited:
        old, problem = store.load(machine)
        due = due_of(targets_of(snapshot, options), staleness.status_of(old, snapshot), options)
        if any(d.type != "cpu" and (waited or neighbours.seen_before(d)) for d, _ in due):
            snapshot = neighbours.settled(host, snapshot, timeout)
        status = replace(staleness.stored_status(snapshot), problem=problem)
        targets = targets_of(snapshot, options)
        faulty = {device.id: device for device, _ in targets if device.health.fault}
        fit = [target for target in targets if target[0].id not in faulty]
        taken = _taken(due_of(fit, status, options), options)
        fit = [target for target in fit if target[0] not in taken]
        snapshot, fit = with_working_drivers(
            host, snapshot, fit, due_of(fit, status, options), timeout
        )
        run = RunSettings(host, snapshot, options, timeout, idle or {})
        snapshot, measured = with_fallbacks(run, _measure(run, fit, status, progress), progress)
        run = run._replace(snapshot=snapshot)
        measured = list(failures.news(run, _with_neighbours(run, measured, progress), status))
        cards = {gpu.id: which(snapshot, gpu) for gpu in snapshot.gpus}
        measured = [replace(new, card=cards.get(new.device)) for new in measured]
        rates = peers.measure_peers(run, fit, measured, old.peers, progress)
        new, notes = _stored(snapshot, measured, rates)
        warnings = staleness.stale_warnings(status) + notes + other_drivers.warnings(snapshot)
        warnings += [
            f"{name_or_number(snapshot, gpu.id)} is not measured: {gpu.health.fault}"
            for gpu in faulty.values()
        ]
        warnings += _who_uses(host, snapshot, taken, timeout)
        warnings += staleness.disturbed_warnings(staleness.status_of(new, snapshot))
        warnings += peers.warnings(rates, snapshot)
    return report(snapshot, new, options, warnings, measured=bool(measured or rates))


def clear_passport(options: PassportOptions, snapshot: Snapshot) -> PassportReport:
    """Forget the chosen routes' figures, and their best; with none chosen, remove the file."""
    machine = _machine(snapshot)

    def cleared(passport: Passport) -> Passport:
        routes = {old.key for old in chosen_measurements(passport, snapshot, options)}
        return replace(
            passport,
            measurements=tuple(old for old in passport.measurements if old.key not in routes),
            bests=tuple(b for b in passport.bests if (b.device, b.backend) not in routes),
            peers=tuple(
                rate
                for rate in passport.peers
                if routes.isdisjoint((id, rate.backend) for id in rate.pair)
            ),
        )

    with turns.locked(machine, lambda: None):
        passport, problem = store.load(machine)
        if options.is_whole:
            passport, errors = Passport(machine=machine), store.remove(machine)
            if store.predecessor(machine, socket.gethostname()):  # or that would be called stale
                errors += store.update(machine, lambda empty: empty)
        elif problem:
            errors = [f"{problem}; --clear alone removes it"]
        else:
            errors = store.update(machine, cleared) if cleared(passport) != passport else []
    if errors:
        raise Error(errors[0])
    return report(snapshot, cleared(passport), options)


def _stored(
    snapshot: Snapshot, measured: list[Measurement], rates: list[PeerRate]
) -> tuple[Passport, list[str]]:
    """Add to the stored passport, unless nothing is new. Gives the result, and the warnings."""
    machine, answers = _machine(snapshot), probe_cache.remember(snapshot)
    # A card keeps its best figures when another is fitted beside it.
    earlier = store.predecessor(machine, socket.gethostname()) or Passport()
    inherited = [
        best
        for best in bests(earlier.bests, earlier.measurements)
        if (card := snapshot.device(best.device)) and card.uuid
    ]

    def change(passport: Passport) -> Passport:
        passport = replace(passport, bests=(*inherited, *passport.bests))
        passport = replace(passport, peers=merged_peers(passport.peers, rates))
        return history.merge(passport, history.accept(measured, passport.measurements)[0], answers)

    old, _ = store.load(machine)
    accepted, warnings = history.accept(measured, old.measurements)
    if accepted or rates or any(answer not in old.listings for answer in answers):
        warnings += store.update(machine, change)
    return change(old), warnings


def _measure(
    run: RunSettings, targets: list[Target], status: PassportStatus, progress: Progress
) -> list[Measurement]:
    """Measure the targets that are due. A quick run skips the CPU once a GPU has worked."""
    due = due_of(targets, status, run.options)
    if not run.options.quick or names_cpu(run.snapshot, run.options):
        return measure_routes(run, due, progress)
    measured = measure_routes(run, [(d, r) for d, r in due if d.type != "cpu"], progress)
    latest = {measurement.key: measurement for measurement in (*status.current, *measured)}
    gpus = [latest[device.id, route.backend] for device, route in targets if device.is_gpu]
    # A stale or disturbed baseline would fail every check of the passport.
    spoiled = [old.measurement for old in status.stale] + [m for m in status.current if not m.sound]
    if any(old.backend == "cpu" for old in spoiled) or all(gpu.error for gpu in gpus):
        measured += measure_routes(run, [(d, r) for d, r in due if d.type == "cpu"], progress)
    return measured


def _with_neighbours(
    run: RunSettings, measured: list[Measurement], progress: Progress
) -> list[Measurement]:
    """Mark the figures of each card that has other work on it now that ours is done."""
    ids = {new.device for new in measured if new.sound}
    if not (cards := [gpu for gpu in run.snapshot.gpus if gpu.id in ids]):
        return measured
    progress(1, "watching for other work")
    # An empty card needs no watch, if its driver has shown that it counts processes: ours.
    counted = {new.device for new in measured if new.under_load and new.under_load.process_count}
    empty = neighbours.found_empty(run.host, [c for c in cards if c.id in counted], run.timeout)
    seen = neighbours.seen_after(run.host, [c for c in cards if c.id not in empty], run.timeout)
    return [replace(new, disturbed=seen.get(new.device)) if new.sound else new for new in measured]


def _taken(due: list[Target], options: PassportOptions) -> list[Device]:
    """The cards that others compute on. Measuring takes gigabytes, so only --device allows it."""
    cards = {device.id: device for device, _ in due if is_in_use(device)}
    return [] if options.device is not None else list(cards.values())


def _who_uses(host: Host, snapshot: Snapshot, cards: list[Device], timeout: float) -> list[str]:
    if not cards:
        return []
    with Probing(host) as probing:
        holders = probing.collect(timeout, [PROBES["holders"]])
    snapshot = replace(snapshot, probes=(*snapshot.probes, *holders))
    return [
        f"{name_or_number(snapshot, card.id)} is in use, so it is not measured. "
        f"{' '.join(who_holds(snapshot, card))} "
        f"`--device {snapshot.devices.index(card)}` measures it anyway, and may harm that job."
        for card in cards
    ]


def _machine(snapshot: Snapshot) -> str:
    if not snapshot.stamps:
        probe = snapshot.probe("stamps")
        raise Error(f"cannot tell which drivers this machine has: {probe and probe.message}")
    return snapshot.stamps.machine

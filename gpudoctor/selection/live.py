"""Choose on this machine: probe only what is needed, and try a route before it may win."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from gpudoctor.discovery.discover import snapshot_of
from gpudoctor.discovery.probing import Probing
from gpudoctor.isolation.runner import Child
from gpudoctor.model.backends import Backend
from gpudoctor.model.card_names import name_or_number
from gpudoctor.model.device import Device, Route
from gpudoctor.model.errors import BadInput
from gpudoctor.model.passport import PassportStatus
from gpudoctor.model.selection import Request, Selection
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.trial import Trial
from gpudoctor.occupancy.use import CLAIM_PREFIX, NOT_TESTED, may_try, unix_sockets
from gpudoctor.probes.host import Host
from gpudoctor.probes.registry import DISCOVERY_PROBES
from gpudoctor.programs import pins
from gpudoctor.programs.table import PROGRAMS
from gpudoctor.records import staleness
from gpudoctor.records.probe_cache import discover_quickly
from gpudoctor.selection import drivers
from gpudoctor.selection.choose import Chooser, choose
from gpudoctor.selection.environment import with_variables
from gpudoctor.selection.filters import named_devices
from gpudoctor.selection.raced import as_raced


def current_snapshot(probing: Probing, timeout: float) -> Snapshot:
    """Take a snapshot, running only the probes whose answers the passport does not hold."""
    snapshot = discover_quickly(probing, timeout)
    unknown = [gpu for gpu in snapshot.gpus if gpu.memory_free_bytes is None and not gpu.masked_by]
    remembered = {p.name for p in snapshot.probes if p.sightings and p.name not in probing.children}
    again = [
        spec for spec in DISCOVERY_PROBES if spec.name in remembered and spec.knows_free_memory
    ]
    if unknown and again:
        snapshot = snapshot_of(probing.host, [*snapshot.probes, *probing.collect(timeout, again)])
    return snapshot


def select(
    host: Host,
    snapshot: Snapshot,
    request: Request,
    timeout: float,
    verify: bool = False,
    *,
    claim: bool = False,
    tell: Callable[[str], None] = lambda message: None,
    idle: dict[Backend, Child] | None = None,
) -> Selection:
    """Choose on this machine, or on a replayed one.

    With `claim`, this process holds the chosen cards from now on. `tell` hears for whom it waits.
    A route is tried in the `idle` child that listed it, where there is one.
    """
    if snapshot.replayed and request.wait_seconds is not None:
        raise BadInput("--from describes another machine, so --wait has nothing to wait for")
    chooser: Chooser = choose
    if request.model is not None:
        from gpudoctor.selection.models.find import find_model
        from gpudoctor.selection.models.fit import choose_for

        model = find_model(request.model, host)
        chooser = partial(choose_for, model)
        if model.source == "ollama" and not request.program:
            request = replace(request, program="ollama")

    tried = partial(_tried, host, timeout=timeout, verify=verify, idle=idle)

    def attempt(snapshot: Snapshot, request: Request) -> Selection:
        if claim and snapshot.gpus:
            from gpudoctor.selection.claiming import Claimant

            claimant = Claimant(chooser, host.env)
            if not (selection := tried(snapshot, request, claimant)):
                claimant.release()
            return selection
        if not snapshot.replayed and CLAIM_PREFIX in unix_sockets():
            from gpudoctor.occupancy.claims import with_claims

            snapshot = with_claims(snapshot, host.env)
        return tried(snapshot, request, chooser)

    if request.requirements.exclusive:
        from gpudoctor.selection.waiting import alone

        return alone(host, snapshot, request, timeout, chooser, attempt, tell)
    return attempt(snapshot, request)


def _tried(
    host: Host,
    snapshot: Snapshot,
    request: Request,
    choose: Chooser,
    timeout: float,
    verify: bool,
    idle: dict[Backend, Child] | None,
) -> Selection:
    """Choose, and try the winner until one computes. Nothing is tried for a replayed snapshot."""
    snapshot, passport = drivers.for_request(snapshot, staleness.stored_status(snapshot), request)
    request = as_raced(request, snapshot, passport)  # its program may need the manifests
    if snapshot.replayed:
        return choose(snapshot, passport, request, ())
    snapshot = with_variables(snapshot, host.env)
    if request.program and PROGRAMS[request.program].write is pins.vulkan:
        from gpudoctor.selection.manifests import with_manifests

        snapshot = with_manifests(host, snapshot, timeout)
    named = named_devices(snapshot, request.requirements)[0]
    while True:
        hopes = _hopes(snapshot, passport, named)
        selection = choose(snapshot, passport, request, hopes)
        untried = [p for p in _untried(snapshot, passport, selection) if may_try(p[0], named)]
        if not untried:
            break
        from gpudoctor.compute.other_drivers import try_other_drivers
        from gpudoctor.compute.trial import try_routes

        trials = (*snapshot.trials, *try_routes(host, untried, timeout, idle))
        snapshot = try_other_drivers(host, replace(snapshot, trials=trials), timeout)
        snapshot, passport = drivers.for_request(
            snapshot, staleness.stored_status(snapshot), request
        )
    if hopes:
        selection = choose(snapshot, passport, request, ())
    if selection and selection.devices[0].backend != "cpu":  # else the verdict tells of them
        failed = {
            (trial.device, trial.backend) for trial in snapshot.trials if trial.outcome != "ok"
        }
        passed_over = [
            f"{rejection.backend} on {name_or_number(snapshot, rejection.device)} is passed over: "
            f"{rejection.reason}"
            for rejection in selection.rejected
            if (rejection.device, rejection.backend) in failed
        ]
        selection = replace(selection, warnings=(*passed_over, *selection.warnings))
    selection = replace(selection, warnings=(*_cured(passport, selection), *selection.warnings))
    untested = _untried(snapshot, passport, selection)
    spared = {name_or_number(snapshot, device.id): None for device, _ in untested}
    notes = (f"{name} is {NOT_TESTED}" for name in spared)
    selection = replace(selection, warnings=(*selection.warnings, *notes))
    if verify and selection:
        from gpudoctor.selection.verify import verified

        return verified(host, snapshot, request, selection, timeout)
    return selection


def _hopes(snapshot: Snapshot, passport: PassportStatus, named: set[str]) -> list[Trial]:
    """Suppose that each route which failed in the passport works now. If it then wins, it is tried.

    A driver can be mended with no trace in its stamp, so a failure is not taken on trust.
    """
    may_be_tried = {device.id for device in snapshot.devices if may_try(device, named)}
    return [
        Trial(device=run.device, backend=run.backend, outcome="ok")
        for run in passport.current
        if run.failed and run.device in may_be_tried and not snapshot.trial(*run.key)
    ]


def _cured(passport: PassportStatus, selection: Selection) -> list[str]:
    """A warning for each route that the pin relies on, though it failed in the passport."""
    runs = (passport.of(*key) for key in sorted(_used(selection)))
    return [
        f"{run.backend} on {run.name} failed in the passport ({run.error}), but has just passed a "
        "small computation; `gpudoctor passport` measures it again"
        for run in runs
        if run and run.failed and run.backend != "cpu"
    ]


def _used(selection: Selection) -> set[tuple[str, Backend]]:
    used = {(choice.device, choice.backend) for choice in selection.devices}
    return used | {(device, pin.backend) for pin in selection.pins for device in pin.devices}


def _untried(
    snapshot: Snapshot, passport: PassportStatus, selection: Selection
) -> list[tuple[Device, Route]]:
    """The routes that the pin relies on, which neither the passport nor a trial has seen work."""
    used = _used(selection) - {(trial.device, trial.backend) for trial in snapshot.trials}
    used &= {(d.id, r.backend) for d, r in snapshot.routes() if r.usable(allow_software=True)}
    measured = {measurement.key for measurement in passport.current if not measurement.error}
    # Software GL is listed from the passport, and no quicker probe would show that it has broken.
    measured -= {(device.id, "gl") for device in snapshot.devices if not device.is_gpu}
    # A program could take a driver that the passport did not measure.
    used -= measured - {(d.id, r.backend) for d, r in snapshot.routes() if r.other_drivers}
    return [(d, r) for d, r in snapshot.routes() if (d.id, r.backend) in used and d.type != "cpu"]

"""The routes that the options name, and which of them must be measured."""

from collections.abc import Sequence

from gpudoctor.model.backends import BACKENDS, Backend
from gpudoctor.model.card_names import name_or_number
from gpudoctor.model.device import Device
from gpudoctor.model.errors import Error
from gpudoctor.model.lookup import find_each_device
from gpudoctor.model.passport import Measurement, Passport, PassportOptions, PassportStatus
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.passport.measure import Target
from gpudoctor.programs.table import PROGRAMS


def usable_backends(options: PassportOptions) -> tuple[Backend, ...]:
    """Those that the program of --for can use, or all."""
    return PROGRAMS[options.program].backends if options.program else BACKENDS


def wants(options: PassportOptions, backend: Backend) -> bool:
    return backend in usable_backends(options) and backend in (options.backends or BACKENDS)


def names_cpu(snapshot: Snapshot, options: PassportOptions) -> bool:
    """Whether --backend or --device asks for the CPU."""
    named = _devices(snapshot, options) if options.device is not None else ()
    return "cpu" in (options.backends or ()) or any(device.type == "cpu" for device in named)


def _devices(snapshot: Snapshot, options: PassportOptions) -> Sequence[Device]:
    if options.device is None:
        return snapshot.devices
    return find_each_device(snapshot.devices, options.device)


def chosen_measurements(
    passport: Passport, snapshot: Snapshot, options: PassportOptions
) -> tuple[Measurement, ...]:
    """The stored measurements that --device and --backend name.

    They are found even if their driver is gone. A masked card's belong to another job.
    """
    ids = {device.id for device in _devices(snapshot, options) if not device.masked_by}
    return tuple(
        measurement
        for measurement in passport.measurements
        if measurement.device in ids and wants(options, measurement.backend)
    )


def targets_of(snapshot: Snapshot, options: PassportOptions) -> list[Target]:
    """The routes that the options name. Raises if there are none."""
    devices = _devices(snapshot, options)
    chosen = [(d, route) for d in devices for route in d.routes if wants(options, route.backend)]
    targets = [(device, route) for device, route in chosen if route.usable(options.allow_software)]
    if not targets:
        raise Error(f"nothing to measure: {_why_no_targets(snapshot, chosen, options)}")
    return targets


def _why_no_targets(snapshot: Snapshot, chosen: list[Target], options: PassportOptions) -> str:
    for device, route in chosen:
        if route.reason:
            hint = "; --allow-software measures it" if route.reason.kind == "software" else ""
            name = name_or_number(snapshot, device.id)
            return f"{route.backend} on {name}: {route.reason.message}{hint}"
    if not any(wants(options, backend) for backend in BACKENDS):
        return f"{options.program} can use no backend that --backend names"
    narrowed = options.backends or options.program
    statuses = [s for s in snapshot.backends if narrowed and wants(options, s.backend)]
    reasons = [f"{status.backend}: {status.reason.message}" for status in statuses if status.reason]
    return "; ".join(reasons) or "no backend that was asked for reaches that device"


def due_of(targets: list[Target], status: PassportStatus, options: PassportOptions) -> list[Target]:
    return [(d, r) for d, r in targets if _needs_measuring(status.of(d.id, r.backend), options)]


def _needs_measuring(current: Measurement | None, options: PassportOptions) -> bool:
    """Whether a route lacks the figures that the options ask for. A failure may have been cured."""
    if options.refresh or current is None or not current.sound or current.later_error:
        return True
    if current.backend == "cpu":
        return False
    is_partial = current.quick or bool(current.outdated)
    return (is_partial and not options.quick) or (options.tune and not current.workgroup_sizes)

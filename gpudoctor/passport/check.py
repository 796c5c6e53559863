"""`passport --check`: whether the passport is missing, stale or disturbed."""

from msgspec.structs import replace

from gpudoctor.model.card_names import name_or_number
from gpudoctor.model.errors import BadInput, Error
from gpudoctor.model.passport import (
    WORKLOADS,
    Measurement,
    PassportOptions,
    PassportReport,
    PassportStatus,
)
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.passport.targets import names_cpu, targets_of
from gpudoctor.records import staleness
from gpudoctor.records.ranking import borrows


def problems(
    snapshot: Snapshot, status: PassportStatus, shown: PassportReport, options: PassportOptions
) -> list[str]:
    """Why the chosen routes must be measured again, or nothing if their figures can be trusted.

    A route that failed has its answer. The CPU needs figures only if it is named, or alone.
    """
    if status.problem:
        return staleness.stale_warnings(status)
    if not (shown.measurements or shown.stale):
        return ["there is no passport" + ("" if options.is_whole else " for that choice")]
    try:
        targets = targets_of(snapshot, options)
    except BadInput:
        raise
    except Error as error:
        return [str(error)]
    # Only these would be measured again, so only these may fail the check.
    keys = {(device.id, route.backend) for device, route in targets}
    stale = [
        old
        for old in shown.stale
        if old.measurement.key in keys or not snapshot.device(old.measurement.device)
    ]
    found = staleness.stale_warnings(replace(status, stale=tuple(stale)))
    cpu_is_needed = names_cpu(snapshot, options) or all(d.type == "cpu" for d, _ in targets)
    for device, route in targets:
        key, name = (device.id, route.backend), name_or_number(snapshot, device.id)
        run = status.of(*key)
        if borrows(status, *key) and any(
            m.metrics for m in status.current if m.device == device.id
        ):
            continue
        if run:
            lack = _lack(run, options)
        else:
            is_stale = any(old.measurement.key == key for old in stale)
            needed = cpu_is_needed or device.type != "cpu"
            lack = "is not measured" if needed and not is_stale else None
        if lack:
            found.append(f"{route.backend} on {name} {lack}")
    for device in {device.id: device for device, _ in targets}.values():
        runs = [run for run in shown.measurements if run.device == device.id]
        if runs and all(run.failed for run in runs):
            found.append(f"{name_or_number(snapshot, device.id)} has no figures: {runs[0].error}")
    return found


def _lack(run: Measurement, options: PassportOptions) -> str | None:
    if run.disturbed:
        return f"was disturbed: {run.disturbed}"
    if run.transient or run.later_error:
        return f"could not be measured: {run.error or run.later_error}"
    # A full run has all the figures that its route can give.
    if (
        run.metrics
        and (run.quick or run.outdated)
        and WORKLOADS[options.workload] not in run.metrics
    ):
        return f"has no figure for the workload {options.workload}"
    return None

"""The passport as tables, and the bar that shows while it is measured."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence

from rich.console import Console
from rich.table import Table

from gpudoctor.model.card_names import which
from gpudoctor.model.device import Device, Health
from gpudoctor.model.metrics import TENSOR_METRICS
from gpudoctor.model.passport import (
    METRICS,
    DecodeLimit,
    Measurement,
    Metric,
    PassportOptions,
    PassportReport,
    PassportStatus,
    format_figure,
)
from gpudoctor.model.sizes import format_size
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.occupancy.use import is_in_use
from gpudoctor.passport.compare.figures import link
from gpudoctor.passport.update import WAITING
from gpudoctor.records.best import slowings
from gpudoctor.records.ranking import borrows, speed
from gpudoctor.render.passport import peer_rates
from gpudoctor.render.terminal import cell, console, indented, table
from gpudoctor.render.text import glyph, joined, plain, tell

BAR = 16
WELL_SHORT = 0.9


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[float, str], None]]:
    if not sys.stderr.isatty():
        yield lambda _, doing: tell(doing) if doing == WAITING else None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = BarColumn(24), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    # Drawn only between metrics: a refreshing thread would compete with the CPU's figures.
    with Progress(*columns, console=console(True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task("", total=1, visible=False)
        yield lambda share, doing: bar.update(
            task, completed=share, description=plain(doing), visible=True, refresh=True
        )


def show(
    report: PassportReport, snapshot: Snapshot, options: PassportOptions, verbose: bool
) -> None:
    out = console()
    whole = options.is_whole
    if not report.measurements:
        part = "" if whole else " for that choice"
        # A card in use would be refused again, and a warning has said so.
        refused = report.warnings and any(map(is_in_use, snapshot.gpus))
        hint = "" if refused else " `gpudoctor passport` measures it."
        out.print(f"No current passport{part}.{hint}")
        return
    pinned = report.pin and snapshot.device(report.pin.device)
    if report.pin and pinned:
        verdict = f"{report.pin.backend} on {_name(pinned, snapshot)}, {report.pin.reason}"
        pin = report.pin.device, report.pin.backend
        won = any(run.metrics for run in report.measurements if run.key == pin)
        lead = "Best" if won else "Chosen"
        out.print(indented(cell(f"{lead} for {options.workload}: {verdict}", "bold"), 0))
    for device in snapshot.devices:
        measurements = [
            measurement for measurement in report.measurements if measurement.device == device.id
        ]
        notes = [note for measurement in measurements for note in _notes(measurement, verbose)]
        # --show with --device or --backend leaves out routes that do have figures.
        if whole or report.measured:
            notes += _unmeasured(report, device)
        notes += _rated(measurements)
        notes += _slowings(report, device)
        notes += _under_load(measurements, verbose)
        notes += [_bound(bound) for bound in report.bounds if bound.device == device.id]
        if measurements or notes:
            out.print()
            out.print(cell(_title(device, measurements, snapshot), "bold"))
        if any(measurement.metrics for measurement in measurements):
            out.print(indented(_figures(measurements, report, verbose, out.width)))
        _list(out, notes)
    peer_rates.show(out, report.peers, snapshot)
    when = _days(report.measurements)
    out.print()
    out.print(f"Measured {when}" + ("." if report.measured else "; --refresh measures again."))
    out.print(cell(report.path, "dim"), soft_wrap=True)


def show_check(report: PassportReport) -> None:
    out = console()
    if not report.problems:
        out.print(f"The passport is sound and current, measured {_days(report.measurements)}.")
        return
    out.print(cell("The passport cannot be relied on; `gpudoctor passport` measures it.", "bold"))
    for problem in report.problems:
        out.print(indented(cell(problem)))


def _days(measurements: Sequence[Measurement]) -> str:
    """Give the day of the figures, or their first and last day."""
    dates = [measurement.date for measurement in measurements]
    for measurement in measurements:
        dates += [metric.date for metric in measurement.metrics.values() if metric.date]
    days = sorted({f"{date:%Y-%m-%d}" for date in dates})
    return days[0] if len(days) == 1 else f"{days[0]} to {days[-1]}"


def _name(device: Device, snapshot: Snapshot) -> str:
    twin = sum(other.name == device.name for other in snapshot.devices) > 1
    place = which(snapshot, device) if device.pci_address else device.id
    return joined(device.name, twin and place)


def _title(device: Device, measurements: Sequence[Measurement], snapshot: Snapshot) -> str:
    cores = " and ".join(
        map(str, sorted({measurement.cores for measurement in measurements if measurement.cores}))
    )
    given = cores and ("on 1 core" if cores == "1" else f"on {cores} cores")
    driver = device.driver and f"driver {device.driver}"
    return joined(_name(device, snapshot), device.type, given, driver)


def _unmeasured(report: PassportReport, device: Device) -> Iterator[tuple[str, str]]:
    """Note a GPU's usable routes that have no figures, since the pin was chosen without them."""
    status = PassportStatus(current=report.measurements, stale=report.stale)
    measured = any(run.metrics for run in status.current if run.device == device.id)
    for route in device.routes if device.is_gpu else ():
        if route.usable() and measured and borrows(status, device.id, route.backend):
            yield route.backend, "not measured; ranks as its best backend"
        elif route.usable() and not status.of(device.id, route.backend):
            yield route.backend, "not measured"


def _figures(
    measurements: Sequence[Measurement], report: PassportReport, verbose: bool, width: int
) -> Table:
    wide = width >= 76
    has_peaks = any(
        metric.peak for measurement in measurements for metric in measurement.metrics.values()
    )
    headers = ["", "", ">", ""]
    if wide:
        headers += ["", ">of peak" if has_peaks else ""]
    if verbose:
        headers.append(">spread")
    figures = table(*headers, show_header=verbose or (wide and has_peaks))
    for name, kind in METRICS.items():
        rows = [
            (measurement.backend, measurement.metrics[name])
            for measurement in measurements
            if name in measurement.metrics
        ]
        # One scale for every device, on which longer is always faster.
        all_devices = [
            measurement.metrics[name]
            for measurement in report.measurements
            if name in measurement.metrics
        ]
        top = max((speed(metric, name) for metric in all_devices), default=1)
        for place, (backend, metric) in enumerate(rows):
            cells = [
                cell("" if place else kind.label),
                cell(backend),
                cell(format_figure(metric.median), "yellow" if metric.suspect else ""),
                cell(kind.unit, "dim"),
            ]
            if wide:
                cells += [cell(_bar(speed(metric, name) / top), "cyan"), cell(_share(metric))]
            if verbose:
                cells.append(cell(f"{metric.spread:.1%}"))
            figures.add_row(*cells)
    return figures


def _bar(share: float) -> str:
    return glyph("█", "#") * round(share * BAR) or glyph("▏", ".")


def _share(metric: Metric) -> str:
    about = "~" if metric.rated else ""
    return f"{about}{metric.median / metric.peak:.0%}" if metric.peak else ""


def _rated(measurements: Sequence[Measurement]) -> Iterator[tuple[str, str]]:
    """Say what ~ means, and where a healthy GPU may stay well short of its peak."""
    rated = {n: m for run in measurements for n, m in run.metrics.items() if m.rated}
    if rated:
        short = [
            f"{kind.label} {rated[name].reach:.0%}"
            for name, kind in METRICS.items()
            if name in rated and rated[name].reach < WELL_SHORT
        ]
        limits = f"; a healthy GPU of this kind may offer only: {', '.join(short)}" if short else ""
        yield "~", f"of a rated peak{limits}"


def _notes(measurement: Measurement, verbose: bool) -> Iterator[tuple[str, str]]:
    if measurement.error:
        yield (
            measurement.backend,
            measurement.error if measurement.transient else f"failed: {measurement.error}",
        )
    if measurement.disturbed:
        yield measurement.backend, f"disturbed: {measurement.disturbed}; its figures do not count"
    for name, metric in measurement.metrics.items():
        if metric.suspect and name in METRICS:
            yield (
                measurement.backend,
                f"suspect: {METRICS[name].label} is above the theoretical peak",
            )
    yield from ((measurement.backend, note) for note in _tensor_notes(measurement))
    if measurement.staged:
        yield measurement.backend, "upload and download include wgpu's own copy on the host"
    for name, why in measurement.omitted.items():
        yield measurement.backend, f"no {METRICS[name].label if name in METRICS else name}: {why}"
    if measurement.workgroup_sizes:
        sizes = (
            f"{kind.replace('_', '-')} {size}" for kind, size in measurement.workgroup_sizes.items()
        )
        yield measurement.backend, f"best workgroup: {', '.join(sizes)}"
    wall_timed = [name for name, metric in measurement.metrics.items() if metric.timer == "wall"]
    if verbose and wall_timed:
        labels = (METRICS[name].label for name in wall_timed if name in METRICS)
        yield measurement.backend, f"by the wall clock: {', '.join(labels)}"


def _tensor_notes(measurement: Measurement) -> Iterator[str]:
    """Say what the tensor figures are, since no program's matrix product will reach them."""
    found = {
        k: measurement.metrics[n] for k, n in TENSOR_METRICS.items() if n in measurement.metrics
    }
    if found:
        method = next(iter(found.values())).method
        what = f"bursts of {method}" if method else "by an older method, which reads too low"
        yield f"tensor figures are {what}, with no operand from memory"
    floors = {kind: metric.floor for kind, metric in found.items() if metric.floor}
    for faster in dict.fromkeys(floors.values()):
        kinds = ", ".join(kind for kind in floors if floors[kind] == faster)
        yield f"a floor in tensor {kinds}: gpudoctor does not use {faster}"


def _slowings(report: PassportReport, device: Device) -> Iterator[tuple[str, str]]:
    status = PassportStatus(current=report.measurements, bests=report.bests)
    for slowing in slowings(status, device.id):
        kind = METRICS[slowing.name]
        best = f"{format_figure(slowing.best.median)} {kind.unit}"
        text = f"{kind.label} is {1 - slowing.share:.0%} behind this card's best, {best}"
        yield slowing.measurement.backend, text


def _under_load(measurements: Sequence[Measurement], verbose: bool) -> list[tuple[str, str]]:
    """Note the sensors' readings. The first route's stand for all that were not throttled."""
    read = [
        (measurement.backend, measurement.under_load)
        for measurement in measurements
        if measurement.under_load
    ]
    read = [(backend, health) for backend, health in read if _readings(health)]
    return [
        (backend, f"under load: {_readings(health)}")
        for place, (backend, health) in enumerate(read)
        if verbose or not place or health.throttles
    ]


def _readings(health: Health) -> str:
    parts = [
        health.clock_mhz and f"{health.clock_mhz} MHz",
        health.temperature_celsius and f"{health.temperature_celsius:.0f} {glyph('°', '')}C",
        health.power_watts and f"{health.power_watts:.0f} W",
        link(health),
        health.throttles and f"throttled by {', '.join(health.throttles)}",
    ]
    return ", ".join(str(part) for part in parts if part)


def _bound(bound: DecodeLimit) -> tuple[str, str]:
    model = f"a model of {format_size(bound.model_size_bytes)}"
    text = f"at most {format_figure(bound.tokens_per_second)} tokens/s for {model} (an upper bound)"
    return bound.backend, text + (", but it does not fit" if bound.fits is False else "")


def _list(out: Console, notes: Sequence[tuple[str, str]]) -> None:
    if notes:
        lines = table("", "", show_header=False)
        for backend, text in notes:
            lines.add_row(cell(backend), cell(text))
        out.print(indented(lines))

"""Prometheus' text format, for node_exporter's textfile collector. Needs no rich.

The collector drops a file whose samples carry times, so dates are gauges of their own.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from types import SimpleNamespace

from gpudoctor.model.finding import SEVERITIES, Diagnosis
from gpudoctor.model.passport import METRICS, Measurement, PassportReport
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.render.prometheus_cards import card_gauges
from gpudoctor.render.text import plain

Labels = Mapping[str, str | None]
Sample = tuple[Labels, float | None]  # what is unknown has no sample

# Prometheus wants base units.
UNITS = {
    "GB/s": ("bytes_per_second", 1e9),
    "GFLOP/s": ("flops", 1e9),
    "GOP/s": ("operations_per_second", 1e9),
    "us": ("seconds", 1e-6),
    "ns": ("seconds", 1e-9),
}
VALUE = re.compile(r"^([^#].*) (\S+)$", re.MULTILINE)
WORKS = {"computes": 1, "round-trip": 1, "fails": 0}


def of_diagnosis(snapshot: Snapshot, diagnosis: Diagnosis) -> str:
    findings = Counter((finding.id, finding.severity) for finding in diagnosis.findings)
    gauges: dict[tuple[str, str], Iterable[Sample]] = {
        ("info", "The version of gpudoctor."): [({"version": diagnosis.version}, 1)],
        ("timestamp_seconds", "When the machine was examined."): [
            ({}, snapshot.date.timestamp() if snapshot.date else None)
        ],
        ("healthy", "1 if no finding is an error."): [({}, not diagnosis.fails())],
        ("not_examined", "1 for a program that was asked for, and neither run nor read."): (
            ({"program": program}, 1) for program in diagnosis.not_examined
        ),
        ("gpus", "GPUs found, working or not."): [({}, len(snapshot.gpus))],
        ("findings", "Findings of each severity."): (
            ({"severity": severity}, diagnosis.count(severity)) for severity in SEVERITIES
        ),
        ("finding", "Findings of each check that made any."): (
            ({"id": id, "severity": severity}, count) for (id, severity), count in findings.items()
        ),
        ("route_works", "1 if a checked trial passed, 0 if it failed; absent if untried."): (
            (
                {"device": route.device, "name": route.name, "backend": route.backend},
                WORKS.get(route.result),
            )
            for route in diagnosis.routes
        ),
        ("device_info", "One series for each device."): (
            (
                {
                    "device": device.id,
                    "name": device.name,
                    "type": device.type,
                    "driver": device.driver,
                },
                1,
            )
            for device in snapshot.devices
        ),
    }
    return exposition("gpudoctor_doctor", {**gauges, **card_gauges(snapshot, diagnosis)})


def of_passport(report: PassportReport) -> str:
    routes = [(_route(measurement), measurement) for measurement in report.measurements]
    gauges: dict[tuple[str, str], Iterable[Sample]] = {
        ("routes", "Routes in the passport, by whether their drivers have changed since."): [
            ({"state": "current"}, len(report.measurements)),
            ({"state": "stale"}, len(report.stale)),
        ],
        ("route_info", "One series for each current route."): (
            ({**route, "type": measurement.type, "driver": measurement.driver}, 1)
            for route, measurement in routes
        ),
        ("timestamp_seconds", "When the route was measured."): (
            (route, measurement.date.timestamp()) for route, measurement in routes
        ),
        ("failed", "1 if the route failed; absent if it was only busy or full."): (
            (route, None if measurement.transient else measurement.error is not None)
            for route, measurement in routes
        ),
        ("disturbed", "1 if other work competed with the run."): (
            (route, measurement.disturbed is not None)
            for route, measurement in routes
            if measurement.metrics
        ),
    }
    spreads, shares = [], []
    for name, kind in METRICS.items():
        stem, (unit, scale) = name.rpartition("_")[0], UNITS[kind.unit]
        found = [
            (route, measurement.metrics[name])
            for route, measurement in routes
            if name in measurement.metrics
        ]
        gauges[f"{stem}_{unit}", f"The median of {kind.label}."] = [
            (route, metric.median * scale) for route, metric in found
        ]
        for route, metric in found:
            labels = {**route, "metric": stem}
            spreads.append((labels, metric.spread))
            shares.append((labels, metric.peak and metric.median / metric.peak))
    gauges["spread_ratio", "The samples' interquartile range over their median."] = spreads
    gauges["peak_ratio", "The median over the hardware's theoretical limit."] = shares
    return exposition("gpudoctor_passport", gauges)


def _route(measurement: Measurement) -> Labels:
    return {"device": measurement.device, "name": measurement.name, "backend": measurement.backend}


def exposition(prefix: str, gauges: Mapping[tuple[str, str], Iterable[Sample]]) -> str:
    """Write the gauges that have samples. A series that repeats keeps its last value."""
    from prometheus_client import Metric, generate_latest  # takes 50 ms

    families = []
    for (suffix, meaning), samples in gauges.items():
        family = Metric(f"{prefix}_{suffix}", meaning, "gauge")
        series = {_printable(labels): value for labels, value in samples if value is not None}
        for pairs, value in series.items():
            family.add_sample(family.name, dict(pairs), value)
        if series:
            families.append(family)
    text = generate_latest(SimpleNamespace(collect=lambda: families)).decode().removesuffix("\n")
    # The library writes 1.0, which a shell cannot compare. Scaling leaves noise in the 17th digit.
    return VALUE.sub(lambda sample: f"{sample[1]} {float(sample[2]):.15g}", text)


def _printable(labels: Labels) -> tuple[tuple[str, str], ...]:
    """Drop empty labels, and spell out the controls and bytes that the format cannot escape."""
    return tuple(
        (name, "\n".join(map(plain, text.split("\n")))) for name, text in labels.items() if text
    )

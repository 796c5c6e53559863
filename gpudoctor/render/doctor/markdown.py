"""The report of `doctor`, to paste into a bug tracker. Outside text is always inside code."""

import shlex
from collections.abc import Iterator

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.judge import judge
from gpudoctor.doctor.queries.words import listing
from gpudoctor.model.card_names import which
from gpudoctor.model.finding import Diagnosis, Finding, RouteResult
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.render.doctor.facts import features_and_limits, first_facts
from gpudoctor.render.doctor.window import window_lines
from gpudoctor.render.doctor.words import experiment_lines, program_lines, verdict
from gpudoctor.render.markdown import block, code, folded, table
from gpudoctor.reports.compact import compact, shorter_and_shorter

LONGEST_VALUE = 400  # NVIDIA_REQUIRE_CUDA alone runs to thousands
# GitHub refuses a comment of over 65,536 characters, and the sender needs some of them.
LONGEST_REPORT = 65_536 - 2_000
SNAPSHOT = "Snapshot, without names or secrets, for gpudoctor doctor --from"
TOO_LONG = (
    "**Please attach the file from `gpudoctor doctor --save snapshot.json`**, run with the same "
    "options. With the snapshot, this report would be too long for a GitHub comment."
)


def markdown(snapshot: Snapshot, diagnosis: Diagnosis) -> str:
    """Write the report with as much of its snapshot as fits, or ask for that as a file."""
    # A program may print a snapshot, which must not pass for the report's.
    parts, details = (
        [text.replace('"snapshot"', "'snapshot'") for text in texts]
        for texts in (_parts(snapshot, diagnosis), _details(snapshot))
    )
    for shorter, lacking in shorter_and_shorter(snapshot, lambda one: judge(one).findings):
        note = f"To fit a comment, it leaves out {listing(lacking)}.\n\n" if lacking else ""
        carried = folded(SNAPSHOT, note + block(compact(shorter).split("\n"), "json"))
        report = "\n\n".join([*parts, *details, carried])
        if _fits(report):
            return report
    parts.insert(1, TOO_LONG)
    while not _fits(report := "\n\n".join([*parts, *details])) and details:
        details.remove(max(details, key=len))
    return report


def _fits(report: str) -> bool:
    """Count each line's end twice, since a browser sends it as CR and LF."""
    return len(report) + report.count("\n") <= LONGEST_REPORT


def _parts(snapshot: Snapshot, diagnosis: Diagnosis) -> Iterator[str]:
    context = snapshot.context
    title = verdict(diagnosis).rstrip(".")
    yield f"## gpudoctor: {title[0].lower()}{title[1:]}"
    facts = {
        "gpudoctor": f"{snapshot.version}, replayed" if snapshot.replayed else snapshot.version,
        "System": context.system or snapshot.platform,
        "Kernel": " ".join(filter(None, [context.kernel, context.architecture])),
        "Container": context.container,
        "WSL": context.wsl,
        "Scheduler": context.scheduler,
        "Program": snapshot.goal.program,
        "Not examined": listing(diagnosis.not_examined),
        "Not tested": listing(diagnosis.not_tested),
    }
    listed = (*facts.items(), *first_facts(snapshot))
    yield "\n".join(f"- {name}: {code(value)}" for name, value in listed if value)
    program = [f"{label}: {text}" for _, label, text in program_lines(snapshot)]
    if diagnosis.command:
        program.insert(0, f"$ {shlex.join(diagnosis.command.argv)}")
    if program:
        yield block(program)
    if diagnosis.routes:
        drivers = {(device.id, route.backend): route.driver for device, route in snapshot.routes()}
        rows = [
            (
                code(_device(snapshot, route)),
                TITLES[route.backend],
                code(drivers[route.device, route.backend]),
                route.result,
            )
            for route in diagnosis.routes
        ]
        yield table(("Device", "Backend", "Driver", "Result"), rows)
    if windows := [f"{label}: {text}" for _, label, text in window_lines(snapshot)]:
        yield block(windows)
    for finding in diagnosis.findings:
        yield f"### {finding.severity}: {finding.id} ({finding.confidence})"
        yield block(_finding(finding))


def _device(snapshot: Snapshot, route: RouteResult) -> str:
    """Give the model, and on a machine with several GPUs which card it is."""
    gpu = next((gpu for gpu in snapshot.gpus if gpu.id == route.device), None)
    if not gpu or not snapshot.gpus[1:]:
        return route.name
    return f"{which(snapshot, gpu)}, {gpu.name}" if gpu.pci_address else which(snapshot, gpu)


def _details(snapshot: Snapshot) -> Iterator[str]:
    variables = (f"{name}={_cut(value)}" for name, value in snapshot.environment.items())
    outcomes = (
        (f"{probe.name}: {probe.outcome}", probe.library, probe.message)
        for probe in snapshot.probes
    )
    probes = (", ".join(filter(None, parts)) for parts in outcomes)
    output = snapshot.watched.transcript if snapshot.watched else snapshot.pasted
    sections = {
        "The end of the program's output": output.tail if output else (),
        "wgpu's features and limits": features_and_limits(snapshot),
        "Variables": variables,
        "Experiments": experiment_lines(snapshot),
        "Probes": probes,
    }
    for title, lines in sections.items():
        if listed := list(lines):
            yield folded(title, block(listed))


def _finding(finding: Finding) -> Iterator[str]:
    yield finding.summary
    yield from (f"  {line}" for line in finding.evidence)
    yield from (f"    {line}" for line in finding.details)
    if finding.fix.text:
        yield f"Fix: {finding.fix.text}"
    yield from (f"  {command}" for command in finding.fix.commands)
    if finding.fix.next:
        yield f"Next: {finding.fix.next}"
    if finding.fix.tried:
        yield f"Tried: {finding.fix.tried}."


def _cut(value: str) -> str:
    return value if len(value) <= LONGEST_VALUE else f"{value[:LONGEST_VALUE]}..."

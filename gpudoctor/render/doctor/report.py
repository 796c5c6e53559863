"""The report of `doctor`, for a terminal."""

import textwrap
from collections.abc import Iterable, Iterator
from itertools import groupby

from rich.console import Console
from rich.text import Text

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.catalogue import Check
from gpudoctor.doctor.queries.programs import pasted
from gpudoctor.doctor.queries.words import listing, names
from gpudoctor.model.backends import Backend, default_order
from gpudoctor.model.card_names import several, which
from gpudoctor.model.finding import Diagnosis, Finding, RouteResult
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.occupancy.use import NOT_TESTED
from gpudoctor.render.doctor.verdict import evidence, headline
from gpudoctor.render.doctor.window import window_lines
from gpudoctor.render.doctor.words import experiment_lines, program_lines
from gpudoctor.render.terminal import cell, console
from gpudoctor.render.text import glyph, joined, plain, replayed
from gpudoctor.render.topology import peer_lines

# Symbol, its ASCII form, colour.
MARKS = {
    "error": ("✗", "x", "red"),
    "warning": ("!", "!", "yellow"),
    "info": ("i", "i", "cyan"),
    "good": ("✓", "+", "green"),
    "neutral": ("·", "-", "dim"),
}
RESULTS = {
    "computes": ("good", "computed correctly on {}"),
    "round-trip": ("good", "a buffer made a round trip to {}; no kernel was run"),
    "fails": ("warning", "cannot compute on {}"),
    "not-tested": ("neutral", "lists {}; not tested"),
    "unavailable": ("neutral", "does not reach {}"),
}
LABEL_WIDTH = 11
WIDEST = 100
EVIDENCE_SHOWN = 4


def show(
    snapshot: Snapshot, diagnosis: Diagnosis, verbose: bool, out: Console | None = None
) -> None:
    out = out or console()
    for line in _lines(snapshot, diagnosis, verbose, min(out.width, WIDEST)):
        out.print(line, soft_wrap=True)  # a command must stay one line, to be pasted


def show_checks(checks: Iterable[Check]) -> None:
    out = console()
    for link, alike in groupby(checks, lambda check: check.link):
        out.print(cell(link, "bold"))
        for check in alike:
            out.print(cell(f"  {check.id}", "cyan"), soft_wrap=True)
            out.print(*_wrapped(check.description, min(out.width, WIDEST), 6), sep="\n")


def _lines(snapshot: Snapshot, diagnosis: Diagnosis, verbose: bool, width: int) -> Iterator[Text]:
    """The verdict with each cause and fix, and after it what was seen, and the notes."""
    notes = [finding for finding in diagnosis.findings if finding.severity == "info"]
    sections = [
        _verdict(snapshot, diagnosis, verbose, width),
        _seen(snapshot, diagnosis, verbose, width),
    ]
    if verbose:
        sections += [_finding(snapshot, note, verbose, width) for note in notes]
        sections.append(_experiments(snapshot, width))
    else:
        # "torch computed correctly" would seem to deny the failure of one of its steps.
        if any(step.outcome == "failed" for step in snapshot.steps):
            notes = [note for note in notes if note.id != "framework-computes"]
        sections.append(_notes(notes, width))
    for place, lines in enumerate(filter(None, map(list, sections))):
        if place or (snapshot.watched and not snapshot.replayed):  # after the program's output
            yield Text()
        yield from lines


def _verdict(snapshot: Snapshot, diagnosis: Diagnosis, verbose: bool, width: int) -> Iterator[Text]:
    faults = [finding for finding in diagnosis.findings if finding.severity != "info"]
    mark, text = headline(snapshot, diagnosis)
    if len(faults) == 1 and faults[0].severity == mark:
        yield from _finding(snapshot, faults[0], verbose, width, count=text.rstrip("."))
    else:
        yield from _marked(mark, text, width, bold=True)
        for fault in faults:
            yield Text()
            yield from _finding(snapshot, fault, verbose, width)
    if faults and (diagnosis.not_examined or diagnosis.not_tested):
        yield Text()
    for program in diagnosis.not_examined:
        text = f"The program itself ({program}) was not examined, so it may still not use a GPU."
        yield from _marked("neutral", text, width, bold=True)
    if diagnosis.not_tested:
        yield from _marked("neutral", f"Not tested: {listing(diagnosis.not_tested)}.", width)


def _seen(snapshot: Snapshot, diagnosis: Diagnosis, verbose: bool, width: int) -> Iterator[Text]:
    if snapshot.replayed:
        yield from _wrapped(replayed(snapshot.date), width, style="yellow")
    rows = (*program_lines(snapshot, brief=not verbose), *_overview(snapshot, diagnosis))
    for mark, label, text in (*rows, *peer_lines(snapshot), *window_lines(snapshot)):
        yield from _marked(mark, text, width, label.ljust(LABEL_WIDTH))


def _notes(notes: list[Finding], width: int) -> Iterator[Text]:
    for note in notes:
        yield from _marked("info", note.summary, width, tag=note.id)
    if any(note.evidence or note.fix.text or note.fix.next for note in notes):
        yield from _wrapped("-v explains the notes.", width, style="dim")


def _experiments(snapshot: Snapshot, width: int) -> Iterator[Text]:
    if snapshot.experiments:
        yield cell("Experiments", "bold")
    for line in experiment_lines(snapshot):
        yield from _wrapped(line, width, 2, hanging=2)


def _overview(snapshot: Snapshot, diagnosis: Diagnosis) -> Iterator[tuple[str, str, str]]:
    if pasted.foreign(snapshot):
        return
    drivers = dict.fromkeys(f"driver {gpu.driver}" for gpu in snapshot.gpus if gpu.driver)
    if snapshot.gpus:
        yield "neutral", "GPUs", joined(names(snapshot.gpus), *drivers)
    masks = {gpu.id: gpu.masked_by for gpu in snapshot.gpus if gpu.masked_by}
    for backend in default_order(snapshot.platform):
        routes = [route for route in diagnosis.routes if route.backend == backend]
        # Beside a GPU, a software renderer is worth a line only if it is all there is, or fails.
        if any(route.gpu for route in routes):
            routes = [route for route in routes if route.gpu or route.result == "fails"]
        if (
            not routes
            and backend != "cpu"
            and (severity := _empty_backend_severity(diagnosis, backend))
        ):
            yield severity, TITLES[backend], "lists no device"
        for result, (mark, text) in RESULTS.items():
            if alike := [route for route in routes if route.result == result]:
                cause = _cause_severity(diagnosis, alike[0]) if mark != "good" else None
                software = "" if alike[0].gpu else " (software)"
                words = text
                if all(route.device in masks for route in alike):
                    words = f"not tried on {{}}, which {masks[alike[0].device]} hides"
                if all(route.reason == NOT_TESTED for route in alike):
                    words = f"lists {{}}; {NOT_TESTED}"
                yield (
                    cause or mark,
                    TITLES[backend],
                    words.format(_cards(snapshot, alike)) + software,
                )


def _cards(snapshot: Snapshot, routes: list[RouteResult]) -> str:
    """Name devices by their model, or by number where that would fit other cards too."""
    ids, models = {route.device for route in routes}, {route.name for route in routes}
    gpus = [gpu for gpu in snapshot.gpus if gpu.id in ids]
    twins = any(gpu.id not in ids and gpu.name in models for gpu in snapshot.gpus)
    if not twins or len(gpus) < len(ids):
        return names(routes)
    return several(snapshot, gpus) if gpus[1:] else which(snapshot, gpus[0])


def _empty_backend_severity(diagnosis: Diagnosis, backend: Backend) -> str | None:
    """Give the severity of the finding that explains why a backend lists no device.

    An unproven finding about several backends does not count: some may never have been installed.
    """
    for finding in diagnosis.findings:
        backends = (finding.scope and finding.scope.backends) or ()
        sure = len(backends) == 1 or finding.confidence == "proven"
        if finding.severity != "info" and backend in backends and sure:
            return finding.severity
    return None


def _cause_severity(diagnosis: Diagnosis, route: RouteResult) -> str | None:
    """Give the severity of the first warning or error that covers a route.

    An old GL's finding has no scope, and may be a note.
    """
    for finding in diagnosis.findings:
        if finding.id == "gl-cannot-compute" and (route.backend, route.result) == ("gl", "fails"):
            return finding.severity
        covers = finding.scope and finding.scope.holds(route.device, route.backend)
        if covers and finding.severity != "info":
            return finding.severity
    return None


def _finding(
    snapshot: Snapshot, finding: Finding, verbose: bool, width: int, count: str = ""
) -> Iterator[Text]:
    lead = ", ".join(filter(None, [count, "likely" if finding.confidence == "likely" else ""]))
    text = f"{lead}: {finding.summary}" if lead else finding.summary
    yield from _marked(finding.severity, text, width, tag=finding.id, bold=True)
    lines = list(filter(None, evidence(snapshot, finding, verbose)))
    if not verbose and len(lines) > EVIDENCE_SHOWN + 1:
        lines[EVIDENCE_SHOWN:] = [f"-v shows {len(lines) - EVIDENCE_SHOWN} more."]
    for line in lines:
        yield from _wrapped(line, width, 2, hanging=2)
    for line in finding.details if verbose else ():
        yield from _wrapped(line, width, 4, "dim")
    fix = finding.fix
    if fix.text:
        yield from _labelled("Fix:", fix.text, width)
    for command in fix.commands:
        yield cell(f"    {command}", "cyan")
    if fix.next:
        yield from _labelled("Next:", fix.next, width)
    if fix.tried:
        yield from _labelled("Tried:", f"{fix.tried}.", width, "green")


def _labelled(label: str, text: str, width: int, style: str = "") -> list[Text]:
    lines = _wrapped(f"{label} {text}", width, 2, style)
    lines[0].stylize("bold", 2, 2 + len(label))
    return lines


def _marked(
    mark: str, text: str, width: int, label: str = "", tag: str = "", bold: bool = False
) -> Iterator[Text]:
    symbol, fallback, colour = MARKS[mark]
    first, *rest = _wrapped(text, width, 2 + len(label), "bold" if bold else "")
    head = Text.assemble((glyph(symbol, fallback), colour), " ", label, first[2 + len(label) :])
    lines = [head, *rest]
    if tag and lines[-1].cell_len + len(tag) + 3 > width:
        lines.append(Text(" "))
    if tag:
        lines[-1] = Text.assemble(lines[-1], " ", cell(f"[{tag}]", "dim"))
    yield from lines


def _wrapped(
    text: str, width: int, indent: int = 0, style: str = "", hanging: int = 0
) -> list[Text]:
    lines = textwrap.wrap(
        plain(text),
        max(width, indent + hanging + 8),
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + hanging),
        break_on_hyphens=False,
        break_long_words="://" not in text,  # a link must stay whole, to be followed
    )
    return [Text(line, style) for line in lines or [""]]

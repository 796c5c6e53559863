"""The faults of a folder of snapshots, by node and card."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gpudoctor.doctor.queries.words import counted, listing
from gpudoctor.model.finding import Finding
from gpudoctor.model.fleet import FleetDiagnosis, NodeDiagnosis
from gpudoctor.render.terminal import cell, console, indented, wrapped
from gpudoctor.render.text import glyph, plain

NAMES_SHOWN = 6


class Fault(NamedTuple):
    cards: str  # empty for one of the whole node
    severity: str
    id: str
    summary: str


def show(fleet: FleetDiagnosis, verbose: bool) -> None:
    out = console()
    out.print(indented(cell(_verdict(fleet), "bold"), 0))
    groups: dict[object, list[NodeDiagnosis]] = {}
    for node in filter(_faults, fleet.nodes):
        alike = tuple(_row(node, finding) for finding in _faults(node))
        groups.setdefault(node.name if verbose else alike, []).append(node)
    for nodes in groups.values():
        out.print()
        out.print(cell(_some([node.name for node in nodes]), "bold"))
        for indent, text, style in _lines(nodes, verbose):
            out.print(indented(cell(text, style), indent))
    if fleet.unreadable:
        out.print()
    for file in fleet.unreadable:
        out.print(cell(f"Not examined: {file.reason}", "yellow"), soft_wrap=True)
    gaps = Counter(f"Not tested: {gap}" for node in fleet.nodes for gap in node.not_tested)
    gaps += Counter(f"Not examined: {name}" for node in fleet.nodes for name in node.not_examined)
    out.print()
    for gap, count in gaps.most_common(None if verbose else NAMES_SHOWN):
        out.print(wrapped(f"{gap}, on {counted(count, 'node')}.", "dim"))
    if dates := sorted({f"{node.date:%Y-%m-%d}" for node in fleet.nodes if node.date}):
        span = f"from {dates[0]} to {dates[-1]}" if dates[1:] else f"on {dates[0]}"
        out.print(cell(f"The snapshots were taken {span}.", "dim"))
    if groups:
        out.print(cell("For a node's evidence and commands, give its file to --from.", "dim"))


def lines(fleet: FleetDiagnosis) -> str:
    """Give a line for each node, with its gravest finding."""
    rows = []
    for node in fleet.nodes:
        text = f"ok: {counted(node.gpus, 'GPU')}"
        if faults := [_row(node, finding) for finding in _faults(node)]:
            first, more = faults[0], f" (+{len(faults) - 1} more)" if faults[1:] else ""
            where = f"{first.cards}: " if first.cards else ""
            text = f"{first.severity} {first.id}: {where}{first.summary}{more}"
        else:
            gaps = {"not examined": node.not_examined, "not tested": node.not_tested}
            text += "".join(f"; {gap}: {', '.join(what)}" for gap, what in gaps.items() if what)
        rows.append(f"{node.name}: {text}")
    rows += (f"{Path(file.path).stem}: not examined: {file.reason}" for file in fleet.unreadable)
    return "\n".join(map(plain, rows))


def _verdict(fleet: FleetDiagnosis) -> str:
    errors = sum(bool(node.count("error")) for node in fleet.nodes)
    warnings = sum(bool(_faults(node)) for node in fleet.nodes) - errors
    nodes = counted(len(fleet.nodes), "node")
    if errors:
        text = f"Errors on {errors} of {nodes}"
        text += f", and only warnings on {warnings} more" if warnings else ""
    elif warnings:
        text = f"Warnings on {warnings} of {nodes}"
    else:
        text = f"No fault found on {nodes}, with {counted(sum(n.gpus for n in fleet.nodes), 'GPU')}"
    if fleet.unreadable:
        text += f"; {counted(len(fleet.unreadable), 'file')} could not be examined"
    return f"{text}."


def _faults(node: NodeDiagnosis) -> list[Finding]:
    return [finding for finding in node.findings if finding.severity != "info"]


def _row(node: NodeDiagnosis, finding: Finding) -> Fault:
    about = (finding.scope and finding.scope.devices) or ()
    cards = [c.title for c in node.cards if c.device in about and finding.id in c.findings]
    where = f"All {len(cards)} GPUs" if 1 < len(cards) == node.gpus else listing(cards)
    likely = "likely: " if finding.confidence == "likely" else ""
    return Fault(where, finding.severity, finding.id, likely + finding.summary)


def _lines(nodes: Sequence[NodeDiagnosis], verbose: bool) -> Iterator[tuple[int, str, str]]:
    """Give the faults that these nodes share, card by card. Evidence belongs to one node."""
    by_card: dict[str, list[tuple[Fault, Finding]]] = {}
    for finding in _faults(nodes[0]):
        fault = _row(nodes[0], finding)
        by_card.setdefault(fault.cards, []).append((fault, finding))
    for cards, faults in by_card.items():
        yield 2, cards or "The node", "cyan"
        for fault, finding in faults:
            error = fault.severity == "error"
            mark, style = (glyph("✗", "x"), "red") if error else ("!", "yellow")
            yield 4, f"{mark} {fault.summary} [{fault.id}]", style
            yield from ((6, line, "") for line in finding.evidence if verbose)
            own = (fault.id, finding.fix.text)
            if all(own in ((f.id, f.fix.text) for f in node.findings) for node in nodes) and own[1]:
                yield 6, f"Fix: {finding.fix.text}", ""


def _some(names: Sequence[str]) -> str:
    if len(names) <= NAMES_SHOWN:
        return listing(names)
    return f"{', '.join(names[: NAMES_SHOWN - 1])} and {len(names) - NAMES_SHOWN + 1} more nodes"

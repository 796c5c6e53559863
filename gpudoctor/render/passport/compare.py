"""A comparison of passports: what changed in a pair, or what stands out in a fleet."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import cast

from rich.console import Console, RenderableType

from gpudoctor.model.comparison import Change, Comparison, Group, Remark, WeakestFigure
from gpudoctor.model.metrics import MetricName
from gpudoctor.model.passport import METRICS, MetricInfo, format_figure
from gpudoctor.render.terminal import cell, console, indented, table
from gpudoctor.render.text import glyph, joined

# Without -v a thousand nodes still fit a screen or two.
REMARKS_SHOWN, PLACES_SHOWN = 10, 5
MAIN_METRICS: tuple[MetricName, ...] = ("bandwidth_gbps", "gemv_gbps", "fp32_gflops")

Cards = dict[tuple[str | None, str | None], str]  # by node and device


def show(comparison: Comparison, verbose: bool) -> None:
    out = console()
    if comparison.mode == "pair":
        _pair(out, comparison)
    else:
        _fleet(out, comparison, verbose)


def _pair(out: Console, comparison: Comparison) -> None:
    changes, cards = comparison.changes, comparison.nodes[0].cards | comparison.nodes[1].cards
    # A lost card or backend is worse than any slower figure.
    regressions = sorted((c for c in changes if c.regression), key=lambda c: c.share or 0)
    if not changes:
        headline = "Nothing changed by more than the measurements' own noise."
    elif comparison.same_machine:
        count = _counted(len(regressions), "regression").capitalize()
        headline = f"{count} among {_counted(len(changes), 'change')}."
    else:
        headline = f"{_counted(len(changes), 'difference')} between two machines."
    if short := comparison.outliers:
        headline = f"Too few GPUs on {' and '.join(str(node.node) for node in short)}. {headline}"
    out.print(indented(cell(headline, "bold"), 0))
    if regressions:
        worst = regressions[0]
        lead = "The worst is on" if regressions[1:] else "It is on"
        card = cards.get(worst.device) or _device(worst, cards)
        text = f"{lead} {card}: {_subject(worst)}, {_change(worst)}."
        out.print(indented(cell(text)))
        out.print(indented(cell("Next: run `gpudoctor doctor` there, to look for the cause.")))
        out.print()
    sides = table("", "", show_header=False)
    for side, node in zip(("before", "after"), comparison.nodes, strict=True):
        date = node.date and f"{node.date:%Y-%m-%d %H:%M %Z}"
        sides.add_row(cell(side, "dim"), cell(joined(node.path, node.host, date)))
    out.print(indented(sides))
    for warning in comparison.warnings:
        out.print(indented(cell(warning, "yellow")))
    if short:
        _section(out, "Outliers", *_remarks(short, {}, verbose=False))
    harmed = {change.device for change in regressions}
    harmed_first = sorted(changes, key=lambda change: change.device not in harmed)
    for title, found in groupby(harmed_first, lambda change: _device(change, cards)):
        rows = table("", "", show_header=False)
        for change in found:
            mark, style = (", a regression", "red") if change.regression else ("", "")
            rows.add_row(cell(_subject(change)), cell(_change(change) + mark, style))
        _section(out, title, rows)


def _device(change: Change, cards: dict[str, str]) -> str:
    if card := cards.get(change.device):
        return joined(card, change.name)
    return joined(change.name, change.device != change.name and change.device)


def _subject(change: Change) -> str:
    label = _metric_of(change).label if change.share is not None else change.what
    return ", ".join(filter(None, ["" if label == "route" else label, change.backend]))


def _metric_of(change: Change) -> MetricInfo:
    """Describe the metric that changed. Only a change with a `share` is of a metric."""
    return METRICS[cast(MetricName, change.what)]


def _change(change: Change) -> str:
    before, after = (
        format_figure(side) if isinstance(side, float) else side or "absent"
        for side in (change.before, change.after)
    )
    text = f"{before} {glyph('→', '->')} {after}"
    if change.share is not None:
        way = "slower" if change.share < 1 else "faster"
        text += f" {_metric_of(change).unit}, {abs(change.share - 1):.0%} {way}"
    if change.doubt:
        text += f" ({change.doubt})"
    return text


def _fleet(out: Console, comparison: Comparison, verbose: bool) -> None:
    cards = _cards(comparison)
    out.print(indented(cell(_headline(comparison), "bold"), 0))
    if worst := next((remark for remark in comparison.outliers if remark.node), None):
        card = cards.get((worst.node, worst.device)) or worst.name
        lead = "The worst is on" if comparison.outliers[1:] else "It is on"
        where = ", ".join(filter(None, [worst.node, card]))
        out.print(indented(cell(f"{lead} {where}: {worst.summary}.")))
        text = f"Next: run `gpudoctor doctor` on {worst.node}, to look for the cause."
        out.print(indented(cell(text)))
    for title, remarks in (("Outliers", comparison.outliers), ("Unsure", comparison.doubts)):
        if remarks:
            shown = remarks if verbose else remarks[:REMARKS_SHOWN]
            _section(out, title, *_remarks(shown, cards, verbose), more=len(remarks) - len(shown))
    if places := comparison.ranking if verbose else comparison.ranking[:PLACES_SHOWN]:
        more = len(comparison.ranking) - len(places)
        _section(out, "Nodes, by their weakest figure", _ranking(places, cards), more=more)
    sections: dict[str, list[Group]] = {}
    versions = {(group.name, group.kernels) for group in comparison.groups}
    for group in comparison.groups:
        apart = any(name == group.name and kernels != group.kernels for name, kernels in versions)
        cores = group.cores and f"on {_counted(group.cores, 'core')}"
        kernels = apart and f"kernels {group.kernels or 'unknown'}, compared apart"
        sections.setdefault(joined(group.name, cores, kernels), []).append(group)
    for title, groups in sections.items():
        notes = _notes(groups, comparison.drivers.get(groups[0].name, {}))
        _section(out, title, _norms(groups, verbose), *map(cell, notes))


def _headline(comparison: Comparison) -> str:
    nodes = _counted(len(comparison.nodes), "node")
    if comparison.outliers or any(map(_judged, comparison.groups)):
        parts = [f"{_counted(len(comparison.outliers), 'outlier').capitalize()} among {nodes}"]
    else:
        parts = [f"No verdict on {nodes}: it takes three with the same model, measured while idle"]
    if comparison.doubts:
        parts.append(f"{len(comparison.doubts):,} unsure")
    if comparison.unreadable:
        parts.append(f"{_counted(len(comparison.unreadable), 'file')} left out")
    return "; ".join(parts) + "."


def _cards(comparison: Comparison) -> Cards:
    """Give the cards' numbers and addresses. Passports of 0.1.0 have only their ids."""
    return {(node.name, id): card for node in comparison.nodes for id, card in node.cards.items()}


def _remarks(remarks: Sequence[Remark], cards: Cards, verbose: bool) -> Iterator[RenderableType]:
    for remark in remarks:
        verdict = f"{1 - remark.figures[0].share:.0%} slower" if remark.figures else remark.kind
        others = [
            f"{METRICS[figure.metric].label} through {figure.backend} {1 - figure.share:.0%} slower"
            for figure in remark.figures[1:]
        ]
        if others and not verbose:
            others = [f"and {_counted(len(others), 'more slow figure')}"]
        yield cell(joined(remark.node or "every node", verdict, remark.name), "yellow")
        card = joined(cards.get((remark.node, remark.device)), remark.device)
        lines = filter(None, [card, remark.summary, *others, *remark.evidence])
        yield from (indented(cell(line)) for line in lines)


def _ranking(places: Sequence[WeakestFigure], cards: Cards) -> RenderableType:
    rows = table("node", ">of median", "device", "figure")
    for place in places:
        # The first group of a UUID tells a node's cards apart.
        device = place.device[:12] if place.device.startswith(("GPU-", "MIG-")) else place.device
        device = cards.get((place.node, place.device), device)
        figure = f"{METRICS[place.figure.metric].label}, {place.figure.backend}"
        rows.add_row(
            cell(place.node), cell(f"{place.figure.share:.0%}"), cell(device), cell(figure)
        )
    return rows


def _norms(groups: Sequence[Group], verbose: bool) -> RenderableType:
    rows = table("", "", ">slowest", ">median", ">fastest", "", ">nodes")
    for name, kind in METRICS.items():
        norms = [(group.backend, group.metrics[name]) for group in groups if name in group.metrics]
        for place, (backend, norm) in enumerate(norms if verbose or name in MAIN_METRICS else ()):
            figures = map(format_figure, (norm.slowest, norm.median, norm.fastest))
            texts = ["" if place else kind.label, backend, *figures, kind.unit, f"{norm.nodes:,}"]
            rows.add_row(*map(cell, texts))
    return rows if rows.row_count else cell("no undisturbed figures")


def _notes(groups: Sequence[Group], drivers: dict[str, int]) -> Iterator[str]:
    if versions := [
        f"{version} on {_counted(nodes, 'node')}" for version, nodes in drivers.items()
    ]:
        yield f"driver {', '.join(versions)}"
    if backends := dict.fromkeys(group.backend for group in groups if not _judged(group)):
        yield f"not judged, with clean figures from under three nodes: {', '.join(backends)}"


def _judged(group: Group) -> bool:
    return any(norm.least_share is not None for norm in group.metrics.values())


def _section(out: Console, title: str, *parts: RenderableType, more: int = 0) -> None:
    out.print()
    out.print(cell(title, "bold"))
    for part in parts:
        out.print(indented(part))
    if more:
        out.print(indented(cell(f"and {more:,} more, which -v shows", "dim")))


def _counted(number: int, noun: str) -> str:
    count = f"{number:,}" if number else "no"
    return f"{count} {noun}" if number == 1 else f"{count} {noun}s"

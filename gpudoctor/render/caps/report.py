"""The report of `caps`."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from rich.console import RenderableType
from rich.text import Text

from gpudoctor.capabilities.requirements import format_limit
from gpudoctor.capabilities.vocabulary import CAPABILITIES, LIMITS, SHORT_LIMITS
from gpudoctor.model.backends import WGPU_BACKENDS
from gpudoctor.model.capabilities import Capabilities, Fact, FactName, RouteCapabilities
from gpudoctor.model.device import NativeValue
from gpudoctor.model.sizes import format_size
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.render.caps.brief import NO_ROUTE
from gpudoctor.render.caps.matrix import Column, matrix
from gpudoctor.render.terminal import cell, console, indented, table
from gpudoctor.render.text import joined, replayed

Lines = Iterator[RenderableType]
# Each limit's first short name, which --require takes too.
LABELS = {name: name for name in LIMITS} | {
    name: short for short, name in reversed(SHORT_LIMITS.items())
}
SHOWN_PER_AXIS = "max-compute-workgroups-per-dimension"
# Routes that agree in these are shown once.
COMPARED = attrgetter(
    "name", "backend", "reason", "capabilities", "limits", "features", "unmet", "meets"
)


class DeviceGroup(NamedTuple):
    """Devices that answer alike, as a node's eight cards do, and are shown once."""

    numbers: list[int]
    ids: list[str]
    routes: list[RouteCapabilities]  # of the first

    @property
    def number(self) -> str:
        first, last = self.numbers[0], self.numbers[-1]
        return f"{first}-{last}" if last > first else str(first)

    @property
    def listed(self) -> list[RouteCapabilities]:
        return [route for route in self.routes if route.listed]

    def label(self, route: RouteCapabilities) -> str:
        """The route's backend, numbered where the device has several drivers for it."""
        same = [id(other) for other in self.routes if other.backend == route.backend]
        return f"{route.backend}#{same.index(id(route)) + 1}" if same[1:] else route.backend


def show(snapshot: Snapshot, report: Capabilities, verbose: bool, everything: bool) -> None:
    out = console()
    groups = _groups(snapshot, report)
    lines: list[RenderableType] = []
    if report.replayed:
        lines += [cell(replayed(snapshot.date), "yellow"), ""]
    if not groups:
        lines += [cell(NO_ROUTE, "bold")]
    elif report.met is not None:
        lines += _verdict(report, groups, verbose)
    else:
        lines += [*_devices(groups), *_matrices(groups, out.width), *_notes(groups)]
    for group in groups:
        for route in group.listed:
            if verbose:
                lines += _sources(group, route)
            if everything:
                lines += [*_everything(group, route), *_texture_formats(snapshot, group, route)]
    for line in lines[:-1] if lines[-1] in ("", Text()) else lines:
        out.print(line)


def _groups(snapshot: Snapshot, report: Capabilities) -> list[DeviceGroup]:
    def likeness(routes: Sequence[RouteCapabilities]) -> object:
        return [COMPARED(route) for route in routes]

    places = {device.id: place for place, device in enumerate(snapshot.devices)}
    groups: list[DeviceGroup] = []
    for id, same in groupby(report.routes, lambda route: route.device):
        routes = list(same)
        follows = bool(groups) and groups[-1].numbers[-1] + 1 == places[id]
        if not (follows and likeness(groups[-1].routes) == likeness(routes)):
            groups.append(DeviceGroup([], [], routes))
        groups[-1].numbers.append(places[id])
        groups[-1].ids.append(id)
    return groups


def _heading(group: DeviceGroup) -> Text:
    route = group.routes[0]
    which = f"{len(group.ids)} alike" if len(group.ids) > 1 else None
    return Text.assemble(
        cell(f"{group.number} {route.name}", "bold"), "  ", cell(joined(route.type, which), "dim")
    )


def _devices(groups: Sequence[DeviceGroup]) -> Lines:
    for group in groups:
        yield _heading(group)
        for route in group.routes:
            if route.reason and route.reason.kind != "software":
                yield indented(cell(f"{group.label(route)} is unavailable: {route.reason.message}"))
            elif group.label(route) != route.backend:
                platform = str(route.native.get("platform_name", ""))
                yield indented(cell(f"{group.label(route)} is {joined(platform, route.driver)}"))
    yield ""


def _matrices(groups: Sequence[DeviceGroup], width: int) -> Lines:
    shown = [(group, route) for group in groups for route in group.listed]
    limits = [name for name in LIMITS if name != SHOWN_PER_AXIS]
    for title, names in (("capability", list(CAPABILITIES)), ("limit", limits)):
        columns = [
            Column(
                group.number,
                route.name,
                group.label(route),
                {LABELS.get(name, name): _answer(name, route.sources[name]) for name in names},
            )
            for group, route in shown
        ]
        yield from matrix(title, columns, width, sparse=names is limits)
    if shown:
        withheld = any(fact.withheld for _, route in shown for fact in route.sources.values())
        key = joined("? unknown", withheld and "no* the driver has it, but wgpu does not offer it")
        yield from (cell(key, "dim"), "")


def _answer(name: FactName, fact: Fact) -> str:
    if fact.value is None:
        return "?"
    if name in CAPABILITIES:
        return "yes" if fact.value else "no*" if fact.withheld else "no"
    exact = format_limit(name, fact.value)
    if LIMITS[name] != "bytes":
        return exact
    short = format_size(fact.value)
    return short if short == exact or "." in short else f"~{short}"  # as 2 GiB less a byte


def _notes(groups: Sequence[DeviceGroup]) -> Lines:
    shapes, advice = table("", "", show_header=False), table("", "", show_header=False)
    for group in groups:
        for route in group.listed:
            where = Text(f"{group.number} {group.label(route)}")
            if route.matrix_shapes:
                shapes.add_row(where, Text("\n").join(_shapes(route.matrix_shapes)))
            if advised := route.advice:
                experimental = [
                    feature
                    for feature in advised.experimental_features
                    if feature not in advised.request_features
                ]
                parts = [", ".join(advised.request_features) or "none"]
                if experimental:
                    parts.append(f"With --experimental: {', '.join(experimental)}")
                advice.add_row(
                    where, Text("\n").join([*map(cell, parts), cell(advised.text, "dim")])
                )
    for title, notes in (
        ("Cooperative-matrix shapes (MxNxK: input>result)", shapes),
        ("Features for an LLM runtime to request from wgpu", advice),
    ):
        notes.columns[0].no_wrap = True
        if notes.row_count:
            yield from (cell(title, "bold"), indented(notes), "")


def _shapes(shapes: Sequence[str]) -> list[Text]:
    by_tile: dict[str, list[str]] = {}
    for tile, _, types in (shape.partition(" ") for shape in shapes):
        by_tile.setdefault(tile, []).append(types)
    return [cell(f"{tile}: {' '.join(types)}") for tile, types in by_tile.items()]


def _verdict(report: Capabilities, groups: Sequence[DeviceGroup], verbose: bool) -> Lines:
    meeting = [route for route in report.routes if route.meets]
    if not meeting:
        yield cell("No working device meets the requirements.", "bold red")
    elif all(route.type == "cpu" for route in meeting):
        yield cell("Only the CPU meets the requirements.", "bold yellow")
    else:
        first, more = meeting[0], f", and by {len(meeting) - 1} more" if meeting[1:] else ""
        where = f"{first.backend} on {first.name}{more}"
        yield indented(cell(f"The requirements are met by {where}.", "bold green"), 0)
    if verbose:
        yield indented(cell(", ".join(report.requirements), "dim"))
    yield ""
    for group in groups:
        routes = table("", "", "", show_header=False)
        routes.columns[0].min_width, routes.columns[1].min_width = 6, 3
        for route in group.routes:
            answer = cell("yes", "green") if route.meets else cell("no", "red")
            routes.add_row(group.label(route), answer, Text("\n").join(map(cell, _why_not(route))))
        yield from (_heading(group), indented(routes))
    yield ""


def _why_not(route: RouteCapabilities) -> Sequence[str]:
    if route.meets or (route.unmet and route.listed) or not route.reason:
        return route.unmet
    if route.reason.kind == "software":
        return ["it has them all, but is software; --allow-software counts it"]
    return [f"unavailable: {route.reason.message}"]


def _sources(group: DeviceGroup, route: RouteCapabilities) -> Lines:
    sources = table("", "", "", "", show_header=False)
    for column in sources.columns[:3]:
        column.no_wrap = True
    for name, fact in route.sources.items():
        if name in CAPABILITIES or (fact.value is not None and name != SHOWN_PER_AXIS):
            answer = _answer(name, fact)
            sources.add_row(LABELS.get(name, name), answer, fact.source, cell(fact.basis, "dim"))
    yield from (_title(group, route, "sources"), indented(sources), "")


def _everything(group: DeviceGroup, route: RouteCapabilities) -> Lines:
    lists = {"wgpu's features": route.features, "extensions": route.extensions}
    for what, names in lists.items():
        if names:
            yield from (_title(group, route, what), indented(cell(" ".join(names))), "")
    known = {name: value for name, value in route.limits.items() if value is not None}
    for what, values in (("limits", known), ("the API's own answers", route.native)):
        rows = table("", "", show_header=False)
        for name, value in values.items():
            rows.add_row(cell(name), cell(_native(value)))
        if values:
            yield from (_title(group, route, what), indented(rows), "")


def _texture_formats(snapshot: Snapshot, group: DeviceGroup, route: RouteCapabilities) -> Lines:
    if route.backend not in WGPU_BACKENDS or not route.features:
        return
    rows = table("", "", show_header=False)
    rows.columns[0].no_wrap = True
    for name, uses in (route.texture_formats or {}).items():
        rows.add_row(cell(name), cell(" ".join(uses)))
    asked = snapshot.formats(route.device, route.backend)
    why = asked.message if asked else route.reason and route.reason.message
    if snapshot.replayed and not asked:
        why = "`doctor --for wgpu --save FILE` records them"
    shown = rows if route.texture_formats is not None else cell(f"Not known: {why}.", "dim")
    yield from (_title(group, route, "texture formats"), indented(shown), "")


def _native(value: NativeValue) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _title(group: DeviceGroup, route: RouteCapabilities, what: str) -> Text:
    return cell(f"{group.number} {route.name}, {group.label(route)}: {what}", "bold")

"""One row for each GPU, and its jobs under it.

rich's tables have no cell that spans columns, so each row is a grid with the widths of all.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rich.console import RenderableType
from rich.text import Text

from gpudoctor.discovery.numbers import nvidia_smi_numbers
from gpudoctor.model.device import Device
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.render.devices import gpu_words as words
from gpudoctor.render.terminal import cell, cut, indented, rule, table, wrapped
from gpudoctor.render.text import glyph

GAP = 2
SHORTEST_BAR, LONGEST_BAR = 5, 20
NARROWEST_NAME, NARROWEST_STATE = 16, 18
FEW_ROWS, WRAPPED_STATE = 4, 11
NEARLY_FULL = 0.9


class Row(NamedTuple):
    number: Text
    name: Text
    memory: Text
    load: Text
    temperature: Text
    state: Text


def backends_cell(gpu: Device) -> Text:
    """Name the backends that are ready, or say what keeps the GPU from work."""
    if fault := words.short_fault(gpu.health):
        return cell(f"{glyph('✗', 'x')} {fault}", "bold red")
    if ready := words.ready_backends(gpu):
        return cell(" ".join(ready))
    kinds = (route.reason.kind for route in gpu.routes if route.reason)
    known = next(filter(None, map(words.WITHOUT_BACKEND.get, kinds)), None)
    return cell(known, "dim") if known else cell(f"{glyph('✗', 'x')} no backend", "bold red")


def gpu_table(
    snapshot: Snapshot,
    width: int,
    verbose: bool = False,
    last_heading: str = "Backends",
    last_cell: Callable[[Device], Text] = backends_cell,
) -> Iterator[RenderableType]:
    gpus, theirs = snapshot.gpus, _other_numbers(snapshot)
    headings = ("#", "GPU", "Memory used", "Load", "Temp", last_heading)
    header = Row(*(cell(heading, "dim") for heading in headings))
    rows = [_row(snapshot, gpu, theirs.get(gpu.id), last_cell(gpu)) for gpu in gpus]
    sizes = [max(text.cell_len for text in column) for column in zip(header, *rows, strict=True)]
    # Beside the bar there is room for any amount, so that a live table keeps still.
    totals = (row.memory.plain.rpartition("/")[2] for row in rows)
    sizes[2] = len(" 0.5/") + max(len("8 GiB"), *map(len, totals))
    sizes[2] = max(sizes[2], *(1 + row.memory.cell_len for row in rows))
    if fitted := _fitted(sizes, width, len(rows)):
        widths, bar = fitted
        yield _grid(header, widths)
        yield rule(sum(widths) + GAP * (len(widths) - 1))
    named: set[str] = set()
    for gpu, row in zip(gpus, rows, strict=True):
        if fitted:
            # A long name wraps once. Its twins keep to one line each.
            name = cut(row.name, widths[1]) if gpu.name in named else row.name
            named.add(gpu.name)
            memory = _bar(gpu, bar) + row.memory.plain.rjust(widths[2] - bar)
            yield _grid(row._replace(name=name, memory=memory), widths)
        else:
            yield from _stacked(gpu, row, sizes[0], width)
        for line in words.holder_lines(snapshot, gpu, everyone=verbose):
            yield indented(cell(line, "cyan"), sizes[0] + GAP)
    if theirs:
        yield wrapped("In brackets is nvidia-smi's number. --device takes the first.", "dim")


def _other_numbers(snapshot: Snapshot) -> dict[str, int]:
    """Give nvidia-smi's numbers, where they are not ours."""
    ours = {device.id: number for number, device in enumerate(snapshot.devices)}
    return {id: number for id, number in nvidia_smi_numbers(snapshot).items() if number != ours[id]}


def _row(snapshot: Snapshot, gpu: Device, other_number: int | None, state: Text) -> Row:
    number = cell(snapshot.devices.index(gpu), "bold")
    if other_number is not None:
        number += cell(f" ({other_number})", "not bold dim")
    hot = any("thermal" in throttle for throttle in gpu.health.throttles or ())
    return Row(
        number=number,
        name=cell(_name(snapshot, gpu)),
        memory=cell(words.memory(gpu)),
        load=cell(words.load(gpu.health)),
        temperature=cell(words.temperature(gpu.health), "red" if hot else ""),
        state=state,
    )


def _name(snapshot: Snapshot, gpu: Device) -> str:
    """Drop trademark signs, and from a slice's name the part that its card's row has."""
    name = gpu.name
    if card := snapshot.device(gpu.parent or ""):
        rest = name.removeprefix(card.name).strip(" ,()") or "slice"
        name = f"{glyph('└', '-')} {rest}"
    return re.sub(r"\((R|TM)\)", "", name)


def _fitted(sizes: list[int], width: int, rows: int) -> tuple[list[int], int] | None:
    """Share out the width, and give the columns' and the bar's. None if no table would fit."""
    number, name, memory, load, temperature, state = sizes
    room = width - number - memory - load - temperature - 5 * GAP - SHORTEST_BAR
    if room < min(name, NARROWEST_NAME) + min(state, NARROWEST_STATE):
        return None
    if rows <= FEW_ROWS:  # the backends may take a second line, so that the name stays whole
        state = min(state, max(room - name, WRAPPED_STATE))
    state = min(state, room - min(name, NARROWEST_NAME))
    name = min(name, room - state)
    bar = min(LONGEST_BAR, SHORTEST_BAR + room - name - state)
    return [number, name, bar + memory, load, temperature, state], bar


def _grid(cells: Sequence[Text], widths: Sequence[int]) -> RenderableType:
    grid = table("", "", "", ">", ">", "", show_header=False)
    for column, width in zip(grid.columns, widths, strict=True):
        column.width = width
    grid.add_row(*cells)
    return grid


def _stacked(gpu: Device, row: Row, margin: int, width: int) -> Iterator[RenderableType]:
    """Give a narrow terminal the same cells, on three lines that need no header."""
    readings = [_bar(gpu, SHORTEST_BAR) + " " + row.memory] if gpu.memory_total_bytes else []
    readings += [cell("load ") + row.load] if gpu.health.load_percent is not None else []
    readings += [row.temperature] if gpu.health.temperature_celsius is not None else []
    lines = (row.name, Text("  ").join(readings), row.state)
    grid = table("", "", show_header=False)
    grid.columns[0].width, grid.columns[1].width = margin, max(1, width - margin - GAP)
    grid.add_row(row.number, Text("\n").join(filter(None, lines)))
    yield grid


def _bar(gpu: Device, length: int) -> Text:
    """Draw the share of memory that is used. An empty bar would say "free", so unknown has none."""
    share = words.used_share(gpu)
    if share is None:
        return Text(" " * length)
    full = round(share * length)
    return Text.assemble(
        (glyph("█", "#") * full, "red" if share >= NEARLY_FULL else "green"),
        (glyph("░", ".") * (length - full), "dim"),
    )

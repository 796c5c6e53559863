"""Routes side by side, in as many tables as the terminal's width needs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from rich.text import Text

from gpudoctor.render.terminal import cell

GAP = 2
# What tells one card from the next comes after these.
BRANDS = re.compile(r"^((NVIDIA|GeForce|Tesla|AMD|Radeon|Instinct|Intel|Apple)\S* (?!Graphics))+")
STYLES = {"yes": "green", "no": "dim", "no*": "yellow", "?": "yellow"}


class Column(NamedTuple):
    number: str  # of its device, or of several alike
    name: str
    backend: str
    cells: Mapping[str, str]  # by row

    @property
    def width(self) -> int:
        return GAP + max(map(len, (self.number, self.backend, *self.cells.values())))


def matrix(title: str, columns: Sequence[Column], width: int, sparse: bool) -> Iterator[Text]:
    """Yield the tables' lines, with a gap after each. `sparse` drops rows that are all unknown."""
    rows = list(columns[0].cells) if columns else []
    margin = max(map(len, [title, *rows]))
    for page in _pages(columns, width - margin):
        names = Text(" " * margin)
        for (number, name), same in groupby(page, lambda column: column[:2]):
            room = sum(column.width for column in same) - GAP
            label = cell(_fitted(number, name, room), "bold")
            label.truncate(room, overflow="crop", pad=True)
            names.append(" " * GAP).append(label)
        lines = [names, _line(title, margin, page, [column.backend for column in page], "dim")]
        for row in rows:
            cells = [column.cells[row] for column in page]
            if not sparse or set(cells) != {"?"}:
                lines.append(_line(row, margin, page, cells))
        for line in (*lines, Text()):
            line.rstrip()
            yield line


def _pages(columns: Sequence[Column], room: int) -> list[list[Column]]:
    """Split the columns into tables. A device's routes stay together if they fit one."""
    pages: list[list[Column]] = []

    def fits(more: Sequence[Column]) -> bool:
        return bool(pages) and sum(column.width for column in (*pages[-1], *more)) <= room

    for _, same in groupby(columns, lambda column: column.number):
        routes = list(same)
        if not fits(routes):
            pages.append([])
        for column in routes:
            if pages[-1] and not fits([column]):
                pages.append([])
            pages[-1].append(column)
    return pages


def _fitted(number: str, name: str, room: int) -> str:
    """Label a device with as many whole words of its name as there is room for."""
    label = number
    for word in BRANDS.sub("", name).partition(" (")[0].split():
        if len(label) + 1 + len(word) > room:
            break
        label += f" {word}"
    return label


def _line(
    label: str, margin: int, page: Sequence[Column], cells: Sequence[str], style: str = ""
) -> Text:
    line = Text(label.ljust(margin), style=style)
    for column, text in zip(page, cells, strict=True):
        line.append(" " * GAP).append(text.ljust(column.width - GAP), STYLES.get(text))
    return line

"""`python -m scripts.pictures`: redraw the output that the README and docs/ show.

Each picture is what today's code prints for a test machine, less the line that calls it a replay.
"""

import io
import os
import re
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from msgspec.structs import replace
from rich.console import CONSOLE_SVG_FORMAT, Console  # type: ignore[attr-defined]
from rich.terminal_theme import MONOKAI
from rich.text import Text

from benchmarks import fleet
from gpudoctor.cli.dispatch import run
from gpudoctor.discovery.probing import Probing
from gpudoctor.model import codec
from gpudoctor.probes.host import Host
from tests import machines

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
COLUMNS = 80
# rich's own template fetches a font from the network.
TEMPLATE = re.sub(r"@font-face \{\{.*?\}\}\s*|<!--.*?-->", "", CONSOLE_SVG_FORMAT, flags=re.DOTALL)
FONTS = "ui-monospace, Menlo, Consolas, DejaVu Sans Mono, monospace"


class Picture(NamedTuple):
    file: str  # an SVG, or a page with a console block that starts with this command
    command: str
    machine: str | None = None  # without one, the command names its own files
    lines: int | None = None  # the rest is cut


PICTURES = (
    Picture("doctor.svg", "doctor -- python train.py", "h200-torch-compat", lines=13),
    Picture("devices.svg", "devices", "h200-busy"),
    Picture("doctor.md", "doctor", "h100-stub", lines=7),
    Picture("programs.md", "doctor -- python train.py", "h200-torch-on-cpu", lines=12),
    Picture("frameworks.md", "doctor", "gpu-arch-absent-from-wheel", lines=6),
    Picture("caps.md", "caps h100", "h100", lines=12),
    Picture("select.md", "select --for torch --explain", "h200-torch-healthy", lines=8),
    Picture("models.md", "select --model 70B:q8 --context 128k", "h100-healthy"),
    Picture("reports.md", "diff h100-healthy.json h100-compat.json"),
    Picture("clusters.md", "passport compare passports", lines=14),
)


def files() -> Iterator[tuple[Path, str]]:
    """Give each file that holds a picture, with the text that it should have."""
    for picture in PICTURES:
        path = DOCS / picture.file
        yield path, _svg(picture) if path.suffix == ".svg" else _page(path, picture)


def _svg(picture: Picture) -> str:
    out = Console(record=True, width=COLUMNS, file=io.StringIO(), markup=False, highlight=False)
    out.print(f"$ gpudoctor {picture.command}", style="bold")
    if " -- " in picture.command:
        out.print("… the program's own output …\n", style="dim")
    out.print(_printed(picture))
    template = TEMPLATE.replace("Fira Code, monospace", FONTS)
    return out.export_svg(title="", theme=MONOKAI, code_format=template, unique_id="picture")


def _page(path: Path, picture: Picture) -> str:
    opening = f"```console\n$ gpudoctor {picture.command}\n"
    before, found, rest = path.read_text("utf-8").partition(opening)
    if not found:
        raise LookupError(f"{path} has no block that starts with: gpudoctor {picture.command}")
    shown = "".join(f"{line.rstrip()}\n" for line in _printed(picture).plain.splitlines())
    return before + opening + shown + rest[rest.index("```") :]


def _printed(picture: Picture) -> Text:
    """Run the command on a colour terminal, in a folder that has its files."""
    arguments = shlex.split(picture.command.partition(" -- ")[0])
    if picture.machine:
        arguments += ["--from", f"{picture.machine}.json"]
    screen = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    terminal = {"COLUMNS": str(COLUMNS), "FORCE_COLOR": "1", "TERM": "xterm"}
    with (
        tempfile.TemporaryDirectory() as empty,
        chdir(_folder(picture, Path(empty))),
        mock.patch.dict(os.environ, terminal, clear=True),
        redirect_stdout(screen),
        redirect_stderr(screen),
        Probing(Host.local()) as probing,
    ):
        run(arguments, probing, as_json=False)
    screen.seek(0)
    text = re.sub(r"(?m)^.*Replayed from a snapshot.*\n", "", screen.read())
    lines = list(Text.from_ansi(text.strip("\n")).split(allow_blank=True))
    cut = [*lines[: picture.lines], Text("…", "dim")] if picture.lines else lines
    return Text("\n").join(cut)


def _folder(picture: Picture, empty: Path) -> Path:
    """Those of tests/diagnoses lack features and limits, which tests/machines has."""
    if picture.machine in machines.NAMES:
        machines.save(picture.machine, empty)
    elif "passports" in picture.command:
        _invent_fleet(empty)
    else:
        return ROOT / "tests" / "diagnoses"
    return empty


def _invent_fleet(folder: Path) -> None:
    """Write the passports of twelve nodes with four cards each, one of which is slow."""
    (folder / "passports").mkdir()
    for node in range(12):
        passport, cards = fleet.passport(node, 4, ("cuda",)), []
        for number, card in enumerate(passport.measurements):
            metrics = dict(card.metrics)
            if (node, number) == (7, 3):
                sound = metrics["bandwidth_gbps"]
                metrics["bandwidth_gbps"] = replace(sound, median=0.78 * sound.median)
            name = f"GPU {number} (0000:{number + 1}1:00.0)"
            cards.append(replace(card, card=name, metrics=metrics))
        text = codec.to_json(replace(passport, measurements=tuple(cards)))
        (folder / "passports" / f"{node}.json").write_text(text)


if __name__ == "__main__":
    for file, content in files():
        file.write_text(content, encoding="utf-8")

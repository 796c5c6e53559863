"""`devices --watch`: the table of GPUs, with a short history in place of the backends."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from gpudoctor.discovery.sensing import SENSORS
from gpudoctor.model.device import Device
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.render.devices.gpu_table import backends_cell, gpu_table
from gpudoctor.render.devices.gpu_words import ready_backends, used_share
from gpudoctor.render.terminal import cell, console, wrapped
from gpudoctor.render.text import glyph

SHORTEST, LONGEST = 10, 40  # readings in a graph
OTHER_COLUMNS = 76  # what the rest of a row takes, with a usual name and a fair bar


class History:
    """The latest shares of each GPU's load and memory."""

    def __init__(self) -> None:
        self.shares: dict[str, deque[tuple[float | None, float | None]]]
        self.shares = defaultdict(lambda: deque(maxlen=LONGEST))

    def add(self, snapshot: Snapshot) -> None:
        for gpu in snapshot.gpus:
            load = gpu.health.load_percent
            self.shares[gpu.id].append((None if load is None else load / 100, used_share(gpu)))

    def graphs(self, gpu: Device, length: int) -> Text:
        if gpu.health.fault or not (ready_backends(gpu) or used_share(gpu) is not None):
            return backends_cell(gpu)
        loads, memories = zip(*list(self.shares[gpu.id])[-length:], strict=True)
        if all(share is None for share in (*loads, *memories)):
            return cell("no sensors", "dim")
        load, memory = (_graph(shares).ljust(length) for shares in (loads, memories))
        return Text.assemble((load, "cyan"), " ", (memory, "green"))


def watch(snapshots: Iterable[Snapshot], interval: float) -> None:
    """Redraw the table in a terminal. A pipe or a file gets one table after another."""
    out, history = console(), History()
    frames = (Group(*frame(snapshot, history, out.width, interval)) for snapshot in snapshots)
    if not out.is_terminal or out.is_dumb_terminal:
        for drawn in frames:
            out.print(drawn, "")
        return
    with Live(console=out, auto_refresh=False) as live:
        for drawn in frames:
            live.update(drawn, refresh=True)


def frame(
    snapshot: Snapshot, history: History, width: int, interval: float
) -> Iterator[RenderableType]:
    history.add(snapshot)
    length = min(LONGEST, max(SHORTEST, (width - OTHER_COLUMNS) // 2))
    now = (snapshot.date or datetime.now()).astimezone()
    yield cell(f"{now:%H:%M:%S}, every {interval:g} s. Ctrl-C ends it.", "dim")
    if not snapshot.gpus:
        yield cell("No GPU found.", "bold")
        return
    heading = f"{'Past load':{length}} {'and memory':{length}}"
    yield from gpu_table(snapshot, width, False, heading, lambda gpu: history.graphs(gpu, length))
    for probe in filter(None, map(snapshot.probe, SENSORS)):
        if probe.sightings and probe.message:
            yield wrapped(f"No reading from {probe.name}: {probe.message}", "red")


def _graph(shares: Sequence[float | None]) -> str:
    """Draw a mark for each reading, the oldest first. Only nothing at all takes the lowest."""
    if all(share is None for share in shares):
        return ""
    marks = glyph("▁▂▃▄▅▆▇█", "_.:-=+*#")
    top = len(marks) - 1
    return "".join(
        "?" if share is None else marks[min(top, max(share >= 0.02, round(share * top)))]
        for share in shares
    )

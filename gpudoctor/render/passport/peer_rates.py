"""The bandwidth between each two GPUs, as a table with a row for each sender."""

from collections.abc import Sequence

from rich.console import Console

from gpudoctor.model.passport import PeerRate, format_figure
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.render.terminal import cell, indented, table


def show(out: Console, rates: Sequence[PeerRate], snapshot: Snapshot) -> None:
    """Cards have the numbers that `gpudoctor devices` gives them."""
    if not rates:
        return
    by_pair = {rate.pair: rate for rate in rates}
    ids = {id for rate in rates for id in rate.pair}
    numbers = {gpu.id: number for number, gpu in enumerate(snapshot.devices) if gpu.id in ids}
    grid = table("from", *(f">to {number}" for number in numbers.values()))
    for source, number in numbers.items():
        shown = (_word(by_pair.get((source, target))) for target in numbers)
        grid.add_row(cell(f"GPU {number}"), *map(cell, shown))
    out.print()
    out.print(cell("From GPU to GPU, in GB/s", "bold"))
    out.print(indented(grid))
    for note in dict.fromkeys(f"{_word(rate)}: {rate.error}" for rate in rates if rate.error):
        out.print(indented(cell(note)))


def _word(rate: PeerRate | None) -> str:
    if not rate:
        return ""
    if rate.bandwidth_gbps:
        return format_figure(rate.bandwidth_gbps)
    return "failed" if rate.failed else "none" if rate.outcome == "no-access" else "?"

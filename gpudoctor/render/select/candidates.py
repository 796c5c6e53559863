"""The report of `select --explain`: each device's backends, ranked or refused, and why."""

from rich.text import Text

from gpudoctor.model.selection import Candidate, Rejection, Selection
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.render.select.answer import card
from gpudoctor.render.terminal import cell, console, indented, table


def explain(selection: Selection, snapshot: Snapshot, stderr: bool) -> None:
    chosen = {(choice.device, choice.backend) for choice in selection.devices}
    rows: list[tuple[Candidate | Rejection, Text]] = []
    for rank, candidate in enumerate(selection.candidates, 1):
        won = (candidate.device, candidate.backend) in chosen
        rows.append((candidate, cell(f"{rank}, chosen", "green") if won else cell(f"rank {rank}")))
    rows += [(rejection, cell("refused", "dim")) for rejection in selection.rejected]
    out = console(stderr)
    for id, name in {route.device: route.name for route, _ in rows}.items():
        routes = table("backend", "rank", "reason", show_header=False)
        routes.columns[0].min_width, routes.columns[1].min_width = 6, 9
        for route, status in rows:
            if route.device == id:
                routes.add_row(route.backend, status, cell(route.reason))
        out.print()
        out.print(Text.assemble(cell(name, "bold"), "  ", cell(card(snapshot, id) or id, "dim")))
        out.print(indented(routes))

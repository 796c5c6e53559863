"""Each backend, with its status and the reason for it."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from gpudoctor.backends.gl import old_gl
from gpudoctor.model.device import Device, Route
from gpudoctor.model.snapshot import BackendStatus, Snapshot
from gpudoctor.render.terminal import cell, rule, table

NAME_WIDTH, STATUS_WIDTH, GAP = 10, len("unavailable"), 2
NARROW = 50  # below it, a third column would have a word on each line
LISTED = Text("listed", style="dim")  # of a GL that promises no compute shaders


def backend_table(snapshot: Snapshot, width: int, verbose: bool) -> Iterator[RenderableType]:
    rows = [(cell("Backend", "dim"), cell("Status", "dim"), cell("Detail", "dim"))]
    for backend in snapshot.backends:
        lines = [cell(backend.reason.message if backend.reason else _detail(snapshot, backend))]
        lines += [cell(backend.library, "dim")] if verbose and backend.library else []
        status = LISTED if _only_old_gl(snapshot, backend) else status_cell(backend)
        rows.append((cell(backend.backend), status, Text("\n").join(lines)))
    longest = max(line.cell_len for *_, detail in rows for line in detail.split(allow_blank=True))
    for place, (name, status, detail) in enumerate(rows):
        if width < NARROW:
            grid = table("", "", show_header=False)
            grid.add_row(name, status + ": " + detail if place and detail else status)
        else:
            grid = table("", "", "", show_header=False)
            grid.columns[1].width = STATUS_WIDTH
            grid.add_row(name, status, detail)
        grid.columns[0].width = NAME_WIDTH
        fixed = sum(column.width + GAP for column in grid.columns if column.width)
        grid.columns[-1].width = max(1, width - fixed)
        yield grid
        if not place:
            yield rule(min(width, NAME_WIDTH + STATUS_WIDTH + 2 * GAP + longest))


def status_cell(subject: Route | BackendStatus) -> Text:
    broken = subject.reason is not None and subject.reason.kind == "probe-failed"
    return cell(
        subject.status, "green" if subject.status == "ready" else "red" if broken else "dim"
    )


def _only_old_gl(snapshot: Snapshot, backend: BackendStatus) -> bool:
    """Tell whether it is GL, and no context of it is new enough to promise compute shaders."""
    routes = [route for _, route in snapshot.routes() if route.status == "ready"]
    own = [r for r in (*routes, *snapshot.unattributed) if r.backend == backend.backend]
    return backend.status == "ready" and bool(own) and all(map(old_gl, own))


def _detail(snapshot: Snapshot, backend: BackendStatus) -> str:
    """Say which versions a ready backend has, on all the devices that it reaches."""
    found = (
        _version(device, route)
        for device, route in snapshot.routes()
        if route.backend == backend.backend and route.status == "ready"
    )
    loose = [route for route in snapshot.unattributed if route.backend == backend.backend]
    notes = [*map(_too_old, loose), "it does not say which card it uses"] if loose else []
    return "; ".join(filter(None, dict.fromkeys([*found, *notes])))


def _version(device: Device, route: Route) -> str | None:
    if device.type == "cpu" and route.backend == "cpu":
        return ", ".join(filter(None, (device.name, route.detail)))
    if route.backend == "cuda":  # its detail describes the card, and not the API
        return ", ".join(filter(None, (route.driver, device.driver and f"driver {device.driver}")))
    return _too_old(route) or route.detail or (route.driver and f"driver {route.driver}")


def _too_old(route: Route) -> str | None:
    version = old_gl(route)
    return version and f"a {version} context, which predates compute shaders"

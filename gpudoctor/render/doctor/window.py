"""What `doctor --window` saw, in the words of every format. Needs no rich."""

from collections.abc import Iterator

from gpudoctor.doctor.queries import window
from gpudoctor.doctor.queries.words import listing
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.window import Display, Frame

SYSTEMS = {"wayland": "Wayland", "x11": "X11", "win32": "Windows", "cocoa": "macOS"}
READ_BACK = {"window": "read back from the window", "surface": "read back from the surface"}


def window_lines(snapshot: Snapshot) -> Iterator[tuple[str, str, str]]:
    """Give rows of a mark, a label and a text: each display, and each frame on it."""
    for display in window.seen(snapshot).displays:
        yield "warning" if display.state == "dead" else "neutral", "Display", _display(display)
        for frame in window.frames_on(snapshot, display):
            mark, text = _frame(snapshot, frame)
            yield mark, f"  {window.api(frame)}", text


def _display(display: Display) -> str:
    parts = (
        SYSTEMS[display.kind],
        display.variable and window.title(display),
        display.remote and f"over {display.remote}",
        "does not answer" if display.state == "dead" else None,
        "not tested" if display.state in ("no-library", "elsewhere") else None,
    )
    return ", ".join(filter(None, parts))


def _frame(snapshot: Snapshot, frame: Frame) -> tuple[str, str]:
    name = window.name_of(snapshot, frame) + (" (software)" if frame.software else "")
    if frame.result == "not-tested":
        return "neutral", "not tested"
    if frame.result == "unsupported":
        return "neutral", f"{name} cannot present here"
    if frame.result != "presented":
        return "warning", f"{name} failed to present"
    text = f"{name} presented a frame, {READ_BACK.get(frame.read_back or '', 'not read back')}."
    offered = {"Formats": frame.formats, "Present modes": frame.present_modes}
    lists = (f"{what}: {listing(items)}." for what, items in offered.items() if items)
    return "good", " ".join([text, *lists])

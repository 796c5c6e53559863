"""The answer of `select`. Needs no rich, which would cost more than all the rest of it."""

import shutil
import textwrap

from gpudoctor.model.card_names import several, which
from gpudoctor.model.selection import Selection
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.render.text import plain, replayed

CONFIRMED = "the drivers confirm the choice"


def card(snapshot: Snapshot, id: str) -> str | None:
    """Say which card, if it has an address."""
    gpu = next((gpu for gpu in snapshot.gpus if gpu.id == id), None)
    return which(snapshot, gpu) if gpu and gpu.pci_address else None


def verdict(selection: Selection, snapshot: Snapshot) -> str:
    """Say what was chosen and why, in one line for stderr."""
    first, count = selection.devices[0], len(selection.devices)
    names = " and ".join(dict.fromkeys(choice.name for choice in selection.devices))
    gpus = [gpu for gpu in snapshot.gpus if any(c.device == gpu.id for c in selection.devices)]
    if count == 1:
        what = ", ".join(
            filter(None, [names, card(snapshot, first.device) if snapshot.gpus[1:] else None])
        )
    else:
        what = f"{several(snapshot, gpus) if len(gpus) == count else f'{count} devices'} ({names})"
    line = f"{first.backend} on {what}, {first.reason}"
    return f"{line}; {CONFIRMED}" if selection.verified else line


def answer(selection: Selection, snapshot: Snapshot) -> str:
    lines = []
    for choice in selection.devices:
        where = "" if choice.device == "cpu" else card(snapshot, choice.device) or choice.device
        lines += _wrapped(f"{choice.backend} on {choice.name}  {where}", "")
    lines += _wrapped(selection.devices[0].reason, "  ")
    if selection.verified:
        lines.append(f"  {CONFIRMED}")
    for name, value in selection.env.items():  # never wrapped: people copy these
        lines.append(f"  {name} unset" if value is None else f"  {name}={plain(value)}")
    return "\n".join([*lines, replayed()] if selection.replayed else lines)


def _wrapped(text: str, indent: str) -> list[str]:
    return textwrap.wrap(
        plain(text),
        max(20, shutil.get_terminal_size().columns),
        initial_indent=indent,
        subsequent_indent="  ",
        break_on_hyphens=False,
        break_long_words=False,
    )

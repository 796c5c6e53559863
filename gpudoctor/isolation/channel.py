"""The child's end of the line to its parent. Python 3.9, standard library only."""

from __future__ import annotations

import _thread
import json
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:
    from typing import Unpack

# A child that stays prints this after each call, so that the parent knows it has all the output.
END_OF_OUTPUT = b"\0gpudoctor: end of output\0"

_descriptor: int | None = None
_writing = _thread.allocate_lock()
_next_order: Callable[[], bytes] = bytes


class Notes(TypedDict, total=False):
    """All that a child can tell its parent."""

    step: str  # what it is about to do
    library: str  # the file of the driver that it loaded
    message: str
    code: int | None  # the API's own status
    facts: object  # what a probe has learned so far
    progress: float  # the share of a measurement that is done
    partial: Any  # a probe's answer without the files that stall
    compiling: bool  # a compiler that the card does not need is at work
    compile_seconds: float
    waiting: bool
    holds_cards: bool  # its driver has opened them unasked, so the child must not stay
    outcome: Literal["ok", "absent", "failed"]  # it ends the call
    value: object
    crash: str


class Absent(Exception):
    """The library or interface that a probe asks is not installed."""


class Failed(Exception):
    """A driver refused a call. `code` is the API's own status."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


def connect(descriptor: int, next_order: Callable[[], bytes]) -> None:
    global _descriptor, _next_order
    _descriptor, _next_order = descriptor, next_order


def note(**notes: Unpack[Notes]) -> None:
    """Tell the parent now, so that it still knows if the next call crashes or hangs."""
    if _descriptor is not None:
        line = json.dumps(notes, ensure_ascii=False).encode(errors="replace") + b"\n"
        with _writing:
            while line:
                line = line[os.write(_descriptor, line) :]


def wait_for_turn() -> None:
    """Block until the parent calls `Child.proceed`."""
    note(waiting=True)
    next_order()


def next_order() -> bytes:
    """Wait for the parent's next line: a call, or a blank one for a turn."""
    return _next_order() or os._exit(1)

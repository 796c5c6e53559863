"""What passes between the main process and a card's two children."""

from typing import Literal, TypedDict

from gpudoctor.model.device import Health
from gpudoctor.model.stress import Work
from gpudoctor.model.value import Value

# Who is at fault if the worker hangs or dies now. While it opens the card and runs the doctor's
# trial, a hang is the card's, and an error may only mean that the card is taken.
Stage = Literal["opening", "compiling", "proving", "proven"]


class Orders(TypedDict):
    seconds: float
    memory_bytes: int
    operand_bytes: int  # for each kind of arithmetic
    brief: bool  # the launches must be, since a display or another job waits for each


class Progress(Value, frozen=True, kw_only=True):
    stage: Stage = "opening"
    ready: bool = False  # it is prepared, and from now on needs a turn for each report
    seconds_left: float | None = None
    work: Work = Work()
    doubt: str | None = None  # why it ended without a finding on the card
    notes: tuple[str, ...] = ()


class Temperature(Value, frozen=True, kw_only=True):
    celsius: float
    limit_celsius: float | None = None  # just short of where the card shuts down


class Reading(Value, frozen=True, kw_only=True):
    health: Health = Health()
    temperatures: tuple[Temperature, ...] = ()
    ecc_corrected: int | None = None
    display: bool | None = None
    used_bytes: int | None = None  # by programs, without what the driver keeps
    events: tuple[str, ...] | None = None  # since the first reading, as lines of the kernel's log

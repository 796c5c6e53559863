"""What `stress` reports."""

from datetime import datetime
from typing import Literal

from gpudoctor.model.backends import Backend
from gpudoctor.model.value import SCHEMA, Value

Verdict = Literal["pass", "warn", "fail", "not-tested"]
VERDICTS: tuple[Verdict, ...] = ("fail", "not-tested", "warn", "pass")  # the worst first
Phase = Literal["preparing", "memory", "arithmetic", "hot memory", "done"]
Arithmetic = Literal["fp32", "tensor"]


class WrongWord(Value, frozen=True, kw_only=True):
    address: int  # in bytes from the start of the tested memory; no API gives the physical one
    expected: int
    found: int
    belongs_at: int | None = None  # the address that the value found was written to, if known
    pattern: str
    phase: Phase


class Work(Value, frozen=True, kw_only=True):
    """What a card has done so far."""

    phase: Phase = "preparing"
    memory_tested_bytes: int = 0
    memory_passes: int = 0  # each checks one pattern in all of it
    memory_gbps: float | None = None
    memory_errors: int = 0  # wrong words of 32 bits
    wrong_bits: int = 0  # a mask of the bits that were wrong in any of them
    wrong_words: tuple[WrongWord, ...] = ()  # the first few
    results_checked: int = 0
    wrong_results: dict[Arithmetic, int] = {}
    gflops: dict[Arithmetic, float] = {}


class Conditions(Value, frozen=True, kw_only=True):
    """What a card's sensors showed. The power and the clock are means of the arithmetic phase."""

    temperature_max_celsius: float | None = None
    power_watts: float | None = None
    power_limit_watts: float | None = None
    clock_mhz: int | None = None
    clock_max_mhz: int | None = None
    throttles: tuple[str, ...] | None = None
    ecc_corrected: int | None = None  # during the run, as are the next two
    ecc_uncorrected: int | None = None
    driver_events: tuple[str, ...] | None = None  # Xids, and the kernel's lines about the card


class CardResult(Value, frozen=True, kw_only=True):
    device: str
    name: str
    index: int  # its number in `devices`
    pci_address: str | None = None
    backend: Backend | None
    verdict: Verdict
    reason: str
    errors: int = 0  # wrong words and wrong results
    memory_tested_bytes: int = 0
    memory_total_bytes: int | None = None
    work: Work | None = None
    conditions: Conditions | None = None
    notes: tuple[str, ...] = ()


class StressReport(Value, frozen=True, kw_only=True):
    schema: int = SCHEMA
    kind: Literal["stress"] = "stress"
    version: str
    date: datetime
    seconds: float
    interrupted: bool = False
    devices: tuple[CardResult, ...]
    notes: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        """Whether there was a card, each was tested, and none failed."""
        return bool(self.devices) and all(c.verdict in ("pass", "warn") for c in self.devices)

"""What `stress` shows while it runs, and its report."""

import math
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Group
from rich.live import Live

from gpudoctor.model.device import Health
from gpudoctor.model.sizes import format_size
from gpudoctor.model.stress import VERDICTS, CardResult, Conditions, StressReport, Verdict, Work
from gpudoctor.render.doctor.formats import LINE_LIMIT
from gpudoctor.render.prometheus import Labels, Sample, exposition
from gpudoctor.render.terminal import cell, console, indented, table, wrapped
from gpudoctor.render.text import glyph, joined, plain, tell
from gpudoctor.stress.run import View
from gpudoctor.stress.supervision import Supervised

REDRAW_SECONDS, LOG_SECONDS = 0.5, 30
MARKS: dict[Verdict, tuple[str, str, str]] = {
    "pass": ("✓", "ok", "green"),
    "warn": ("!", "!", "yellow"),
    "fail": ("✗", "x", "red"),
    "not-tested": ("?", "?", "yellow"),
}
HEADERS = ("#", "GPU", "Phase", ">Temp", ">Power", ">MHz", ">ECC", "Slowed by")
WORDS_SHOWN = 4


@contextmanager
def live_view() -> Iterator[View]:
    """A table on a terminal's stderr. A log gets a line for each card twice a minute."""
    on_terminal = sys.stderr.isatty()
    due = time.monotonic() + (0 if on_terminal else LOG_SECONDS)
    live = Live(console=console(stderr=True), transient=True, auto_refresh=False)

    def view(cards: Sequence[Supervised]) -> None:
        nonlocal due
        if time.monotonic() < due:
            return
        due = time.monotonic() + (REDRAW_SECONDS if on_terminal else LOG_SECONDS)
        if on_terminal:
            rows = table(*HEADERS)
            for card in cards:
                rows.add_row(*map(cell, _row(card)))
            live.start()
            live.update(
                Group(rows, cell(f"{_time_left(cards)}; Ctrl-C stops.", "dim")), refresh=True
            )
        else:
            for card in cards:
                tell(", ".join(filter(None, [*_row(card)[:5], _time_left([card])])))

    try:
        yield view
    finally:
        live.stop()


def _row(card: Supervised) -> list[str]:
    health = card.history.last.health if card.history else Health()
    seen = card.history.conditions() if card.history else Conditions()
    work = card.progress.work if card.progress else Work()
    errors = work.memory_errors or any(work.wrong_results.values())
    ended = "errors" if errors else "done" if work.phase == "done" else "stopped"
    state = card.stopped[0] if card.stopped else ended if card.ending else work.phase
    counts = [count for count in (seen.ecc_corrected, seen.ecc_uncorrected) if count is not None]
    return [
        str(card.choice.number),
        card.choice.device.name,
        state,
        _figure(health.temperature_celsius, " C"),
        _power(health.power_watts, health.power_limit_watts),
        _figure(health.clock_mhz, ""),
        str(sum(counts)) if counts else "",
        " ".join([*(health.throttles or ()), *(["driver event"] if seen.driver_events else [])]),
    ]


def _time_left(cards: Sequence[Supervised]) -> str:
    left = [card.progress.seconds_left for card in cards if card.running and card.progress]
    if None in left or not any(card.worker for card in cards):
        return "getting ready"
    minutes, seconds = divmod(math.ceil(max(filter(None, left), default=0)), 60)
    return f"{minutes}:{seconds:02} left"


def _figure(value: float | None, unit: str) -> str:
    return "" if value is None else f"{value:,.{int(value < 10)}f}{unit}"


def _power(drawn: float | None, limit: float | None) -> str:
    return _figure(drawn, f"/{limit:.0f} W" if limit else " W")


def show(report: StressReport) -> None:
    out = console()
    if report.devices:
        out.print(cell(f"{_summary(report)} in {report.seconds:.0f} s.", "bold"))
    for card in report.devices:
        symbol, fallback, colour = MARKS[card.verdict]
        where = f"GPU {card.index}" + (f" ({card.pci_address})" if card.pci_address else "")
        name, verdict = joined(where, card.name, card.backend), card.verdict.replace("-", " ")
        out.print()
        out.print(cell(f"{glyph(symbol, fallback)} {verdict}:", colour), cell(name))
        out.print(indented(cell(f"{card.reason[0].upper()}{card.reason[1:]}.")))
        rows = table("", "", show_header=False)
        for label, text in _details(card):
            if text:
                rows.add_row(cell(label, "dim"), cell(text))
        if rows.rows:
            out.print(indented(rows))
        for note in card.notes:
            out.print(indented(cell(note, "dim")))
    for note in report.notes:
        out.print(wrapped(note))


def _summary(report: StressReport) -> str:
    words = {
        "fail": "failed",
        "not-tested": "not tested",
        "warn": "with a warning",
        "pass": "passed",
    }
    counts = {v: sum(card.verdict == v for card in report.devices) for v in VERDICTS}
    return ", ".join(f"{count} {words[verdict]}" for verdict, count in counts.items() if count)


def _details(card: CardResult) -> Iterator[tuple[str, str]]:
    work, seen = card.work, card.conditions
    if not work:
        return
    if work.memory_passes:
        total = f" of {format_size(card.memory_total_bytes)}" if card.memory_total_bytes else ""
        passes = f"{work.memory_passes:,} {'pass' if work.memory_passes == 1 else 'passes'}"
        size = format_size(work.memory_tested_bytes) + total
        yield "Memory", joined(size, passes, _figure(work.memory_gbps, " GB/s"))
    for word in work.wrong_words[:WORDS_SHOWN]:
        found = f"{word.found:08x} for {word.expected:08x}"
        origin = f"written to {word.belongs_at:#x}" if word.belongs_at is not None else None
        yield "Wrong", joined(f"at {word.address:#x}", found, origin or f"{word.pattern} pattern")
    if work.results_checked:
        speeds = (f"{kind} {speed:,.0f} GFLOP/s" for kind, speed in work.gflops.items())
        yield "Arithmetic", joined(f"{work.results_checked:,} results", *speeds)
    if seen and (work.memory_passes or work.phase != "preparing"):
        heat = _figure(seen.temperature_max_celsius, " C at most")
        power = _power(seen.power_watts, seen.power_limit_watts)
        yield "Under load", joined(heat, power, _figure(seen.clock_mhz, " MHz"))
        unread = {"ECC counts": seen.ecc_uncorrected, "the driver's events": seen.driver_events}
        yield "Not read", ", ".join(name for name, value in unread.items() if value is None)


def line(report: StressReport) -> str:
    """Give the worst verdict first, in a line short enough for a scheduler's drain reason."""
    if not report.devices:
        return "not-tested: there is no GPU"
    worst = min(report.devices, key=lambda card: VERDICTS.index(card.verdict))
    if worst.verdict == "pass":
        return f"pass: {_summary(report)}"
    more = f" ({_summary(report)})" if report.devices[1:] else ""
    text = plain(f"{worst.verdict}: GPU {worst.index} ({worst.name}): {worst.reason}")
    return text[: LINE_LIMIT - len(more)] + more


def prometheus(report: StressReport) -> str:
    cards: list[tuple[Labels, CardResult]] = [
        ({"device": card.device, "name": card.name, "backend": card.backend}, card)
        for card in report.devices
    ]
    works = [(labels, card.work) for labels, card in cards if card.work]
    seen = [(labels, card.conditions) for labels, card in cards if card.conditions]
    gauges: dict[tuple[str, str], list[Sample]] = {
        ("timestamp_seconds", "When the test began."): [({}, report.date.timestamp())],
        ("duration_seconds", "How long it took."): [({}, report.seconds)],
        ("passed", "1 if every chosen card was tested and none failed."): [({}, report.passed)],
        ("verdict", "1 for each card's verdict, and 0 for the others."): [
            ({**labels, "verdict": verdict}, card.verdict == verdict)
            for labels, card in cards
            for verdict in VERDICTS
        ],
        ("errors", "Wrong words of memory, and wrong results."): [
            (labels, card.errors) for labels, card in cards if card.work
        ],
        ("memory_tested_bytes", "The memory that was written and checked."): [
            (labels, card.memory_tested_bytes) for labels, card in cards
        ],
        ("memory_bytes_per_second", "The speed of writing and checking."): [
            (labels, work.memory_gbps and work.memory_gbps * 1e9) for labels, work in works
        ],
        ("flops", "The speed of each kind of arithmetic."): [
            ({**labels, "kind": kind}, speed * 1e9)
            for labels, work in works
            for kind, speed in work.gflops.items()
        ],
        ("temperature_max_celsius", "The highest temperature."): [
            (labels, state.temperature_max_celsius) for labels, state in seen
        ],
        ("power_watts", "The mean power of the arithmetic phase."): [
            (labels, state.power_watts) for labels, state in seen
        ],
    }
    return exposition("gpudoctor_stress", gauges)

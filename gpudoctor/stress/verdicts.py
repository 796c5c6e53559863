"""From what was seen of each card to its verdict."""

import re
import statistics
from collections.abc import Iterator, Sequence

from gpudoctor.compute.identity import GONE
from gpudoctor.isolation.runner import Result
from gpudoctor.messages import kernel
from gpudoctor.messages.catalogue import is_transient
from gpudoctor.model import steps
from gpudoctor.model.passport import PassportStatus
from gpudoctor.model.sizes import GIB, format_size
from gpudoctor.model.stress import VERDICTS, CardResult, Conditions, Verdict, Work
from gpudoctor.stress.choice import has_job, shares_memory
from gpudoctor.stress.orders import Progress
from gpudoctor.stress.supervision import Supervised

Finding = tuple[Verdict, str]
# Sound cards of one model differ by several percent at their power limit.
BEHIND_TWINS = 0.85
BEHIND_PASSPORT = 0.7
SLOW_CLOCK = 0.5  # of the highest
THROTTLES = {
    "thermal": "it slowed down because it was hot",
    "hardware-thermal": "its hardware cut the clocks because it was hot",
    "hardware-slowdown": "its hardware cut the clocks, for heat or for its power supply",
    "power-brake": "its power supply made it brake",
}
# These end a worker and say nothing against the card.
FROM_OUTSIDE = re.compile(
    r"\(SIG(KILL|TERM|INT|HUP|XCPU)\)|(?i:out.?of.?(host.)?memory)|MemoryError"
)
# The steps of the start that wait for this card alone. A busy host can hold up any other, and a
# driver's own start waits for every card, so one that has hung would condemn its neighbours.
ON_THE_CARD = re.compile(f"Ctx|Context|SetDevice|{steps.REQUEST_DEVICE}|allocating|computing")
CORRECTED_XID = "Xid 92,"


def judge(
    cards: Sequence[Supervised], passport: PassportStatus, timeout: float
) -> tuple[CardResult, ...]:
    return tuple(_result(card, cards, passport, timeout) for card in cards)


def _result(
    card: Supervised, cards: Sequence[Supervised], passport: PassportStatus, timeout: float
) -> CardResult:
    device, route, progress = card.choice.device, card.choice.route, card.progress or Progress()
    work, conditions = progress.work, card.history.conditions() if card.history else None
    findings = [*_errors(work), *filter(None, [card.stopped])]
    if card.ending and not findings:
        findings += _ending(card.ending, progress, timeout)
    if conditions:
        findings += _events(conditions, trusted=progress.stage == "proven" and not progress.doubt)
        findings += _strain(conditions)
    if _is_comparable(card):
        findings += [*_behind_twins(card, cards), *_behind_passport(card, work, passport)]
    findings.sort(key=lambda finding: VERDICTS.index(finding[0]))
    tested = format_size(work.memory_tested_bytes)
    verdict, reason = (
        findings[0] if findings else ("pass", f"no errors in {tested} or in arithmetic")
    )
    further = [f"Also, {text}." for _, text in findings[1:]]
    if verdict == "not-tested" and card.ending:
        further.append("This does not show that the card is bad. Another --backend may test it.")
    return CardResult(
        device=device.id,
        name=device.name,
        index=card.choice.number,
        pci_address=device.pci_address,
        backend=route.backend if route else None,
        verdict=verdict,
        reason=reason,
        errors=work.memory_errors + sum(work.wrong_results.values()),
        memory_tested_bytes=work.memory_tested_bytes,
        memory_total_bytes=device.memory_total_bytes,
        work=work if card.worker else None,
        conditions=conditions,
        notes=(*further, *card.notes, *progress.notes),
    )


def _errors(work: Work) -> Iterator[Finding]:
    if work.memory_errors:
        first = work.wrong_words[0]
        count = "1 word" if work.memory_errors == 1 else f"{work.memory_errors:,} words"
        when = " once it was hot" if first.phase == "hot memory" else ""
        bits = [str(bit) for bit in range(32) if work.wrong_bits >> bit & 1]
        what = f"in bit {', '.join(bits)}" if len(bits) <= 4 else f"in {len(bits)} of 32 bits"
        if all(word.belongs_at is not None for word in work.wrong_words):
            what = "holding what was written elsewhere, as with a bad address line"
        yield "fail", f"{count} of its memory read back wrong{when}, {what}"
    for kind, wrong in work.wrong_results.items():
        if wrong:
            yield "fail", f"it got {wrong:,} {kind} {'result' if wrong == 1 else 'results'} wrong"


def _ending(result: Result, progress: Progress, timeout: float) -> Iterator[Finding]:
    """Judge a worker that did not finish. Only a proven kernel's hang or crash is the card's."""
    message = " ".join((result.message or "").split())
    if progress.stage in ("proving", "proven"):  # the last step that was noted is long past
        message = message.replace(f" in {result.notes.get('step')} (", " (")
    doing = {
        "opening": "before any stress kernel ran",
        "compiling": "while the kernels compiled",
        "proving": "while the kernels were first tried, so they may be at fault",
        "proven": f"in the {progress.work.phase} phase",
    }[progress.stage]
    if progress.doubt:
        yield "not-tested", progress.doubt
    elif result.outcome == "timed-out":
        step = result.notes.get("step", "importing")
        if progress.stage == "opening" and not ON_THE_CARD.search(step):
            yield "not-tested", f"the test took over {timeout:g} s to start, in {step}"
        else:
            hung = progress.stage in ("opening", "proven")
            yield "fail" if hung else "not-tested", f"it hung for over {timeout:g} s {doing}"
    elif result.outcome != "ok":
        outside = FROM_OUTSIDE.search(message) or is_transient(message) or GONE in message
        broke = progress.stage == "proven" and not outside
        yield "fail" if broke else "not-tested", f"the test ended {doing}: {message}"
    elif progress.work.phase != "done":
        yield "not-tested", "the test ended early"


def _events(conditions: Conditions, trusted: bool) -> Iterator[Finding]:
    """Judge what the driver logged. An unproven kernel of ours could be what hung."""
    grave = ("lost", "hardware", "hang") if trusted else ("lost", "hardware")
    found: dict[str, Verdict] = {}
    for line in conditions.driver_events or ():
        message = kernel.look_up(line)
        if not message:
            found[line.strip(", ")] = "warn"
        elif message.topic:
            fails = message.topic in grave and not message.meaning.startswith(CORRECTED_XID)
            found[message.meaning] = "fail" if fails else "warn"
    return ((verdict, f"its driver reported: {text}") for text, verdict in found.items())


def _strain(conditions: Conditions) -> Iterator[Finding]:
    """A card at its power limit is healthy, however far that holds its clocks down."""
    throttles = conditions.throttles or ()
    for name in filter(THROTTLES.__contains__, throttles):
        heat = conditions.temperature_max_celsius
        yield "warn", THROTTLES[name] + (f" ({heat:.0f} C)" if heat and "thermal" in name else "")
    if conditions.ecc_corrected:
        yield "warn", f"ECC corrected errors in its memory ({conditions.ecc_corrected:,})"
    clock, top = conditions.clock_mhz, conditions.clock_max_mhz
    drawn, limit = conditions.power_watts, conditions.power_limit_watts
    explained = throttles or (drawn and limit and drawn > 0.9 * limit)
    if clock and top and clock < SLOW_CLOCK * top and not explained:
        yield "warn", f"it is slow: it ran at {clock} of {top} MHz, below its power limit"


def _is_comparable(card: Supervised) -> bool:
    """Whether its speeds are its own, and from a whole run."""
    device = card.choice.device
    done = card.progress and card.progress.work.phase == "done"
    return bool(done) and device.type != "software" and not has_job(device)


def _speeds(card: Supervised) -> dict[str, float]:
    work = (card.progress or Progress()).work
    arithmetic = {f"{kind} arithmetic": speed for kind, speed in work.gflops.items()}
    return {"memory": work.memory_gbps or 0, **arithmetic}


def _model(card: Supervised) -> object:
    """Cards with other power limits or displays are meant to differ."""
    device, route = card.choice.device, card.choice.route
    first = card.history.first if card.history else None
    settings = first and (first.health.power_limit_watts, first.display)
    return device.name, device.compute_units, route and route.backend, settings


def _behind_twins(card: Supervised, cards: Sequence[Supervised]) -> Iterator[Finding]:
    twins = [
        _speeds(other)
        for other in cards
        if other is not card and _is_comparable(other) and _model(other) == _model(card)
    ]
    for what, speed in _speeds(card).items() if twins else ():
        usual = statistics.median_high(twin.get(what, 0) for twin in twins)
        if speed < BEHIND_TWINS * usual:
            whose = "twin's" if len(twins) == 1 else "twins'"
            yield "warn", f"its {what} was {1 - speed / usual:.0%} slower than its {whose}"


def _behind_passport(card: Supervised, work: Work, passport: PassportStatus) -> Iterator[Finding]:
    device, route = card.choice.device, card.choice.route
    measured = route and passport.of(device.id, route.backend)
    figure = measured.metrics.get("bandwidth_gbps") if measured and measured.sound else None
    # Over less memory, or in a display's short launches, the launches' own cost weighs too much.
    headless = card.history and card.history.first.display is False
    fair = headless and work.memory_tested_bytes >= 4 * GIB and not shares_memory(device)
    if fair and figure and work.memory_gbps and work.memory_gbps < BEHIND_PASSPORT * figure.median:
        speeds = f"{work.memory_gbps:,.0f} GB/s, where its passport has {figure.median:,.0f}"
        yield "warn", f"it is slow: its memory moved {speeds}"

"""Load all the chosen cards at once, and follow them to the end."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime

from gpudoctor import __version__
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.stress import StressReport
from gpudoctor.occupancy.claims import with_claims
from gpudoctor.probes.host import Host
from gpudoctor.records.staleness import stored_status
from gpudoctor.stress import claiming, verdicts
from gpudoctor.stress.choice import choose, orders_for, whole_card
from gpudoctor.stress.options import Options
from gpudoctor.stress.orders import Reading
from gpudoctor.stress.supervision import Supervised

POLL_SECONDS = 0.05
LONGEST_POLL_SECONDS = 0.5  # of a longer one, the rest was a suspend
LAST_READINGS, LAST_READING_SECONDS = 2, 1.5  # one may have begun before the work ended
FADE_SECONDS = 3  # NVML still shows the load of a program that has just ended
View = Callable[[Sequence[Supervised]], None]


def stress(
    options: Options,
    host: Host,
    snapshot: Snapshot,
    timeout: float,
    view: View,
    is_interrupted: Callable[[], bool],
) -> StressReport:
    """Test the cards. An interruption ends the children, and the report is still given."""
    date, start = datetime.now(UTC).replace(microsecond=0), time.monotonic()
    choices, notes = choose(with_claims(snapshot, host.env), options)
    cards = [Supervised(choice) for choice in choices]
    passport = stored_status(snapshot)
    interrupted = False

    def follow_until(done: Callable[[], bool], most: float = float("inf")) -> None:
        while not done() and most > 0:
            before = time.monotonic()
            view(cards)
            time.sleep(POLL_SECONDS)
            if is_interrupted():
                raise KeyboardInterrupt
            passed = min(time.monotonic() - before, LONGEST_POLL_SECONDS)
            most -= passed
            for card in cards:
                card.poll(passed, timeout)
            claiming.yield_to_jobs(cards, host.env)

    with ExitStack() as stack:
        try:
            for card in cards:
                if not card.stopped and card.choice.device.type != "software":
                    card.watch(host, whole_card(snapshot, card.choice.device), stack)
            follow_until(lambda: all(card.readings or not card.watched for card in cards), timeout)
            follow_until(lambda: not any(card.busy for card in cards), FADE_SECONDS)
            for card in cards:
                _start(card, cards, options, host, snapshot, stack)
            follow_until(lambda: all(c.progress.ready for c in cards if c.running and c.progress))
            for card in cards:
                card.release()
            follow_until(lambda: not any(card.running for card in cards))
            # An ECC error or an Xid may show only after the work that caused it.
            due = [(card, card.readings + LAST_READINGS) for card in cards if card.worker]
            follow_until(
                lambda: all(card.readings >= count or not card.watched for card, count in due),
                LAST_READING_SECONDS,
            )
        except KeyboardInterrupt:
            interrupted = True
            for card in cards:
                if not card.ending:
                    card.stop("not-tested", "the test was interrupted, with no error so far")
    return StressReport(
        version=__version__,
        date=date,
        seconds=round(time.monotonic() - start, 1),
        interrupted=interrupted,
        devices=verdicts.judge(cards, passport, timeout),
        notes=tuple(notes),
    )


def _start(
    card: Supervised,
    cards: Sequence[Supervised],
    options: Options,
    host: Host,
    snapshot: Snapshot,
    stack: ExitStack,
) -> None:
    if card.stopped:  # it may be too hot or broken before any load
        return
    card.refuse_if_unsafe()
    if not card.stopped:
        claiming.claim(card, host.env, stack)
    if card.stopped:
        return
    first = card.history.first if card.history else Reading()
    choices = [other.choice for other in cards]
    orders, notes = orders_for(card.choice, first, choices, snapshot, options)
    card.notes += notes
    if orders:
        card.start(host, orders, stack)
    else:
        card.stop("not-tested", "too little of its memory is free")

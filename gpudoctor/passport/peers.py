"""The bandwidth from each GPU to each other one, where their API can copy directly."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import permutations

from gpudoctor.compute.peers import COPYING, Group, peer_groups
from gpudoctor.compute.trial import address_of
from gpudoctor.isolation.call import call
from gpudoctor.isolation.runner import Child
from gpudoctor.messages.catalogue import is_transient
from gpudoctor.model.card_names import name_or_number
from gpudoctor.model.passport import Measurement, PeerRate
from gpudoctor.model.sizes import MIB
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.passport import measure, neighbours
from gpudoctor.passport.bench import peers as bench
from gpudoctor.passport.measure import Progress, RunSettings, Target
from gpudoctor.records.peers import current_peers
from gpudoctor.records.staleness import stamp

# Long enough that starting it hardly counts, and short enough to read back for each pair.
COPY_BYTES = 128 * MIB
SECONDS_A_PAIR = 1


def measure_peers(
    run: RunSettings,
    targets: Sequence[Target],
    measured: Sequence[Measurement],
    stored: Sequence[PeerRate],
    progress: Progress,
) -> list[PeerRate]:
    """Measure each group of idle cards that has a pair with no answer. A failure is no answer."""
    if run.options.quick:
        return []
    disturbed = {new.device for new in measured if new.disturbed}
    idle = [
        (card, route)
        for card, route in targets
        if card.id not in disturbed and not neighbours.seen_before(card)
        if measure.buffer_bytes(card, run.snapshot) >= measure.SMALLEST_BUFFER_BYTES
    ]
    current = () if run.options.refresh else current_peers(stored, run.snapshot)
    known = {rate.pair for rate in current if rate.outcome in ("ok", "no-access")}
    rates: list[PeerRate] = []
    for group in peer_groups(idle):
        if not known.issuperset(permutations((card.id for card, _ in group), 2)):
            progress(1, "copying between the GPUs")
            rates += _measure_group(run, group)
    return rates


def warnings(rates: Sequence[PeerRate], snapshot: Snapshot) -> list[str]:
    """One line for all the copies that failed, since one setting usually spoils them all."""
    if not (failed := [rate for rate in rates if rate.failed]):
        return []
    source, target = (name_or_number(snapshot, id) for id in failed[0].pair)
    others = f", and so did {len(failed) - 1} more" if failed[1:] else ""
    return [
        f"a direct copy from {source} to {target} failed ({failed[0].error}){others}; "
        "`gpudoctor doctor` looks for the cause"
    ]


def _measure_group(run: RunSettings, group: Group) -> Iterator[PeerRate]:
    """One child copies between them all. A hang or an error leaves the later pairs untested."""
    pairs = list(permutations(group, 2))
    size = min(COPY_BYTES, *(measure.buffer_bytes(card, run.snapshot) for card, _ in group))
    work = call(bench.measure, [address_of(card, route) for card, route in group], size)
    with Child(work, run.host.env) as child:
        child.wait_until_resting(measure.TIMEOUT_FACTOR * run.timeout)
        child.proceed()
        result = child.result(measure.TIMEOUT_FACTOR * run.timeout + SECONDS_A_PAIR * len(pairs))
    results: list[bench.Copied] = list(result.notes.get("partial", ()))
    message = result.message or ""
    passing = is_transient(message) or measure.PASSING.search(message)
    if result.notes.get("step") == COPYING and not passing:
        results.append(("failed" if result.outcome == "absent" else result.outcome, None, message))
        message = "an earlier copy failed"
    results += [("not-tested", None, f"not tested: {message}")] * (len(pairs) - len(results))
    for ((card, route), (peer, _)), (outcome, gbps, error) in zip(pairs, results, strict=True):
        yield PeerRate(
            source=card.id,
            target=peer.id,
            bandwidth_gbps=gbps,
            error=error,
            outcome=outcome,
            backend=route.backend,
            date=datetime.now(UTC).replace(microsecond=0),
            stamp=stamp(run.snapshot, route),
        )

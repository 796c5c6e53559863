"""Prove that GPUs can copy straight to each other: a driver may offer it and lose the bytes."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import chain, permutations, repeat

from gpudoctor.compute import identity
from gpudoctor.compute.engines import RouteAddress
from gpudoctor.compute.peer_memory import OPENERS, PeerMemory
from gpudoctor.compute.trial import address_of
from gpudoctor.discovery.work_variables import for_work
from gpudoctor.isolation.call import call
from gpudoctor.isolation.channel import Failed, Notes, note, wait_for_turn
from gpudoctor.isolation.runner import Child
from gpudoctor.messages.catalogue import is_transient
from gpudoctor.model.device import Device, Route
from gpudoctor.model.sizes import MIB
from gpudoctor.model.topology import CopyOutcome, PeerCopy
from gpudoctor.occupancy.use import is_in_use
from gpudoctor.probes.host import Host

COPY_BYTES = 4 * MIB  # many pages, since an IOMMU may map some and not others
COPYING = "a copy between two GPUs"
# The pairs grow as the square of the cards, so in a larger group each has only a few peers.
LARGEST_WHOLE_GROUP, PEERS = 16, 8
TOO_FAR = f"with over {LARGEST_WHOLE_GROUP}, each is tried with {PEERS} others"

Group = list[tuple[Device, Route]]
Verdict = tuple[CopyOutcome, str | None]


def peer_groups(routes: Iterable[tuple[Device, Route]]) -> list[Group]:
    """Sort into groups, by backend, the free whole cards that may be able to reach each other."""
    groups: dict[str, Group] = {}
    for card, route in routes:
        whole = not card.parent and card.type != "integrated"
        offered = route.backend in OPENERS and route.native.get("peer_count") != 0
        if whole and offered and route.usable() and not card.masked_by and not is_in_use(card):
            groups.setdefault(route.backend, []).append((card, route))
    return [group for group in groups.values() if len(group) > 1]


def try_copies(host: Host, group: Group, timeout: float) -> list[PeerCopy]:
    """Copy both ways between each two cards, in one child. A hang or an error ends the test.

    Opening many cards takes seconds, so the copies get a deadline of their own.
    """
    verdicts: list[Verdict] = []

    def hear(notes: Notes) -> None:
        verdicts.extend(notes.get("partial", ()))

    pairs = _near_pairs(len(group))
    work = call(copy_all, [address_of(card, route) for card, route in group], pairs)
    backend = group[0][1].backend
    with ExitStack() as stack:
        env = for_work(host.env, backend, stack)
        child = stack.enter_context(Child(work, env, limits=host.limits, on_note=hear))
        child.wait_until_resting(timeout)
        child.proceed()
        result = child.result(timeout)
    if result.notes.get("step") == COPYING and not is_transient(result.message):
        verdicts.append(
            ("failed" if result.outcome == "absent" else result.outcome, result.message)
        )
    judged = dict(zip(pairs, chain(verdicts, repeat(("not-tested", result.message))), strict=False))
    ids = [card.id for card, _ in group]
    return [
        PeerCopy(source=ids[a], target=ids[b], backend=backend, outcome=outcome, message=message)
        for a, b in permutations(range(len(group)), 2)
        for outcome, message in [judged.get((a, b), ("not-tested", TOO_FAR))]
    ]


def _near_pairs(count: int) -> list[tuple[int, int]]:
    """Pair each card with all the others, or in a large group with its nearest in a ring."""
    reach = count if count <= LARGEST_WHOLE_GROUP else PEERS // 2
    pairs = permutations(range(count), 2)
    return [(a, b) for a, b in pairs if min((a - b) % count, (b - a) % count) <= reach]


def open_cards(routes: Sequence[RouteAddress], size: int) -> PeerMemory:
    """In a child, find these cards again and give each a buffer."""
    sightings = identity.list_again(routes[0])
    indices = [identity.locate(route, sightings) for route in routes]
    note(step="opening the GPUs")
    return OPENERS[routes[0]["backend"]](indices, size)


def copy_all(routes: list[RouteAddress], pairs: Sequence[Sequence[int]]) -> None:
    """The child's work. It tells each verdict at once, since the next copy may hang."""
    memory = open_cards(routes, COPY_BYTES)
    noise = os.urandom(COPY_BYTES + len(pairs))
    wait_for_turn()
    for shift, (source, target) in enumerate(pairs):
        sent = noise[shift : shift + COPY_BYTES]  # so that no earlier copy can pass for this one
        note(step="enabling peer access", partial=[checked_copy(memory, source, target, sent)])


def checked_copy(memory: PeerMemory, source: int, target: int, sent: bytes) -> Verdict:
    try:
        if not (memory.connect(source, target) and memory.connect(target, source)):
            return "no-access", None
    except Failed as error:  # without an NVSwitch, a card may have no more than eight peers
        return "not-tested", str(error)
    memory.write(source, sent)
    before = memory.read(target)
    note(step=COPYING)
    memory.copy(source, target)
    after = memory.read(target)
    if after == sent:
        return "ok", None
    return "wrong", "no bytes arrived" if after == before else "the bytes arrived changed"

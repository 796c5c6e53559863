"""Claim each card under test, so that `select` sends its jobs elsewhere."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from gpudoctor.occupancy import claims
from gpudoctor.occupancy.held import claimants
from gpudoctor.stress.supervision import Supervised


def claim(card: Supervised, env: Mapping[str, str], stack: ExitStack) -> None:
    """Claim a card that is about to be loaded. One that a job has just claimed is stopped."""
    device = card.choice.device
    if sys.platform != "linux" or not device.is_gpu:
        return
    seen = claims.read([device], env)
    _yield_to(card, seen[device.id])
    if not card.stopped:
        stack.enter_context(card.claim)
        with suppress(OSError):  # a claim is only advice
            card.claim.enter_context(claims.take([device], seen, env, True) or ExitStack())


def yield_to_jobs(cards: Sequence[Supervised], env: Mapping[str, str]) -> None:
    """A job shares a claimed card if it has no other, and will want the memory in a moment."""
    loaded = [card for card in cards if card.running and card.choice.device.is_gpu]
    taken = claims.read([card.choice.device for card in loaded], env) if loaded else {}
    for card in loaded:
        _yield_to(card, taken[card.choice.device.id])


def _yield_to(card: Supervised, taken: claims.Taken) -> None:
    if taken.claims and not card.choice.named:
        jobs = claimants(replace(card.choice.device, claims=taken.claims))
        card.stop("not-tested", f"it was claimed by {jobs}, so it was stopped")

"""Who had the memory that a program lacked: the program itself, or its neighbours."""

from typing import NamedTuple

from gpudoctor.doctor.queries.programs.message_facts import in_reach, size_in
from gpudoctor.messages.conditions import Facts
from gpudoctor.model.device import Device
from gpudoctor.model.sizes import GIB
from gpudoctor.model.snapshot import Snapshot

# Less than this is a desktop's share, and ending it would seldom make the program fit.
LARGE_SHARE, LARGE_BYTES = 1 / 4, 2 * GIB
# torch counts neither its context nor its libraries' workspaces as reserved.
UNCOUNTED_BYTES = GIB


class Others(NamedTuple):
    """What other processes have of a GPU's memory."""

    held: int
    total: int

    @property
    def are_to_blame(self) -> bool:
        return self.held >= max(LARGE_SHARE * self.total, LARGE_BYTES)


def others_then(facts: Facts) -> Others | None:
    """Work out what others held from the message's own figures, which are of that moment."""
    total, free, own, allocated, cached, reserved = (
        size_in(facts(name)) for name in ("total", "free", "own", "allocated", "cached", "reserved")
    )
    if reserved is None and allocated is not None and cached is not None:
        reserved = allocated + cached
    if own is None and reserved is not None:
        own = reserved + UNCOUNTED_BYTES
    if total is None or free is None or own is None:
        return None
    return Others(max(total - free - own, 0), total)


def others_now(gpu: Device) -> Others | None:
    """Give what is held now that the program has ended."""
    total, free = gpu.memory_total_bytes, gpu.memory_free_bytes
    if not total or free is None or gpu.unified_memory:
        return None
    return Others(total - free, total)


def gpu_that_ran_out(snapshot: Snapshot, facts: Facts) -> Device | None:
    """Find the only GPU, the only one that the command used, or the one that the line numbers."""
    gpus = in_reach(snapshot)
    used = {use.device for use in snapshot.watched.usage.gpus} if snapshot.watched else set()
    candidates = [gpu for gpu in gpus if gpu.id in used] or gpus
    if len(candidates) > 1:
        index = facts("index") or "0"
        candidates = [
            gpu
            for gpu in candidates
            for route in gpu.routes
            if route.backend in ("cuda", "hip") and str(route.index) == index
        ]
    return next(iter(candidates), None)

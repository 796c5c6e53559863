"""On a shared server: spread jobs over the cards, or give one a card to itself."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from gpudoctor.model.card_names import name_or_number
from gpudoctor.model.device import Device
from gpudoctor.model.selection import Requirements
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.occupancy.held import claimants, why_held
from gpudoctor.occupancy.use import is_in_use
from gpudoctor.records.ranking import Ranked


def least_claimed_first(ranked: Sequence[Ranked]) -> list[Ranked]:
    """Let cards of one vendor and type change places, so that the one with fewest jobs leads.

    A claim never sends a job to the integrated GPU, to another vendor or to another backend.
    """
    peers: dict[object, list[int]] = defaultdict(list)
    for place, entry in enumerate(ranked):
        peers[entry.device.vendor_id, entry.device.type, entry.route.backend].append(place)
    result = list(ranked)
    for places in peers.values():
        if any(ranked[place].device.claims for place in places):
            by_jobs = sorted(places, key=lambda place: _jobs(ranked[place].device))
            for new, old in zip(places, by_jobs, strict=True):
                entry = ranked[old]
                reason = f"{entry.reason}, of the cards with the fewest jobs"
                result[new] = entry._replace(reason=reason) if new < old else entry
    return result


def _jobs(gpu: Device) -> tuple[bool, int]:
    """A sort key. A job that was started without gpudoctor counts too."""
    return any(claim.exclusive for claim in gpu.claims), max(len(gpu.claims), is_in_use(gpu))


def shared_with(snapshot: Snapshot, chosen: Sequence[Device]) -> list[str]:
    return [
        f"{name_or_number(snapshot, gpu.id)} is already claimed by {claimants(gpu)}; "
        "--exclusive takes only a free card"
        for gpu in chosen
        if gpu.claims
    ]


def why_not_exclusive(
    snapshot: Snapshot, device: Device, needs: Requirements, named: Collection[str]
) -> str | None:
    """Why `--exclusive` refuses a device."""
    if device.type == "cpu":
        return "--exclusive takes only a GPU"
    discrete = any(gpu.type == "discrete" and not gpu.masked_by for gpu in snapshot.gpus)
    if device.type == "integrated" and discrete and not (named or needs.types or needs.vendor_ids):
        return "--exclusive takes it in place of a discrete card only with --type integrated"
    return why_held(snapshot, device)

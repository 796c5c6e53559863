"""The words in a GPU's row, and in the lines under it. Needs no rich."""

from collections.abc import Iterator

from gpudoctor.backends.gl import old_gl
from gpudoctor.model.device import Claim, Device, Health
from gpudoctor.model.holders import Holder, Holders
from gpudoctor.model.sizes import GIB, MIB, format_size
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.occupancy.memory import used_bytes
from gpudoctor.occupancy.use import is_in_use
from gpudoctor.render.text import glyph

UNKNOWN = "-"
SHOWN_HOLDERS = 3
SMALL_BYTES = 64 * MIB  # a display server keeps a few MiB on every card, used or not
# Why a GPU has no backend, in the room of a cell. A line under the table has the whole reason.
WITHOUT_BACKEND = {
    "masked": "hidden",
    "not-granted": "not granted",
    "partitioned": "in slices",
    "other-slice": "not chosen",
}


def used_share(gpu: Device) -> float | None:
    used = used_bytes(gpu)
    return None if used is None else min(1, used / (gpu.memory_total_bytes or 1))


def memory(gpu: Device) -> str:
    """Write used and total memory in one unit, as "61/80 GiB"."""
    total, used = gpu.memory_total_bytes, used_bytes(gpu)
    if not total:
        return UNKNOWN
    scale, unit = (GIB, "GiB") if total >= GIB else (MIB, "MiB")

    def number(size: int) -> str:
        return f"{size / scale:.{int(size < 10 * scale)}f}".removesuffix(".0")

    return f"{'?' if used is None else number(used)}/{number(total)} {unit}"


def load(health: Health) -> str:
    return UNKNOWN if health.load_percent is None else f"{health.load_percent}%"


def temperature(health: Health) -> str:
    celsius = health.temperature_celsius
    return UNKNOWN if celsius is None else f"{celsius:.0f}{glyph('°', '')}C"


def ready_backends(gpu: Device) -> list[str]:
    """Leave out a GL that is too old for compute shaders, unless the GPU has nothing else."""
    ready = [route for route in gpu.routes if route.status == "ready"]
    return [route.backend for route in [route for route in ready if not old_gl(route)] or ready]


def short_fault(health: Health) -> str | None:
    """Say `Health.fault` in a few words."""
    if health.lost:
        return "fell off the bus"
    for block, count in {
        "memory": health.ecc_uncorrected,
        **(health.uncorrected_by_block or {}),
    }.items():
        if count:
            return f"{count} {block} error{'s' if count > 1 else ''}"
    if health.remap_failed:
        return "bad memory"
    if health.fault and (health.remap_pending or health.recovery in ("reset", "reboot")):
        return "needs a reboot" if health.recovery == "reboot" else "needs a reset"
    return health.fault


def holder_lines(snapshot: Snapshot, gpu: Device, everyone: bool = False) -> Iterator[str]:
    """Give a line for each job on a GPU, the largest first. A process and its claim share one."""
    claims = {claim.pid: claim for claim in gpu.claims if claim.pid}
    holders = [
        holder
        for holder in _holders(snapshot, gpu)
        if everyone or _matters(holder, gpu) or (holder.visible and holder.pid in claims)
    ]
    shown = holders if everyone or len(holders) <= SHOWN_HOLDERS + 1 else holders[:SHOWN_HOLDERS]
    for holder in shown:
        yield _job(snapshot, holder, claims.get(holder.pid or 0) if holder.visible else None)
    if rest := len(holders) - len(shown):
        yield f"and {rest} more processes, which -v lists"
    if not holders and not gpu.slice_count and is_in_use(gpu):
        yield "in use by a process that cannot be seen from here"
    said = {holder.pid for holder in shown if holder.visible}
    for claim in gpu.claims:
        if claim.pid not in said:
            job = Holder(pid=claim.pid, visible=True, command=claim.command, user=claim.user)
            yield _job(snapshot, job, claim)


def _holders(snapshot: Snapshot, gpu: Device) -> list[Holder]:
    """List a GPU's holders. NVML does not say on which slice they are, so they are the card's."""
    card = snapshot.device(gpu.parent or gpu.id)
    if not card or (gpu.parent and gpu.slice_index is None):
        return []
    holders = (snapshot.facts(Holders) or Holders()).holders
    place = (card.pci_address, gpu.slice_index)
    here = (holder for holder in holders if (holder.pci_address, holder.slice_index) == place)
    return sorted(here, key=lambda holder: -(holder.memory_bytes or 0))


def _matters(holder: Holder, gpu: Device) -> bool:
    """Whether it may be a job. A monitor has every card open, and takes nothing."""
    return is_in_use(gpu) if holder.memory_bytes is None else holder.memory_bytes >= SMALL_BYTES


def _job(snapshot: Snapshot, holder: Holder, claim: Claim | None) -> str:
    started = holder.started or (claim.started if claim else None)
    facts = (
        holder.pid and (f"pid {holder.pid}" if holder.visible else f"the host's pid {holder.pid}"),
        holder.memory_bytes is not None and format_size(holder.memory_bytes),
        started and snapshot.date and _age(int(snapshot.date.timestamp()) - started),
    )
    command = " ".join(filter(None, (holder.command, holder.script)))
    if not command:
        elsewhere = claim and claim.user and not claim.pid
        command = "a job in another container" if elsewhere else "a process"
    known = ", ".join(fact for fact in facts if fact)
    return "".join(
        (
            f"{holder.user}: " if holder.user else "",
            command,
            f" ({known})" if known else "",
            "" if not claim else ", exclusive claim" if claim.exclusive else ", claimed",
        )
    )


def _age(seconds: int) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"for {seconds // length} {unit}"
    return f"for {max(0, seconds)} s"

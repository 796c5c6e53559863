"""Masks that hide every GPU, or name one that is not there."""

from collections.abc import Iterator

from gpudoctor.backends import cuda
from gpudoctor.backends.mask_lists import parse_mask
from gpudoctor.backends.masks import MASKS
from gpudoctor.backends.table import COMPUTE_BACKEND
from gpudoctor.doctor.catalogue import check, proposer
from gpudoctor.doctor.fixes import remedies
from gpudoctor.doctor.queries import proof
from gpudoctor.doctor.queries.drivers import route_status
from gpudoctor.doctor.queries.words import counted, names
from gpudoctor.model import vendors
from gpudoctor.model.device import Device
from gpudoctor.model.experiment import Change
from gpudoctor.model.finding import Finding, Fix, Scope
from gpudoctor.model.quoting import posix_quote
from gpudoctor.model.snapshot import Snapshot

# How people and programs say "no GPU, on purpose".
DELIBERATE = ("", *(masks.hiding_value for masks in MASKS.values()))


@proposer
def no_mask(snapshot: Snapshot) -> Iterator[Change]:
    for variable, gpus in _masks_hiding_all(snapshot):
        backend = COMPUTE_BACKEND[gpus[0].vendor_id]
        yield Change(kind="mask", subject=variable, backend=backend, env={variable: None})


@check(
    "mask-hides-every-gpu",
    "masks",
    "CUDA_VISIBLE_DEVICES, or another vendor's mask, leaves no GPU.",
)
def mask_hides_every_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    for variable, gpus in _masks_hiding_all(snapshot):
        value = snapshot.environment.get(variable, "")
        deliberate = value.strip() in DELIBERATE
        why = "That value asks for no GPU." if deliberate else _why_invalid(value, gpus)
        yield Finding(
            severity="warning" if deliberate else "error",
            summary=f"{variable}={posix_quote(value)} hides {names(gpus)}",
            evidence=(why,),
            confidence="proven" if proof.cure(snapshot, "mask", subject=variable) else "certain",
            fix=_fix(snapshot, variable),
            scope=Scope(devices=route_status.ids(gpus)),
        )


@check("mask-entry-ignored", "masks", "CUDA_VISIBLE_DEVICES names a GPU that is not there.")
def mask_entry_ignored(snapshot: Snapshot) -> Iterator[Finding]:
    value = snapshot.environment.get(cuda.MASK, "")
    gpus = [gpu for gpu in snapshot.gpus if gpu.vendor_id == vendors.NVIDIA and gpu.uuid]
    entries = [entry.strip() for entry in value.split(",")]
    shown = len(route_status.listed(snapshot, "cuda"))
    valid = len(parse_mask(value, route_status.ids(gpus)))
    whole = not any(gpu.parent or gpu.health.lost for gpu in gpus)
    if whole and 0 < shown == valid < len(entries) and entries[valid] not in DELIBERATE:
        env = {} if snapshot.may_be_job else {cuda.MASK: ",".join(entries[:valid])}
        yield Finding(
            severity="warning",
            summary=f"{cuda.MASK} names {counted(len(entries), 'GPU')}, but CUDA takes {shown}",
            evidence=(f"CUDA stops at {entries[valid]!r}, which names no GPU here.",),
            fix=remedies.fix(snapshot, "Name only GPUs that exist.", env=env),
        )


def _masks_hiding_all(snapshot: Snapshot) -> Iterator[tuple[str, list[Device]]]:
    """Yield each mask that leaves none of a vendor's GPUs, with those that it hides."""
    has_nvidia = any(gpu.vendor_id == vendors.NVIDIA for gpu in snapshot.gpus)
    for vendor in (vendors.NVIDIA, vendors.AMD, vendors.INTEL):
        gpus = [gpu for gpu in snapshot.gpus if gpu.vendor_id == vendor and not gpu.health.lost]
        if not gpus or not all(gpu.masked_by for gpu in gpus) or _mask_may_be_valid(snapshot, gpus):
            continue
        for variable in dict.fromkeys(gpu.masked_by or "" for gpu in gpus):
            # HIP reads CUDA's mask too, but beside an NVIDIA card it was meant for that one.
            if variable != cuda.MASK or vendor == vendors.NVIDIA or not has_nvidia:
                yield variable, [gpu for gpu in gpus if gpu.masked_by == variable]


def _mask_may_be_valid(snapshot: Snapshot, gpus: list[Device]) -> bool:
    """Tell whether CUDA's mask may be right though it seems to hide every card.

    With CUDA down, a good mask withholds every card whose place or UUID is not known.
    """
    probe, value = snapshot.probe("cuda"), snapshot.environment.get(cuda.MASK, "")
    if gpus[0].vendor_id != vendors.NVIDIA or (
        probe and probe.outcome == "ok" and not _has_mig(gpus)
    ):
        return False
    by_uuid = value.strip().startswith(("GPU-", "MIG-")) and not all(gpu.uuid for gpu in gpus)
    return by_uuid or bool(parse_mask(value, route_status.ids(gpus)))


def _has_mig(gpus: list[Device]) -> bool:
    return any(gpu.slice_count is not None for gpu in gpus)


def _why_invalid(value: str, gpus: list[Device]) -> str:
    # CUDA numbers cards. AMD's and Intel's APIs number each partition or tile.
    nvidia = gpus[0].vendor_id == vendors.NVIDIA
    count = sum(not (gpu.parent if nvidia else gpu.slice_count) for gpu in gpus)
    known = "only GPU 0" if count == 1 else f"GPUs 0 to {count - 1}"
    entries = [entry.strip() for entry in value.split(",")]
    if len(set(entries)) < len(entries) and entries[0].isdecimal() and int(entries[0][:9]) < count:
        return "It names a GPU twice."
    rest = ", and a bad entry ends the list" if entries[1:] else ""
    return f"{entries[0]!r} names no GPU{rest}. This process has {known}."


def _fix(snapshot: Snapshot, variable: str) -> Fix:
    if snapshot.context.scheduler:
        text = (
            f"Ask the scheduler for a GPU, and leave {variable} as it sets it: "
            "other GPUs belong to other jobs."
        )
        return Fix(text=text)
    if snapshot.may_be_job:
        return Fix(text=f"Find out what set {variable}. If a scheduler did, leave it as it is.")
    text = "Unset it, or name a GPU that exists."
    if cure := proof.cure(snapshot, "mask", subject=variable):
        return proof.fix_from(snapshot, cure, text)
    return remedies.fix(snapshot, text, env={variable: None})

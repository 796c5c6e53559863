"""A virtual GPU that NVIDIA's driver holds back for want of a licence."""

from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes.host import on_host
from gpudoctor.doctor.queries.drivers import route_status
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.doctor.queries.words import names
from gpudoctor.model.finding import Finding, Fix
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.system import NvmlCards

TOKENS = "/etc/nvidia/ClientConfigToken"
WINDOWS_TOKENS = r"C:\Program Files\NVIDIA Corporation\vGPU Licensing\ClientConfigToken"


@check("vgpu-unlicensed", "kernel", "A virtual GPU has no licence, so its driver slows it.")
def vgpu_unlicensed(snapshot: Snapshot) -> Iterator[Finding]:
    cards = {gpu.id: system_facts.card(snapshot, gpu, NvmlCards) for gpu in snapshot.gpus}
    gpus = [gpu for gpu in system_facts.wanted_cards(snapshot) if cards[gpu.id].licensed is False]
    if not gpus:
        return
    failing = [gpu for gpu in gpus if not route_status.is_reached(snapshot, gpu, "cuda")]
    evidence = ["Twenty minutes after boot, the driver slows it, and CUDA may refuse to start."]
    has_token = cards[gpus[0].id].has_licence_token
    if has_token is False:
        evidence.append(f"{TOKENS} holds no token.")
    yield Finding(
        severity="error",
        summary=f"{names(gpus)} is a virtual GPU with no licence",
        evidence=tuple(evidence),
        fix=_fix(snapshot, has_token),
        # A mask or a missing library has its own cause, so only a refusal follows from this.
        scope=system_facts.scope(failing, "cuda") if failing and _refuses(snapshot) else None,
    )


def _refuses(snapshot: Snapshot) -> bool:
    probe = route_status.broken(snapshot, "cuda")
    return bool(route_status.failed_trials(snapshot, "cuda")) or (
        probe is not None and "LICENSED" in (probe.message or "")
    )


def _fix(snapshot: Snapshot, has_token: bool | None) -> Fix:
    if snapshot.platform == "win32":
        text = f"Put your licence server's token in {WINDOWS_TOKENS}, and restart Windows."
        return Fix(text=text)
    if has_token:
        text = (
            "See in `journalctl -u nvidia-gridd` why it gets no licence: that service must run, "
            "reach the licence server, and agree with its clock."
        )
    else:
        text = f"Put your licence server's token in {TOKENS}, and restart nvidia-gridd."
    return on_host(snapshot, text)

"""The limits that Windows and macOS set on long or large GPU work."""

from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.queries.programs.failures import failures
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.doctor.queries.words import counted, names
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Finding, Fix
from gpudoctor.model.places import SystemLimits
from gpudoctor.model.sizes import format_size
from gpudoctor.model.snapshot import Snapshot

MIB, GIB = 1 << 20, 1 << 30
FOR_MACOS = 8 * GIB  # of the memory; with less, the whole machine may stall
GRAPHICS = r"HKLM\SYSTEM\CurrentControlSet\Control\GraphicsDrivers"


def _failed_with(snapshot: Snapshot, *messages: str) -> tuple[str, ...]:
    """Give the ids of the failures in which one of these rows of the catalogue was heard."""
    return tuple(
        failure.id
        for failure in failures(snapshot)
        if any(heard.message in messages for heard in failure.transcript.causes)
        if failure.transcript.platform in (None, snapshot.platform)
    )


def _under_wddm(snapshot: Snapshot) -> list[Device]:
    """List the GPUs that Windows manages. A card in TCC mode has neither limit."""
    return [gpu for gpu in snapshot.gpus if system_facts.listed(gpu, "dx12")]


@check("windows-limits-gpu-time", "speed", "Windows resets a GPU that one piece of work holds.")
def windows_limits_gpu_time(snapshot: Snapshot) -> Iterator[Finding]:
    limits, gpus = snapshot.facts(SystemLimits), _under_wddm(snapshot)
    met = _failed_with(snapshot, "cuda-timeout", "dxgi-device-hung")
    if limits and limits.timeout_seconds and gpus and (met or snapshot.goal.program):
        delay = counted(limits.timeout_seconds, "second")
        yield Finding(
            severity="error" if met else "info",
            confidence="likely" if met else "certain",
            summary=f"Windows resets {names(gpus)} when one piece of work holds it for {delay}",
            evidence=("That is its TdrDelay. Work that the GPU can interrupt may run longer.",),
            fix=Fix(
                text="Give it smaller pieces of work. Or raise the DWORD TdrDelay under "
                f"{GRAPHICS} and restart; a real hang then freezes the screen for that long."
            ),
            explains=met,
        )


@check("page-file-limits-gpu-memory", "speed", "Windows cannot back a GPU's free memory.")
def page_file_limits_gpu_memory(snapshot: Snapshot) -> Iterator[Finding]:
    limits = snapshot.facts(SystemLimits)
    if not limits or limits.page_file_grows is not False or limits.commit_free_bytes is None:
        return
    cards = [gpu for gpu in _under_wddm(snapshot) if gpu.type == "discrete"]
    free = max((gpu.memory_free_bytes or 0 for gpu in cards), default=0)
    met = _failed_with(snapshot, "torch-windows-page-file")
    if met or limits.commit_free_bytes < free:
        yield Finding(
            severity="error" if met else "warning" if snapshot.goal.program else "info",
            confidence="likely",
            summary=f"programs can take only {format_size(limits.commit_free_bytes)} more, on "
            "the GPU or off it, since the page file cannot grow",
            evidence=("Windows counts a GPU's allocations against memory and the page file.",),
            fix=Fix(text="Let Windows manage the page file's size, on a disk with room."),
            explains=met,
        )


@check("macos-limits-gpu-memory", "speed", "macOS gives the GPU only a part of the memory.")
def macos_limits_gpu_memory(snapshot: Snapshot) -> Iterator[Finding]:
    limits = snapshot.facts(SystemLimits)
    gpu = next((gpu for gpu in snapshot.gpus if gpu.unified_memory), None)
    if snapshot.platform != "darwin" or not limits or not gpu:
        return
    share, memory = gpu.memory_total_bytes, limits.memory_bytes
    ran_out = _failed_with(snapshot, "metal-out-of-memory", "torch-mps-out-of-memory")
    if not share or not memory or not (ran_out or snapshot.goal.program or limits.wired_limit_mb):
        return
    fix = Fix(text="Choose a model and a context that fit in that.")
    if limits.wired_limit_mb is not None and memory - FOR_MACOS > share + GIB:
        fix = Fix(
            text=f"Raise the limit until the next restart, leaving macOS {format_size(FOR_MACOS)}.",
            commands=(f"sudo sysctl iogpu.wired_limit_mb={(memory - FOR_MACOS) // MIB}",),
        )
    chosen = f"iogpu.wired_limit_mb is set to {limits.wired_limit_mb}."
    yield Finding(
        severity="warning" if ran_out and fix.commands else "info",
        summary=f"macOS lets {gpu.name} use {format_size(share)} of the {format_size(memory)}",
        evidence=(chosen if limits.wired_limit_mb else "That is the system's default.",),
        fix=fix,
    )

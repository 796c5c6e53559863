"""Words for how a command ended and what it used."""

from gpudoctor.doctor.queries.words import names
from gpudoctor.model.command import CommandRun, Usage
from gpudoctor.model.sizes import format_size
from gpudoctor.model.snapshot import Snapshot


def ending(run: CommandRun) -> str:
    if run.interrupted:
        return "was interrupted"
    if run.signal:
        return f"was ended by {run.signal}"
    status = f"{run.status:#x}" if run.status > 0xFFFF else run.status  # as Windows names a crash
    return f"failed with status {status}" if run.status else "succeeded"


def gpu_use(snapshot: Snapshot, usage: Usage) -> str:
    """Say which GPUs were used, and the most memory that was taken on any."""
    if usage.used_gpu is None:
        return f"whether it used a GPU is not known: {usage.why_unknown or 'it was not watched'}"
    if not usage.used_gpu:
        return "it used no GPU"
    gpus = names(filter(None, (snapshot.device(use.device) for use in usage.gpus))) or "a GPU"
    most = max((use.peak_memory_bytes or 0 for use in usage.gpus), default=0)
    return f"it used {gpus}" + (f" (up to {format_size(most)})" if most else "")

"""By which ways a container engine can hand out NVIDIA's GPUs, and what blocks each."""

import posixpath
from itertools import combinations

from gpudoctor.doctor.queries.system import installed, system_facts
from gpudoctor.doctor.queries.versions import release
from gpudoctor.model.device import Device
from gpudoctor.model.places import CdiFile, Engine, Engines
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.vendors import NVIDIA
from gpudoctor.programs import places

HOOK, RUNTIME, CTK = "nvidia-container-runtime-hook", "nvidia-container-runtime", "nvidia-ctk"
NVIDIA_KIND = "nvidia.com/gpu"
# The first release of each engine that reads CDI at all, and that reads version 0.7 of it.
# From the release notes of NVIDIA's toolkit, 1.12 and 1.19, and Moby's pull request 47706.
READS_CDI = {"docker": (25,), "podman": (4, 1)}
READS_CDI_0_7 = {"docker": (26, 1), "podman": (5, 1)}
GPUS_FLAG_TAKES_CDI = (29, 2)  # from then on, Docker's --gpus prefers a specification to the hook


def asked(snapshot: Snapshot) -> Engine | None:
    return (snapshot.facts(Engines) or Engines()).commands.get(places.asked(snapshot) or "")


def local(snapshot: Snapshot) -> Engine | None:
    """Give the engine, if its containers run on this kernel and its own files were read."""
    engine = asked(snapshot)
    readable = engine and engine.kind in ("system", "rootless", "snap") and not engine.config_error
    return engine if readable else None


def nvidia_cards(snapshot: Snapshot) -> list[Device]:
    return [
        gpu for gpu in system_facts.cards_of(snapshot, NVIDIA) if gpu.kernel_driver != "nouveau"
    ]


def for_nvidia(snapshot: Snapshot) -> Engine | None:
    """Give the engine, if it depends on the host's toolkit. The snap brings its own."""
    engine = local(snapshot)
    return engine if engine and engine.kind != "snap" and nvidia_cards(snapshot) else None


def title(engine: Engine) -> str:
    return engine.name.capitalize()


def older_than(engine: Engine, version: tuple[int, ...]) -> bool:
    return () < release(engine.version) < version


def is_nvidias(file: CdiFile) -> bool:
    return file.kind == NVIDIA_KIND or (not file.kind and "nvidia" in posixpath.basename(file.path))


def is_too_new(engine: Engine, file: CdiFile) -> bool:
    if _runtime_reads_cdi(engine):
        return False
    least = READS_CDI_0_7 if release(file.version) >= (0, 7) else READS_CDI
    return older_than(engine, least[engine.name])


def in_force(engine: Engine) -> list[CdiFile]:
    """List the specifications that the engine loads, but for those that a later folder replaces."""
    loaded = [file for file in engine.cdi if not file.error and not is_too_new(engine, file)]
    return [
        file
        for place, file in enumerate(loaded)
        if not any(
            _overlap(file, later) and not _beside(file, later) for later in loaded[place + 1 :]
        )
    ]


def conflicts(engine: Engine) -> list[tuple[CdiFile, CdiFile]]:
    """List the pairs in one folder that define the same device. An engine then takes neither."""
    pairs = combinations(in_force(engine), 2)
    return [pair for pair in pairs if _overlap(*pair) and _beside(*pair)]


def working_cdi(engine: Engine) -> CdiFile | None:
    spoiled = {file for pair in conflicts(engine) for file in pair}
    files = (file for file in in_force(engine) if is_nvidias(file) and file not in spoiled)
    return next((file for file in files if not file.gone and not file.renumbered), None)


def hook_serves(snapshot: Snapshot, engine: Engine) -> bool:
    """Tell whether the toolkit's hook can be called directly, which needs its legacy mode."""
    legacy = engine.toolkit.mode not in ("csv", "cdi") and not installed.on_jetson(snapshot)
    called = engine.name == "docker" or engine.toolkit.oci_hook
    return HOOK in engine.toolkit.programs and legacy and called


def has_runtime(engine: Engine) -> bool:
    return bool(engine.runtime) and not engine.runtime_gone


def cdi_is_needed(snapshot: Snapshot, engine: Engine) -> bool:
    """Tell whether the usual way to ask this engine for a GPU goes through a specification."""
    prefers = engine.name == "docker" and release(engine.version) >= GPUS_FLAG_TAKES_CDI
    other_way = hook_serves(snapshot, engine) or has_runtime(engine)
    return prefers or engine.toolkit.mode == "cdi" or not other_way


def nvidia_option(snapshot: Snapshot, engine: Engine) -> str | None:
    """Give the option of `run` for which the files are in order."""
    runtime = f"--runtime {engine.runtime} --env=NVIDIA_VISIBLE_DEVICES=all"
    if engine.kind == "snap" or _runtime_reads_cdi(engine):
        return runtime if engine.runtime else None
    if engine.name == "docker" and hook_serves(snapshot, engine):
        return "--gpus all"
    if (file := working_cdi(engine)) and file.devices:
        return f"--device {NVIDIA_KIND}={'all' if 'all' in file.devices else file.devices[0]}"
    if hook_serves(snapshot, engine):
        return "--env=NVIDIA_VISIBLE_DEVICES=all"
    return runtime if has_runtime(engine) else None


def _runtime_reads_cdi(engine: Engine) -> bool:
    return engine.toolkit.mode == "cdi" and has_runtime(engine)


def _overlap(first: CdiFile, second: CdiFile) -> bool:
    return first.kind == second.kind and bool(set(first.devices) & set(second.devices))


def _beside(first: CdiFile, second: CdiFile) -> bool:
    return posixpath.dirname(first.path) == posixpath.dirname(second.path)

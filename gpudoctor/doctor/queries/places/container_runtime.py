"""What containers.toml knows of the runtime that started this container."""

from typing import Literal

from gpudoctor.data import load_table
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.value import Value

Vendor = Literal["nvidia", "amd", "jetson", "intel", "other"]
Trait = Literal[
    "docker-like",  # it takes --env and --group-add, and needs NVIDIA's toolkit on the host
    "mounts-driver-in-parts",  # those that NVIDIA_DRIVER_CAPABILITIES names
    "read-only",  # no package can be installed in it
    "uses-cdi",  # it mounts what a specification on the host lists
    "shows-host-dev",  # so a node that is there need not have been granted
]


class Runtime(Value, frozen=True, kw_only=True):
    advice: str
    options: dict[Vendor, str]
    traits: tuple[Trait, ...]
    source: str


class RuntimeTable(Value, frozen=True, kw_only=True):
    runtimes: dict[str, Runtime]


RUNTIMES = load_table("containers", RuntimeTable).runtimes


def current(snapshot: Snapshot) -> Runtime | None:
    return RUNTIMES.get(snapshot.context.container or "")


def uses_cdi(snapshot: Snapshot) -> bool:
    """Tell whether the GPU came by CDI. NVIDIA's specifications set these variables."""
    env = snapshot.environment
    marked = env.get("NVIDIA_VISIBLE_DEVICES") == "void" or "NVIDIA_CTK_LIBCUDA_DIR" in env
    return marked or has_trait(snapshot, "uses-cdi")


def has_trait(snapshot: Snapshot, trait: Trait) -> bool:
    runtime = current(snapshot)
    return runtime is not None and trait in runtime.traits


def nvidia_request(snapshot: Snapshot) -> str | None:
    """Give the GPUs that this container asks of NVIDIA's runtime."""
    asked = snapshot.environment.get("NVIDIA_VISIBLE_DEVICES")
    return asked if asked not in ("", "void", "none") else None

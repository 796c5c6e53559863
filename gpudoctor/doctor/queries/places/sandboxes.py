"""Whether Flatpak has the host's driver, and whether a sandbox's faults concern this user."""

from msgspec.structs import replace

from gpudoctor.doctor.queries.places import engines
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.model.places import Flatpak, Sandboxes, Steam
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.programs import places

RUNTIME_OF_STEAM = "pressure-vessel"


def facts(snapshot: Snapshot) -> Sandboxes:
    """Give the sandboxes' facts. Asked about Steam, they are those of Steam's own packages."""
    found = snapshot.facts(Sandboxes) or Sandboxes()
    if snapshot.context.container or places.asked(snapshot) != "steam":
        return replace(found, steam=None)
    steam = found.steam or Steam()
    return replace(found, flatpak=steam.flatpak, snaps=steam.snaps)


def is_asked_about(snapshot: Snapshot, place: str) -> bool:
    """Tell whether doctor runs in this place, or is asked about it. Steam may run in any."""
    return place == snapshot.context.container or places.asked(snapshot) in (place, "steam")


def nvidia_extension(snapshot: Snapshot) -> str | None:
    """Name the loaded module as Flatpak does: nvidia-580-95-05."""
    version = system_facts.system(snapshot).kernel.nvidia_version
    return f"nvidia-{version.replace('.', '-')}" if version else None


def lacking_nvidia(snapshot: Snapshot) -> list[str]:
    """List the extensions that Flatpak lacks for NVIDIA's loaded module. No other version works."""
    flatpak, name = facts(snapshot).flatpak, nvidia_extension(snapshot)
    if not flatpak or not flatpak.apps or not name or _takes_hosts_driver(flatpak):
        return []
    if snapshot.context.container and not system_facts.absent(snapshot, "cuda"):
        return []
    kinds = ("GL", "GL32") if flatpak.needs_32_bit else ("GL",)
    return [f"{kind}.{name}" for kind in kinds if f"{kind}.{name}" not in flatpak.drivers]


def is_denied(snapshot: Snapshot) -> bool:
    """Tell whether the Flatpak or snap that doctor runs in has no permission for the GPU."""
    own = facts(snapshot).flatpak or facts(snapshot).snaps
    return bool(snapshot.context.container and own and own.denied)


def explains_nvidia(snapshot: Snapshot) -> bool:
    """Tell whether the sandbox that doctor runs in has a cause of its own for a missing driver."""
    return is_denied(snapshot) or bool(snapshot.context.container and lacking_nvidia(snapshot))


def was_examined(snapshot: Snapshot) -> bool:
    """Tell whether the files of the place that --for names were read."""
    place, engine = snapshot.goal.program, engines.asked(snapshot)
    if place in places.ENGINES and snapshot.platform == "darwin":
        return True
    if place in places.ENGINES:
        elsewhere = ("unread", "desktop") if snapshot.context.wsl else ("unread",)
        return bool(engine and engine.kind not in elsewhere)
    here = (None, RUNTIME_OF_STEAM if place == "steam" else place)
    read = snapshot.facts(Sandboxes) and snapshot.context.container in here
    return place in places.PLACES and bool(read)


def _takes_hosts_driver(flatpak: Flatpak) -> bool:
    return "GL.host" in flatpak.drivers

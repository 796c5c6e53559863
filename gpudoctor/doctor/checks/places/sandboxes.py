"""Flatpak, Snap and Steam's runtime, from the host and from inside."""

from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.queries.drivers import loaders, route_status
from gpudoctor.doctor.queries.places import engines, sandboxes
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.doctor.queries.words import counted, listing, names
from gpudoctor.model.finding import NO_GPU, Finding, Fix, Scope, Severity
from gpudoctor.model.quoting import posix_quote
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.vendors import NVIDIA
from gpudoctor.programs import places

PLATFORM = "org.freedesktop.Platform"


def _where(snapshot: Snapshot, text: str, *commands: str) -> Fix:
    """Make a fix whose commands belong on the host, and so are only quoted inside the sandbox."""
    if not snapshot.context.container:
        return Fix(text=text, commands=commands)
    run = listing(f"`{command.removeprefix('sudo ')}`" for command in commands)
    return Fix(text=f"{text} On the host, run {run}, and start the app again.")


def _inside(snapshot: Snapshot) -> Scope | None:
    """Give what a missing permission breaks. A snap that lacks it cannot even see the bus."""
    if not snapshot.context.container:
        return None
    return system_facts.scope(snapshot.gpus) if snapshot.gpus else NO_GPU


def _denial(snapshot: Snapshot, place: str) -> Severity:
    """On the host it is a note unless it is asked about, since somebody chose it."""
    if snapshot.context.container or places.asked(snapshot) == "steam":
        return "error"
    return "warning" if sandboxes.is_asked_about(snapshot, place) else "info"


@check("flatpak-denied-gpu", "permissions", "A Flatpak app has no permission for the GPU.")
def flatpak_denied_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    flatpak = sandboxes.facts(snapshot).flatpak
    if not flatpak or not flatpak.denied or not snapshot.gpus:
        return
    why = "Its permissions have neither" if flatpak.app else "An override takes away"
    commands = [
        f"flatpak override --user --device=dri {posix_quote(app)}" for app in flatpak.denied
    ]
    yield Finding(
        severity=_denial(snapshot, "flatpak"),
        summary=f"Flatpak keeps {listing(flatpak.denied)} from the GPU",
        evidence=(f"{why} device=dri {'nor' if flatpak.app else 'or'} device=all.",),
        fix=_where(snapshot, "Allow it.", *commands),
        scope=_inside(snapshot),
    )


@check("snap-denied-gpu", "permissions", "A snap's opengl interface is not connected.")
def snap_denied_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    snaps = sandboxes.facts(snapshot).snaps
    if not snaps or not snaps.denied:
        return
    commands = [f"sudo snap connect {posix_quote(snap)}:opengl" for snap in snaps.denied]
    yield Finding(
        severity=_denial(snapshot, "snap"),
        summary=f"snapd keeps {listing(snaps.denied)} from the GPU",
        evidence=("The opengl interface, which computing needs too, is not connected.",),
        fix=_where(snapshot, "Connect it.", *commands),
        scope=_inside(snapshot),
    )


@check("flatpak-lacks-driver", "context", "Flatpak has no extension for the host's GPU driver.")
def flatpak_lacks_driver(snapshot: Snapshot) -> Iterator[Finding]:
    flatpak, gpus = sandboxes.facts(snapshot).flatpak, system_facts.cards_of(snapshot, NVIDIA)
    if not flatpak or not gpus or not (lacking := sandboxes.lacking_nvidia(snapshot)):
        return
    version = system_facts.system(snapshot).kernel.nvidia_version
    others = [name for name in flatpak.drivers if name.startswith("GL.nvidia-")]
    others = [name for name in others if name != f"GL.{sandboxes.nvidia_extension(snapshot)}"]
    refs = [f"{PLATFORM}.{name}" for name in lacking]
    evidence = [f"The host's driver is {version}, and only {listing(refs)} can use it."]
    evidence += [f"It has {listing(others)}, of another version."] if others else []
    only_32_bit = lacking[0].startswith("GL32")
    who = "32-bit Flatpak apps" if only_32_bit else flatpak.app or "Flatpak apps"
    # With no older extension, no app here has ever drawn on this card.
    severity: Severity = "warning" if others or only_32_bit else "info"
    if sandboxes.is_asked_about(snapshot, "flatpak") and not only_32_bit:
        severity = "error"
    text = "Update Flatpak's drivers. A new driver may take some days to reach Flathub."
    yield Finding(
        severity=severity,
        summary=f"{who} cannot use {names(gpus)}, since Flatpak lacks its driver's extension",
        evidence=tuple(evidence),
        fix=_where(snapshot, text, "flatpak update"),
        scope=system_facts.scope(gpus) if flatpak.app else None,
    )


@check("flatpak-driver-turned-off", "context", "FLATPAK_GL_DRIVERS leaves out NVIDIA's driver.")
def flatpak_driver_turned_off(snapshot: Snapshot) -> Iterator[Finding]:
    flatpak, name = sandboxes.facts(snapshot).flatpak, sandboxes.nvidia_extension(snapshot)
    if not flatpak or not flatpak.apps or not flatpak.chosen or not name:
        return
    if not {name, "host"} & set(flatpak.chosen):
        stale = any(choice.startswith("nvidia-") for choice in flatpak.chosen)
        yield Finding(
            severity="warning"
            if stale or sandboxes.is_asked_about(snapshot, "flatpak")
            else "info",
            summary="FLATPAK_GL_DRIVERS keeps NVIDIA's driver from Flatpak apps",
            evidence=(f"It replaces Flatpak's own choice, and does not name {name}.",),
            fix=Fix(text="Take it out of your profile.", commands=("unset FLATPAK_GL_DRIVERS",)),
        )


@check("flatpak-lacks-mesa", "context", "A Flatpak runtime has no Mesa for an AMD or Intel GPU.")
def flatpak_lacks_mesa(snapshot: Snapshot) -> Iterator[Finding]:
    flatpak = sandboxes.facts(snapshot).flatpak
    gpus = [gpu for gpu in snapshot.gpus if gpu.kernel_driver not in (None, "nvidia", "vfio-pci")]
    if not flatpak or not gpus:
        return
    mesas = [name for name in flatpak.drivers if not name.startswith(("GL.nvidia-", "GL32."))]
    if flatpak.app and not mesas and not any(map(system_facts.listed, gpus)):
        yield Finding(
            severity=system_facts.severity_for(snapshot, gpus),
            summary=f"{flatpak.app} cannot use {names(gpus)}, since its runtime has no Mesa",
            evidence=(f"{PLATFORM}.GL.default is not in this sandbox.",),
            fix=_where(snapshot, "Install it.", "flatpak update"),
            scope=system_facts.scope(gpus),
        )
    elif flatpak.without_mesa and set(mesas) <= {"GL.default"}:
        refs = [posix_quote(f"{PLATFORM}.GL.default//{branch}") for branch in flatpak.without_mesa]
        yield Finding(
            severity="info" if system_facts.is_spare(snapshot, gpus) else "warning",
            summary=f"some Flatpak apps cannot use {names(gpus)}, since their runtime has no Mesa",
            evidence=(f"Not installed: {listing(refs)}.",),
            fix=Fix(text="Install it.", commands=(f"flatpak install {' '.join(refs)}",)),
        )


@check("steam-runtime-cannot-start", "context", "Steam's runtime may not make its container.")
def steam_runtime_cannot_start(snapshot: Snapshot) -> Iterator[Finding]:
    steam = sandboxes.facts(snapshot).steam
    if steam and steam.namespaces_off:
        yield Finding(
            severity="error",
            summary="Steam's runtime, in which Proton runs, cannot make its container",
            evidence=(f"{steam.namespaces_off} is 0, so users may make no namespace.",),
            fix=Fix(text="Raise that in /etc/sysctl.d, if this machine's policy allows it."),
        )


@check("steam-lacks-32-bit-vulkan", "libraries", "Steam's host has no 32-bit Vulkan loader.")
def steam_lacks_32_bit_vulkan(snapshot: Snapshot) -> Iterator[Finding]:
    steam = sandboxes.facts(snapshot).steam
    if not steam or "native" not in steam.origins or not route_status.listed(snapshot, "vulkan"):
        return
    copies = loaders.facts(snapshot).library(loaders.LOADERS["vulkan"]).copies
    if copies and not any(copy.foreign == "32-bit" for copy in copies):
        yield Finding(
            severity="warning",
            confidence="likely",
            summary="Steam's 32-bit games have no Vulkan",
            evidence=("Its runtime takes the host's drivers, and these are only 64-bit.",),
            fix=Fix(text="Install the 32-bit Vulkan loader, and the GPU's 32-bit driver."),
        )


@check("place-not-installed", "context", "The engine or sandbox that --for names is not installed.")
def place_not_installed(snapshot: Snapshot) -> Iterator[Finding]:
    place, found = snapshot.goal.program, sandboxes.facts(snapshot)
    if not place or not sandboxes.was_examined(snapshot) or snapshot.context.container:
        return
    engine = engines.asked(snapshot)
    present = {"flatpak": found.flatpak, "snap": found.snaps, "steam": found.steam}
    if (engine and engine.kind == "absent") or not present.get(place, True):
        yield Finding(
            severity="error",
            summary=f"{place} is not installed",
            fix=Fix(text="Install it. If it lies elsewhere, add its folder to PATH."),
        )


@check("sandbox-can-give-gpu", "context", "The files of Flatpak or Snap are in order for the GPU.")
def sandbox_can_give_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    place, found = snapshot.goal.program, sandboxes.facts(snapshot)
    checks = (
        flatpak_denied_gpu,
        flatpak_lacks_driver,
        flatpak_driver_turned_off,
        flatpak_lacks_mesa,
    )
    if snapshot.context.container or not snapshot.gpus:
        return
    inside = Fix(next="Nothing was started in it. To test that, run gpudoctor inside.")
    if place == "flatpak" and found.flatpak:
        if not any(any(fault.find(snapshot)) for fault in checks):
            summary = f"Flatpak has the GPU drivers for its {counted(found.flatpak.apps, 'app')}"
            yield Finding(severity="info", summary=summary, fix=inside)
    elif place == "snap" and found.snaps and not found.snaps.denied:
        summary = f"the opengl interface is connected for {counted(found.snaps.connected, 'snap')}"
        yield Finding(severity="info", summary=summary, fix=inside)

"""Why a frame does not reach a window, or not from the right GPU. Only `doctor --window` looks.

These findings have no scope, since a route that cannot present still computes.
"""

from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import remedies
from gpudoctor.doctor.queries import window
from gpudoctor.doctor.queries.drivers import loaders
from gpudoctor.doctor.queries.window import PassedOver
from gpudoctor.doctor.queries.words import listing, names, sentence
from gpudoctor.model.finding import Confidence, Finding, Fix, Severity
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.vendors import NVIDIA
from gpudoctor.model.window import Display, Frame, Retry

VIRTUAL_GL = (
    "Run OpenGL programs through VirtualGL (vglrun -d egl PROGRAM), or share a desktop that the "
    "GPU itself draws."
)
LINES_SHOWN = 3


@check(
    "frame-not-presented", "routes", "Presenting a frame crashes, hangs, fails or shows nothing."
)
def frame_not_presented(snapshot: Snapshot) -> Iterator[Finding]:
    for display in window.seen(snapshot).displays:
        for frame in window.frames_on(snapshot, display):
            if frame.result in window.BROKEN:
                yield _not_presented(snapshot, display, frame)


def _not_presented(snapshot: Snapshot, display: Display, frame: Frame) -> Finding:
    cure, shown = window.cure(snapshot, frame), window.presenting(snapshot, display)
    spare = frame.software and any(not other.software for other in shown)
    evidence = [f"The attempt ended: {sentence(frame.message or frame.result)}"]
    severity: Severity = "error"
    if cure and not cure.env:
        evidence.append("A second attempt, with nothing changed, worked.")
        severity = "warning"
    elif shown and (frame.backend == "gl" or frame.result == "not-shown"):
        severity = "warning"
    fix = Fix(next="Update the GPU's driver. -v shows what it printed.")
    unproven: Confidence = "certain"
    if frame.result == "not-shown":
        unproven = "likely"
        fix = Fix(next="If the screen was locked or the window covered, try again.")
    return Finding(
        severity="info" if spare else severity,
        confidence="proven" if cure and cure.env else unproven,
        summary=f"{window.api(frame)} fails to present a frame from "
        f"{window.name_of(snapshot, frame)} on {window.title(display)}",
        evidence=(*evidence, *_blamed(snapshot, cure)),
        details=_printed(frame),
        fix=_fix_from(snapshot, cure) if cure and cure.env else fix,
    )


@check("gpu-cannot-present", "routes", "A GPU computes, and cannot present to this display.")
def gpu_cannot_present(snapshot: Snapshot) -> Iterator[Finding]:
    """Only note it beside a GPU that is as good: one card of several drives the monitors."""
    for lacks in _grouped(snapshot, "peer", "no-gpu"):
        first, display = lacks[0], lacks[0].display
        if _is_from_remoteness(first):
            continue
        text = "Plug the monitor into that GPU, or start the desktop with its driver."
        if _has_few_colours(display):
            text = f"It has {display.depth}-bit colour. Start it with 24, as by `-depth 24`."
        elif not first.gpus[0].is_gpu:
            text = "Update Mesa, or install your GPU's driver."
        elif display.direct is False:
            text = f"This display is virtual, or was started without the GPU's driver. {VIRTUAL_GL}"
        elif _has_nvidia_driver(first) and display.kind == "wayland":
            text = "Load nvidia-drm with modeset=1, and install NVIDIA's EGL library for Wayland."
        on_a_gpu = any(not frame.software for frame in window.presenting(snapshot, display))
        spare = first.instead == "peer" or (on_a_gpu and not first.gpus[0].is_gpu)
        yield _passed_over(
            snapshot,
            lacks,
            "info" if spare else _severity(snapshot, display),
            f"{names(first.gpus)} cannot present to {window.title(display)} through {_apis(lacks)}",
            text,
        )


@check("prime-offload-missing", "routes", "Windows get the integrated GPU beside a discrete one.")
def prime_offload_missing(snapshot: Snapshot) -> Iterator[Finding]:
    """Only note GL's default where offload works, since every hybrid laptop is set up so."""
    for lacks in _grouped(snapshot, "integrated"):
        first = lacks[0]
        by_design = first.frame.backend == "gl" and window.cure(snapshot, first.frame)
        text = "Use the modesetting driver for X, or Wayland, so that the desktop has DRI3."
        if _has_nvidia_driver(first):
            text = (
                "Load nvidia-drm with modeset=1, install NVIDIA's graphics libraries and X driver, "
                "and put a GPU switcher in its hybrid mode. Then log in again."
            )
        offload = "unless PRIME offloads them to" if by_design else "with no PRIME offload to"
        summary = f"{_apis(lacks)} windows get the integrated GPU, {offload} {names(first.gpus)}"
        yield _passed_over(snapshot, lacks, "info" if by_design else "warning", summary, text)


@check("remote-display-in-software", "context", "A remote desktop's windows are drawn by the CPU.")
def remote_display_in_software(snapshot: Snapshot) -> Iterator[Finding]:
    groups = [lacks for lacks in _grouped(snapshot, "no-gpu") if _is_from_remoteness(lacks[0])]
    for lacks in groups:
        display = lacks[0].display
        summary = (
            f"on this remote desktop ({display.remote}), {_apis(lacks)} programs get software "
            f"rendering or none, and not {names(lacks[0].gpus)}"
        )
        yield _passed_over(snapshot, lacks, _severity(snapshot, display), summary, VIRTUAL_GL)
    for display in window.seen(snapshot).displays:
        shown = window.presenting(snapshot, display)
        told = any(lacks[0].display == display for lacks in groups)
        if display.remote and shown and not told and all(frame.software for frame in shown):
            yield Finding(
                severity="info",
                summary=f"on this remote desktop ({display.remote}), windows are drawn in software",
                evidence=(f"No GPU was tried on {window.title(display)}.",),
            )


def _has_few_colours(display: Display) -> bool:
    """Tell whether it has under 8 bits a channel, the least of any format that wgpu draws in."""
    return (display.depth or 24) < 24


def _is_from_remoteness(lack: PassedOver) -> bool:
    remote = lack.display.remote and not _has_few_colours(lack.display)
    return bool(remote) and lack.instead == "no-gpu" and lack.gpus[0].is_gpu


def _grouped(snapshot: Snapshot, *instead: str) -> list[list[PassedOver]]:
    """Put together the APIs that pass over the same GPUs on one display, and have one cure."""
    groups: dict[object, list[PassedOver]] = {}
    for lack in window.passed_over(snapshot):
        if lack.instead in instead:
            cure = window.cure(snapshot, lack.frame)
            gpus = tuple(gpu.id for gpu in lack.gpus)
            key = (lack.display.kind, lack.instead, gpus, cure and tuple(cure.env.items()))
            groups.setdefault(key, []).append(lack)
    return list(groups.values())


def _passed_over(
    snapshot: Snapshot, lacks: list[PassedOver], severity: Severity, summary: str, advice: str
) -> Finding:
    display, cure = lacks[0].display, window.cure(snapshot, lacks[0].frame)
    evidence = [_instead(snapshot, lack) for lack in lacks]
    if display.direct is False and lacks[0].gpus[0].is_gpu:
        way = "DRI3" if display.kind == "x11" else "linux-dmabuf"
        evidence.append(f"The display has no {way}, through which a GPU hands over its images.")
    if cure and not cure.env:
        evidence.append("A second attempt, with nothing changed, worked.")
    for retry in () if cure else window.retries(snapshot, lacks[0].frame):
        evidence.append(f"It is no better with {listing(retry.env)} set.")
    return Finding(
        severity=severity,
        confidence="proven" if cure and cure.env else "certain",
        summary=summary,
        evidence=(*evidence, *_blamed(snapshot, cure)),
        details=_printed(lacks[0].frame),
        fix=_fix_from(snapshot, cure) if cure and cure.env else Fix(text=advice),
    )


def _instead(snapshot: Snapshot, lack: PassedOver) -> str:
    api = window.api(lack.frame)
    others = [
        window.name_of(snapshot, frame) + (" (software)" if frame.software else "")
        for frame in window.presenting(snapshot, lack.display)
        if window.api(frame) == api
    ]
    return f"{api} presents only from {listing(others)}." if others else f"{api} presents nothing."


def _severity(snapshot: Snapshot, display: Display) -> Severity:
    return "warning" if window.presenting(snapshot, display) else "error"


def _apis(lacks: list[PassedOver]) -> str:
    return listing(window.api(lack.frame) for lack in lacks)


def _has_nvidia_driver(lack: PassedOver) -> bool:
    return lack.gpus[0].vendor_id == NVIDIA and lack.gpus[0].kernel_driver != "nouveau"


def _printed(frame: Frame) -> tuple[str, ...]:
    return tuple(dict.fromkeys(frame.output.splitlines()))[-LINES_SHOWN:]


def _blamed(snapshot: Snapshot, cure: Retry | None) -> Iterator[str]:
    for name in cure.env if cure and cure.kind == "without" else ():
        layers = [layer for layer in loaders.facts(snapshot).layers if name in layer.switch]
        if layers:
            yield f"The cause is the Vulkan layer {layers[0].name}, from {layers[0].path}."
        else:
            yield f"The cause is in the variable {name}."


def _fix_from(snapshot: Snapshot, cure: Retry) -> Fix:
    text = {
        "offload": "Set this for the programs that need the GPU.",
        "copy": "Have Mesa draw on the GPU, and copy each frame to the display.",
        "without": "Make this change in your shell's profile, or in the program's launcher.",
    }[cure.kind]
    tried = f"{window.api(cure.frame)} then presents from {window.name_of(snapshot, cure.frame)}"
    return remedies.fix(snapshot, text, env=cure.env, tried=tried)

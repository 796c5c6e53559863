"""Reading what `doctor --window` saw: which routes present, and where a GPU is passed over."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Literal, NamedTuple

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.queries.drivers import route_status
from gpudoctor.doctor.queries.words import listing
from gpudoctor.model.backends import WGPU_BACKENDS, Backend
from gpudoctor.model.device import Device, Route
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.vendors import NVIDIA
from gpudoctor.model.window import Display, Frame, Presentation, Retry, RetryKind

BROKEN = ("not-shown", "failed", "crashed", "timed-out")
NVIDIA_OFFLOAD = {"__NV_PRIME_RENDER_OFFLOAD": "1"}
NVIDIA_GLX = {"__GLX_VENDOR_LIBRARY_NAME": "nvidia"}
MESA_COPIES = {"MESA_VK_WSI_DEBUG": "sw"}


class PassedOver(NamedTuple):
    """GPUs that compute, and that one API does not use for windows on one display."""

    display: Display
    gpus: list[Device]
    frame: Frame  # the first that shows it
    # What draws in their place: no GPU, only an integrated one, or one that is as good.
    instead: Literal["no-gpu", "integrated", "peer"]


def seen(snapshot: Snapshot) -> Presentation:
    return snapshot.presentation or Presentation()


def api(frame: Frame) -> str:
    return "GLX" if frame.glx else TITLES[frame.backend]


def title(display: Display) -> str:
    return f"{display.variable}={display.subject}" if display.variable else "the desktop"


def frames_on(snapshot: Snapshot, display: Display) -> list[Frame]:
    return [frame for frame in seen(snapshot).frames if frame.display == display.kind]


def presenting(snapshot: Snapshot, display: Display) -> list[Frame]:
    return [frame for frame in frames_on(snapshot, display) if frame.result == "presented"]


def name_of(snapshot: Snapshot, frame: Frame) -> str:
    device = snapshot.device(frame.device or "")
    return device.name if device else frame.adapter or "its device"


def routes_to_try(snapshot: Snapshot) -> list[tuple[Device, Route]]:
    """List the graphics routes that work. A trial shows that we may open their device.

    GL comes once, since the display chooses its device.
    """
    routes = _working(snapshot)
    gl = [pair for pair in routes if pair[1].backend == "gl"]
    return [pair for pair in routes if pair[1].backend != "gl"] + gl[:1]


def device_of_renderer(snapshot: Snapshot, renderer: str) -> str | None:
    """Find the device that GL calls by this name, if it can be only one."""
    gpus = snapshot.gpus
    for found in (
        [device for device, route in snapshot.routes() if _is_gl_of(route, renderer)],
        [gpu for gpu in gpus if gpu.name.partition(" (")[0] in renderer],
        [gpu for gpu in gpus if gpu.vendor and gpu.vendor.lower() in renderer.lower()],
    ):
        if found:
            return None if found[1:] else found[0].id
    return None


def presents(snapshot: Snapshot, device: str, backend: Backend) -> bool | None:
    """Tell whether a route presented on any display. None if it was not tried."""
    frames = [frame for frame in seen(snapshot).frames if frame.backend == backend]
    own = {frame.result for frame in frames if frame.device == device} - {"not-tested"}
    if own:
        return "presented" in own
    on_gpu = any(gpu.id == device for gpu in snapshot.gpus)
    fell_back = bool(frames) and all(frame.software for frame in frames)
    return False if backend == "gl" and on_gpu and fell_back else None


def passed_over(snapshot: Snapshot) -> Iterator[PassedOver]:
    for display in seen(snapshot).displays:
        for _, alike in groupby(frames_on(snapshot, display), api):
            frames = list(alike)
            ask = _of_gl if frames[0].backend == "gl" else _of_others
            yield from list(ask(snapshot, display, frames)) or _of_software(
                snapshot, display, frames
            )


def worth_retrying(snapshot: Snapshot) -> list[Frame]:
    broken = [frame for frame in seen(snapshot).frames if frame.result in BROKEN]
    return broken + [lack.frame for lack in passed_over(snapshot) if lack.instead != "peer"]


def known_cures(snapshot: Snapshot, frame: Frame) -> Iterator[tuple[RetryKind, dict[str, str]]]:
    lack = next((lack for lack in passed_over(snapshot) if lack.frame == frame), None)
    if not lack or not lack.gpus[0].is_gpu or snapshot.platform != "linux":
        return
    gpu = lack.gpus[0]
    if gpu.vendor_id == NVIDIA and gpu.kernel_driver != "nouveau":
        yield "offload", NVIDIA_OFFLOAD | (NVIDIA_GLX if frame.backend == "gl" else {})
    elif frame.backend == "vulkan":
        yield "copy", MESA_COPIES
    elif gpu.pci_address:
        yield "offload", {"DRI_PRIME": "pci-" + re.sub("[:.]", "_", gpu.pci_address)}


def cures(first: Frame, again: Frame) -> bool:
    """Tell whether a retry mended what was wrong with the first frame."""
    if again.result != "presented":
        return False
    if first.result == "presented":
        return not again.software and again.adapter != first.adapter
    return first.software or not again.software


def retries(snapshot: Snapshot, frame: Frame) -> list[Retry]:
    place = seen(snapshot).frames.index(frame)
    return [retry for retry in seen(snapshot).retries if retry.of == place]


def cure(snapshot: Snapshot, frame: Frame) -> Retry | None:
    mending = (retry for retry in retries(snapshot, frame) if cures(frame, retry.frame))
    return next(mending, None)


def not_tested(snapshot: Snapshot) -> Iterator[str]:
    if not snapshot.goal.window:
        return
    if not snapshot.presentation:
        yield "windows (the snapshot was not taken with --window)"
    elif not snapshot.presentation.displays:
        yield "windows (no display: neither DISPLAY nor WAYLAND_DISPLAY is set)"
    for display in seen(snapshot).displays:
        frames, where = frames_on(snapshot, display), f"windows on {title(display)}"
        if display.state == "elsewhere":
            yield f"{where} (it is on another machine, to which gpudoctor sends nothing)"
        elif display.state == "no-library":
            yield f"{where} ({display.message})"
        elif display.state == "answers" and not frames:
            yield f"{where} (no graphics API could be tried)"
        skipped = [frame for frame in frames if frame.result == "not-tested"]
        for why, alike in groupby(skipped, lambda frame: frame.message):
            yield f"{where} through {listing(dict.fromkeys(map(api, alike)))} ({why})"


def _working(snapshot: Snapshot) -> list[tuple[Device, Route]]:
    return [
        (device, route)
        for device, route in snapshot.routes()
        if route.backend in WGPU_BACKENDS and (trial := snapshot.trial(device.id, route.backend))
        if trial.outcome == "ok" or route_status.lacks_compute_shaders(route, trial)
    ]


def _is_gl_of(route: Route, renderer: str) -> bool:
    return route.backend == "gl" and route.adapter_name == renderer


def _of_others(snapshot: Snapshot, display: Display, frames: list[Frame]) -> Iterator[PassedOver]:
    on_gpus = [(gpu, frame) for frame in frames for gpu in snapshot.gpus if gpu.id == frame.device]
    shown = {gpu.type for gpu, frame in on_gpus if frame.result == "presented"}
    refused = [(gpu, frame) for gpu, frame in on_gpus if frame.result == "unsupported"]
    cards = [(gpu, frame) for gpu, frame in refused if gpu.type == "discrete"]
    if cards and shown == {"integrated"}:
        yield PassedOver(display, [gpu for gpu, _ in cards], cards[0][1], "integrated")
    elif refused:
        gpus, first = [gpu for gpu, _ in cards or refused], (cards or refused)[0][1]
        yield PassedOver(display, gpus, first, "peer" if shown else "no-gpu")


def _of_software(snapshot: Snapshot, display: Display, frames: list[Frame]) -> list[PassedOver]:
    """Count a software renderer where it is all that an API has, and is refused."""
    device = snapshot.device(frames[0].device or "")
    refused = all(frame.result == "unsupported" for frame in frames)
    return [PassedOver(display, [device], frames[0], "no-gpu")] if device and refused else []


def _of_gl(snapshot: Snapshot, display: Display, frames: list[Frame]) -> Iterator[PassedOver]:
    frame, routes = frames[0], [pair for pair in _working(snapshot) if pair[0].is_gpu]
    with_gl = [gpu for gpu, route in routes if route.backend == "gl"]
    cards = list({gpu.id: gpu for gpu, _ in routes if gpu.type == "discrete"}.values())
    drawing, shown = snapshot.device(frame.device or ""), frame.result == "presented"
    if with_gl and (frame.result == "unsupported" or (shown and frame.software)):
        yield PassedOver(display, with_gl, frame, "no-gpu")
    elif cards and shown and drawing and drawing.type == "integrated" and display.variable:
        yield PassedOver(display, cards, frame, "integrated")

"""Present a frame on each display through each graphics route, and look for what cures a failure.

The windows open one at a time, since one would cover another.
"""

import re
import sys
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from gpudoctor.compute import frame as presenting
from gpudoctor.compute.trial import address_of
from gpudoctor.doctor.collect import displays
from gpudoctor.doctor.collect.search import safety, settings
from gpudoctor.doctor.collect.search.halving import CURED, Halving, Symptom
from gpudoctor.doctor.queries import window
from gpudoctor.doctor.queries.drivers import loaders
from gpudoctor.isolation.call import call
from gpudoctor.isolation.runner import Child, Result
from gpudoctor.model.device import Device, Route
from gpudoctor.model.search import Setting
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.window import Display, Frame, Presentation, Retry, RetryKind
from gpudoctor.probes.host import Host

TIMEOUTS_IN_ALL = 4  # the retries end after this many times --timeout
OUTPUT_KEPT = 1000
OUR_OWN_ERROR = re.compile(r"(Attribute|Import|ModuleNotFound|Key|Type|NotImplemented)Error:")
# Without these there is no display, no child, or not the same device.
NEEDED = re.compile(
    r"(WAYLAND_)?DISPLAY|XAUTHORITY|XDG_RUNTIME_DIR|(PYTHON)?PATH|VK_(ICD_FILENAMES|\w*DRIVER_FILES)"
)


class Attempt(NamedTuple):
    host: Host
    snapshot: Snapshot
    display: Display
    device: Device
    route: Route
    glx: bool
    timeout: float


def with_windows(host: Host, snapshot: Snapshot, timeout: float) -> Snapshot:
    if not snapshot.goal.window:
        return snapshot
    found = tuple(displays.find(host, snapshot.platform, timeout))
    attempts = [
        Attempt(displays.only(host, display), snapshot, display, device, route, glx, timeout)
        for display in found
        if display.state == "answers"
        for device, route in window.routes_to_try(snapshot)
        for glx in (False, True)
        if not glx or (route.backend, display.kind) == ("gl", "x11")
    ]
    frames = tuple(_present(attempt, {}) for attempt in attempts)
    snapshot = replace(snapshot, presentation=Presentation(displays=found, frames=frames))
    deadline = time.monotonic() + TIMEOUTS_IN_ALL * timeout
    retries = tuple(
        retry
        for place, attempt in enumerate(attempts)
        if frames[place] in window.worth_retrying(snapshot)
        for retry in _retries(attempt._replace(snapshot=snapshot), place, frames[place], deadline)
    )
    python = sys.executable if any(display.state == "no-library" for display in found) else None
    presentation = Presentation(displays=found, frames=frames, retries=retries, python=python)
    return replace(snapshot, presentation=presentation)


def _present(attempt: Attempt, change: Mapping[str, str | None]) -> Frame:
    host, snapshot, display, device, route, glx, timeout = attempt
    work = call(presenting.through_glx)
    if not glx:
        work = call(presenting.through_wgpu, display.kind, address_of(device, route))
    with Child(work, host.with_env(change).env, limits=host.limits) as child:
        result = child.result(timeout)
    fields: dict[str, object] = {"display": display.kind, "backend": route.backend, "glx": glx}
    learned = result.notes.get("facts")
    fields |= learned if isinstance(learned, dict) else {}
    if result.outcome != "ok":
        fields["result"] = "not-tested" if says_nothing(result) else result.outcome
        fields["message"] = " ".join((result.message or "").split())
    frame = msgspec.convert(fields, Frame)
    if frame.result != "presented":
        frame = replace(frame, output=result.output[-OUTPUT_KEPT:])
    if route.backend == "gl" and frame.adapter:
        return replace(frame, device=window.device_of_renderer(snapshot, frame.adapter))
    return replace(frame, device=device.id, software=not device.is_gpu)


def says_nothing(result: Result) -> bool:
    """Tell whether a child lacked a library, or met a wgpu whose internals have changed."""
    return result.outcome == "absent" or bool(OUR_OWN_ERROR.match(result.message or ""))


def _retries(attempt: Attempt, place: int, first: Frame, deadline: float) -> Iterator[Retry]:
    """Try the changes that stand for a known cause, and then search the environment."""
    snapshot = attempt.snapshot

    def retry(kind: RetryKind, env: Mapping[str, str | None]) -> Retry:
        return Retry(of=place, kind=kind, env=dict(env), frame=_present(attempt, env))

    for kind, env in window.known_cures(snapshot, first):
        if time.monotonic() < deadline and not env.items() <= attempt.host.env.items():
            yield (known := retry(kind, env))
            if window.cures(first, known.frame):
                return
    if first.result == "presented" and not first.software:
        return  # the integrated GPU draws by default, and no setting is to blame
    tries: dict[frozenset[Setting], Retry] = {}

    def symptom(removed: frozenset[Setting]) -> Symptom:
        if time.monotonic() > deadline:
            return first.result
        tries[removed] = retry("without", settings.changes(attempt.host.env, removed))
        frame = tries[removed].frame
        return CURED if window.cures(first, frame) else frame.result

    suspects = _suspects(attempt)
    cure = Halving[Setting](lambda batch: list(map(symptom, batch))).cure(suspects)
    if cure is not None:
        yield tries[frozenset(cure)]


def _suspects(attempt: Attempt) -> list[Setting]:
    """List the layers, which overlays put in a frame's way, and then the variables."""
    snapshot = attempt.snapshot
    layers = loaders.facts(snapshot).layers if attempt.route.backend == "vulkan" else ()
    switches = [
        Setting(kind="switch", name=name, to=value)
        for layer in layers
        for name, value in layer.switch.items()
    ]
    variables = [
        setting
        for setting in settings.inherited(attempt.host.env)
        if setting.kind != "limit" and not NEEDED.fullmatch(setting.name)
    ]
    variables.sort(key=lambda setting: not safety.is_technical(setting, ""))
    allowed = safety.sparing_others(snapshot, safety.for_our_own(snapshot, variables))
    return [*dict.fromkeys(switches), *allowed]

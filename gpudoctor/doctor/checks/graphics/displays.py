"""Why no window can be opened at all. Only `doctor --window` looks."""

from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import remedies, system_packages
from gpudoctor.doctor.fixes.system_packages import PACKAGES
from gpudoctor.doctor.queries import window
from gpudoctor.doctor.queries.words import listing, sentence
from gpudoctor.model.backends import WGPU_BACKENDS
from gpudoctor.model.finding import Finding, Fix, Scope
from gpudoctor.model.quoting import posix_quote, powershell_quote
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.window import Display

CLIENTS = {"x11": PACKAGES["x11-client"], "wayland": PACKAGES["wayland-client"]}
PROGRAMS = {
    "x11": "Programs that need X11 cannot open a window.",
    "wayland": "Programs built on winit, as wgpu's are, take Wayland and do not fall back to X11.",
}


@check("display-does-not-answer", "context", "DISPLAY or WAYLAND_DISPLAY names a dead display.")
def display_does_not_answer(snapshot: Snapshot) -> Iterator[Finding]:
    displays = window.seen(snapshot).displays
    living = next((display for display in displays if display.state != "dead"), None)
    for display in displays:
        if display.state != "dead":
            continue
        fatal = not living or (display.kind == "wayland" and snapshot.goal.program == "wgpu")
        why = sentence(display.message or "no reason is known")
        yield Finding(
            severity="error" if fatal else "warning",
            summary=f"{window.title(display)} names a display that does not answer",
            evidence=(f"Connecting gave: {why}", *([PROGRAMS[display.kind]] if living else ())),
            fix=_for_dead(snapshot, display, living),
        )


def _for_dead(snapshot: Snapshot, display: Display, living: Display | None) -> Fix:
    variable, others, why = display.variable or "", display.others, display.message or ""
    if "refuses this user" in why:
        return Fix(text="Run as the user who owns the session, with that session's XAUTHORITY.")
    if why.startswith("XDG_RUNTIME_DIR"):
        return Fix(text="Set XDG_RUNTIME_DIR as the desktop's session has it, and name its socket.")
    if others and display.kind == "wayland":
        text, tried = "Name the compositor that is running.", f"{others[0]} answers"
        return remedies.fix(snapshot, text, env={variable: others[0]}, tried=tried)
    if living and display.kind == "wayland" and window.presenting(snapshot, living):
        tried = f"a frame is then presented on {window.title(living)}"
        return remedies.fix(snapshot, "Let programs use X11.", env={variable: None}, tried=tried)
    text = f"Start that display, or set {variable} as a terminal on your desktop has it."
    if others:
        return Fix(text=f"{text} A socket of yours is there for {listing(others)}.")
    return Fix(text=f"{text} A shell in tmux or screen keeps the value of an earlier login.")


@check("window-library-missing", "libraries", "--window lacks a library for opening a window.")
def window_library_missing(snapshot: Snapshot) -> Iterator[Finding]:
    """Give an error if no frame was tried, since the user asked and got no answer."""
    seen = window.seen(snapshot)
    for display in seen.displays:
        if display.state != "no-library":
            continue
        yield Finding(
            severity="info" if seen.frames else "error",
            summary=f"no window was tried on {window.title(display)}: {display.message}",
            fix=_for_library(snapshot, display),
        )


def _for_library(snapshot: Snapshot, display: Display) -> Fix:
    if not (display.message or "").startswith(("glfw", "wgpu")):
        commands = system_packages.install(snapshot, CLIENTS[display.kind])
        return Fix(text="Install it, since programs need it too.", commands=commands)
    python = window.seen(snapshot).python or "python"
    start = f"& {powershell_quote(python)}" if snapshot.platform == "win32" else posix_quote(python)
    return Fix(
        text="Install the extra gpudoctor[window], or its packages, for gpudoctor's own Python.",
        commands=(f'{start} -m pip install glfw "wgpu>=0.32"',),
    )


@check(
    "no-route-for-windows",
    "routes",
    "No graphics API works, so nothing can draw a window.",
    role="symptom",
)
def no_route_for_windows(snapshot: Snapshot) -> Iterator[Finding]:
    routes = [pair for pair in snapshot.routes() if pair[1].backend in WGPU_BACKENDS]
    untried = any(
        (route.usable(allow_software=True) or device.masked_by)
        and not snapshot.trial(device.id, route.backend)
        for device, route in routes
    )
    seen = window.seen(snapshot)
    if any(display.state == "answers" for display in seen.displays) and not (
        seen.frames or untried
    ):
        yield Finding(
            severity="error",
            summary="no graphics API works here, so no window can be drawn",
            fix=Fix(text="Install your GPU's Vulkan or OpenGL driver, and its loader."),
            scope=Scope(backends=WGPU_BACKENDS),
        )

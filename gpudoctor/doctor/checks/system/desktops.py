"""What Windows and macOS do to a process that wants the GPU."""

from collections.abc import Iterator

from gpudoctor.backends.table import COMPUTE_BACKEND
from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.queries.drivers import needs, route_status
from gpudoctor.doctor.queries.drivers.statuses import WINDOWS
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.doctor.queries.words import names
from gpudoctor.model import vendors
from gpudoctor.model.backends import Backend
from gpudoctor.model.finding import Finding, Fix, Scope
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.system import DisplayAdapter, Executable, Windows

POWER_SAVING, HIGH_PERFORMANCE = 1, 2  # the GpuPreference that Settings writes for each choice


def _adapters(snapshot: Snapshot) -> list[DisplayAdapter]:
    """List the GPUs in Device Manager, leaving out a server's or a hypervisor's display chip."""
    windows = snapshot.facts(Windows)
    adapters = windows.adapters if windows else ()
    return [adapter for adapter in adapters if adapter.vendor_id in COMPUTE_BACKEND]


def _name(adapter: DisplayAdapter) -> str:
    return f"{vendors.NAMES[adapter.vendor_id]} device {adapter.device_id:04x}"


@check("windows-device-problem", "kernel", "Windows has stopped a GPU, or has no driver for it.")
def windows_device_problem(snapshot: Snapshot) -> Iterator[Finding]:
    """Only note a GPU that someone has disabled, so long as a discrete one works."""
    cards = [gpu for gpu in snapshot.gpus if gpu.type == "discrete"]
    card_works = any(route_status.is_reached(snapshot, gpu) for gpu in cards)
    for adapter in dict.fromkeys(_adapters(snapshot)):
        if not adapter.problem:
            continue
        disabled = adapter.problem in WINDOWS.disabled.values()
        text = "Enable it in Device Manager." if disabled else "Reinstall its driver, and reboot."
        yield Finding(
            severity="info" if disabled and card_works else "error",
            summary=f"Windows has not started {_name(adapter)}",
            evidence=(f"Device Manager gives it the code {adapter.problem}.",),
            fix=Fix(text=text),
            scope=None if snapshot.gpus else Scope(),
        )


@check("basic-render-driver-chosen", "routes", "DX12 has only Microsoft's software adapter.")
def basic_render_driver_chosen(snapshot: Snapshot) -> Iterator[Finding]:
    """Report the software adapter only when it is alone, since DX12 always lists it."""
    on_dx12 = [device for device in snapshot.devices if system_facts.listed(device, "dx12")]
    hardware = [gpu.name for gpu in snapshot.gpus] or list(map(_name, _adapters(snapshot)))
    if not on_dx12 or not hardware or any(device.is_gpu for device in on_dx12):
        return
    fix = Fix(text="Install the GPU vendor's driver.")
    # A card in TCC mode computes, and has no graphics at all.
    severity = needs.severity(snapshot, snapshot.gpus, "dx12") if snapshot.gpus else "error"
    if other := _other_graphics_backend(snapshot):
        severity = "warning"
        fix = Fix(text=f"Update the GPU's driver, or use wgpu's {other} backend, which reaches it.")
    yield Finding(
        severity=severity,
        confidence="likely",
        summary="DX12 programs run on the CPU, through the Basic Render Driver",
        evidence=(f"DX12 does not offer {hardware[0]}.",),
        fix=fix,
        scope=Scope(backends=("dx12",)) if snapshot.gpus else Scope(),
    )


def _other_graphics_backend(snapshot: Snapshot) -> Backend | None:
    for backend in ("vulkan", "gl"):
        if any(system_facts.listed(gpu, backend) for gpu in snapshot.gpus):
            return backend
    return None


@check("remote-desktop-hides-gpu", "context", "Remote Desktop gives a software OpenGL.")
def remote_desktop_hides_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    """Infer it from an empty list, since wgpu needs GL 3.3 and the remote session has GL 1.1."""
    windows, gpus = snapshot.facts(Windows), snapshot.gpus
    remote = snapshot.probe("wgpu-gl") and windows and windows.remote
    if remote and gpus and not any(system_facts.listed(gpu, "gl") for gpu in gpus):
        yield Finding(
            severity=needs.severity(snapshot, gpus, "gl"),
            confidence="likely",
            summary=f"Remote Desktop hides {names(gpus)} from OpenGL",
            evidence=("This is a remote session, and GL lists no GPU.",),
            fix=Fix(
                text="Use DX12 or Vulkan, or start the program in the console session (tscon)."
            ),
            scope=system_facts.scope(gpus, "gl"),
        )


@check("windows-prefers-integrated-gpu", "speed", "Windows gives Python the integrated GPU.")
def windows_prefers_integrated_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    python = snapshot.facts(Executable)
    used = [
        gpu for gpu in snapshot.gpus if gpu.type == "integrated" and system_facts.listed(gpu, "gl")
    ]
    cards = [gpu for gpu in snapshot.gpus if gpu.type == "discrete"]
    if python and python.gpu_preference not in (None, HIGH_PERFORMANCE) and used and cards:
        held_back = python.gpu_preference == POWER_SAVING  # any other value is Windows' default
        yield Finding(
            severity="warning" if held_back else needs.severity(snapshot, cards, "gl"),
            confidence="likely",
            summary=f"OpenGL and DirectML get {names(used)}, and not {names(cards)}",
            evidence=(f"Windows has no high-performance preference for {python.path}.",),
            fix=Fix(text="Add that file in Settings > Display > Graphics, as High performance."),
        )


@check("python-under-rosetta", "framework", "The user's Python is an Intel build on Apple silicon.")
def python_under_rosetta(snapshot: Snapshot) -> Iterator[Finding]:
    python = snapshot.facts(Executable)
    if python and python.translated:
        conda = ("CONDA_SUBDIR=osx-arm64 conda create -n arm64 python",)
        yield Finding(
            severity="warning",
            summary="your Python is an Intel build, which Rosetta translates",
            evidence=(f"{python.path} cannot install the arm64 wheels that use Metal.",),
            fix=Fix(
                text="Make the environment again with an arm64 Python.",
                commands=conda if snapshot.context.conda else (),
            ),
            scope=Scope(backends=("metal",)),
        )

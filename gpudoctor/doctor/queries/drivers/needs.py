"""Which backends matter to this user. The lack of one that does not is only a note.

A note still becomes a warning or an error when something graver follows from it, such as a GPU
with no working route. And a variable or a driver that spoils a backend has a finding of its own.
"""

from collections.abc import Sequence

from gpudoctor.backends.table import NAMES
from gpudoctor.doctor.queries.drivers import loader_drivers, route_status
from gpudoctor.doctor.queries.hardware import quirks
from gpudoctor.model import vendors
from gpudoctor.model.backends import Backend
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Severity
from gpudoctor.model.names import split_names
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.programs import places

# Each names the backends of Rust's wgpu, of wgpu-py or of `select`.
BACKEND_VARIABLES = ("WGPU_BACKEND", "WGPU_BACKEND_TYPE", "GPUDOCTOR_BACKEND")
LAST_RESORTS: tuple[Backend, ...] = ("gl", "cpu")


def severity(snapshot: Snapshot, gpus: Sequence[Device], *backends: Backend) -> Severity:
    """Rate the lack of backends that were never set up for these GPUs."""
    asked = any(_is_asked_for(snapshot, gpus, backend) for backend in backends)
    return "warning" if asked else "info"


def has_vulkan_set_up(snapshot: Snapshot, gpu: Device) -> bool:
    """Tell whether all that Vulkan needs for this GPU is installed, so that it ought to work."""
    if route_status.is_noncompliant(gpu) or quirks.has_no_graphics(gpu):
        return False
    if gpu in route_status.listed(snapshot, "vulkan"):
        return True
    if gpu.kernel_driver != "nouveau" and gpu.vendor_id == vendors.NVIDIA:
        lacking = loader_drivers.nvidia_vulkan_lacks(snapshot)
        if lacking or loader_drivers.lacks_nvidia_graphics(snapshot):
            return False
    # WSL's card is on no bus, so the Linux drivers that are installed there cannot drive it.
    usable = not snapshot.context.wsl and not route_status.lacks_loader(snapshot, "vulkan")
    return usable and bool(loader_drivers.vulkan_manifests(snapshot, gpu))


def _is_asked_for(snapshot: Snapshot, gpus: Sequence[Device], backend: Backend) -> bool:
    """Tell whether a variable names it alone, or the program has no other good way to a GPU."""
    for variable in BACKEND_VARIABLES:
        named = split_names(snapshot.environment.get(variable, "").lower())
        if {NAMES.get(name.strip()) for name in named} == {(backend,)}:
            return True
    # To ask for a window on a display is to ask for what a wgpu program needs.
    drawing = snapshot.presentation and snapshot.presentation.displays
    usable = places.backends_of(snapshot.goal.program or ("wgpu" if drawing else None))
    if backend not in usable:
        return False
    others = [other for other in usable if other not in (backend, *LAST_RESORTS)]
    if not others or not gpus:
        return True
    return not all(route_status.is_reached(snapshot, gpu, *others) for gpu in gpus)

"""Whether a build of llama.cpp or ollama can use a GPU, and what stands in the way if not."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from gpudoctor.backends.table import COMPUTE_BACKEND, NAMES
from gpudoctor.doctor.queries.drivers import rocm, route_status
from gpudoctor.doctor.queries.frameworks import wheels
from gpudoctor.doctor.queries.programs import tools
from gpudoctor.doctor.queries.versions import release
from gpudoctor.model import vendors
from gpudoctor.model.backends import Backend
from gpudoctor.model.device import Device
from gpudoctor.model.drivers import CudaFacts
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.tool import GgmlBackend, Tool

# In the order in which they are blamed: mending an earlier one gives the better result.
Kind = Literal["library", "driver", "chip", "switch", "route", "absent"]
KINDS: tuple[Kind, ...] = ("library", "driver", "chip", "switch", "route", "absent")
# These come with the GPU's driver, whose lack has checks of its own.
DRIVERS = ("libcuda.so.1", "nvcuda.dll")
ALWAYS_ON = ("gfx1151",)  # the one integrated Radeon in ollama's discover/runner.go
OFF = ("0", "f", "false", "")


class Obstacle(NamedTuple):
    kind: Kind
    gpu: Device
    backend: GgmlBackend | None = None  # None if the build has none for this GPU
    cuda: str | None = None  # what the driver would have to support
    switch: str | None = None  # the variable that would have to be on


def api(backend: GgmlBackend) -> Backend | None:
    return next(iter(NAMES.get(backend.name, ())), None)


def build(snapshot: Snapshot) -> Tool | None:
    return tools.of_kind(snapshot, "llama_cpp", "ollama")


def driver_cuda(snapshot: Snapshot) -> str | None:
    return (snapshot.facts(CudaFacts) or CudaFacts()).cuda_version


def missing(snapshot: Snapshot, backend: GgmlBackend) -> list[str]:
    """List the libraries that a backend lacks. Another user's library path is not followed."""
    process = tools.own_process(snapshot)
    if process and not process.ours and "LD_LIBRARY_PATH" in (process.environment or {}):
        return []
    return [name for name in backend.missing if backend.linked or name not in DRIVERS]


def obstacles(snapshot: Snapshot, kind: Kind) -> list[Obstacle]:
    """List the GPUs that the build cannot use for this reason, each with its backend."""
    tool = build(snapshot)
    if not tool or tools.used_a_gpu(snapshot):
        return []
    found = [_obstacle(snapshot, tool, gpu) for gpu in tools.gpus(snapshot)]
    # llama.cpp lists a card before it finds that it cannot run its code there.
    listed = tools.passed(snapshot, tools.DEVICES)
    if None in found or (listed and kind not in ("chip", "driver")):
        return []
    return [obstacle for obstacle in found if obstacle and obstacle.kind == kind]


def serving(snapshot: Snapshot, tool: Tool, gpu: Device) -> list[GgmlBackend]:
    """List the backends that nothing is known to keep from this GPU."""
    return [
        backend for backend in _for_vendor(tool, gpu) if not any(_against(snapshot, backend, gpu))
    ]


def _for_vendor(tool: Tool, gpu: Device) -> list[GgmlBackend]:
    own = COMPUTE_BACKEND.get(gpu.vendor_id)
    others = [name for name in route_status.VENDORS_OWN if name != own]
    return [backend for backend in tool.backends if api(backend) not in others]


def _obstacle(snapshot: Snapshot, tool: Tool, gpu: Device) -> Obstacle | None:
    """Find why no backend serves this GPU. One that does is enough."""
    found = [next(_against(snapshot, backend, gpu), None) for backend in _for_vendor(tool, gpu)]
    if None in found:
        return None
    # Of several CUDAs, the one for the oldest driver is the nearest to working.
    return min(
        filter(None, found),
        key=lambda obstacle: (KINDS.index(obstacle.kind), release(obstacle.cuda)),
        default=Obstacle("absent", gpu),
    )


def _against(snapshot: Snapshot, backend: GgmlBackend, gpu: Device) -> Iterator[Obstacle]:
    through, settings = api(backend), _settings(snapshot)
    if not through:
        return  # an API that we do not know
    if _lacks_chip(backend, gpu, settings):
        yield Obstacle("chip", gpu, backend)
    if missing(snapshot, backend) or backend.error:
        yield Obstacle("library", gpu, backend)
    needed, offered = _cuda_needed(backend, gpu), release(driver_cuda(snapshot))
    if needed and offered and offered < release(needed):
        yield Obstacle("driver", gpu, backend, needed)
    # A HIP backend brings its ROCm or has found it, so it needs only the kernel's driver.
    own_rocm = through == "hip" and (gpu.kernel_driver == "amdgpu" or snapshot.platform == "win32")
    if not own_rocm and not _is_listed(snapshot, gpu, through):
        yield Obstacle("route", gpu, backend)
    exempt = through == "metal" or (through == "hip" and gpu.compute_class in ALWAYS_ON)
    for_chip = backend.switch_if_integrated if gpu.type == "integrated" and not exempt else None
    for switch in filter(None, (backend.switch, for_chip)):
        if settings is not None and settings.get(switch, "").lower() in OFF:
            yield Obstacle("switch", gpu, backend, switch=switch)


def _is_listed(snapshot: Snapshot, gpu: Device, through: Backend) -> bool:
    unprobed = not route_status.probes(snapshot, through)
    listed = gpu in route_status.listed(snapshot, through)
    return unprobed or listed or route_status.is_reached(snapshot, gpu, through)


def _settings(snapshot: Snapshot) -> Mapping[str, str] | None:
    """Give the variables that the program runs with: its server's, or else this shell's."""
    process = tools.own_process(snapshot)
    return process.environment if process else snapshot.environment


def _lacks_chip(backend: GgmlBackend, gpu: Device, settings: Mapping[str, str] | None) -> bool:
    if gpu.vendor_id == vendors.NVIDIA:
        major = wheels.major(backend.cuda)
        return backend.name == "cuda" and wheels.lacks_code(
            gpu.compute_class, backend.targets, major
        )
    if settings is None or any(name.startswith(rocm.OVERRIDE) for name in settings):
        return False
    target = rocm.Target.named(gpu.compute_class)
    return bool(target and rocm.ShippedCode("", backend.targets).lacks(target))


def _cuda_needed(backend: GgmlBackend, gpu: Device) -> str | None:
    """Give the CUDA that the driver must support. It compiles PTX only from a toolkit no newer."""
    machine_code = [target for target in backend.targets if target.startswith("sm_")]
    compiled = not machine_code or wheels.lacks_code(gpu.compute_class, machine_code, None)
    versions = (backend.cuda, backend.ptx_cuda if compiled else None)
    return max(filter(None, versions), key=release, default=None)

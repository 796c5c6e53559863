"""NVIDIA's libraries are there, and a loader cannot use them. Slim images are the usual place."""

from collections.abc import Iterator

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.catalogue import check, proposer
from gpudoctor.doctor.fixes import driver_packages
from gpudoctor.doctor.queries import proof
from gpudoctor.doctor.queries.drivers import loader_drivers, loaders, needs, route_status
from gpudoctor.doctor.queries.words import listing, names
from gpudoctor.model.backends import Backend
from gpudoctor.model.experiment import Change
from gpudoctor.model.finding import Finding, Fix, Scope
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.vendors import NVIDIA

DRIVERS = loader_drivers.TABLE.nvidia


@proposer
def a_temporary_manifest(snapshot: Snapshot) -> Iterator[Change]:
    for backend in _unregistered(snapshot):
        path = DRIVERS[backend].manifest
        drivers = [driver for driver in loaders.facts(snapshot).of(backend) if not driver.problem]
        new = {loaders.name(path): _manifest(backend)}
        yield from loaders.choosing(snapshot, backend, drivers, "nvidia-manifest", path, new)


@check(
    "nvidia-manifest-missing",
    "libraries",
    "NVIDIA's Vulkan, EGL or OpenCL library is installed, and no manifest names it.",
)
def nvidia_manifest_missing(snapshot: Snapshot) -> Iterator[Finding]:
    for backend in _unregistered(snapshot):
        library = DRIVERS[backend].library
        cure = proof.cure(snapshot, "nvidia-manifest", backend=backend)
        # Khronos' OpenCL loader also takes libraries from this variable, with no manifest.
        named = library in snapshot.environment.get("OCL_ICD_FILENAMES", "")
        if not cure and (named or proof.cured(snapshot, backend)):
            continue
        gpus = route_status.missing(snapshot, backend, NVIDIA)
        yield Finding(
            severity=needs.severity(snapshot, gpus, backend),
            summary=f"NVIDIA's {loaders.KINDS[backend]} driver is installed, but not registered",
            evidence=(f"{library} loads, and no manifest that the loader reads names it.",),
            confidence="proven" if cure else "certain",
            fix=_supply_manifest(snapshot, backend),
            scope=Scope(devices=route_status.ids(gpus), backends=(backend,)),
        )


@check(
    "nvidia-vulkan-needs-libraries",
    "libraries",
    "NVIDIA's Vulkan driver lacks libEGL or libXext, which it needs even with no display.",
)
def nvidia_vulkan_needs_libraries(snapshot: Snapshot) -> Iterator[Finding]:
    gpus = route_status.missing(snapshot, "vulkan", NVIDIA)
    lacking = loader_drivers.nvidia_vulkan_lacks(snapshot)
    if gpus and lacking and not route_status.lacks_loader(snapshot, "vulkan"):
        yield Finding(
            severity=needs.severity(snapshot, gpus, "vulkan"),
            summary=f"NVIDIA's Vulkan driver needs {listing(lacking)}, which cannot be found",
            evidence=(f"{TITLES['vulkan']} therefore does not list {names(gpus)}.",),
            fix=driver_packages.install_nvidia_needs(snapshot, lacking),
            scope=Scope(devices=route_status.ids(gpus), backends=("vulkan", "gl")),
        )


def _supply_manifest(snapshot: Snapshot, backend: Backend) -> Fix:
    path = DRIVERS[backend].manifest
    if cure := proof.cure(snapshot, "nvidia-manifest", backend=backend):
        text = f"Supply a manifest. Its usual place is {path}; this one needs no root."
        return proof.fix_from(snapshot, cure, text)
    return Fix(text=f"Reinstall the driver, or write {path} with: {_manifest(backend).strip()}")


def _unregistered(snapshot: Snapshot) -> Iterator[Backend]:
    """Yield the backends that lack a GPU, where NVIDIA's library loads and has no manifest."""
    facts = loaders.facts(snapshot)
    for backend, nvidia in DRIVERS.items():
        ours = [driver for driver in facts.drivers if driver.backend == backend]
        named = any("nvidia" in (driver.library or loaders.name(driver.path)) for driver in ours)
        wanted = route_status.missing(snapshot, backend, NVIDIA)
        loads = facts.library(nvidia.library).state == "loads"
        if wanted and loads and not named and not route_status.lacks_loader(snapshot, backend):
            yield backend


def _manifest(backend: Backend) -> str:
    library = DRIVERS[backend].library
    if backend == "opencl":
        return f"{library}\n"
    return loaders.manifest_text(library, "1.3.0" if backend == "vulkan" else None)

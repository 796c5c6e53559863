"""Loaders and drivers that are not installed, or are off the library path."""

import re
from collections.abc import Iterator

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.catalogue import check, proposer
from gpudoctor.doctor.fixes import driver_packages
from gpudoctor.doctor.queries import proof
from gpudoctor.doctor.queries.drivers import loader_drivers, loaders, needs, route_status
from gpudoctor.doctor.queries.hardware import quirks
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.doctor.queries.words import counted, listing, names
from gpudoctor.model.backends import Backend
from gpudoctor.model.device import Device
from gpudoctor.model.experiment import Change
from gpudoctor.model.finding import Finding, Fix, Scope
from gpudoctor.model.loaders import Driver
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.programs.table import PROGRAMS

OPTIONAL_BACKENDS: tuple[Backend, ...] = ("opencl", "gl")


@proposer
def a_folder_off_the_path(snapshot: Snapshot) -> Iterator[Change]:
    facts = loaders.facts(snapshot)
    for backend in route_status.backends(snapshot):
        own = loaders.LOADERS.get(backend, "libcuda.so.1" if backend == "cuda" else None)
        libraries = [driver.library for driver in facts.of(backend)]
        wanted = libraries or route_status.missing(snapshot, backend)
        for name in (own, *libraries) if wanted else ():
            if folder := facts.library(name).elsewhere:
                env = loaders.with_folder(snapshot, folder)
                yield Change(kind="off-path", subject=f"{folder}/{name}", backend=backend, env=env)


@check("library-off-path", "libraries", "A driver or loader lies in a folder that is not searched.")
def library_off_path(snapshot: Snapshot) -> Iterator[Finding]:
    cures = [
        proof.cure(snapshot, "off-path", backend=backend)
        for backend in route_status.backends(snapshot)
    ]
    for alike in proof.by_change(cure for cure in cures if cure):
        files = [cure.change.subject for cure in alike]
        fix = proof.fix_from(snapshot, alike[0], "Add its folder to the library path.")
        yield Finding(
            severity="warning",
            summary=f"{listing(map(loaders.name, files))} cannot be found on the library path",
            evidence=tuple(f"{file} exists." for file in files),
            confidence="proven",
            fix=fix,
            scope=Scope(backends=proof.backends(alike)),
        )


@check("vulkan-loader-missing", "libraries", "libvulkan.so.1 is not installed.")
def vulkan_loader_missing(snapshot: Snapshot) -> Iterator[Finding]:
    if not _needs_loader(snapshot, "vulkan"):
        return
    drivers = loaders.facts(snapshot).of("vulkan")
    lacking = loader_drivers.nvidia_vulkan_lacks(snapshot)
    registered = f" {counted(len(drivers), 'Vulkan driver')} would use it." if drivers else ""
    yield Finding(
        severity=needs.severity(snapshot, route_status.expected(snapshot), "vulkan"),
        summary="the Vulkan loader is not installed",
        evidence=(f"libvulkan.so.1 cannot be found.{registered}",),
        fix=driver_packages.install_vulkan_loader(snapshot, lacking),
        scope=Scope(backends=("vulkan", "gl") if "libEGL.so.1" in lacking else ("vulkan",)),
    )


@check("vulkan-driver-missing", "libraries", "No Vulkan driver is installed for a GPU's vendor.")
def vulkan_driver_missing(snapshot: Snapshot) -> Iterator[Finding]:
    if not loaders.facts(snapshot).libraries:
        return
    for kernel_driver, gpus in _without_vulkan(snapshot):
        fix = driver_packages.install_vulkan_driver(snapshot, gpus[0])
        installed = loader_drivers.vulkan_manifests(snapshot, gpus[0])
        if not fix or installed or _comes_back(snapshot, gpus):
            continue
        vendor = gpus[0].vendor or "its vendor"
        yield Finding(
            severity=needs.severity(snapshot, gpus, "vulkan"),
            summary=f"no Vulkan driver is installed for {names(gpus)}",
            evidence=(f"{kernel_driver} holds the card, and no manifest names {vendor}'s driver.",),
            fix=fix,
            scope=Scope(devices=route_status.ids(gpus), backends=("vulkan",)),
        )


@check("gpu-unknown-to-mesa", "routes", "Mesa's Vulkan driver loads, and passes over the GPU.")
def gpu_unknown_to_mesa(snapshot: Snapshot) -> Iterator[Finding]:
    probe = snapshot.probe("vulkan")
    if not probe or probe.broken or route_status.lacks_loader(snapshot, "vulkan"):
        return
    refusals = [
        line for line in probe.output.splitlines() if re.search("not support|unknown", line)
    ]
    where = " in this image" if snapshot.context.container else ""
    for kernel_driver, gpus in _without_vulkan(snapshot):
        driver = _loadable_driver(snapshot, gpus[0])
        if kernel_driver in driver_packages.MESA and driver and not _comes_back(snapshot, gpus):
            yield Finding(
                severity="warning",
                summary=f"{_mesa_version(snapshot)} does not know {names(gpus)}",
                evidence=(f"{driver.library} loads, and does not list it.", *refusals[-1:]),
                confidence="likely",
                fix=Fix(text=f"Install a newer Mesa{where}, unless the GPU predates Vulkan."),
                scope=Scope(devices=route_status.ids(gpus), backends=("vulkan",)),
            )


@check("backend-not-installed", "libraries", "The loader of OpenCL or EGL is not installed.")
def backend_not_installed(snapshot: Snapshot) -> Iterator[Finding]:
    program = PROGRAMS.get(snapshot.goal.program or "")
    for backend in OPTIONAL_BACKENDS:
        reported_elsewhere = backend == "gl" and loader_drivers.nvidia_vulkan_lacks(snapshot)
        if reported_elsewhere or not _needs_loader(snapshot, backend):
            continue
        needed = program is not None and program.backends == (backend,)
        yield Finding(
            severity="info",
            summary=f"{TITLES[backend]} is not installed",
            evidence=(f"{loaders.LOADERS[backend]} cannot be found.",),
            fix=driver_packages.install_optional_loader(snapshot, backend),
            scope=Scope(backends=(backend,)) if needed else None,
        )


def _needs_loader(snapshot: Snapshot, backend: Backend) -> bool:
    """Tell whether its loader would be of use, and is neither installed nor merely off the path."""
    if snapshot.platform != "linux" or not route_status.lacks_loader(snapshot, backend):
        return False
    return _could_be_used(snapshot, backend) and not proof.cure(
        snapshot, "off-path", backend=backend
    )


def _could_be_used(snapshot: Snapshot, backend: Backend) -> bool:
    """Tell whether there is a GPU or a software driver. NVIDIA's manifest alone is neither."""
    drivers = loaders.facts(snapshot).of(backend)
    return bool(snapshot.gpus) or any(loader_drivers.owner(driver) is None for driver in drivers)


def _without_vulkan(snapshot: Snapshot) -> Iterator[tuple[str, list[Device]]]:
    """Group the GPUs that have graphics and no Vulkan by their kernel driver."""
    gpus = route_status.missing(snapshot, "vulkan")
    gpus = [gpu for gpu in gpus if not quirks.has_no_graphics(gpu)]
    shut = {node.card for node in system_facts.nodes(snapshot) if node.error and node.card}
    gpus = [gpu for gpu in gpus if gpu.pci_address not in shut]  # no driver could list those
    for driver in dict.fromkeys(gpu.kernel_driver for gpu in gpus if gpu.kernel_driver):
        yield driver, [gpu for gpu in gpus if gpu.kernel_driver == driver]


def _loadable_driver(snapshot: Snapshot, gpu: Device) -> Driver | None:
    """Find a driver of the GPU's vendor that the loader reads and that loads."""
    facts = loaders.facts(snapshot)
    read = (driver for driver in loader_drivers.vulkan_manifests(snapshot, gpu) if driver.searched)
    return next((driver for driver in read if facts.library(driver.library).state == "loads"), None)


def _mesa_version(snapshot: Snapshot) -> str:
    found = (re.search(r"Mesa [\d.]+", route.driver or "") for _, route in snapshot.routes())
    return next((match[0] for match in found if match), "this Mesa")


def _comes_back(snapshot: Snapshot, gpus: list[Device]) -> bool:
    restored = proof.restored(proof.tried(snapshot, backend="vulkan"))
    return all(gpu.id in restored for gpu in gpus)

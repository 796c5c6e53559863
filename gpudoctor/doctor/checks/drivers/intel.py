"""Intel's loader, Level Zero driver and OpenCL driver are separate packages."""

from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check, proposer
from gpudoctor.doctor.fixes import system_packages
from gpudoctor.doctor.fixes.system_packages import PACKAGES
from gpudoctor.doctor.queries import proof
from gpudoctor.doctor.queries.drivers import loaders
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.doctor.queries.words import names
from gpudoctor.model.backends import Backend
from gpudoctor.model.device import Device
from gpudoctor.model.experiment import Change
from gpudoctor.model.finding import Finding, Fix
from gpudoctor.model.snapshot import Snapshot

LOADER, DRIVER, OPENCL_DRIVER = "libze_loader.so.1", "libze_intel_gpu.so.1", "libigdrcl"
RUNTIME = PACKAGES["intel-compute-runtime"]
# Runtimes of early 2024 misread the address space that kernel 6.8 reports.
STOPGAP: dict[str, str | None] = {"NEOReadDebugKeys": "1", "OverrideGpuAddressSpace": "48"}


def _unlisted(snapshot: Snapshot) -> list[Device]:
    """List the cards whose render node opens, and that Level Zero does not list."""
    return [
        gpu
        for gpu in snapshot.gpus
        if gpu.kernel_driver in ("i915", "xe") and system_facts.opens(snapshot, gpu)
        if snapshot.probe("level-zero") and not system_facts.listed(gpu, "level-zero")
        if not gpu.masked_by and not gpu.health.lost and not gpu.slice_count
    ]


def _missing_libraries(snapshot: Snapshot) -> list[str]:
    missing = []
    if system_facts.absent(snapshot, "level-zero"):
        missing.append(LOADER)
    if DRIVER not in system_facts.system(snapshot).libraries.files:
        missing.append(DRIVER)
    return missing


def _refusing_backend(snapshot: Snapshot, gpus: list[Device]) -> Backend | None:
    """Name an API whose part of the runtime is all installed, and that lists none of these."""
    if not _missing_libraries(snapshot):
        return "level-zero"
    found = loaders.facts(snapshot)
    has_loader = found.library(loaders.LOADERS["opencl"]).state == "loads"
    has_driver = any(
        OPENCL_DRIVER in (driver.library or "") and found.library(driver.library).state == "loads"
        for driver in found.of("opencl")
    )
    lists = any(system_facts.listed(gpu, "opencl") for gpu in gpus)
    return "opencl" if has_loader and has_driver and not lists else None


@proposer
def narrower_address_space(snapshot: Snapshot) -> Iterator[Change]:
    if (gpus := _unlisted(snapshot)) and (backend := _refusing_backend(snapshot, gpus)):
        yield Change(kind="address-space", backend=backend, env=STOPGAP)


@check("intel-compute-runtime-missing-or-old", "libraries", "Level Zero lacks an Intel GPU.")
def intel_compute_runtime_missing_or_old(snapshot: Snapshot) -> Iterator[Finding]:
    if not (gpus := _unlisted(snapshot)):
        return
    if not (backend := _refusing_backend(snapshot, gpus)):
        yield _not_installed(snapshot, gpus, _missing_libraries(snapshot))
    elif proof.cure(snapshot, "address-space") or not proof.cure(snapshot, backend=backend):
        yield _unsuitable(snapshot, gpus, backend)


def _not_installed(snapshot: Snapshot, gpus: list[Device], missing: list[str]) -> Finding:
    text = "Install it if you need Level Zero, SYCL or OpenCL."
    return Finding(
        severity="info",
        summary=f"Intel's compute runtime is not installed for {names(gpus)}",
        evidence=tuple(f"{name} is not found." for name in missing),
        fix=Fix(text=text, commands=system_packages.install_runtime(snapshot, RUNTIME)),
        scope=system_facts.scope(gpus, "level-zero", "opencl"),
    )


def _unsuitable(snapshot: Snapshot, gpus: list[Device], backend: Backend) -> Finding:
    if cure := proof.cure(snapshot, "address-space"):
        fix = proof.fix_from(snapshot, cure, "Upgrade the runtime. Until then, set these.")
    else:
        fix = Fix(
            text="Install a runtime that is newer than the card and the kernel. "
            "GPUs from before 2020 need its legacy packages instead."
        )
    return Finding(
        severity=system_facts.severity_for(snapshot, gpus),
        confidence="proven" if cure else "likely",
        summary=f"Intel's compute runtime does not suit {names(gpus)} or this kernel",
        evidence=(
            "The GPU's device file opens, and the runtime is installed.",
            *system_facts.said(snapshot, "opencl" if backend == "opencl" else "level-zero"),
        ),
        fix=fix,
        scope=system_facts.scope(gpus, "level-zero", "opencl"),
    )

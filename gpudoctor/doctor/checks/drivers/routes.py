"""What is left when no earlier link explains a route that does not work."""

from collections.abc import Iterator

from gpudoctor.backends.table import COMPUTE_BACKEND, TITLES
from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes.unknown_cause import leave_out_gl, no_cause
from gpudoctor.doctor.queries import proof
from gpudoctor.doctor.queries.drivers import loader_drivers, loaders, route_status
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.doctor.queries.words import listing, names, sentence
from gpudoctor.model import other_drivers
from gpudoctor.model.backends import Backend
from gpudoctor.model.device import Device
from gpudoctor.model.experiment import CONTROL
from gpudoctor.model.finding import Finding, Fix, Scope, Severity
from gpudoctor.model.snapshot import Snapshot

LINES_KEPT = 10


@check("backend-fails", "routes", "An installed API fails, crashes or hangs, for no known cause.")
def backend_fails(snapshot: Snapshot) -> Iterator[Finding]:
    for backend in route_status.backends(snapshot):
        probe = route_status.broken(snapshot, backend)
        if not probe or route_status.failed_to_import_wgpu(probe):
            continue
        own, clean = backend in route_status.VENDORS_OWN, probe.outcome == "failed"
        gpus = [gpu for gpu in snapshot.gpus if not own or _vendors_backend(gpu) == backend]
        severity: Severity = "warning"
        if not clean or own:
            severity = "error" if gpus or not clean else "info"
        devices = route_status.ids(gpus) if gpus and (clean or own) else None
        yield Finding(
            severity=severity,
            summary=f"{TITLES[backend]} does not start: {probe.message}",
            evidence=_last_line(probe.output),
            details=tuple(probe.output.splitlines()[-LINES_KEPT:]),
            fix=leave_out_gl(snapshot) if backend == "gl" else no_cause(snapshot, backend),
            scope=Scope(devices=devices, backends=(backend,)),
        )


@check("software-driver-lists-nothing", "routes", "lavapipe or PoCL loads, and offers no device.")
def software_driver_lists_nothing(snapshot: Snapshot) -> Iterator[Finding]:
    """Look only at software drivers: others list nothing wherever their hardware is absent."""
    facts = loaders.facts(snapshot)
    for backend in loaders.LOADERS:
        drivers = [driver for driver in facts.of(backend) if loader_drivers.is_software(driver)]
        loads = any(facts.library(driver.library).state == "loads" for driver in drivers)
        explained = route_status.broken(snapshot, backend) or _cause_is_known(snapshot, backend)
        if loads and route_status.lists_nothing(snapshot, backend) and not explained:
            probe = route_status.probes(snapshot, backend)[0]
            message = (sentence(probe.message),) if probe.message else ()
            yield Finding(
                severity="info" if snapshot.gpus else "warning",
                summary=f"{TITLES[backend]} lists no device, though {drivers[0].library} loads",
                evidence=(*message, *_last_line(probe.output)),
                details=tuple(probe.output.splitlines()[-LINES_KEPT:]),
                fix=no_cause(snapshot, backend),
                scope=None if snapshot.gpus else Scope(backends=(backend,)),
            )


@check("gpu-not-listed", "routes", "NVIDIA's, AMD's or Intel's compute API does not list its GPU.")
def gpu_not_listed(snapshot: Snapshot) -> Iterator[Finding]:
    for backend in route_status.VENDORS_OWN:
        gpus = route_status.missing(snapshot, backend)
        absent = route_status.lacks_loader(snapshot, backend)
        # AMD's and Intel's runtimes are optional, and support few integrated GPUs.
        if backend != "cuda":
            gpus = [gpu for gpu in gpus if gpu.type == "discrete" and not absent]
        gpus = [gpu for gpu in gpus if gpu.kernel_driver != "nouveau"]
        if gpus and not route_status.broken(snapshot, backend):
            route = gpus[0].route(backend)
            why = route.reason.message if route and route.reason else "it gives no reason"
            why = why.removeprefix("the driver lists no device: ")  # the summary says as much
            install = "Install the NVIDIA driver's compute libraries, which bring libcuda."
            yield Finding(
                severity="warning" if absent or backend != "cuda" else "error",
                summary=f"{TITLES[backend]} does not list {names(gpus)}: {why}",
                fix=Fix(text=install) if absent else no_cause(snapshot, backend),
                scope=Scope(devices=route_status.ids(gpus), backends=(backend,)),
            )


@check("route-cannot-compute", "routes", "A listed device fails a small computation.")
def route_cannot_compute(snapshot: Snapshot) -> Iterator[Finding]:
    for backend in route_status.backends(snapshot):
        failed = route_status.failed_trials(snapshot, backend)
        # Like cards that fail alike are one finding.
        for message, trial in {trial.message: trial for _, trial in failed}.items():
            devices = [device for device, other in failed if other.message == message]
            own = (
                any(_vendors_backend(device) == backend for device in devices)
                and not trial.transient
            )
            unnamed = trial.step and trial.step not in (message or "")
            step = f"In {trial.step}: " if unnamed and trial.outcome == "failed" else ""
            yield Finding(
                severity="error" if own or trial.outcome != "failed" else "warning",
                summary=f"{TITLES[backend]} lists {names(devices)}, but cannot compute there",
                evidence=(
                    f"{step}{message}",
                    *_last_line(trial.output),
                    *_other_drivers(devices[0], backend),
                ),
                details=tuple(trial.output.splitlines()[-LINES_KEPT:]),
                fix=no_cause(snapshot, backend),
                scope=Scope(devices=route_status.ids(devices), backends=(backend,)),
            )


@check("gpu-unusable", "routes", "No backend can use a GPU.", role="symptom")
def gpu_unusable(snapshot: Snapshot) -> Iterator[Finding]:
    """Pass over an integrated GPU beside a working card, which is often left unused."""
    another_works = any(route_status.is_reached(snapshot, gpu) for gpu in snapshot.gpus)
    for gpu in route_status.expected(snapshot):
        transient = any(trial.transient for trial in snapshot.trials if trial.device == gpu.id)
        spare = another_works and gpu.type != "discrete"
        if not route_status.is_reached(snapshot, gpu) and not transient and not spare:
            reasons = [(route.backend, route.reason) for route in gpu.routes]
            absent = [TITLES[api] for api, why in reasons if why and why.kind == "driver-not-found"]
            install = Fix(text=f"Install {listing(absent, 'or')}, or this card's Vulkan driver.")
            yield Finding(
                severity="error",
                summary=f"{system_facts.title(snapshot, gpu)} cannot be used through any backend",
                evidence=tuple(f"{TITLES[api]}: {why.message}." for api, why in reasons if why),
                fix=install if absent and len(absent) == len(reasons) else no_cause(snapshot),
                scope=Scope(devices=(gpu.id,)),
            )


def _other_drivers(device: Device, backend: Backend) -> Iterator[str]:
    route = device.route(backend)
    for other in route.other_drivers if route else ():
        if route and other.trial and other_drivers.failed(other.trial):
            first, second = other_drivers.name(route), other_drivers.name(other)
            yield f"That is through {first}. {second} fails too: {other.trial.message}"


def _cause_is_known(snapshot: Snapshot, backend: Backend) -> bool:
    return any(cure.change.kind != CONTROL for cure in proof.cures(snapshot, backend))


def _vendors_backend(device: Device) -> Backend | None:
    return COMPUTE_BACKEND.get(device.vendor_id) if device.is_gpu else None


def _last_line(output: str) -> tuple[str, ...]:
    """Quote the last line of output. Mesa complains of XDG_RUNTIME_DIR on any server."""
    lines = [line.strip() for line in output.splitlines() if "XDG_RUNTIME_DIR" not in line]
    lines = [line for line in lines if line and "RUST_BACKTRACE" not in line]
    return tuple(f"It printed: {line[:200]}" for line in lines[-1:])

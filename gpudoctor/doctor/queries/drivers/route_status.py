"""What is missing or broken on each backend, whatever the cause."""

import re

from msgspec.structs import replace

from gpudoctor.backends.gl import old_gl
from gpudoctor.backends.masks import MASKS
from gpudoctor.backends.table import COMPUTE_BACKEND, DESCRIPTORS
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.model import steps, vendors
from gpudoctor.model.backends import Backend, default_order
from gpudoctor.model.device import Device, Health, ReasonKind, Route
from gpudoctor.model.fitness import why_unfit
from gpudoctor.model.probe import Probe
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.trial import Trial
from gpudoctor.occupancy.memory import is_full, is_nearly_full

# The APIs that each list one vendor's GPUs alone, which are those that have masks.
VENDORS_OWN: tuple[Backend, ...] = tuple(MASKS)
# A route that is unavailable for one of these reasons is as it should be, or has its own check.
EXPLAINED_REASONS: set[ReasonKind] = {
    "masked",
    "lost",
    "partitioned",
    "other-slice",
    "not-granted",
    "not-probed",
}


def backends(snapshot: Snapshot) -> list[Backend]:
    """List the backends that were probed and load a driver."""
    order = (backend for backend in default_order(snapshot.platform) if backend != "cpu")
    return [backend for backend in order if probes(snapshot, backend)]


def probes(snapshot: Snapshot, backend: Backend) -> list[Probe]:
    """List a backend's probes, the native one first: unlike wgpu, it names the call that failed."""
    if backend == "gl" and any(map(is_full, snapshot.gpus)):
        return []  # listing takes a context there, so its failure would only repeat that
    return [probe for name in DESCRIPTORS[backend].probes if (probe := snapshot.probe(name))]


def broken(snapshot: Snapshot, backend: Backend) -> Probe | None:
    """Find the first of a backend's probes that failed, crashed or hung."""
    return next((probe for probe in probes(snapshot, backend) if probe.broken), None)


def failed_to_import_wgpu(probe: Probe | None) -> bool:
    """Tell whether a probe stopped in our own copy of wgpu, which says nothing of any driver."""
    return probe is not None and probe.broken and probe.step == steps.IMPORTING_WGPU


def lacks_loader(snapshot: Snapshot, backend: Backend) -> bool:
    """Tell whether the API's own library is not installed."""
    return any(
        probe.outcome == "absent" and not probe.library for probe in probes(snapshot, backend)
    )


def listed(snapshot: Snapshot, backend: Backend) -> list[Device]:
    """List the devices that a backend lists, masked or not."""
    routes = ((device, route) for device, route in snapshot.routes() if route.backend == backend)
    return [device for device, route in routes if route.index is not None or route.adapter]


def lists_nothing(snapshot: Snapshot, backend: Backend) -> bool:
    """Tell whether its loader is there, and lists no device at all."""
    asked = probes(snapshot, backend)
    return bool(asked) and not lacks_loader(snapshot, backend) and not asked[0].sightings


def is_out_of_memory(snapshot: Snapshot, device: Device) -> bool:
    """Tell whether a GPU is full, or so nearly full that a trial ran out of memory."""
    trials = (trial for trial in snapshot.trials if trial.device == device.id and trial.transient)
    refused = any("memory" in (trial.message or "").lower() for trial in trials)
    return is_full(device) or (refused and is_nearly_full(device))


def expected(snapshot: Snapshot) -> list[Device]:
    """List the GPUs that this process should be able to use."""
    wanted = system_facts.wanted_cards(snapshot)
    return [
        gpu
        for gpu in snapshot.gpus
        if gpu.parent or gpu in wanted
        if gpu.kernel_driver != "vfio-pci" and not is_out_of_memory(snapshot, gpu)
        if not any(route.reason and route.reason.kind in EXPLAINED_REASONS for route in gpu.routes)
    ]


def missing(snapshot: Snapshot, backend: Backend, vendor: int | None = None) -> list[Device]:
    """List the GPUs that this backend could list and does not."""
    gpus = [gpu for gpu in expected(snapshot) if vendor in (None, gpu.vendor_id)]
    if backend in VENDORS_OWN:
        gpus = [gpu for gpu in gpus if COMPUTE_BACKEND.get(gpu.vendor_id) == backend]
    elif backend != "opencl":
        gpus = [gpu for gpu in gpus if not gpu.parent]  # a MIG slice has no graphics
    shown = listed(snapshot, backend)
    unattributed = any(route.backend == backend for route in snapshot.unattributed)
    # wgpu offers one GL adapter, however many GPUs there are.
    if backend == "gl" and (unattributed or any(device.is_gpu for device in shown)):
        return []
    return [gpu for gpu in gpus if gpu not in shown and probes(snapshot, backend)]


def failed_trials(snapshot: Snapshot, backend: Backend) -> list[tuple[Device, Trial]]:
    """List the trials that failed, but for those that a full GPU or an old GL explains."""
    return [
        (device, trial)
        for device, route in snapshot.routes()
        if route.backend == backend and (trial := snapshot.trial(device.id, backend))
        if trial.outcome != "ok" and not is_out_of_memory(snapshot, device)
        if not lacks_compute_shaders(route, trial)
    ]


def any_trial_failed(snapshot: Snapshot, backend: Backend | None) -> bool:
    """Tell whether it has a fault that no listing shows."""
    return any(trial.backend == backend and trial.outcome != "ok" for trial in snapshot.trials)


def lacks_compute_shaders(route: Route, trial: Trial) -> bool:
    """Tell whether a trial failed because its GL is too old for compute shaders."""
    return trial.outcome == "failed" and old_gl(route) is not None


def is_noncompliant(gpu: Device) -> bool:
    """Tell whether wgpu hides it because its Vulkan driver declares no conformance."""
    route = gpu.route("vulkan")
    hidden = route and route.reason and route.reason.kind == "hidden-by-wgpu"
    return bool(route and hidden and route.conformance == "0.0.0.0")


def has_fault(snapshot: Snapshot, backend: Backend) -> bool:
    """Tell whether the backend has lost something that a change of setting could bring back."""
    if lacks_loader(snapshot, backend):
        return False
    lasting = [trial for _, trial in failed_trials(snapshot, backend) if not trial.transient]
    if backend == "gl" and _setting_may_age_gl(snapshot):
        return True
    empty = backend not in VENDORS_OWN and lists_nothing(snapshot, backend)
    return bool(broken(snapshot, backend) or lasting or empty or missing(snapshot, backend))


def _setting_may_age_gl(snapshot: Snapshot) -> bool:
    """Tell whether GL is too old to compute, while a variable that Mesa reads is set."""
    variables = DESCRIPTORS["gl"].driver_variables
    return any(re.fullmatch(variables, name) for name in snapshot.environment) and any(
        lacks_compute_shaders(route, trial)
        for device, route in snapshot.routes()
        if device.vendor_id != vendors.NVIDIA and (trial := snapshot.trial(device.id, "gl"))
    )


def works(snapshot: Snapshot, device: Device, *through: Backend) -> bool:
    """Whether some route is fit for work, by what was seen just now and not by the passport.

    An adapter that could be any of several like cards counts for each of them.
    """
    for route in device.routes:
        if through and route.backend not in through:
            continue
        if route.reason and route.reason.kind == "unattributed":
            route = replace(route, status="ready")
        if not why_unfit(device, route, trials=snapshot.trials):
            return True
    return False


def is_reached(snapshot: Snapshot, device: Device, *through: Backend) -> bool:
    """Whether it would work but for its sensors, whose faults have checks of their own."""
    return works(snapshot, replace(device, health=Health()), *through)


def ids(devices: list[Device]) -> tuple[str, ...]:
    return tuple(device.id for device in devices)

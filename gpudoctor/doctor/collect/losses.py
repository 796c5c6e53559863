"""What a change of variables would cost: the GPUs that work now, and are not listed after it."""

from collections.abc import Mapping
from contextlib import ExitStack

from gpudoctor.backends.table import DESCRIPTORS, TITLES
from gpudoctor.discovery.discover import assemble
from gpudoctor.discovery.probing import start_probe, to_probe
from gpudoctor.doctor.queries import harm
from gpudoctor.isolation.runner import Child
from gpudoctor.model.backends import Backend
from gpudoctor.model.experiment import Change, Lost
from gpudoctor.model.probe import Probe, ProbeName
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.probes.host import Host
from gpudoctor.probes.registry import PROBES

Witnesses = dict[ProbeName, Child]


def call_witnesses(host: Host, base: Snapshot, change: Change, stack: ExitStack) -> Witnesses:
    """Ask NVML, and each other backend that has a working GPU, on a host that has the change."""
    backends = dict.fromkeys(backend for _, backend in harm.working_routes(base))
    names = [_quickest(base, backend) for backend in backends if backend != change.backend]
    nvml = base.probe("nvml")
    if nvml and nvml.sightings:
        names.append("nvml")
    return {name: stack.enter_context(start_probe(PROBES[name], host)) for name in names}


def hear(witnesses: Witnesses, timeout: float) -> dict[str, Probe]:
    return {name: to_probe(name, child.result(timeout)) for name, child in witnesses.items()}


def lost(base: Snapshot, answers: Mapping[str, Probe]) -> tuple[Lost, ...]:
    """List the working GPUs that these witnesses no longer list."""
    losses = [
        Lost(name=gpu.name, api=TITLES[backend])
        for gpu, backend in harm.working_routes(base)
        if (answer := answers.get(_quickest(base, backend)))
        if gpu.id not in _listed(base, backend, answer)
    ]
    before, after = base.probe("nvml"), answers.get("nvml")
    if before and after and len(after.sightings) < len(before.sightings):
        losses += [Lost(name=card.name or "a GPU", api="NVML") for card in before.sightings]
    return tuple(dict.fromkeys(losses))


def _quickest(base: Snapshot, backend: Backend) -> ProbeName:
    """Name the backend's first probe that listed something. wgpu's is slow, and comes last."""
    names = DESCRIPTORS[backend].probes
    listing = (name for name in names if (probe := base.probe(name)) and probe.sightings)
    return next(listing, names[-1])


def _listed(base: Snapshot, backend: Backend, answer: Probe) -> set[str]:
    """Give the devices that a backend lists, by this answer in place of all its earlier ones."""
    probes = [
        answer if probe.name == answer.name else probe
        for probe in base.probes
        if probe.name == answer.name or probe.name not in DESCRIPTORS[backend].probes
    ]
    routes = assemble(probes, base.environment, base.platform).routes()
    return {
        device.id
        for device, route in routes
        if route.backend == backend and (route.index is not None or route.usable())
    }

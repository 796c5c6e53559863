"""What the checks of the kernel, the context and the hardware ask of a snapshot."""

from collections.abc import Iterable
from typing import Literal

from gpudoctor.doctor.queries.words import sentence
from gpudoctor.model.backends import Backend
from gpudoctor.model.card_names import which
from gpudoctor.model.device import Device
from gpudoctor.model.drivers import NvmlFacts, UnreachableCard
from gpudoctor.model.finding import Scope, Severity
from gpudoctor.model.probe import ProbeName
from gpudoctor.model.python import Python
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.system import Card, Cards, Node, Nodes, System
from gpudoctor.model.vendors import INTEL


def system(snapshot: Snapshot) -> System:
    return snapshot.facts(System) or System()


def nodes(snapshot: Snapshot) -> tuple[Node, ...]:
    return (snapshot.facts(Nodes) or Nodes()).nodes


def opens(snapshot: Snapshot, gpu: Device) -> bool:
    """Tell whether this card's own node was opened."""
    return any(
        node.card and node.card == gpu.pci_address and not node.error for node in nodes(snapshot)
    )


def card(snapshot: Snapshot, gpu: Device, source: type[Cards]) -> Card:
    """Give what sysfs or NVML knows of this GPU. If it knows nothing, every field is unknown."""
    return (snapshot.facts(source) or Cards()).cards.get(gpu.pci_address or "", Card())


def cards_of(snapshot: Snapshot, vendor: int) -> list[Device]:
    return [gpu for gpu in snapshot.gpus if gpu.vendor_id == vendor and not gpu.parent]


def listed(gpu: Device, *backends: Backend) -> bool:
    """Tell whether any API, or one of these, lists it. A mask may still withhold it."""
    return any(
        route.status == "ready" or route.index is not None or route.adapter
        for route in gpu.routes
        if not backends or route.backend in backends
    )


def confined(snapshot: Snapshot) -> bool:
    """Tell whether this is a container or a job, where the bus also shows others' cards."""
    return bool(snapshot.context.container or snapshot.context.scheduler)


def unreachable_cards(snapshot: Snapshot) -> tuple[UnreachableCard, ...]:
    """List the cards that NVML counts and cannot open."""
    return (snapshot.facts(NvmlFacts) or NvmlFacts()).unreachable


def _lost_to_nvml(snapshot: Snapshot, gpu: Device) -> bool:
    """Tell whether NVML counts this lost card. In a container it counts only those given."""
    nvml = snapshot.probe("nvml")
    lost = [seen for seen in nvml.sightings if seen.health.lost] if nvml else []
    return bool(gpu.health.lost) and any(
        seen.pci_address == gpu.pci_address if seen.pci_address else seen.name == gpu.name
        for seen in lost
    )


def wanted_cards(snapshot: Snapshot) -> list[Device]:
    """List the cards that this process should reach: in a container or job, those it was given."""
    cards = [gpu for gpu in snapshot.gpus if not gpu.parent]
    if not confined(snapshot):
        return cards
    passed = {
        node.card for node in nodes(snapshot) if node.card and node.error not in ("ENOENT", "EPERM")
    }
    granted = [
        gpu
        for gpu in cards
        if listed(gpu)
        or gpu.uuid
        or gpu.slice_count  # only slices that were given are shown
        or gpu.pci_address in passed
        or _lost_to_nvml(snapshot, gpu)
    ]
    if snapshot.context.scheduler:  # with no cgroup, only the mask says which are this job's
        unmasked = {gpu.parent or gpu.id for gpu in snapshot.gpus if not gpu.masked_by}
        granted = [gpu for gpu in granted if gpu.id in unmasked] or granted
    # Given none, what it misses is the host's card, and not the processor's graphics.
    return granted or [gpu for gpu in cards if not built_in(gpu)] or cards


def on_bus(snapshot: Snapshot, gpu: Device) -> bool:
    """Tell whether sysfs shows it. If not, an empty `kernel_driver` means unknown, not none."""
    probe = snapshot.probe("pci")
    sightings = probe.sightings if probe else ()
    return any(sighting.pci_address == gpu.pci_address for sighting in sightings)


def built_in(gpu: Device) -> bool:
    """Tell whether it is the processor's own GPU.

    Without a driver its type is unknown, but Intel's is always on the first bus.
    """
    first_bus = (gpu.pci_address or "").startswith("0000:00:")
    return gpu.type == "integrated" or (gpu.vendor_id == INTEL and first_bus)


def severity_for(snapshot: Snapshot, gpus: Iterable[Device]) -> Severity:
    """Rate the loss of these GPUs. Beside a working card, a built-in one may be off on purpose."""
    minor = all(map(built_in, gpus))
    return "warning" if minor and any(map(listed, snapshot.gpus)) else "error"


def is_spare(snapshot: Snapshot, gpus: Iterable[Device]) -> bool:
    """Tell whether these are built-in GPUs, beside a card that does the work."""
    cards = (gpu for gpu in snapshot.gpus if gpu.type == "discrete" and not built_in(gpu))
    return all(map(built_in, gpus)) and any(map(listed, cards))


def gpu_wanted(snapshot: Snapshot) -> bool:
    return bool(snapshot.goal.program or snapshot.goal.gpu_count)


def stopped(snapshot: Snapshot, service: Literal["nvidia-powerd", "nv-fabricmanager"]) -> bool:
    services = system(snapshot).services
    return services is not None and service not in services


def lacks_dynamic_boost(snapshot: Snapshot) -> bool:
    """Tell whether this is a laptop on which nothing lends the GPU the processor's spare power."""
    return system(snapshot).laptop and stopped(snapshot, "nvidia-powerd")


def absent(snapshot: Snapshot, name: ProbeName) -> bool:
    probe = snapshot.probe(name)
    return probe is not None and probe.outcome == "absent"


def has_hip(snapshot: Snapshot) -> bool:
    """Tell whether HIP is installed, on the system or inside a ROCm wheel."""
    python = snapshot.facts(Python)
    in_wheel = python and any(build.api == "hip" for build in python.builds.values())
    return bool(in_wheel or (snapshot.probe("hip") and not absent(snapshot, "hip")))


def said(snapshot: Snapshot, *names: ProbeName) -> tuple[str, ...]:
    """Give these probes' error messages, as evidence."""
    probes = (snapshot.probe(name) for name in names)
    return tuple(sentence(probe.message) for probe in probes if probe and probe.message)


def kernel_log(snapshot: Snapshot) -> tuple[str, ...]:
    """List the kernel's lines about GPUs, with those of a log that the user brought."""
    brought = snapshot.pasted.kernel if snapshot.pasted else None
    lines = (logged.line for logged in (brought.lines if brought else ()))
    return tuple(dict.fromkeys([*(system(snapshot).kernel.log or ()), *lines]))


def slot(gpu: Device) -> str:
    """Give the card's PCI address without its function, as Xid lines write it."""
    return (gpu.pci_address or "").rpartition(".")[0]


def log_of(snapshot: Snapshot, gpu: Device) -> list[str]:
    """List the kernel's lines about this card."""
    address = slot(gpu)
    return [line for line in kernel_log(snapshot) if address and address in line]


def last_logged(snapshot: Snapshot, gpu: Device) -> list[str]:
    """Give the kernel's last line about this card, if there is one, as evidence."""
    return [f"The kernel logged: {line}" for line in log_of(snapshot, gpu)[-1:]]


def scope(gpus: Iterable[Device], *backends: Backend) -> Scope:
    return Scope(devices=tuple(gpu.id for gpu in gpus), backends=backends or None)


def about(gpu: Device) -> Scope:
    """Make a scope that names the device, and breaks none of its routes."""
    return Scope(devices=(gpu.id,), backends=())


def title(snapshot: Snapshot, gpu: Device) -> str:
    """Name the card, by number and address if another has its name. A slice gives its id."""
    if gpu.parent:
        return f"{gpu.name} ({gpu.id})"
    twins = sum(other.name == gpu.name for other in snapshot.gpus) > 1
    return which(snapshot, gpu) if twins else gpu.name

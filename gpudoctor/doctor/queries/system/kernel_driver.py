"""Why a card lacks its vendor's kernel driver. The causes look alike, so one place orders them."""

import datetime
from typing import Literal, NamedTuple

from gpudoctor.data import load_table
from gpudoctor.doctor.queries.hardware import kernel_events
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.messages.kernel import look_up
from gpudoctor.model.device import Device
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.system import Kernel, Module
from gpudoctor.model.value import Value
from gpudoctor.model.vendors import AMD, INTEL, NVIDIA

# Each is the id of the check that reports it.
Cause = Literal[
    "gpu-held-by-vfio",
    "dgpu-disabled-by-switcher",
    "module-blacklisted",
    "module-not-built-for-kernel",
    "kernel-driver-not-installed",
    "nv-wrong-branch-or-flavour",
    "secure-boot-rejects-module",
    "nouveau-or-nova-holds-gpu",
    "intel-needs-newer-kernel-or-force-probe",
    "gpu-has-no-kernel-driver",
]
# Of Intel's two modules, i915 stands for both: xe is often blacklisted, harmlessly.
MODULES: dict[int | None, str] = {NVIDIA: "nvidia", AMD: "amdgpu", INTEL: "i915"}
PASSTHROUGH = ("vfio-pci", "pci-stub", "pciback", "nvgrace_gpu_vfio_pci")
IN_TREE = ("nouveau", "NovaCore", "nova_core", "nova-core")


class Generation(Value, frozen=True, kw_only=True):
    """NVIDIA's cards that need the same kernel module."""

    name: str
    ids: tuple[tuple[int, int], ...]  # ranges of PCI device ids
    first_branch: int | None = None
    last_branch: int | None = None
    open: bool

    def includes(self, device_id: int) -> bool:
        return any(low <= device_id <= high for low, high in self.ids)

    def supported_by(self, branch: int) -> bool:
        return (self.first_branch or 0) <= branch <= (self.last_branch or branch)

    @property
    def module(self) -> str:
        flavour = f"the {_flavour(self.open)} module"
        if self.last_branch:
            return f"{flavour} of branch {self.last_branch} or older"
        if self.first_branch:
            return f"{flavour} of branch {self.first_branch} or newer"
        return flavour


class GenerationTable(Value, frozen=True, kw_only=True):
    source: str
    date: datetime.date
    generations: tuple[Generation, ...]


class WrongModule(NamedTuple):
    reason: str
    needed: str


GENERATIONS = load_table("nvidia_generations", GenerationTable).generations


def affected_devices(snapshot: Snapshot, wanted: Cause) -> list[list[Device]]:
    """List the cards that have this cause, grouped by vendor."""
    by_vendor: dict[int | None, list[Device]] = {}
    for gpu in system_facts.wanted_cards(snapshot):
        if cause(snapshot, gpu) == wanted:
            by_vendor.setdefault(gpu.vendor_id, []).append(gpu)
    return list(by_vendor.values())


def cause(snapshot: Snapshot, gpu: Device) -> Cause | None:
    """Find why the card lacks its driver. There is no cause if it has one that suits it."""
    holder = gpu.kernel_driver
    if gpu.vendor_id not in MODULES or not system_facts.on_bus(snapshot, gpu) or gpu.health.lost:
        return None
    if holder == "nvidia":  # the closed module binds a Blackwell card, and then cannot start it
        started = gpu.uuid or system_facts.listed(gpu)
        return "nv-wrong-branch-or-flavour" if not started and wrong_module(snapshot, gpu) else None
    if holder in PASSTHROUGH:
        return "gpu-held-by-vfio"
    if holder and holder not in IN_TREE:
        return None
    if not holder and system_facts.listed(gpu):
        return None
    if gpu.vendor_id == NVIDIA and system_facts.system(snapshot).kernel.switcher:
        return "dgpu-disabled-by-switcher"
    if fault := _module_fault(snapshot, gpu):
        return fault
    # Some distributions fall back on nouveau when NVIDIA's module fails, so it is blamed last.
    if holder:
        return "nouveau-or-nova-holds-gpu"
    reason = kernel_events.start_reason(snapshot, gpu)
    if reason and reason.id != "intel-needs-force-probe":
        return "gpu-has-no-kernel-driver"
    failures = kernel_events.history_of(snapshot, gpu).of("start-failed")
    if gpu.vendor_id == INTEL and (reason or not failures):
        return "intel-needs-newer-kernel-or-force-probe"
    return "gpu-has-no-kernel-driver"


def module_of(snapshot: Snapshot, gpu: Device) -> Module:
    return system_facts.system(snapshot).kernel.modules.get(MODULES[gpu.vendor_id], Module())


def wrong_module(snapshot: Snapshot, gpu: Device) -> WrongModule | None:
    """Find whether NVIDIA's module is of the wrong branch or flavour for this card."""
    kernel, on_disk = system_facts.system(snapshot).kernel, module_of(snapshot, gpu)
    version = kernel.nvidia_version or on_disk.version or ""
    is_open = kernel.nvidia_open if kernel.nvidia_version else on_disk.open
    generation = _generation(gpu)
    branch = version.partition(".")[0]
    if not generation or not branch.isdecimal():
        return None
    if not generation.supported_by(int(branch)):
        why = f"driver {version} does not support"
    elif is_open is not None and is_open != generation.open:
        why = f"the {_flavour(is_open)} module cannot drive"
    else:
        return None
    return WrongModule(f"It is a {generation.name} card, which {why}.", generation.module)


def can_take_over(snapshot: Snapshot, gpu: Device) -> bool:
    """Tell whether NVIDIA's module is on disk and suits this card. An old card needs proof."""
    module, generation = module_of(snapshot, gpu), _generation(gpu)
    unsure = generation and generation.last_branch and not module.version
    return bool(module.path) and not unsure and not wrong_module(snapshot, gpu)


def switcher(snapshot: Snapshot) -> str | None:
    """Name the tool that turned the card off. Pop!_OS's own writes prime-select's file."""
    name = system_facts.system(snapshot).kernel.switcher
    on_pop = snapshot.context.distribution == "pop"
    return "system76-power" if on_pop and name == "prime-select" else name


def logged_rejections(snapshot: Snapshot) -> list[str]:
    rows = {line: look_up(line) for line in system_facts.kernel_log(snapshot)}
    return [line for line, row in rows.items() if row and row.topic == "module-rejected"]


def _module_fault(snapshot: Snapshot, gpu: Device) -> Cause | None:
    """Find what keeps the vendor's own module from taking the card."""
    kernel, module = system_facts.system(snapshot).kernel, module_of(snapshot, gpu)
    blocked = module.blocked_by and ("modeset" in (module.blocking_line or "") or not module.loaded)
    # A rule often outlives the package that it was written against.
    if blocked and (module.path or module.loaded or not kernel.installed):
        return "module-blacklisted"
    if not module.loaded and not module.path and not snapshot.context.container:
        if module.other_kernels or module.dkms:
            return "module-not-built-for-kernel"
        if kernel.installed and not gpu.kernel_driver:
            return "kernel-driver-not-installed"
    if gpu.vendor_id == NVIDIA and wrong_module(snapshot, gpu):
        return "nv-wrong-branch-or-flavour"
    if module.path and not module.loaded and _signature_refused(kernel, module):
        return "secure-boot-rejects-module"
    return None


def _signature_refused(kernel: Kernel, module: Module) -> bool:
    required = kernel.signatures_required
    enforced = kernel.secure_boot if required is None else required
    in_tree = "/kernel/drivers/gpu/" in (module.path or "")
    return bool(enforced) and not module.trusted and not in_tree


def _generation(gpu: Device) -> Generation | None:
    return next((row for row in GENERATIONS if row.includes(gpu.device_id or 0)), None)


def _flavour(is_open: bool) -> str:
    return "open" if is_open else "closed"

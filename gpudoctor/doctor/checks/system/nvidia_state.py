"""NVIDIA's kernel driver holds the card, and its state keeps CUDA away."""

import re
from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import nvidia, remedies
from gpudoctor.doctor.queries import proof
from gpudoctor.doctor.queries.drivers.statuses import CUDA, NVML, failed_with
from gpudoctor.doctor.queries.hardware import fabric
from gpudoctor.doctor.queries.system import device_nodes, system_facts
from gpudoctor.doctor.queries.words import counted, names
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Finding, Fix, Scope
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.system import Module, NvmlCards
from gpudoctor.model.vendors import NVIDIA


def _cards_and_slices(snapshot: Snapshot) -> list[Device]:
    return [gpu for gpu in snapshot.gpus if gpu.vendor_id == NVIDIA]


@check("nv-driver-library-mismatch", "kernel", "NVIDIA's module and libraries differ in version.")
def nv_driver_library_mismatch(snapshot: Snapshot) -> Iterator[Finding]:
    if failed_with(snapshot, "nvml", NVML.versions_differ):
        library = _library_version(snapshot, "libnvidia-ml.so.1")
    elif not (library := _mismatched_libcuda(snapshot)):
        return
    if proof.cure(snapshot, backend="cuda"):  # a stray copy on the library path
        return
    kernel, gpus = system_facts.system(snapshot).kernel, _cards_and_slices(snapshot)
    loaded, on_disk = kernel.nvidia_version, kernel.modules.get("nvidia", Module()).version
    versions = {"loaded module": loaded, "module on disk": on_disk, "library": library}
    evidence = [f"The {what} is {version}." for what, version in versions.items() if version]
    yield Finding(
        severity="error",
        summary="NVIDIA's loaded kernel module and its libraries differ in version",
        evidence=tuple(evidence) or system_facts.said(snapshot, "nvml"),
        fix=nvidia.match_versions(snapshot, library, on_disk),
        scope=system_facts.scope(gpus) if gpus else Scope(backends=("cuda",)),
    )


def _library_version(snapshot: Snapshot, name: str) -> str | None:
    """Read the driver's version from the end of the name of the library's real file."""
    file = system_facts.system(snapshot).libraries.files.get(name, "")
    suffix = re.search(r"\.so\.(\d{3}\.[\d.]+)$", file)
    return suffix[1] if suffix else None


def _mismatched_libcuda(snapshot: Snapshot) -> str | None:
    """Give libcuda's version, if CUDA refuses to start because the loaded module's differs."""
    system, cuda = system_facts.system(snapshot), snapshot.probe("cuda")
    if not cuda or cuda.code not in CUDA.versions_differ.values():
        return None
    # The same codes come from a forward-compatibility libcuda, which is another fault.
    if "compat" in f"{cuda.library} {system.libraries.files.get('libcuda.so.1')}":
        return None
    loaded, library = system.kernel.nvidia_version, _library_version(snapshot, "libcuda.so.1")
    return library if loaded and library != loaded else None


@check("nvidia-uvm-broken-after-suspend", "kernel", "CUDA fails after the machine was suspended.")
def nvidia_uvm_broken_after_suspend(snapshot: Snapshot) -> Iterator[Finding]:
    suspends = system_facts.system(snapshot).kernel.suspends
    if not suspends or not failed_with(snapshot, "cuda", CUDA.after_suspend):
        return
    gpus = [gpu for gpu in _cards_and_slices(snapshot) if gpu.uuid and not gpu.health.lost]
    uvm = [node for node in system_facts.nodes(snapshot) if node.path == device_nodes.UVM]
    reachable = any(node.error not in ("ENOENT", "EACCES", "EPERM", "ENXIO") for node in uvm)
    if not gpus or not reachable or proof.cure(snapshot, backend="cuda"):
        return
    yield Finding(
        severity="error",
        confidence="likely",
        summary="the nvidia_uvm module did not survive a suspend",
        evidence=(
            *system_facts.said(snapshot, "cuda"),
            f"NVML works, and the machine was suspended {counted(suspends, 'time')}.",
        ),
        fix=nvidia.reload_uvm(snapshot),
        scope=system_facts.scope(gpus, "cuda", "opencl"),
    )


@check("fabric-manager-not-running", "kernel", "An NVSwitch machine's fabric is not set up.")
def fabric_manager_not_running(snapshot: Snapshot) -> Iterator[Finding]:
    switches, gpus = system_facts.system(snapshot).nvswitches, _cards_and_slices(snapshot)
    waiting = failed_with(snapshot, "cuda", CUDA.fabric_not_ready)
    if not waiting or not fabric.managed_here(snapshot):
        return
    chips = counted(switches, "NVSwitch chip") if switches else "an HGX board, with NVSwitches"
    evidence = [*system_facts.said(snapshot, "cuda"), f"It has {chips}."]
    if stopped := system_facts.stopped(snapshot, "nv-fabricmanager"):
        evidence.append("nv-fabricmanager is not running.")
    states = {system_facts.card(snapshot, gpu, NvmlCards).fabric_state for gpu in gpus}
    if states - {None, *NVML.fabric_joined.values()}:
        evidence.append("The GPUs have not joined the fabric.")
    yield Finding(
        severity="error",
        confidence="certain" if stopped else "likely",
        summary="the fabric manager has not set up this machine's NVSwitches",
        evidence=tuple(evidence),
        fix=nvidia.start_fabric_manager(snapshot),
        scope=system_facts.scope(gpus, "cuda", "opencl"),
    )


@check("fabric-not-ready", "kernel", "A GPU waits for an NVLink fabric that this system lacks.")
def fabric_not_ready(snapshot: Snapshot) -> Iterator[Finding]:
    """Leave the fabric manager out of the fix, since it refuses to start without an NVSwitch."""
    if not failed_with(snapshot, "cuda", CUDA.fabric_not_ready):
        return
    if not snapshot.probe("system") or fabric.managed_here(snapshot):
        return
    yield Finding(
        severity="error",
        confidence="likely",
        summary="the GPUs wait for an NVLink fabric that is managed elsewhere",
        evidence=(*system_facts.said(snapshot, "cuda"), "This system shows no NVSwitch."),
        fix=Fix(
            text="Ask whoever runs the host or the rack to bring up its fabric. A virtual "
            "machine with one GPU can instead load nvidia with NVreg_NvLinkDisable=1."
        ),
        scope=system_facts.scope(_cards_and_slices(snapshot), "cuda", "opencl"),
    )


@check("mig-mode-surprises", "kernel", "MIG is on with no slice, or changes what CUDA shows.")
def mig_mode_surprises(snapshot: Snapshot) -> Iterator[Finding]:
    cards = system_facts.cards_of(snapshot, NVIDIA)
    slices = [gpu for gpu in _cards_and_slices(snapshot) if gpu.parent and not gpu.masked_by]
    whole = [gpu for gpu in cards if gpu.slice_count is None and not gpu.masked_by]
    changing = [gpu for gpu in cards if system_facts.card(snapshot, gpu, NvmlCards).mig_pending]
    if empty := [gpu for gpu in cards if gpu.slice_count == 0 and not gpu.masked_by]:
        yield from _mig_without_slices(snapshot, empty)
    elif len(slices) > 1 or (slices and whole):
        yield Finding(
            severity="info",
            summary="MIG is on, so a process sees one slice, and no graphics",
            fix=Fix(text="Choose a slice by putting its MIG- id in CUDA_VISIBLE_DEVICES."),
        )
    elif changing:
        yield Finding(
            severity="info",
            summary=f"the MIG mode of {names(changing)} changes at its next reset",
            fix=Fix(text="Reset the GPU or reboot to apply that."),
        )


def _mig_without_slices(snapshot: Snapshot, cards: list[Device]) -> Iterator[Finding]:
    others_work = any(system_facts.listed(gpu, "cuda") for gpu in snapshot.gpus)
    if system_facts.confined(snapshot) and others_work:  # their slices may be another job's
        return
    yield Finding(
        severity="error",
        summary=f"MIG is on for {names(cards)}, and there is no slice",
        evidence=("In MIG mode a card computes only through its slices.",),
        fix=nvidia.turn_mig_off(snapshot, cards),
        scope=system_facts.scope(cards),
    )


@check("exclusive-compute-mode", "permissions", "A GPU's compute mode admits no further process.")
def exclusive_compute_mode(snapshot: Snapshot) -> Iterator[Finding]:
    for gpu in system_facts.cards_of(snapshot, NVIDIA):
        mode = system_facts.card(snapshot, gpu, NvmlCards).compute_mode
        trial = snapshot.trial(gpu.id, "cuda")
        # Behind an MPS server, an exclusive GPU with a process on it admits others.
        taken = trial.code in CUDA.device_taken.values() if trial else gpu.health.process_count
        closed = mode in NVML.mode_prohibited.values()
        if gpu.masked_by or not (closed or (taken and mode in NVML.mode_exclusive.values())):
            continue
        name = system_facts.title(snapshot, gpu)
        otherwise = "Use another GPU" if closed else "Wait for that process, use another GPU"
        yield Finding(
            severity="error" if closed or trial else "warning",
            confidence="certain" if closed else "likely",
            summary=f"no process may use {name}" if closed else f"another process has {name} alone",
            evidence=(f"Its compute mode is {'prohibited' if closed else 'exclusive'}.",),
            fix=nvidia.default_compute_mode(snapshot, gpu, otherwise),
            scope=system_facts.scope([gpu], "cuda", "opencl"),
        )


@check("cuda-order-differs-from-smi", "masks", "CUDA numbers the GPUs unlike nvidia-smi.")
def cuda_order_differs_from_smi(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return
    cards = [gpu for gpu in system_facts.cards_of(snapshot, NVIDIA) if gpu.uuid]
    # A missing card shifts the numbers too, and is a fault of its own.
    if any(gpu.health.lost or gpu.slice_count is not None for gpu in cards):
        return
    mask = snapshot.environment.get("CUDA_VISIBLE_DEVICES")
    evidence = tuple(_differing_numbers(snapshot, cards, mask))
    if not evidence or len({gpu.name for gpu in cards}) == 1:
        return
    env = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    yield Finding(
        severity="warning" if mask and not snapshot.context.scheduler else "info",
        confidence="likely",
        summary="CUDA numbers the GPUs fastest first, unlike nvidia-smi",
        evidence=evidence,
        fix=remedies.fix(snapshot, "Number them by address, or choose by UUID.", env=env),
    )


def _differing_numbers(snapshot: Snapshot, cards: list[Device], mask: str | None) -> Iterator[str]:
    """Describe each card whose number in CUDA's mask is not the one that nvidia-smi shows."""
    entries = mask.split(",") if mask else [str(index) for index in range(len(cards))]
    for gpu in cards:
        route = gpu.route("cuda")
        if not route or route.index is None or route.index >= len(entries):
            continue
        number = entries[route.index].strip()
        in_smi = system_facts.card(snapshot, gpu, NvmlCards).index
        if number.isdecimal() and in_smi not in (None, int(number)):
            yield f"CUDA's {number} is {gpu.name}, which nvidia-smi numbers {in_smi}."

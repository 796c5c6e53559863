"""A card without its kernel driver. `kernel_driver.cause` decides which check reports it."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import kernel_modules
from gpudoctor.doctor.fixes.host import on_host
from gpudoctor.doctor.queries.system import kernel_driver, system_facts
from gpudoctor.doctor.queries.system.kernel_driver import (
    MODULES,
    WrongModule,
    affected_devices,
    module_of,
)
from gpudoctor.doctor.queries.words import listing, names
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Confidence, Finding, Fix, Scope
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.vendors import NVIDIA


def _finding(
    snapshot: Snapshot,
    gpus: list[Device],
    summary: str,
    evidence: Iterable[str],
    fix: Fix,
    confidence: Confidence = "certain",
) -> Finding:
    return Finding(
        severity=system_facts.severity_for(snapshot, gpus),
        confidence=confidence,
        summary=summary,
        evidence=tuple(evidence),
        fix=fix,
        scope=system_facts.scope(gpus),
        details=tuple(line for gpu in gpus for line in system_facts.log_of(snapshot, gpu)),
    )


def _set_aside(
    snapshot: Snapshot, gpus: list[Device], summary: str, evidence: Iterable[str], fix: Fix
) -> Finding:
    """Report GPUs that someone has put out of use. For a spare one, that is only a note."""
    finding = _finding(snapshot, gpus, summary, evidence, fix)
    return replace(finding, severity="info") if system_facts.is_spare(snapshot, gpus) else finding


@check("gpu-held-by-vfio", "kernel", "A card is reserved for a virtual machine.")
def gpu_held_by_vfio(snapshot: Snapshot) -> Iterator[Finding]:
    for gpus in affected_devices(snapshot, "gpu-held-by-vfio"):
        summary = f"{names(gpus)} is reserved for a virtual machine"
        evidence = [f"{gpu.kernel_driver} holds {gpu.pci_address}." for gpu in gpus]
        text = (
            "Unless that is meant, take its id out of the vfio-pci options in /etc/modprobe.d and "
            "on the kernel's command line, rebuild the initramfs and reboot."
        )
        yield _set_aside(snapshot, gpus, summary, evidence, on_host(snapshot, text))


@check("dgpu-disabled-by-switcher", "kernel", "A laptop's switcher has turned its NVIDIA GPU off.")
def dgpu_disabled_by_switcher(snapshot: Snapshot) -> Iterator[Finding]:
    switcher = kernel_driver.switcher(snapshot)
    command = kernel_modules.SWITCH_TO_HYBRID.get(switcher or "")
    gpus = next(iter(affected_devices(snapshot, "dgpu-disabled-by-switcher")), [])  # all NVIDIA's
    if not command or (system_facts.cards_of(snapshot, NVIDIA) and not gpus):
        return
    evidence = [f"{switcher} is set to integrated graphics."]
    if not gpus:
        evidence.append("That also takes the card off the PCI bus.")
    yield Finding(
        severity="error" if gpus else "warning",
        confidence="likely",
        summary="the graphics switcher has turned the NVIDIA GPU off",
        evidence=tuple(evidence),
        fix=on_host(snapshot, "Switch to hybrid mode, and reboot.", [command]),
        scope=system_facts.scope(gpus) if gpus else Scope(backends=("cuda",)),
    )


@check("module-blacklisted", "kernel", "A rule keeps a GPU's kernel module from loading.")
def module_blacklisted(snapshot: Snapshot) -> Iterator[Finding]:
    for gpus in affected_devices(snapshot, "module-blacklisted"):
        module = module_of(snapshot, gpus[0])
        summary = f"the kernel driver of {names(gpus)} is switched off"
        evidence = [f"{module.blocked_by} has `{module.blocking_line}`."]
        fix = kernel_modules.unblock(snapshot, module)
        yield _set_aside(snapshot, gpus, summary, evidence, fix)


@check("module-not-built-for-kernel", "kernel", "A GPU's module is missing for the running kernel.")
def module_not_built_for_kernel(snapshot: Snapshot) -> Iterator[Finding]:
    kernel = system_facts.system(snapshot).kernel
    for gpus in affected_devices(snapshot, "module-not-built-for-kernel"):
        module, name = module_of(snapshot, gpus[0]), MODULES[gpus[0].vendor_id]
        elsewhere = listing(module.other_kernels)
        evidence = [f"It exists for {elsewhere}."] if module.other_kernels else []
        if module.other_kernels and not kernel.installed:
            evidence.append("An upgrade has removed all of the running kernel's modules.")
            fix = on_host(snapshot, "Reboot into the new kernel.")
        elif not module.dkms:
            fix = kernel_modules.install_for_this_kernel(snapshot, gpus[0])
        elif not kernel.headers:
            evidence.append("DKMS has its source, but not this kernel's headers.")
            fix = kernel_modules.build_with_dkms(snapshot, has_headers=False)
        elif module.failed_build:
            evidence.append(f"DKMS failed to build it; see {module.failed_build}.")
            text = "Install a driver new enough for this kernel, or boot the previous kernel."
            fix = on_host(snapshot, text)
        else:
            fix = kernel_modules.build_with_dkms(snapshot, has_headers=True)
        summary = f"the {name} module is not built for kernel {snapshot.context.kernel}"
        yield _finding(snapshot, gpus, summary, evidence, fix)


@check("kernel-driver-not-installed", "kernel", "No installed kernel has a GPU's module.")
def kernel_driver_not_installed(snapshot: Snapshot) -> Iterator[Finding]:
    for gpus in affected_devices(snapshot, "kernel-driver-not-installed"):
        name = MODULES[gpus[0].vendor_id]
        summary = f"no kernel driver is installed for {names(gpus)}"
        evidence = [f"No installed kernel has the {name} module."]
        text = f"Install the distribution's package of the {name} module, and reboot."
        fix = kernel_modules.install_driver(snapshot, gpus[0], text)
        yield _finding(snapshot, gpus, summary, evidence, fix)


@check("nv-wrong-branch-or-flavour", "kernel", "NVIDIA's installed module cannot drive this card.")
def nv_wrong_branch_or_flavour(snapshot: Snapshot) -> Iterator[Finding]:
    alike: dict[WrongModule, list[Device]] = {}
    for gpus in affected_devices(snapshot, "nv-wrong-branch-or-flavour"):
        for gpu in gpus:
            if wrong := kernel_driver.wrong_module(snapshot, gpu):
                alike.setdefault(wrong, []).append(gpu)
    working = [gpu for gpu in system_facts.cards_of(snapshot, NVIDIA) if gpu.uuid]
    for (reason, needed), gpus in alike.items():
        if working:
            fix = on_host(snapshot, f"It needs {needed}, which may not drive {names(working)}.")
        else:
            text = f"Replace it with {needed}, and reboot."
            fix = kernel_modules.install_driver(snapshot, gpus[0], text)
        summary = f"the installed NVIDIA driver does not suit {names(gpus)}"
        yield _finding(snapshot, gpus, summary, [reason], fix)


@check("secure-boot-rejects-module", "kernel", "The kernel refuses a GPU module's signature.")
def secure_boot_rejects_module(snapshot: Snapshot) -> Iterator[Finding]:
    for gpus in affected_devices(snapshot, "secure-boot-rejects-module"):
        module, logged = module_of(snapshot, gpus[0]), kernel_driver.logged_rejections(snapshot)
        evidence = [f"{module.path} is not loaded, and this kernel demands a trusted signature."]
        if module.signed is not None:
            evidence.append("Its key is not enrolled." if module.signed else "It is not signed.")
        if logged:
            evidence.append(f"The kernel logged: {logged[0]}")
        summary = f"Secure Boot refuses the kernel driver of {names(gpus)}"
        fix = kernel_modules.enrol_key(snapshot, module)
        confidence: Confidence = "certain" if logged and module.trusted is False else "likely"
        yield _finding(snapshot, gpus, summary, evidence, fix, confidence)


@check("nouveau-or-nova-holds-gpu", "kernel", "An in-tree driver holds an NVIDIA card.")
def nouveau_or_nova_holds_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    for gpus in affected_devices(snapshot, "nouveau-or-nova-holds-gpu"):
        holder, module = gpus[0].kernel_driver, module_of(snapshot, gpus[0])
        summary = f"{holder} holds {names(gpus)}, so CUDA cannot use it"
        if not module.path and not module.loaded:
            yield _in_tree_by_choice(snapshot, gpus, summary)
            continue
        evidence = ["It claimed the card before NVIDIA's module could."]
        if system_facts.system(snapshot).kernel.stale_initramfs:
            evidence.append("It is blacklisted, but the initramfs is older than the blacklist.")
        fix = kernel_modules.hand_over(snapshot, holder)
        yield _finding(snapshot, gpus, summary, evidence, fix)


def _in_tree_by_choice(snapshot: Snapshot, gpus: list[Device], summary: str) -> Finding:
    """Make only a note of it, since Vulkan and GL may work well without NVIDIA's driver."""
    text = "For CUDA, install NVIDIA's driver and reboot."
    return Finding(
        severity="info",
        summary=summary,
        evidence=("NVIDIA's own kernel module is not found.",),
        fix=kernel_modules.install_driver(snapshot, gpus[0], text),
        scope=system_facts.scope(gpus, "cuda"),
    )


@check(
    "intel-needs-newer-kernel-or-force-probe", "kernel", "An Intel GPU is too new for the kernel."
)
def intel_needs_newer_kernel(snapshot: Snapshot) -> Iterator[Finding]:
    log = " ".join(system_facts.kernel_log(snapshot))
    for gpus in affected_devices(snapshot, "intel-needs-newer-kernel-or-force-probe"):
        options = [f"{name}.force_probe={gpus[0].device_id or 0:04x}" for name in ("i915", "xe")]
        offered = [option for option in options if option in log] or options
        summary = f"kernel {snapshot.context.kernel} is too old for {names(gpus)}"
        fix = on_host(
            snapshot,
            f"Install a newer kernel. Failing that, boot with {listing(offered, 'or')}, "
            "which may blank the screen.",
        )
        yield _finding(snapshot, gpus, summary, ["Neither i915 nor xe holds it."], fix, "likely")

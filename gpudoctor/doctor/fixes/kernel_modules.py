"""Fixes that install, build, load or block a GPU's kernel module."""

from gpudoctor.doctor.fixes import system_packages
from gpudoctor.doctor.fixes.host import on_host
from gpudoctor.doctor.fixes.system_packages import FAMILIES, PACKAGES
from gpudoctor.doctor.queries.hardware import kernel_events
from gpudoctor.doctor.queries.system import installed, kernel_driver, system_facts
from gpudoctor.doctor.queries.words import names
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Fix
from gpudoctor.model.quoting import posix_quote
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.system import Module
from gpudoctor.model.vendors import NVIDIA

HEADERS, EXTRA_MODULES = PACKAGES["kernel-headers"], PACKAGES["extra-kernel-modules"]
UBUNTU_DRIVERS = PACKAGES["ubuntu-drivers"]
# By the laptop's graphics switcher.
SWITCH_TO_HYBRID = {
    "envycontrol": "sudo envycontrol -s hybrid",
    "prime-select": "sudo prime-select on-demand",
    "supergfxctl": "supergfxctl -m Hybrid",
    "system76-power": "sudo system76-power graphics hybrid",
}


def install_driver(snapshot: Snapshot, gpu: Device, text: str) -> Fix:
    """Install the card's module. Only Ubuntu has a command that chooses the branch and flavour."""
    if snapshot.context.distribution != "ubuntu" or installed.on_jetson(snapshot):
        return on_host(snapshot, text)
    if gpu.vendor_id != NVIDIA:
        commands = system_packages.install_driver(snapshot, EXTRA_MODULES)
        return on_host(snapshot, text, commands if installed.kernel_packaged(snapshot) else ())
    loaded = system_facts.system(snapshot).kernel.nvidia_version
    present = loaded or kernel_driver.module_of(snapshot, gpu).path
    if present and not installed.nvidia_release(snapshot):
        return on_host(snapshot, text)  # a package would be mixed with the files of an installer
    steps = ["sudo ubuntu-drivers install"]
    if not installed.has_program(snapshot, "ubuntu-drivers"):
        steps[:0] = system_packages.install(snapshot, UBUNTU_DRIVERS)
    return on_host(snapshot, text, [" && ".join(steps)])


def install_for_this_kernel(snapshot: Snapshot, gpu: Device) -> Fix:
    """Install the module that other kernels have. ubuntu-drivers might choose another branch."""
    text = "Install its package for this kernel, and reboot."
    if gpu.vendor_id != NVIDIA:
        return install_driver(snapshot, gpu, text)
    if not (package := installed.prebuilt_nvidia_module(snapshot)):
        return on_host(snapshot, text)
    commands = system_packages.install_driver(snapshot, {"debian": posix_quote(package)})
    return on_host(snapshot, text, commands)


def build_with_dkms(snapshot: Snapshot, has_headers: bool) -> Fix:
    build = "sudo dkms autoinstall"
    if has_headers:
        return on_host(snapshot, "Have DKMS build it, and reboot.", [build])
    text = "Install this kernel's headers, have DKMS build the module, and reboot."
    if installed.kernel_packaged(snapshot) is False:
        return on_host(snapshot, text, [build])
    return on_host(snapshot, text, [*system_packages.install(snapshot, HEADERS), build])


def unblock(snapshot: Snapshot, module: Module) -> Fix:
    if module.blocked_by == "/proc/cmdline":
        text = "Remove that from the kernel's command line in the boot loader, and reboot."
        return on_host(snapshot, text)
    text = "Remove that line, rebuild the initramfs and reboot."
    return on_host(snapshot, text, _initramfs_commands(snapshot))


def hand_over(snapshot: Snapshot, driver: str | None) -> Fix:
    """Give the cards of nouveau or nova to NVIDIA's module, if it is known to drive them all."""
    held = [gpu for gpu in system_facts.cards_of(snapshot, NVIDIA) if gpu.kernel_driver == driver]
    if stranded := [gpu for gpu in held if not kernel_driver.can_take_over(snapshot, gpu)]:
        text = f"Blacklist it only once NVIDIA's module is sure to drive {names(stranded)}."
        return on_host(snapshot, text)
    if system_facts.system(snapshot).kernel.stale_initramfs:
        text = "Rebuild the initramfs, and reboot."
        return on_host(snapshot, text, _initramfs_commands(snapshot))
    return _blacklist(snapshot, driver)


def _blacklist(snapshot: Snapshot, driver: str | None) -> Fix:
    """Keep nouveau or nova from claiming the card. nova's driver goes by several names."""
    name = "nouveau" if driver == "nouveau" else "nova_core"
    rule, file = posix_quote(f"blacklist {name}"), f"/etc/modprobe.d/blacklist-{name}.conf"
    commands = [f"echo {rule} | sudo tee -a {file}", *_initramfs_commands(snapshot)]
    return on_host(snapshot, "Blacklist it, rebuild the initramfs, and reboot.", commands)


def enrol_key(snapshot: Snapshot, module: Module) -> Fix:
    """Make Secure Boot trust the module. Only DKMS's key has a known place."""
    key = installed.facts(snapshot).dkms_key if module.signed and module.dkms else None
    action = "Enrol its key" if module.signed else "Sign it, enrol the key"
    text = f"{action} and confirm that at the next boot, or turn Secure Boot off."
    return on_host(snapshot, text, [f"sudo mokutil --import {posix_quote(key)}"] if key else [])


def load_and_read_log(snapshot: Snapshot, name: str, loaded: bool) -> Fix:
    read_log = f"sudo dmesg | grep -iE '{name}|nvrm'"
    if system_facts.system(snapshot).kernel.log is None and not snapshot.pasted:
        read_log = kernel_events.PIPE
    if loaded:
        text = "Read why in the kernel log; a new card may need a newer driver or firmware."
        return on_host(snapshot, text, [read_log])
    text = "Load the module; if that fails, the kernel log says why."
    return on_host(snapshot, text, [f"sudo modprobe {name}", read_log])


def install_firmware(snapshot: Snapshot, text: str, package: str) -> Fix:
    """Install a row of packages.toml. Ubuntu and RHEL do not split linux-firmware."""
    family = (snapshot.context.distribution, *snapshot.context.distribution_like)
    whole = "ubuntu" in family or "rhel" in family
    commands = system_packages.install(snapshot, PACKAGES["firmware" if whole else package])
    if not whole and system_packages.repository(snapshot) == "debian":
        text += " Debian has it in non-free-firmware."
    return on_host(snapshot, text, [*commands, *_initramfs_commands(snapshot)] if commands else [])


def _initramfs_commands(snapshot: Snapshot) -> list[str]:
    family = system_packages.repository(snapshot)
    return [f"sudo {FAMILIES[family].rebuild_initramfs}"] if family else []

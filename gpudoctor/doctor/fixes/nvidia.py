"""Fixes for the parts and services of NVIDIA's driver."""

from typing import Literal

from gpudoctor.doctor.fixes import containers, system_packages
from gpudoctor.doctor.fixes.host import nvidia_smi, on_host
from gpudoctor.doctor.fixes.system_packages import PACKAGES, Package
from gpudoctor.doctor.queries.hardware import fabric
from gpudoctor.doctor.queries.places import container_runtime
from gpudoctor.doctor.queries.system import installed, system_facts
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Fix
from gpudoctor.model.quoting import posix_quote
from gpudoctor.model.snapshot import Snapshot

CAPABILITIES = "NVIDIA_DRIVER_CAPABILITIES"
DriverPart = Literal["compute", "graphics", "video"]  # as that variable names them
UBUNTU_PACKAGES: dict[DriverPart, Package] = {
    "compute": PACKAGES["nvidia-compute"],
    "graphics": PACKAGES["nvidia-graphics"],
    "video": PACKAGES["nvidia-video"],
}


def not_mounted(snapshot: Snapshot, part: DriverPart) -> bool:
    """Tell whether this container was created without asking for that part of the driver."""
    if container_runtime.uses_cdi(snapshot) or installed.on_jetson(snapshot):
        return False  # these mount what a list on the host names
    in_parts = container_runtime.has_trait(snapshot, "mounts-driver-in-parts")
    return in_parts and not {part, "all"} & set(_capabilities(snapshot))


def add_driver_part(snapshot: Snapshot, part: DriverPart) -> Fix:
    if not_mounted(snapshot, part):
        wanted = ",".join([*_capabilities(snapshot), part])
        return containers.create_with(snapshot, CAPABILITIES, wanted)
    libraries = f"the driver's {part} libraries"
    if version := system_facts.system(snapshot).kernel.nvidia_version:
        libraries += f", version {version}"
    if snapshot.context.container:
        if container_runtime.uses_cdi(snapshot):
            libraries += ", renew the CDI specification with `nvidia-ctk cdi generate`"
        return Fix(text=f"On the host, install {libraries}, and start the container again.")
    if not (commands := _install_beside_driver(snapshot, UBUNTU_PACKAGES[part])):
        return on_host(snapshot, f"Install {libraries}, from where the rest of the driver came.")
    text = f"Install {libraries}. If apt no longer offers that, upgrade the whole driver first."
    return on_host(snapshot, text, commands)


def _install_beside_driver(snapshot: Snapshot, package: Package) -> tuple[str, ...]:
    """Install a part of the packaged driver. Any other branch or version would replace it."""
    if not (release := installed.nvidia_release(snapshot)):
        return ()
    names = package["debian"].format(branch=release.branch, version=posix_quote(release.version))
    if names.partition("=")[0] in installed.facts(snapshot).packages:  # its files were deleted
        names += " --reinstall"
    return system_packages.install_driver(snapshot, {"debian": names})


def match_versions(snapshot: Snapshot, library: str | None, on_disk: str | None) -> Fix:
    """Bring the loaded module to the library's version, given that of the module on disk."""
    if snapshot.context.container:
        return Fix(
            text="Remove any NVIDIA driver package from the image and start the container again. "
            "If the host's nvidia-smi fails too, reboot the host."
        )
    if not library or not on_disk:
        text = "Reboot. If that does not cure it, reinstall the driver's packages."
    elif on_disk == library:
        text = "Reboot, to load the module that the upgrade installed."
    else:
        text = "The upgrade is half done: reinstall the driver's packages, then reboot."
    return on_host(snapshot, text)


def create_nodes(snapshot: Snapshot) -> Fix:
    """Run or install the setuid program through which NVIDIA's libraries make their nodes."""
    purpose = "which loads nvidia_uvm and makes the nodes"
    if installed.has_program(snapshot, "nvidia-modprobe"):
        text = f"Run nvidia-modprobe, {purpose}."
        return on_host(snapshot, text, ["sudo nvidia-modprobe -u -c 0"])
    text = f"Install the driver's nvidia-modprobe, and run `nvidia-modprobe -u -c 0`, {purpose}."
    return on_host(snapshot, text)


def reload_uvm(snapshot: Snapshot) -> Fix:
    reload = "sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm"
    if not system_facts.system(snapshot).kernel.uvm_users:
        return on_host(snapshot, "Reload nvidia_uvm.", [reload])
    text = "Stop the programs that use nvidia_uvm, then reload it."
    return on_host(snapshot, text, ["sudo fuser -v /dev/nvidia-uvm", reload])


def start_fabric_manager(snapshot: Snapshot) -> Fix:
    system, unit = system_facts.system(snapshot), "nvidia-fabricmanager"
    has_unit = unit in system.installed.units
    if "nv-fabricmanager" in (system.services or ()):
        text = "The fabric manager runs; its log says what it is waiting for."
        return on_host(snapshot, text, [f"sudo journalctl -u {unit}"] if has_unit else [])
    version = system.kernel.nvidia_version or "of the driver"
    text = f"Install {unit} at exactly version {version}, and start it."
    if has_unit:
        text = f"Start {unit}, which must be at exactly version {version}."
    if fabric.has_hidden_switches(snapshot):
        text += " On this board it also needs nvlsm, and the module ib_umad loaded."
    return on_host(snapshot, text, [f"sudo systemctl enable --now {unit}"] if has_unit else [])


def turn_mig_off(snapshot: Snapshot, gpus: list[Device]) -> Fix:
    if system_facts.confined(snapshot):
        return Fix(text="Ask for one of its slices by name, or have MIG turned off on the host.")
    return Fix(
        text="Turn MIG off, or create slices with `nvidia-smi mig -cgi PROFILE -C`.",
        commands=tuple(command for gpu in gpus for command in nvidia_smi(snapshot, gpu, "-mig 0")),
    )


def default_compute_mode(snapshot: Snapshot, gpu: Device, otherwise: str) -> Fix:
    return Fix(
        text=f"{otherwise}, or have an administrator set the default mode.",
        commands=nvidia_smi(snapshot, gpu, "-c 0"),
    )


def _capabilities(snapshot: Snapshot) -> list[str]:
    return (snapshot.environment.get(CAPABILITIES) or "compute,utility").split(",")

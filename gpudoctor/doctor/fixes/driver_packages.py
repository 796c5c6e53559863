"""Installing the Vulkan, EGL and OpenCL loaders, their drivers, and what those need."""

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.fixes import system_packages
from gpudoctor.doctor.fixes.system_packages import PACKAGES
from gpudoctor.doctor.queries.drivers import loaders
from gpudoctor.doctor.queries.drivers.loader_drivers import TABLE
from gpudoctor.doctor.queries.system import installed
from gpudoctor.doctor.queries.words import listing
from gpudoctor.model.backends import Backend
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Fix
from gpudoctor.model.loaders import Driver
from gpudoctor.model.snapshot import Snapshot

# Looked up here, so that a misspelt name in the table fails at import.
LOADERS = {backend: PACKAGES[name] for backend, name in TABLE.loader_packages.items()}
MESA = {driver: PACKAGES[name] for driver, name in TABLE.mesa_packages.items()}
MESA_32_BIT = {word: PACKAGES[name] for word, name in TABLE.mesa_32_bit_packages.items()}
NVIDIA_NEEDS = {library: PACKAGES[name] for library, name in TABLE.nvidia_vulkan_needs.items()}


def install_vulkan_loader(snapshot: Snapshot, lacking: list[str]) -> Fix:
    """Install the loader, with the libraries that NVIDIA's driver is `lacking`."""
    text = "Install the Vulkan loader"
    text += f", and {listing(lacking)}, which NVIDIA's driver needs." if lacking else "."
    if snapshot.context.distribution == "nixos":
        text = "Add the lib folder of the package vulkan-loader to LD_LIBRARY_PATH."
    packages = [LOADERS["vulkan"], *(NVIDIA_NEEDS[library] for library in lacking)]
    return Fix(text=text, commands=system_packages.install(snapshot, *packages))


def install_optional_loader(snapshot: Snapshot, backend: Backend) -> Fix:
    text = f"If you need {TITLES[backend]}, install {loaders.LOADERS[backend]}."
    return Fix(text=text, commands=system_packages.install(snapshot, LOADERS[backend]))


def install_vulkan_driver(snapshot: Snapshot, gpu: Device) -> Fix | None:
    """Install the driver that goes with the GPU's kernel driver, if one is known and is absent."""
    if gpu.kernel_driver in MESA:
        text = f"Install Mesa's Vulkan driver for {gpu.vendor or 'its vendor'}."
        return Fix(text=text, commands=system_packages.install(snapshot, MESA[gpu.kernel_driver]))
    copies = loaders.facts(snapshot).library(TABLE.nvidia["vulkan"].library).copies
    if gpu.kernel_driver == "nvidia" and not copies:
        version = f", version {gpu.driver}" if gpu.driver else ""
        return Fix(text=f"Install the graphics libraries of NVIDIA's driver{version}.")
    return None


def install_32_bit_driver(snapshot: Snapshot, driver: Driver) -> Fix:
    package = next((MESA_32_BIT[word] for word in MESA_32_BIT if word in driver.path), None)
    text = "If you run 32-bit programs, as Steam and Wine do, install the 32-bit driver."
    foreign = installed.facts(snapshot).foreign_architectures
    if system_packages.repository(snapshot) == "debian" and "i386" not in foreign:
        return Fix(text=f"{text} dpkg needs the architecture i386 for that.")
    commands = system_packages.install_driver(snapshot, package) if package else ()
    return Fix(text=text, commands=commands)


def install_nvidia_needs(snapshot: Snapshot, lacking: list[str]) -> Fix:
    commands = system_packages.install(snapshot, *(NVIDIA_NEEDS[library] for library in lacking))
    return Fix(text=f"Install {listing(lacking)}.", commands=commands)

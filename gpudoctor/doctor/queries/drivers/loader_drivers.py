"""What loader_drivers.toml knows of the drivers behind the Vulkan, EGL and OpenCL loaders."""

import re

from gpudoctor.data import load_table
from gpudoctor.doctor.queries.drivers import loaders
from gpudoctor.model import vendors
from gpudoctor.model.backends import Backend
from gpudoctor.model.device import Device
from gpudoctor.model.loaders import Driver
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.value import Value

OTHER_HARDWARE = -1  # in place of a vendor's id, and equal to no GPU's


class Owner(Value, frozen=True, kw_only=True):
    pattern: str
    vendor_id: int = OTHER_HARDWARE


class NvidiaDriver(Value, frozen=True, kw_only=True):
    library: str
    manifest: str


class DriverTable(Value, frozen=True, kw_only=True):
    source: str
    software: str
    owners: tuple[Owner, ...]
    loader_packages: dict[Backend, str]
    mesa_packages: dict[str, str]
    mesa_32_bit_packages: dict[str, str]
    nvidia: dict[Backend, NvidiaDriver]
    nvidia_vulkan_needs: dict[str, str]


TABLE = load_table("loader_drivers", DriverTable)


def owner(driver: Driver) -> int | None:
    """Give the vendor whose GPUs it drives, or None for software and for an unknown driver."""
    files = f"{loaders.name(driver.path)} {loaders.name(driver.library or '')}".lower()
    return next((row.vendor_id for row in TABLE.owners if re.search(row.pattern, files)), None)


def is_software(driver: Driver) -> bool:
    return bool(re.search(TABLE.software, driver.library or ""))


def vulkan_manifests(snapshot: Snapshot, gpu: Device) -> list[Driver]:
    """List its vendor's Vulkan manifests. Of nouveau's and NVIDIA's, only its kernel driver's."""
    drivers = [driver for driver in loaders.facts(snapshot).drivers if driver.backend == "vulkan"]
    drivers = [driver for driver in drivers if owner(driver) == gpu.vendor_id]
    if gpu.vendor_id != vendors.NVIDIA:
        return drivers
    return [
        driver
        for driver in drivers
        if ("nouveau" in driver.path) == (gpu.kernel_driver == "nouveau")
    ]


def lacks_nvidia_graphics(snapshot: Snapshot) -> bool:
    """Tell whether neither NVIDIA's Vulkan library nor its EGL library is anywhere."""
    facts = loaders.facts(snapshot)
    graphics = (driver for backend, driver in TABLE.nvidia.items() if backend != "opencl")
    libraries = (facts.library(driver.library) for driver in graphics)
    return all(library.state == "missing" and not library.elsewhere for library in libraries)


def nvidia_vulkan_lacks(snapshot: Snapshot) -> list[str]:
    """List the libraries that NVIDIA's Vulkan driver, if it is installed, would not find."""
    facts = loaders.facts(snapshot)
    registered = [driver.library or "" for driver in facts.of("vulkan")]
    libraries = [TABLE.nvidia["vulkan"].library, *(name for name in registered if "nvidia" in name)]
    if not any(facts.library(name).usable for name in libraries):
        return []
    return [name for name in TABLE.nvidia_vulkan_needs if facts.library(name).state == "missing"]

"""Fingerprints of the hardware and of each backend's drivers, taken without loading one.

A measurement is current while its backend's stamp is unchanged.
"""

from __future__ import annotations

import glob
import hashlib
import os
import re
import sys
from collections.abc import Iterable
from typing import TypedDict

from gpudoctor.probes.gpu import pci
from gpudoctor.probes.host import Host
from gpudoctor.probes.system import search
from gpudoctor.probes.values import Answer, Backend, Stamps

# Another name here makes every passport stale. Where one metric comes to be measured in another
# way, its figure says so in `method`, and the rest of a passport still counts.
KERNELS_VERSION = "7d4306c6d7e4"
MANIFESTS = {
    "vulkan": [search.vulkan_drivers, search.vulkan_layers],
    "gl": [search.egl_vendors],
    "opencl": [search.opencl_vendors],
}


class Dependencies(TypedDict):
    """What one backend's figures depend on, from its descriptor."""

    libraries: list[str]
    variables: str  # a pattern
    package: str | None


def probe(host: Host, backends: dict[Backend, Dependencies]) -> Answer:
    shared = {"gpudoctor kernels": KERNELS_VERSION, **_system(host)}
    stamps = {name: {**shared, **_stamp(host, name, parts)} for name, parts in backends.items()}
    return Answer(facts=Stamps(machine=_machine(host), backends=stamps, nodes=tuple(_nodes(host))))


def _nodes(host: Host) -> list[str]:
    """List the nodes that may be opened, which decide what a driver lists. NVML tells NVIDIA's."""
    nodes = [*host.glob("/dev/dri/renderD*"), "/dev/kfd", "/dev/dxg"]
    return [node for node in nodes if os.access(host.path(node), os.R_OK | os.W_OK)]


def _machine(host: Host) -> str:
    """Fingerprint the hardware, alike in every job whatever its host name, masks and cgroups."""
    cpu = re.search(r"^model name.*", host.read("/proc/cpuinfo") or "", re.MULTILINE)
    parts = [
        sys.platform,
        cpu[0] if cpu else host.env.get("PROCESSOR_IDENTIFIER"),
        host.read("/sys/class/dmi/id/product_name"),
    ]
    serials: list[str] = []
    for card in pci.cards(host):
        address = os.path.basename(card)
        information = host.read(f"/proc/driver/nvidia/gpus/{address}/information") or ""
        parts += [address, host.read(f"{card}/vendor"), host.read(f"{card}/device")]
        serials += re.findall(r"GPU-[0-9a-f-]{36}", information)
        serials += filter(None, [host.read(f"{card}/unique_id")])
    return _digest(str(part).encode() for part in [*parts, *(serials or _disks(host)[:1])])


def _disks(host: Host) -> list[str]:
    """List the built-in disks' ids, which tell like machines apart. The board's id needs root."""
    disks = [disk for disk in host.glob("/sys/block/*") if "/usb" not in host.resolve(disk)]
    ids = (host.read(f"{disk}/{f}") for disk in disks for f in ("wwid", "device/wwid", "serial"))
    return sorted(filter(None, ids))


def _system(host: Host) -> dict[str, str]:
    """Read the system's versions, since the drivers that come with it change when it does."""
    if sys.platform == "win32":
        store = os.path.join(_system32(host), "DriverStore", "FileRepository")
        return {"Windows": str(sys.getwindowsversion().build), **_files(host, [store])}
    nvidia = re.search(r"\d+\.\d+(\.\d+)?", host.read("/proc/driver/nvidia/version") or "")
    versions = {
        "kernel": os.uname().release,
        "nvidia module": nvidia[0] if nvidia else None,
        "amdgpu module": host.read("/sys/module/amdgpu/version"),
    }
    return {name: version for name, version in versions.items() if version}


def _stamp(host: Host, backend: str, parts: Dependencies) -> dict[str, str]:
    manifests = [path for find in MANIFESTS.get(backend, []) for path in find(host)]
    names = [*parts["libraries"], *(search.manifest_library(host, path) for path in manifests)]
    libraries = [path for name in names if name for path in _find(host, name)]
    chosen = re.compile(parts["variables"])
    stamp = _files(host, manifests + libraries)
    stamp.update({name: value for name, value in host.env.items() if chosen.fullmatch(name)})
    if package := parts["package"]:
        stamp[package] = _package_version(package)
    return stamp


def _find(host: Host, name: str) -> list[str]:
    if sys.platform == "win32":
        return [os.path.join(_system32(host), name)]
    return search.libraries(host, name)


def _system32(host: Host) -> str:
    return os.path.join(host.env.get("SYSTEMROOT", r"C:\Windows"), "System32")


def _files(host: Host, paths: list[str]) -> dict[str, str]:
    found = {path: os.stat(host.path(path)) for path in paths if host.exists(path)}
    return {path: f"{s.st_size} bytes, time {s.st_mtime:.0f}" for path, s in found.items()}


def _package_version(name: str) -> str:
    """Read a version from its metadata folder's name. importlib.metadata would double the time."""
    for entry in sys.path:
        for folder in glob.glob(os.path.join(glob.escape(entry), f"{name}-*.*-info")):
            return os.path.splitext(os.path.basename(folder))[0].split("-")[1]
    return "unknown"


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]

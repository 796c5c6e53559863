"""The processes that hold GPU memory: from NVML, from KFD, and from DRM's accounting."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys

import psutil

from gpudoctor.drivers.library import pci_address
from gpudoctor.drivers.nvml import Nvml
from gpudoctor.isolation.channel import Absent, Failed
from gpudoctor.isolation.process import CHILD
from gpudoctor.probes.gpu import amdgpu, intel, kfd, pci
from gpudoctor.probes.host import Host
from gpudoctor.probes.values import Answer, Holder, Holders, merged

FIRST_NAMESPACE = "pid:[4026531836]"  # the kernel's PROC_PID_INIT_INO
# Of drm-usage-stats.rst. "memory" is amdgpu's old word for resident; a total counts evicted ones.
MEMORY_KINDS = ("resident", "memory", "total")
# On an H200, listing through Vulkan takes 7 MiB, and through GL 32 MiB.
LISTING_BYTES = 64 << 20
UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "": 1}
SCRIPT = re.compile(
    r"python[\w.]*\0(?:-[uOBEIsS]+\0)*(?:-m\0(?P<module>[\w.]+)|(?P<file>[^-\0][^\0]*\.py))(?:\0|$)"
)


def probe(host: Host, scripts: bool = False) -> Answer:
    holders = _rocm(host)
    counted = {(holder.pci_address, holder.pid) for holder in holders}  # newer kernels say it twice
    holders += [held for held in _drm(host) if (held.pci_address, held.pid) not in counted]
    with contextlib.suppress(Absent, Failed):
        holders += [held for held in _nvidia(host, Nvml()) if not _is_ours(held)]
    if scripts:
        holders = [merged(holder, Holder(script=_script(holder))) for holder in holders]
    return Answer(facts=Holders(holders=tuple(holders)))


def _is_ours(holder: Holder) -> bool:
    """Tell whether it is a child of this gpudoctor, which may be listing the card just now.

    One that has the host's id, or has ended since, is known only by how little it takes.
    """
    if not (holder.visible and holder.pid):
        return 0 < (holder.memory_bytes or 0) < LISTING_BYTES
    try:
        starter = _starter(psutil.Process(holder.pid))
        return starter != holder.pid and starter == _starter(psutil.Process())
    except psutil.NoSuchProcess:
        return True  # it holds nothing now
    except psutil.Error:
        return False


def _starter(process: psutil.Process) -> int:
    """Give the id of the gpudoctor that started a child, past the fork server; or else its own."""
    while CHILD in process.cmdline():
        process = psutil.Process(process.ppid())
    return process.pid


def _nvidia(host: Host, nvml: Nvml) -> list[Holder]:
    found = []
    open_files = functools.cache(lambda: {pid: _open_files(host, pid) for pid in _others(host)})
    for index in range(nvml.call("DeviceGetCount")):
        device = nvml.get("HandleByIndex", index)
        bus = device and nvml.get("PciInfo", device)
        if not bus:
            continue
        address = pci_address(bus.domain, bus.bus, bus.device)
        kinds = (nvml.get(f"{kind}RunningProcesses", device) for kind in ("Compute", "Graphics"))
        sizes = {process.pid: process.usedGpuMemory for kind in kinds for process in kind or ()}
        named = {pid: _process(pid) if _same_here(pid) else None for pid in sizes}
        if not any(named.values()):  # in a container NVML gives the host's ids, or none
            node = f"/dev/nvidia{nvml.get('MinorNumber', device)}"
            named |= {pid: _process(pid) for pid, files in open_files().items() if node in files}
        for pid, process in named.items():
            held = Holder(pci_address=address, pid=pid, memory_bytes=sizes.get(pid))
            found.append(merged(held, process or Holder()))
    return found


def _same_here(pid: int) -> bool:
    """Whether NVML's id means the same process to us."""
    if sys.platform != "linux" or _target("/proc/self/ns/pid") == FIRST_NAMESPACE:
        return True
    return any(target.startswith("/dev/nvidia") for target in _open_files(Host("", {}), pid))


def _rocm(host: Host) -> list[Holder]:
    """List ROCm's processes. KFD shows every user's, by the host's ids."""
    same_ids = _target(host.path("/proc/self/ns/pid")) == FIRST_NAMESPACE
    found = []
    for node in kfd.nodes(host):
        place = Holder(pci_address=node.facts.pci_address, slice_index=node.facts.partition)
        for pid, size in (kfd.held_bytes(host, node) or {}).items():
            if size >= amdgpu.JOB_BYTES:
                named = _process(pid) if same_ids or "/dev/kfd" in _open_files(host, pid) else None
                found.append(merged(place, Holder(pid=pid, memory_bytes=size), named or Holder()))
    return found


def _drm(host: Host) -> list[Holder]:
    """List the holders that the kernel accounts for. Without root, those are the user's own."""
    found = []
    for pid in _others(host):
        clients: dict[str, dict[str, int]] = {}
        for link in host.glob(f"/proc/{pid}/fd/*"):
            if "/dev/dri/" not in _target(host.path(link)):
                continue
            text = host.read(link.replace("/fd/", "/fdinfo/")) or ""
            fields = dict(re.findall(r"^(drm-\S+):\s*(\S+)", text, re.MULTILINE))
            if address := fields.get("drm-pdev"):  # a duplicated descriptor repeats its client
                size = _client_bytes(text, _is_unified(host, address))
                clients.setdefault(address, {})[fields.get("drm-client-id", link)] = size
        for address, sizes in clients.items():
            if total := sum(sizes.values()):
                held = Holder(pci_address=address, pid=pid, memory_bytes=total)
                found.append(merged(held, _process(pid) or Holder()))
    return found


def _client_bytes(text: str, unified: bool) -> int:
    """Add up what a client has in the memory of each tile, or on an APU in the system's too."""
    regions = r"vram|local|gtt|system" if unified else r"vram|local"
    for kind in MEMORY_KINDS:
        pattern = rf"^drm-{kind}-(?:{regions})\d*:\s*(\d+) ?([KM]iB)?"
        if sizes := re.findall(pattern, text, re.MULTILINE):
            return sum(int(size) * UNITS[unit] for size, unit in sizes)
    return 0


def _is_unified(host: Host, address: str) -> bool:
    apu = amdgpu.type_of(host, f"{pci.DEVICES}/{address}") == "integrated"
    return apu or address == intel.PROCESSOR_GRAPHICS


def _others(host: Host) -> list[int]:
    """Every process but gpudoctor's own children."""
    pids = (int(os.path.basename(path)) for path in host.glob("/proc/[0-9]*"))
    sibling = re.compile(rf"^PPid:\s*{os.getppid()}$", re.MULTILINE)
    return [pid for pid in pids if not sibling.search(host.read(f"/proc/{pid}/status") or "")]


def _open_files(host: Host, pid: int) -> set[str]:
    return {_target(host.path(link)) for link in host.glob(f"/proc/{pid}/fd/*")}


def _target(link: str) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""


def _process(pid: int) -> Holder | None:
    """Name a process and its user. Its arguments are left out, since they may hold secrets."""
    try:
        process = psutil.Process(pid)
        command, user, started = process.name(), process.username(), process.create_time()
    except psutil.Error:
        return None
    own = user == psutil.Process().username()
    return Holder(visible=True, own=own, command=command, user=user, started=int(started))


def _script(holder: Holder) -> str | None:
    """Name the file or module that a Python runs, since "python" alone tells nobody whose job."""
    if not (holder.visible and holder.pid):
        return None
    try:
        words = psutil.Process(holder.pid).cmdline()
    except psutil.Error:
        return None
    found = SCRIPT.match("\0".join([os.path.basename(words[0]), *words[1:]])) if words else None
    return found and (found["module"] or os.path.basename(found["file"]))

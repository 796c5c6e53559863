"""WSL reaches Windows' GPUs through /dev/dxg and the libraries that Windows mounts."""

import re
from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check, proposer
from gpudoctor.doctor.fixes import containers, remedies
from gpudoctor.doctor.queries import proof
from gpudoctor.doctor.queries.drivers import loaders, needs
from gpudoctor.doctor.queries.system import device_nodes, system_facts
from gpudoctor.model.experiment import Change
from gpudoctor.model.finding import NO_GPU, Finding, Fix, Scope
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.vendors import NVIDIA

FOLDER = "/usr/lib/wsl/lib"
D3D12 = {"GALLIUM_DRIVER": "d3d12"}


def _native_libcuda(snapshot: Snapshot) -> dict[str, str]:
    """Find the names of libcuda that resolve to a Linux driver, where Windows offers its own.

    A Linux driver's file is named for its version. Windows' is libcuda.so.1 or .1.1.
    """
    files = system_facts.system(snapshot).libraries.files if snapshot.context.wsl == 2 else {}
    found = {name: files.get(name, "") for name in ("libcuda.so", "libcuda.so.1")}
    native = {name: path for name, path in found.items() if re.search(r"\.so\.\d{3}\.", path)}
    return native if f"{FOLDER}/libcuda.so.1" in files else {}


def _windows_first(snapshot: Snapshot) -> dict[str, str | None]:
    return loaders.ahead(snapshot, "LD_LIBRARY_PATH", FOLDER)


def _software_gl(snapshot: Snapshot) -> bool:
    offered = f"{FOLDER}/libd3d12.so" in system_facts.system(snapshot).libraries.files
    on_gl = [device for device in snapshot.devices if system_facts.listed(device, "gl")]
    only_software = bool(on_gl) and not any(device.is_gpu for device in on_gl)
    return offered and _has_dxg(snapshot) and only_software


def _has_dxg(snapshot: Snapshot) -> bool:
    return any(node.path == device_nodes.DXG for node in system_facts.nodes(snapshot))


@proposer
def windows_drivers(snapshot: Snapshot) -> Iterator[Change]:
    if "libcuda.so.1" in _native_libcuda(snapshot):
        yield Change(kind="wsl-first", subject=FOLDER, backend="cuda", env=_windows_first(snapshot))
    if _software_gl(snapshot):
        yield Change(kind="d3d12", backend="gl", env=dict(D3D12))


@check("wsl-has-no-gpu", "context", "WSL, or a container in it, has no channel to the GPU.")
def wsl_has_no_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    context = snapshot.context
    if not context.wsl or snapshot.gpus or _has_dxg(snapshot) or not snapshot.probe("nodes"):
        return
    summary = "WSL has no channel to Windows' GPUs"
    text = "In Windows, install the GPU's driver, then run `wsl --update` and `wsl --shutdown`."
    if context.wsl == 1:
        summary, text = "WSL 1 has no GPU", "In Windows, run `wsl --set-version DISTRIBUTION 2`."
    elif context.container:
        summary = "this container in WSL was started without a GPU"
        text = containers.pass_in(snapshot, NVIDIA).text
    yield Finding(
        severity="error" if system_facts.gpu_wanted(snapshot) else "info",
        summary=summary,
        evidence=(f"There is no {device_nodes.DXG}.",),
        fix=Fix(text=text),
        scope=NO_GPU,
    )


@check("wsl-linux-driver-shadows-host", "context", "In WSL, a Linux libcuda hides Windows' own.")
def wsl_linux_driver_shadows_host(snapshot: Snapshot) -> Iterator[Finding]:
    if not (native := _native_libcuda(snapshot)):
        return
    cure, broken = proof.cure(snapshot, "wsl-first"), "libcuda.so.1" in native
    evidence = [f"{name} resolves to {path}." for name, path in native.items()]
    if not broken:
        evidence.append("Only programs that open it by that name fail, such as Numba.")
    text = (
        "Put the folder of Windows' driver first on the library path. "
        "Removing the Linux driver instead may take the CUDA toolkit with it."
    )
    tried = proof.outcome(cure) if cure else None
    yield Finding(
        severity="error" if broken else "warning",
        confidence="proven" if cure else "certain",
        summary="a Linux NVIDIA driver hides the one that Windows gives to WSL",
        evidence=tuple(evidence),
        fix=remedies.fix(snapshot, text, env=_windows_first(snapshot), tried=tried),
        scope=Scope(backends=("cuda",)) if broken else None,
    )


@check("wsl-falls-back-to-llvmpipe", "context", "In WSL, Mesa renders on the CPU.")
def wsl_falls_back_to_llvmpipe(snapshot: Snapshot) -> Iterator[Finding]:
    if not _software_gl(snapshot):
        return
    cure, vulkan = proof.cure(snapshot, "d3d12"), "Vulkan needs a Mesa that has dzn."
    fix = Fix(text=f"Install a Mesa that has the d3d12 driver. {vulkan}")
    if cure:
        fix = proof.fix_from(snapshot, cure, f"Choose Mesa's Direct3D 12 driver for GL. {vulkan}")
    yield Finding(
        severity=needs.severity(snapshot, snapshot.gpus, "gl") if snapshot.gpus else "warning",
        confidence="proven" if cure else "likely",
        summary="graphics in WSL runs on the CPU",
        evidence=("Windows offers its GPU through Direct3D 12, and GL uses llvmpipe.",),
        fix=fix,
        scope=Scope(backends=("gl", "vulkan")),
    )

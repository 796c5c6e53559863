"""A DLL or dylib that is missing or shadowed, and a wheel that needs a later system."""

import ntpath
import re
from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.queries.frameworks import frameworks
from gpudoctor.doctor.queries.programs.failures import by_load_fault
from gpudoctor.doctor.queries.system import systems
from gpudoctor.model.finding import Finding, Fix
from gpudoctor.model.python import LoadFault, Origin
from gpudoctor.model.snapshot import Snapshot

REDISTRIBUTABLE = "Install the latest Microsoft Visual C++ Redistributable."
# Where a DLL comes from, by its name.
SOURCES = {
    r"(msvcp|vcruntime|vcomp|concrt)140.*": REDISTRIBUTABLE,
    r"(nvcuda|nvml|nvcuvid|nvencodeapi64)\.dll": "Install NVIDIA's driver, which brings it.",
    r"(vulkan-1|opencl|ze_loader)\.dll": "Install the GPU vendor's driver, which brings it.",
    r"cudnn\w*64_(\d+)\.dll": "Install cuDNN {0}.",
    r"cu(?:dart|blas|blaslt)64_(1\d)0?\.dll": "Install the runtime libraries of CUDA {0}.",
    r"(amdhip64|hipblas|rocblas).*": "Install the HIP SDK that this was built for.",
    r"python3(\d+)\.dll": "It is built for Python 3.{0}. Install its build for this Python.",
    r"libomp\.dylib": "Install OpenMP, as with `brew install libomp`.",
}


@check(
    "dll-or-dylib-does-not-load",
    "framework",
    "On Windows or macOS, a library is missing, unfit or hidden by another copy.",
    role="independent",
)
def dll_or_dylib_does_not_load(snapshot: Snapshot) -> Iterator[Finding]:
    faults = snapshot.load_faults if snapshot.platform != "linux" else ()
    for fault, failed in by_load_fault(snapshot, faults).items():
        yield Finding(
            severity="error" if any(f.severity == "error" for f in failed) else "warning",
            confidence="likely",  # a program may add folders to the search as it runs
            summary=_summary(fault, failed[0].subject),
            evidence=tuple(_evidence(fault)),
            fix=Fix(text=_advice(snapshot, fault)),
            explains=tuple(failure.id for failure in failed),
        )


def _name(origin: Origin) -> str:
    return f"{origin.package} {origin.version}" if origin.package else ntpath.basename(origin.path)


def _summary(fault: LoadFault, subject: str) -> str:
    who = _name(fault.needed_by) if fault.needed_by else subject
    if not fault.provider:
        return f"{who} cannot find {ntpath.basename(fault.library or '')}"
    file = ntpath.basename(fault.provider.path)
    if fault.spare:
        return f"{who} is given the wrong copy of {file}"
    return f"{who} cannot load {file}, which {fault.unfit}"


def _evidence(fault: LoadFault) -> Iterator[str]:
    if fault.needed_by:
        yield f"{fault.needed_by.path} needs {fault.library or 'it'}."
    if fault.provider:
        yield f"{fault.provider.path} {fault.unfit}."
    if fault.spare:
        yield f"There is also {fault.spare.path}, which the loader does not take."
    elif fault.other_release:
        yield f"{fault.other_release.path} is another release, and cannot stand in for it."


def _advice(snapshot: Snapshot, fault: LoadFault) -> str:
    wrong = fault.provider
    file = ntpath.basename(wrong.path if wrong else fault.library or "")
    if fault.spare and not wrong:
        folder = ntpath.dirname(fault.spare.path)
        if snapshot.platform == "darwin":
            return f"Add {folder} to DYLD_FALLBACK_LIBRARY_PATH."
        if fault.spare.variable or (fault.needed_by and fault.needed_by.package):
            return f'Call `os.add_dll_directory(r"{folder}")` first: Python does not search PATH.'
        return f"Add {folder} to PATH."
    if wrong and "macOS" in (fault.unfit or ""):
        return f"Update macOS, or install an older release of {wrong.package or 'it'}."
    if wrong and wrong.variable and (fault.spare or snapshot.platform == "darwin"):
        return f"Take {ntpath.dirname(wrong.path)} off {wrong.variable}, or put it later."
    if wrong and wrong.package:
        return f"Install {wrong.package} again, in a build that suits this Python and its packages."
    if wrong and "\\system32\\" not in wrong.path.lower().replace("/", "\\"):
        return f"Update what installed {wrong.path}, such as conda, or move that copy away."
    for pattern, text in SOURCES.items():
        if found := re.fullmatch(pattern, file.lower()):
            return text.format(*found.groups())
    user = _name(fault.needed_by) if fault.needed_by else "the program"
    return f"Install or update what provides {file}, or take another build of {user}."


@check(
    "system-too-old-for-wheel",
    "framework",
    "A package installs on this macOS or Windows, and needs a later one for the GPU.",
    role="independent",
)
def system_too_old_for_wheel(snapshot: Snapshot) -> Iterator[Finding]:
    for framework in frameworks.unproven(snapshot) if snapshot.gpus else ():
        for package in framework.python.packages:
            rows = systems.unmet(snapshot, package)
            if not rows or not package.name.startswith(framework.name):
                continue
            system = "macOS" if snapshot.platform == "darwin" else "Windows"
            earlier = next(row for row in systems.ROWS if row.package == package.name) != rows[0]
            older = f", or install a {package.name} before {rows[0].since}" if earlier else ""
            yield Finding(
                severity=framework.severity,
                summary=f"{package.name} {package.version} needs {system} {rows[-1].least} or "
                "later to use the GPU",
                evidence=(f"This is {snapshot.context.system}.", framework.location),
                fix=Fix(text=f"Update {system}{older}."),
                scope=framework.scope(),
            )

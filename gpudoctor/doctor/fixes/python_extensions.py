"""Fixes for an extension, and for a library that will not load. A working framework stays."""

import posixpath
import re

from msgspec.structs import replace

from gpudoctor.doctor.fixes import python_packages, remedies
from gpudoctor.doctor.fixes.python_installers import Install
from gpudoctor.doctor.queries.drivers import loaders
from gpudoctor.doctor.queries.frameworks import extensions, wheels
from gpudoctor.doctor.queries.frameworks.frameworks import Framework, api_of, installed
from gpudoctor.doctor.queries.versions import release
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Fix
from gpudoctor.model.python import Build, Extension, LoadFault, Python
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.programs.extensions import table

PATH = "LD_LIBRARY_PATH"
# Their wheels for CUDA 11 and 12 have folders of their own, and their names carry that number.
CUDA_WHEELS = {"cublas": "cublas", "cublasLt": "cublas", "cudart": "cuda-runtime"}


def match(snapshot: Snapshot, extension: Extension) -> Fix:
    """Put the build of an extension that goes with its framework in place of the present one."""
    framework = extensions.framework_of(snapshot, extension)
    if not framework:
        return Fix(text=f"Install a build of {extension.name} that was made for these libraries.")
    text = f"Install the build of {extension.name} that was made for {framework}."
    if framework.build.api == "cpu" and extension.api != "cpu" and framework.best_api:
        return python_packages.replace(framework, f"Install a GPU build of {framework.name}.")
    if extension.installer == "conda":
        return Fix(text=f"{text} Take both from one conda channel.")
    version, label = extensions.plain_version(framework), _label(framework)
    if not version:  # a nightly, or a vendor's own
        return Fix(text=f"{text} Take it from where that came from, or build it from source.")
    if wanted := extensions.companion_release(framework, extension.name):
        return _companion(framework, extension, wanted, label, text)
    if extensions.known(extension).from_source:
        text += " This builds it again, which may need that CUDA's toolkit and take long."
        install = Install([_pinned(extension)], rewrite=True, source=True, isolated=False)
        return _commands(snapshot, extension, text, install)
    text += f" This keeps {framework.name}, and takes the newest release that accepts it."
    install = Install([extension.name], upgrade=True, keep=[f"{framework.name}=={version}"])
    return _commands(snapshot, extension, text, install)


def _companion(
    framework: Framework, extension: Extension, version: str, label: str | None, text: str
) -> Fix:
    """Take it from the framework's own index, which has one build for each label."""
    builds = wheels.TABLE.frameworks[framework.name].builds
    index = next((build.index for build in builds if build.index), None)
    owner = framework.python.package(framework.build.package)
    if not (label and index) or (owner and owner.installer == "conda"):
        return Fix(text=f"{text} That is release {version}, from where {framework.name} came from.")
    # Some of their releases for Arm have no label.
    labelled = version if framework.python.machine == "aarch64" else f"{version}+{label}"
    install = Install(
        [f"{extension.name}=={labelled}"],
        f"{index.rpartition('/')[0]}/{label}",
        rewrite=not framework.python.project,
    )
    return _commands(framework.snapshot, extension, text, install)


def rebuild_llama(snapshot: Snapshot, extension: Extension, gpu: Device) -> Fix:
    """Build llama-cpp-python for this GPU: with its vendor's API if it can, or else Vulkan."""
    llama, python = table().llama, snapshot.facts(Python)
    api = api_of(gpu) or ""
    native = api in llama.builds and (api != "hip" or gpu.route("hip") or not gpu.route("vulkan"))
    build = llama.builds[api if native else "vulkan"]
    if extension.installer == "conda" and python and python.conda:
        if not build.conda:
            return Fix(text=f"Replace it with a build from source that has -D{build.option}=on.")
        command = python_packages.conda(snapshot, python.conda, f"llama.cpp=*={build.conda}*")
        return Fix(text="Install the GPU build of llama.cpp, which it uses.", commands=(command,))
    recent = release(extension.version) >= release(llama.since)
    requirement = _pinned(extension) if recent else f"{extension.name}>={llama.since}"
    text = f"Build {'it again' if recent else 'a newer release'} for the GPU, "
    text += f"which needs {build.needs}. Every later upgrade needs CMAKE_ARGS too."
    fix = _commands(snapshot, extension, text, Install([requirement], rewrite=True, source=True))
    options = remedies.exports(snapshot, {"CMAKE_ARGS": f"-D{build.option}=on"})
    return replace(fix, commands=(*options, *fix.commands) if fix.commands else ())


def mend(snapshot: Snapshot, fault: LoadFault) -> Fix:
    """Give what lets a library load. Empty where nothing here says where to get it."""
    extension = extensions.named(snapshot, fault.needed_by.package if fault.needed_by else None)
    hidden = fault.provider and fault.provider.variable  # or else RPATH chose it, and outranks that
    if fault.spare and (fault.library or (hidden and fault.spare.package)):
        folder = posixpath.dirname(fault.spare.path)
        text = f"Put {folder} first on {PATH}."
        for framework in installed(snapshot) if extension and not extension.framework else ():
            if framework.name == "torch" and any(
                library.path == fault.spare.path for library in framework.build.libraries
            ):
                text += " A program that imports torch first has it already."
        return remedies.fix(snapshot, text, env=loaders.ahead(snapshot, PATH, folder))
    if fault.provider and fault.provider.variable:
        return Fix(text=f"Take {posixpath.dirname(fault.provider.path)} off {PATH}.")
    if extension and fault.library and (fix := _supply(snapshot, extension, fault.library)):
        return fix
    of_torch = re.match(r"lib(torch|c10)", fault.library or "") or (
        fault.provider and fault.provider.package in ("torch", "pytorch", "libtorch")
    )
    if extension and (of_torch or not (fault.library or fault.provider)):
        return match(snapshot, extension)
    if re.match("GLIBC|CXXABI_", fault.symbol or ""):  # the catalogue knows each system's way
        return Fix()
    if fault.needed_by and fault.provider:
        ours, theirs = (
            origin.package or posixpath.basename(origin.path)
            for origin in (fault.needed_by, fault.provider)
        )
        return Fix(text=f"Update {theirs}, or install a build of {ours} that was made for it.")
    if fault.other_release and fault.needed_by:
        user = fault.needed_by.package or posixpath.basename(fault.needed_by.path)
        present = posixpath.basename(fault.other_release.path)
        return Fix(text=f"Install {fault.library}, or a build of {user} that uses {present}.")
    return Fix()


def _supply(snapshot: Snapshot, extension: Extension, library: str) -> Fix | None:
    """Get a missing CUDA library without touching those that a framework uses."""
    python, since = snapshot.facts(Python), extensions.known(extension).cudnn_9_since
    if since and re.fullmatch(r"libcudnn\w*\.so\.8", library):
        text = "Upgrade it, since later releases do not use cuDNN 8."
        return _commands(snapshot, extension, text, Install([f"{extension.name}>={since}"]))
    parts = re.fullmatch(r"lib(\w+)\.so\.(11|12)(\.0)?", library)
    if not (python and parts and parts[1] in CUDA_WHEELS) or extension.installer == "conda":
        return None
    wheel, folder = f"nvidia-{CUDA_WHEELS[parts[1]]}-cu", CUDA_WHEELS[parts[1]].replace("-", "_")
    site = extension.files[0].path.rpartition("-packages/")[0] if extension.files else ""
    if not site or any(package.name.startswith(wheel) for package in python.packages):
        return None
    text = f"Install NVIDIA's wheel of it, and put that on {PATH}."
    fix = _commands(snapshot, extension, text, Install([wheel + parts[2]]))
    if python.externally_managed or extension.read_only:
        return fix
    env = loaders.ahead(snapshot, PATH, f"{site}-packages/nvidia/{folder}/lib")
    return remedies.fix(snapshot, fix.text, fix.commands, env)


def _commands(snapshot: Snapshot, extension: Extension, text: str, install: Install) -> Fix:
    python = snapshot.facts(Python)
    if not python:
        return Fix(text=text)
    package = Framework(extension.name, Build(read_only=extension.read_only), python, snapshot)
    return python_packages.commands(package, text, install)


def _label(framework: Framework) -> str | None:
    label = (framework.build.version or "").partition("+")[2]
    return label if re.fullmatch(r"cpu|cu\d+|rocm[\d.]+|xpu", label) else None


def _pinned(extension: Extension) -> str:
    return f"{extension.name}=={extension.version.partition('+')[0]}"

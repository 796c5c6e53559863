"""Fixes for the user's Python that choose among several ways. python_packages gives commands."""

from gpudoctor.doctor.fixes import python_packages, remedies
from gpudoctor.doctor.fixes.python_installers import Install
from gpudoctor.doctor.queries.drivers import loaders
from gpudoctor.doctor.queries.frameworks import wheels
from gpudoctor.doctor.queries.frameworks.frameworks import Framework
from gpudoctor.doctor.queries.versions import release
from gpudoctor.model.finding import Fix
from gpudoctor.model.python import CxxRuntime, Package, Python
from gpudoctor.model.snapshot import Snapshot


def install(framework: Framework) -> Fix:
    """Install a framework that is absent, if a build of it fits this machine."""
    elsewhere = "If it is in another environment, activate that or name it with --python."
    text = f"{elsewhere} Otherwise install it."
    if framework.name == "wgpu-py":
        return python_packages.commands(framework, text, Install(["wgpu"]))
    if python_packages.choose(framework, framework.best_api):
        return python_packages.replace(framework, text)
    if framework.best_api:
        return Fix(text=f"{elsewhere} {python_packages.replace(framework, text).text}")
    return Fix(text=elsewhere)


def reinstall(framework: Framework, damaged: list[Package]) -> Fix:
    """Install damaged packages again. torch comes from its own index, since PyPI has one build."""
    text = "Install it again."
    if any(package.name.startswith("torch") for package in damaged):
        return python_packages.replace(framework, text)
    return python_packages.restore(framework, damaged, text)


def update_driver(framework: Framework) -> Fix:
    """Update the driver for the framework's CUDA, or install a build for the present driver."""
    cuda, context = wheels.CUDA.get(framework.cuda), framework.snapshot.context
    branch = f"to {cuda.driver} or later" if cuda else f"for CUDA {framework.cuda}"
    whose = "the host's" if context.container or context.wsl else "the"
    update = "Have an administrator update" if context.scheduler else "Update"
    text = f"{update} {whose} NVIDIA driver {branch}; a toolkit does not help."
    if not python_packages.choose(framework, "cuda"):
        return Fix(text=text)
    return python_packages.replace(framework, f"{text} Or install a build for this driver.", "cuda")


def add_library_folders(framework: Framework, folders: list[str], tried: str | None) -> Fix:
    text = "Put that on LD_LIBRARY_PATH."
    if framework.name == "onnxruntime" and all("/nvidia/" in folder for folder in folders):
        text += " Or call onnxruntime.preload_dlls() first; if you do, all is well."
    env = loaders.ahead(framework.snapshot, "LD_LIBRARY_PATH", *folders)
    return remedies.fix(framework.snapshot, text, env=env, tried=tried)


def newer_libstdcxx(snapshot: Snapshot, cxx: CxxRuntime, tried: str | None) -> Fix:
    """Preload the system's libstdc++, and update the old one if it is a conda environment's."""
    python, env = snapshot.facts(Python), loaders.ahead(snapshot, "LD_PRELOAD", cxx.system_path)
    prefix = python.conda if python else None
    if not (prefix and (cxx.path or "").startswith(f"{prefix}/") and release(cxx.system_version)):
        return remedies.fix(snapshot, "Preload the system's copy.", (), env, tried)
    update = python_packages.conda(snapshot, prefix, f"libstdcxx-ng>={_gcc_release(cxx)}")
    text = "Update the environment's copy, or preload the system's."
    return remedies.fix(snapshot, text, [update], env, tried)


def _gcc_release(cxx: CxxRuntime) -> int:
    """Give the GCC of the system's GLIBCXX. Each release adds one number; 13 added 31 and 32."""
    number = release(cxx.system_version)[-1]
    return number - (18 if number <= 31 else 19)

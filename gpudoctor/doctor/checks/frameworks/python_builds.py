"""A framework that was built for another machine than this one."""

import re
from collections.abc import Iterator

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import python_environment, python_packages, remedies
from gpudoctor.doctor.queries.frameworks import wheels
from gpudoctor.doctor.queries.frameworks.frameworks import (
    Framework,
    driver_cuda,
    installed,
    unproven,
)
from gpudoctor.doctor.queries.versions import release
from gpudoctor.doctor.queries.words import listing, names
from gpudoctor.model import vendors
from gpudoctor.model.exercise import CONVOLUTION
from gpudoctor.model.finding import Finding, Fix, Severity
from gpudoctor.model.snapshot import Snapshot

JAX_PLUGIN = re.compile(r"(jax-cuda\d+)-(plugin|pjrt)")


@check(
    "framework-cpu-only",
    "framework",
    "torch, TensorFlow or ONNX Runtime is a build with no GPU code.",
    role="independent",
)
def framework_cpu_only(snapshot: Snapshot) -> Iterator[Finding]:
    for framework in unproven(snapshot):
        if (
            framework.name != "jax"
            and framework.build.api == "cpu"
            and _gpu_build_would_help(framework)
        ):
            # Many packages bring the plain onnxruntime for small models of their own.
            incidental = framework.name == "onnxruntime" and not framework.asked
            gpus = names(framework.gpus(framework.best_api))
            builds = python_packages.published(framework, framework.best_api)
            by_plugin = any(wheel.plugin for wheel in builds)
            text = "Install its GPU plugin." if by_plugin else "Replace it with a GPU build."
            yield Finding(
                severity="info" if incidental else framework.severity,
                summary=f"{framework} is a CPU-only build: it cannot use {gpus}",
                evidence=(framework.location,),
                fix=python_packages.replace(framework, text),
                scope=framework.scope(),
            )


@check("jax-plugin-missing", "framework", "JAX has no GPU plugin.", role="independent")
def jax_plugin_missing(snapshot: Snapshot) -> Iterator[Finding]:
    for framework in unproven(snapshot):
        if (
            framework.name == "jax"
            and framework.build.api == "cpu"
            and _gpu_build_would_help(framework)
        ):
            gpus = names(framework.gpus(framework.best_api))
            yield Finding(
                severity=framework.severity,
                summary=f"{framework} has no GPU plugin: it cannot use {gpus}",
                evidence=(
                    framework.location,
                    "Plain `pip install jax` brings only the CPU's code.",
                ),
                fix=python_packages.replace(framework, "Install the plugin."),
                scope=framework.scope(),
            )


@check(
    "jax-plugin-mismatch",
    "framework",
    "JAX's CUDA plugin is incomplete, or of another version than jaxlib.",
    role="independent",
)
def jax_plugin_mismatch(snapshot: Snapshot) -> Iterator[Finding]:
    for framework in unproven(snapshot):
        jaxlib = framework.python.package("jaxlib")
        parts = [part for part in framework.packages if JAX_PLUGIN.fullmatch(part.name)]
        if not (jaxlib and parts and framework.fits_driver_and_gpu):
            continue
        wanted = release(jaxlib.version)[:3]  # a plugin may have a fourth number of its own
        matching = {part.name for part in parts if release(part.version)[:3] == wanted}
        if not matching >= {f"jax-cuda{framework.cuda}-plugin", f"jax-cuda{framework.cuda}-pjrt"}:
            found = listing(f"{part.name} {part.version}" for part in parts)
            yield Finding(
                severity=framework.severity,
                confidence="certain" if framework.at_fault else "likely",
                summary=f"JAX's CUDA plugin does not match jaxlib {jaxlib.version}",
                evidence=(
                    f"{framework.python.executable} has {found}.",
                    "It needs a -plugin and a -pjrt package, both of jaxlib's version.",
                ),
                fix=python_packages.replace(framework, "Install them together.", "cuda"),
                scope=framework.scope(),
            )


@check(
    "wheel-for-another-vendor",
    "framework",
    "A framework is built for a vendor that has no GPU here.",
    role="independent",
)
def wheel_for_another_vendor(snapshot: Snapshot) -> Iterator[Finding]:
    for framework in unproven(snapshot):
        api = framework.build.api
        if api and api != "cpu" and not framework.gpus(api) and _gpu_build_would_help(framework):
            gpus = names(framework.gpus(framework.best_api))
            yield Finding(
                severity=framework.severity,
                summary=f"{framework} is built for {TITLES[api]}, which does not run on {gpus}",
                evidence=(framework.location,),
                fix=python_packages.replace(framework, "Replace it with the build for this GPU."),
                scope=framework.scope(importing=True),
            )


@check(
    "wheel-cuda-newer-than-driver",
    "framework",
    "A framework needs a later major version of CUDA than the driver runs.",
    role="independent",
)
def wheel_cuda_newer_than_driver(snapshot: Snapshot) -> Iterator[Finding]:
    for framework in unproven(snapshot):
        if framework.gpus_without_code:  # no driver would cure that
            continue
        if framework.too_new_for_driver and framework.gpus("cuda"):
            yield Finding(
                severity=framework.severity,
                summary=f"{framework} needs CUDA {framework.cuda}, and the driver stops at CUDA "
                f"{driver_cuda(snapshot)}",
                evidence=(framework.location,),
                fix=python_environment.update_driver(framework),
                scope=framework.scope(),
            )


@check(
    "gpu-arch-absent-from-wheel",
    "framework",
    "A framework's build has no code for an NVIDIA GPU's compute capability.",
    role="independent",
)
def gpu_arch_absent_from_wheel(snapshot: Snapshot) -> Iterator[Finding]:
    for framework in installed(snapshot):  # its computation tried only the first GPU
        gpus = framework.gpus_without_code
        others = len(gpus) < len(framework.gpus("cuda"))
        if not gpus or (framework.works and not others):
            continue
        needed = listing(dict.fromkeys(str(gpu.compute_class) for gpu in gpus))
        severity: Severity = "warning" if framework.asked and others else framework.severity
        jetson = any(gpu.compute_class in wheels.TABLE.tegra for gpu in gpus)
        yield Finding(
            severity=severity,
            summary=f"{framework} has no code for {names(gpus)}",
            evidence=(
                f"That is {needed}, and this build {_supported(framework)}.",
                *(["A Jetson runs only the machine code for its own chip."] if jetson else []),
                framework.location,
            ),
            fix=Fix(text="Replace it with NVIDIA's build for your release of JetPack.")
            if jetson
            else python_packages.replace(framework, "Install a build for this GPU.", "cuda"),
            scope=framework.scope(),
        )


@check(
    "cudnn-too-new-for-gpu",
    "framework",
    "The cuDNN wheel beside JAX, TensorFlow or ONNX Runtime has dropped an NVIDIA GPU.",
    role="independent",
)
def cudnn_too_new_for_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    for framework in installed(snapshot):  # its computation need not use cuDNN
        cudnn = framework.python.package(f"nvidia-cudnn-cu{framework.cuda}")
        gpus = framework.gpus_needing_old_cudnn
        if cudnn and gpus and framework.fits_driver_and_gpu and wheels.is_new_cudnn(cudnn.version):
            yield Finding(
                severity="warning" if framework.asked and framework.works else framework.severity,
                confidence="likely",
                summary=f"{framework} has cuDNN {cudnn.version}, which does not run on "
                f"{names(gpus)}",
                evidence=("Convolutions fail, even where other work succeeds.", framework.location),
                fix=python_packages.complete(framework, "Install an older cuDNN."),
                scope=None if framework.works else framework.scope(),
                explains=framework.failed(CONVOLUTION),
            )


@check(
    "framework-kept-on-cpu",
    "framework",
    "JAX_PLATFORMS keeps JAX off the GPU.",
    role="independent",
)
def framework_kept_on_cpu(snapshot: Snapshot) -> Iterator[Finding]:
    for framework in unproven(snapshot):
        variables = framework.python.variables
        # The first platform in the list is the default.
        on_cpu = [name for name, value in variables.items() if value.split(",")[0] == "cpu"]
        if (
            framework.name == "jax"
            and on_cpu
            and framework.build.api != "cpu"
            and framework.best_api
        ):
            settings = listing(f"{name}={variables[name]}" for name in on_cpu)
            yield Finding(
                severity=framework.severity,
                summary=f"{settings} keeps JAX on the CPU",
                fix=remedies.fix(snapshot, "Unset it.", env=dict.fromkeys(on_cpu)),
                scope=framework.scope(),
            )


def _supported(framework: Framework) -> str:
    """Say which GPUs a CUDA build has code for."""
    if framework.build.targets:
        return f"has code for {listing(framework.build.targets)}"
    return f"is for CUDA {framework.cuda}, which starts at sm_{wheels.CUDA[framework.cuda].oldest}"


def _gpu_build_would_help(framework: Framework) -> bool:
    """Tell whether another build would use a GPU here.

    Without --for, a GPU that the framework does not support is no fault of the installation.
    """
    wanted = framework.best_api and (
        framework.asked or python_packages.published(framework, framework.best_api)
    )
    apple = any(gpu.vendor_id == vendors.APPLE for gpu in framework.snapshot.gpus)
    translated = apple and framework.python.machine == "x86_64"  # no wheel helps under Rosetta
    return bool(wanted) and not framework.overlap and not translated

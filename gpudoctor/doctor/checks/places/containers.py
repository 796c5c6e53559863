"""A container or a job that was not given the GPU, or only a part of its driver."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import containers, nvidia
from gpudoctor.doctor.queries import proof
from gpudoctor.doctor.queries.drivers import needs
from gpudoctor.doctor.queries.places import container_runtime, sandboxes
from gpudoctor.doctor.queries.system import device_nodes, system_facts
from gpudoctor.doctor.queries.words import listing, names
from gpudoctor.model.device import Device
from gpudoctor.model.finding import NO_GPU, Finding, Fix
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.vendors import AMD, NVIDIA

GRAPHICS = ("libGLX_nvidia.so.0", "libEGL_nvidia.so.0")


def _held_by_nvidia(snapshot: Snapshot) -> list[Device]:
    cards = system_facts.wanted_cards(snapshot)
    return [gpu for gpu in cards if gpu.kernel_driver == "nvidia" and not gpu.health.lost]


def _left_out(snapshot: Snapshot) -> list[str]:
    """List what a container lacks that NVIDIA's runtime would have put in."""
    if not snapshot.context.container or device_nodes.slurm_gave_none(snapshot):
        return []
    # With another vendor's GPU passed in, this one may have been left out on purpose.
    given = {gpu.vendor_id for gpu in snapshot.gpus if system_facts.listed(gpu)}
    if given & {NVIDIA, AMD} or (given and snapshot.goal.program in (None, "wgpu", "wgpu-py")):
        return []
    nodes = [node for node in system_facts.nodes(snapshot) if "nvidia" in node.path]
    own = [node.error for node in nodes if node.card]
    lacking = [node.path for node in nodes if node.error == "ENOENT" and not node.card]
    if not lacking and own and set(own) == {"ENOENT"}:
        lacking.append("node of any GPU")
    if nodes and system_facts.absent(snapshot, "cuda") and system_facts.absent(snapshot, "nvml"):
        lacking.append("libcuda")
    return lacking


@check("container-started-without-gpu", "context", "A container was not given the NVIDIA GPU.")
def container_started_without_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    if not (lacking := _left_out(snapshot)) or sandboxes.explains_nvidia(snapshot):
        return
    if proof.cure(snapshot, backend="cuda"):  # GKE mounts the driver, and sets no path to it
        return
    gpus = [gpu for gpu in snapshot.gpus if gpu.kernel_driver == "nvidia"]
    finding = Finding(
        severity="error",
        summary=f"this container was started without {names(gpus) or 'the NVIDIA GPU'}",
        evidence=(f"The host's driver is loaded, but here there is no {listing(lacking, 'or')}.",),
        fix=containers.supply_nvidia(snapshot, lacks_libraries="libcuda" in lacking),
        scope=system_facts.scope(gpus),
    )
    asked = container_runtime.nvidia_request(snapshot)
    if snapshot.context.container == "kubernetes" and asked and "libcuda" in lacking:
        allotted = asked != "all"  # which is every CUDA image's own value
        setter = "the device plugin gave it a GPU" if allotted else "its image asks for every GPU"
        unheard = f"By NVIDIA_VISIBLE_DEVICES, {setter}. Plain runc ignores that."
        finding = replace(
            finding,
            summary="this pod was not started by NVIDIA's runtime, so it has no GPU",
            evidence=(*finding.evidence, unheard),
            confidence="certain" if allotted else "likely",
            fix=containers.choose_runtime_class(allotted),
        )
    yield finding


def _capability_evidence(snapshot: Snapshot, part: nvidia.DriverPart) -> list[str]:
    return [f"{nvidia.CAPABILITIES} lacks `{part}`."] if nvidia.not_mounted(snapshot, part) else []


@check("nvidia-compute-libraries-absent", "context", "NVIDIA's driver is there without libcuda.")
def nvidia_compute_libraries_absent(snapshot: Snapshot) -> Iterator[Finding]:
    gpus = _held_by_nvidia(snapshot)
    if not gpus or not system_facts.absent(snapshot, "cuda"):
        return
    if _left_out(snapshot) or device_nodes.slurm_gave_none(snapshot):
        return
    if sandboxes.explains_nvidia(snapshot):
        return
    draws = any(system_facts.listed(gpu, "vulkan", "gl") for gpu in gpus)
    yield Finding(
        severity="info" if draws else "error",
        confidence="likely",
        summary="the compute half of NVIDIA's driver is missing",
        evidence=(
            "The kernel module is loaded, and libcuda.so.1 cannot be found.",
            *_capability_evidence(snapshot, "compute"),
        ),
        fix=nvidia.add_driver_part(snapshot, "compute"),
        scope=system_facts.scope(gpus, "cuda", "opencl") if draws else system_facts.scope(gpus),
    )


@check("nvidia-graphics-libraries-absent", "context", "NVIDIA's driver lacks Vulkan and GL.")
def nvidia_graphics_libraries_absent(snapshot: Snapshot) -> Iterator[Finding]:
    files = system_facts.system(snapshot).libraries.files
    unmasked = [gpu for gpu in _held_by_nvidia(snapshot) if not gpu.masked_by]
    gpus = [gpu for gpu in unmasked if system_facts.listed(gpu, "cuda")]
    if not gpus or "libcuda.so.1" not in files or files.keys() & GRAPHICS:
        return
    draws = any(system_facts.listed(gpu, "vulkan", "gl") for gpu in gpus)
    if draws or proof.cure(snapshot, backend="vulkan"):
        return
    yield Finding(
        severity=needs.severity(snapshot, gpus, "vulkan"),
        confidence="likely",
        summary="the graphics half of NVIDIA's driver is missing, so wgpu cannot reach the GPU",
        evidence=(
            f"CUDA lists the GPU, and {GRAPHICS[0]} cannot be found.",
            *_capability_evidence(snapshot, "graphics"),
        ),
        fix=nvidia.add_driver_part(snapshot, "graphics"),
        scope=system_facts.scope(gpus, "vulkan", "gl"),
    )


def _outside_step(snapshot: Snapshot) -> bool:
    """Tell whether the job may well have GPUs, which Slurm gives only to its steps."""
    return snapshot.context.salloc_shell or snapshot.context.job_asked_for_gpus


@check("slurm-shell-outside-step", "context", "A Slurm job's GPUs do not reach salloc's shell.")
def slurm_shell_outside_step(snapshot: Snapshot) -> Iterator[Finding]:
    if not device_nodes.slurm_gave_none(snapshot) or not _outside_step(snapshot):
        return
    evidence = ["Slurm gives a job's GPUs to what srun starts, and not to salloc's own shell."]
    text = "Start your program, or gpudoctor, with `srun`; for a shell, use `srun --pty bash`."
    if snapshot.context.job_asked_for_gpus:
        evidence.append("The job did ask for GPUs.")
    yield Finding(
        severity="error" if snapshot.gpus or system_facts.gpu_wanted(snapshot) else "info",
        summary="this process is in a Slurm job, but not in a step that has a GPU",
        evidence=tuple(evidence),
        fix=Fix(text=text),
        scope=system_facts.scope(snapshot.gpus),
    )


@check("slurm-job-requested-no-gpu", "context", "A Slurm job did not ask for a GPU.")
def slurm_job_requested_no_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    if not device_nodes.slurm_gave_none(snapshot) or _outside_step(snapshot):
        return
    if not snapshot.gpus and not system_facts.gpu_wanted(snapshot):
        return
    evidence = ["Slurm names none for it."]
    if snapshot.gpus:
        evidence.append(f"This node has {names(snapshot.gpus)}, for jobs that ask.")
    yield Finding(
        severity="error",
        summary="this Slurm job did not ask for a GPU",
        evidence=tuple(evidence),
        fix=Fix(text="Submit it again with `--gpus=1`, or `--gres=gpu:1`."),
        scope=system_facts.scope(snapshot.gpus),
    )


@check("docker-on-mac-has-no-metal", "context", "A Linux container on a Mac has no GPU.")
def docker_on_mac_has_no_metal(snapshot: Snapshot) -> Iterator[Finding]:
    context = snapshot.context
    native = "asahi" in (context.kernel or "")  # Linux on the Mac itself
    in_vm = system_facts.system(snapshot).apple_silicon and context.container and not native
    if in_vm and not snapshot.gpus:
        yield Finding(
            severity="error" if system_facts.gpu_wanted(snapshot) else "warning",
            confidence="likely",
            summary="this container runs in a Linux VM on a Mac, which has no Metal",
            evidence=(f"The processor is Apple's, and the kernel is {context.kernel}.",),
            fix=Fix(text="Run it on macOS itself. Podman with krunkit gives Vulkan, but not MPS."),
            scope=NO_GPU,
        )

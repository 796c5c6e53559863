"""A node that will not open. ENOENT: not passed in. EACCES: group or mode. EPERM: the cgroup."""

from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import containers, nvidia, permissions, units
from gpudoctor.doctor.fixes.host import on_host
from gpudoctor.doctor.queries.places import container_runtime, sandboxes
from gpudoctor.doctor.queries.system import device_nodes, sandbox, system_facts
from gpudoctor.doctor.queries.system.device_nodes import KFD, Errno, Obstacle, obstacles, paths
from gpudoctor.doctor.queries.words import names
from gpudoctor.model.finding import Confidence, Finding, Fix
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.vendors import NVIDIA


def _finding(
    snapshot: Snapshot,
    obstacle: Obstacle,
    summary: str,
    evidence: list[str],
    fix: Fix,
    confidence: Confidence = "certain",
) -> Finding:
    severity, scope = device_nodes.impact(snapshot, obstacle)
    return Finding(
        severity=severity,
        confidence=confidence,
        summary=summary,
        evidence=tuple(evidence),
        fix=fix,
        scope=scope,
    )


def _unsandboxed(snapshot: Snapshot, *errors: Errno) -> list[Obstacle]:
    """List the obstacles that no setting of this process's unit explains."""
    found = obstacles(snapshot, *errors)
    return [obstacle for obstacle in found if not sandbox.around_us(snapshot, obstacle)]


@check("unit-sandbox-blocks-gpu", "permissions", "This systemd unit's sandbox keeps the GPU out.")
def unit_sandbox_blocks_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    for obstacle in obstacles(snapshot, "ENOENT", "ENXIO", "EACCES", "EPERM"):
        if barrier := sandbox.around_us(snapshot, obstacle):
            yield _finding(
                snapshot,
                obstacle,
                f"{barrier.title} keeps this process from {names(obstacle.gpus)}",
                [*barrier.evidence, device_nodes.refusal(obstacle.nodes)],
                units.open_sandbox(snapshot, barrier),
            )


@check("render-group-permission", "permissions", "This user may not open a GPU's device node.")
def render_group_permission(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.context.container:
        return
    for obstacle in _unsandboxed(snapshot, "EACCES"):
        evidence = device_nodes.owners(obstacle.nodes)
        if device_nodes.joined_since_login(obstacle.nodes):
            evidence.append("You are in that group, but this session began before you joined.")
        summary = f"you may not open the device node of {names(obstacle.gpus)}"
        fix = permissions.grant_access(snapshot, obstacle)
        if (unit := sandbox.our_unit(snapshot)) and sandbox.named(unit, "DynamicUser"):
            fix = units.add_groups(unit, obstacle.nodes) or fix  # usermod knows no such user
        elif unit and sandbox.named(unit, "PrivateUsers"):
            evidence.append(f"PrivateUsers in {unit.service} hides which group that really is.")
            fix = units.add_unseen_group(unit)
        elif (
            unit
            and sandbox.is_system_service(unit)
            and (own := units.add_groups(unit, obstacle.nodes))
        ):
            fix = own  # no login renews a service's groups
        yield _finding(snapshot, obstacle, summary, evidence, fix)


@check("container-render-gid-mismatch", "permissions", "A container's user lacks a node's group.")
def container_render_gid_mismatch(snapshot: Snapshot) -> Iterator[Finding]:
    if not snapshot.context.container or sandboxes.is_denied(snapshot):
        return
    for obstacle in obstacles(snapshot, "EACCES"):
        gids = dict.fromkeys(str(node.gid) for node in device_nodes.joinable(obstacle.nodes))
        summary = f"this container's user may not open the device node of {names(obstacle.gpus)}"
        fix = containers.add_groups(snapshot, list(gids))
        yield _finding(snapshot, obstacle, summary, device_nodes.owners(obstacle.nodes), fix)


def _was_revoked(snapshot: Snapshot, obstacle: Obstacle) -> bool:
    """Tell whether access was once granted, as it was if the runtime made the nodes itself."""
    context = snapshot.context
    made = bool(context.container) and not container_runtime.has_trait(snapshot, "shows-host-dev")
    return made and obstacle.vendor_id == NVIDIA and not context.scheduler


@check("container-loses-gpu-on-daemon-reload", "permissions", "A container's GPU was taken away.")
def container_loses_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    for obstacle in obstacles(snapshot, "EPERM"):
        if not _was_revoked(snapshot, obstacle):
            continue
        evidence = [
            f"The device cgroup refuses {paths(obstacle.nodes)}.",
            "A reload of systemd on the host drops the rules that the toolkit added.",
        ]
        fix = Fix(
            text="Start the container again. To prevent it, have the host run "
            "`nvidia-ctk system create-dev-char-symlinks --create-all` at boot."
        )
        summary = "this container has lost its access to the GPU"
        yield _finding(snapshot, obstacle, summary, evidence, fix, "likely")


@check("device-cgroup-denies-gpu", "permissions", "The device cgroup forbids a GPU's node.")
def device_cgroup_denies_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    for obstacle in _unsandboxed(snapshot, "EPERM"):
        if _was_revoked(snapshot, obstacle) or sandboxes.is_denied(snapshot):
            continue
        evidence = [f"Opening {paths(obstacle.nodes)} is not permitted (EPERM), whatever the mode."]
        summary = f"this process's device cgroup forbids {names(obstacle.gpus)}"
        fix = permissions.allow_in_cgroup(snapshot, obstacle.vendor_id)
        yield _finding(snapshot, obstacle, summary, evidence, fix, "likely")


@check("device-node-missing", "permissions", "A GPU's driver is loaded, and its node is absent.")
def device_node_missing(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.context.container:
        return
    for obstacle in _unsandboxed(snapshot, "ENOENT", "ENXIO"):
        if obstacle.is_only(KFD):
            fix = on_host(snapshot, "Boot a kernel that is built with CONFIG_HSA_AMD.")
        elif obstacle.vendor_id != NVIDIA:
            text = "Check that udev runs, and that this service has no PrivateDevices; else reboot."
            fix = on_host(snapshot, text)
        elif system_facts.absent(snapshot, "cuda"):  # NVIDIA's nodes are made by its libraries
            continue
        else:
            fix = nvidia.create_nodes(snapshot)
        summary = f"a device node of {names(obstacle.gpus)} is missing"
        evidence = [f"This system lacks {paths(obstacle.nodes)}."]
        yield _finding(snapshot, obstacle, summary, evidence, fix)


@check("compute-node-refuses", "kernel", "/dev/kfd exists, and the kernel refuses to open it.")
def compute_node_refuses(snapshot: Snapshot) -> Iterator[Finding]:
    for obstacle in obstacles(snapshot, "EINVAL", "ENOMEM", "EAGAIN", "ENODEV", "EFAULT"):
        if not obstacle.is_only(KFD):
            continue
        error = obstacle.nodes[0].error
        evidence = [f"Opening {KFD} gives {error}, which is not about permission."]
        text = "Reboot. If it stays so, look for kfd in the kernel log, or try a newer kernel."
        summary = f"amdgpu has not set up {names(obstacle.gpus)} for computing"
        yield _finding(snapshot, obstacle, summary, evidence, on_host(snapshot, text), "likely")


@check("container-lacks-kfd-or-dri", "context", "A container lacks an AMD or Intel GPU's nodes.")
def container_lacks_kfd_or_dri(snapshot: Snapshot) -> Iterator[Finding]:
    if not snapshot.context.container or sandboxes.is_denied(snapshot):
        return
    for obstacle in obstacles(snapshot, "ENOENT"):
        if obstacle.gpus[0].kernel_driver == "nvidia":
            continue
        evidence = [f"The host's driver holds it, but /dev here lacks {paths(obstacle.nodes)}."]
        summary = f"this container lacks a device node of {names(obstacle.gpus)}"
        fix = containers.pass_in(snapshot, obstacle.vendor_id)
        yield _finding(snapshot, obstacle, summary, evidence, fix)

"""What stands between a running process and the GPUs."""

from msgspec.structs import replace

from gpudoctor.backends.masks import MASKS
from gpudoctor.backends.table import COMPUTE_BACKEND, DESCRIPTORS
from gpudoctor.doctor.queries.drivers import route_status
from gpudoctor.doctor.queries.system import device_nodes, installed, sandbox, system_facts
from gpudoctor.doctor.queries.system.device_nodes import KFD, UVM, Obstacle
from gpudoctor.model.backends import BACKENDS, Backend
from gpudoctor.model.device import Device
from gpudoctor.model.process import Process
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.system import Node
from gpudoctor.programs.table import PROGRAMS


def subject(process: Process) -> str:
    """Name it for a summary."""
    if process.server:
        return f"{process.server}'s server"
    return "the notebook's kernel" if process.notebook else process.name


def has_gpu(process: Process) -> bool:
    """Tell whether it uses a GPU, or is a running server that has found one."""
    log = process.log if process.running else None
    return bool(process.usage.used_gpu or (log and log.gpus and not log.lost))


def found_none(process: Process) -> bool:
    return process.log is not None and process.log.gpus == ()


def without_gpu(snapshot: Snapshot) -> Process | None:
    """Give the process, if it has no GPU on a machine that has one."""
    process = snapshot.process
    return process if process and not has_gpu(process) and cards(snapshot) else None


def backend(snapshot: Snapshot) -> Backend | None:
    """Choose the API by which the process would use a GPU: a vendor's own, if it is installed."""
    program = PROGRAMS.get(snapshot.goal.program or "")
    backends = [name for name in (program.backends if program else BACKENDS) if name != "cpu"]
    for gpu in sorted(_wanted(snapshot), key=system_facts.built_in):
        own = COMPUTE_BACKEND.get(gpu.vendor_id)
        if own in backends and gpu.route(own) and not route_status.lacks_loader(snapshot, own):
            return own
        # GL names its device only through a context on it.
        listing = (name for name in backends if name != "gl" and system_facts.listed(gpu, name))
        if found := next(listing, None):
            return found
    return None


def cards(snapshot: Snapshot) -> list[Device]:
    """List the cards that it would use: not a built-in one beside a card, nor another API's."""
    chosen, wanted = backend(snapshot), _wanted(snapshot)
    gpus = [gpu for gpu in wanted if not chosen or gpu.route(chosen)]
    return [gpu for gpu in gpus if not system_facts.built_in(gpu)] or gpus


def shell_reaches(snapshot: Snapshot) -> bool:
    chosen = backend(snapshot)
    gpus = [gpu for gpu in snapshot.gpus if snapshot.goal.covers(gpu.id)]
    return bool(chosen and any(route_status.is_reached(snapshot, gpu, chosen) for gpu in gpus))


def hiding_masks(snapshot: Snapshot, process: Process) -> dict[str, str]:
    """Give its masks that ask for no GPU, which takes no experiment to see."""
    if not _computes(snapshot):
        return {}
    found: dict[str, str] = {}
    for vendor in {gpu.vendor_id for gpu in cards(snapshot)}:
        if not (masks := MASKS.get(COMPUTE_BACKEND.get(vendor, "cpu"))):
            return {}
        gpus = [replace(gpu, routes=()) for gpu in cards(snapshot) if gpu.vendor_id == vendor]
        asking = {
            name: value
            for name, value in (process.environment or {}).items()
            if name in masks.variables and value.strip() in ("", "NoDevFiles", masks.hiding_value)
        }
        hidden = masks.read(gpus, {}, asking)  # with no routes, since those are this shell's
        if len(hidden) < len(gpus):
            return {}
        found |= {name: asking[name] for name in hidden.values()}
    return found


def obstacle(snapshot: Snapshot, process: Process) -> Obstacle | None:
    """Find the nodes that keep it from every card. What this shell lacks too is the machine's."""
    nodes, gpus = nodes_for(snapshot, process), cards(snapshot)
    broken = [[node for node in device_nodes.nodes_of(nodes, gpu) if node.error] for gpu in gpus]
    if not gpus or not all(broken):
        return None
    first = broken[0][0]
    here = {node.path: node.error for node in system_facts.nodes(snapshot)}
    confined = process.unit and sandbox.barrier(process.unit, first, [], process.private_dev)
    as_here = here.get(first.path) == first.error and (process.ours or first.error != "EACCES")
    ours = sandbox.our_unit(snapshot)
    if as_here and (not confined or ours == process.unit):
        return None
    alike = (node for nodes in broken for node in nodes if node.error == first.error)
    return Obstacle(gpus, list(dict.fromkeys(alike)))


def barrier(snapshot: Snapshot, process: Process) -> sandbox.Barrier | None:
    """Find the setting of its unit that keeps it from the cards, or did as it started."""
    if not process.unit:
        return None
    blocked = obstacle(snapshot, process)
    needed = sandbox.needed_by(Obstacle(cards(snapshot), []), nodes_for(snapshot, process))
    if blocked:
        return sandbox.barrier(process.unit, blocked.nodes[0], needed, process.private_dev)
    late = any(path.startswith("/dev/nvidia") for path in process.newer)
    if late and came_too_early(snapshot, process):
        return sandbox.unprivileged(process.unit, needed, process.no_new_privileges)
    return None


def came_too_early(snapshot: Snapshot, process: Process) -> bool:
    """Tell whether it has looked for a GPU, or may have, and a file that it needed came later.

    One that has not loaded a GPU's library yet will find the driver when it does.
    """
    needed = {node.path for node in sandbox.needed_by(Obstacle(cards(snapshot), []), process.nodes)}
    late = (process.newer.keys() & needed) - set(process.open_nodes)
    library_late = any(not path.startswith("/dev/") for path in process.newer)
    if found_none(process):
        return bool(late) or library_late
    if backend(snapshot) != "cuda":
        return bool(late and process.usage.libraries)
    # Where nvidia-modprobe may run, the other nodes are made when a program first needs them.
    if installed.has_program(snapshot, "nvidia-modprobe") and not process.no_new_privileges:
        late &= {"/dev/nvidiactl"}
    return bool(late and (process.driver_library or (library_late and process.usage.libraries)))


def is_exercised(process: Process) -> bool:
    """Tell whether a framework's steps are tried with its settings, and not with this shell's."""
    known = process.python and process.whole_environment
    return bool(known and process.reach and process.reach.devices)


def is_blocked(snapshot: Snapshot, process: Process) -> bool:
    """Tell whether something else is in its way, so that a restart would not be enough."""
    fails = process.reach and not process.reach.devices
    found = (
        obstacle(snapshot, process),
        barrier(snapshot, process),
        hiding_masks(snapshot, process),
    )
    return bool(fails) or any(found)


def nodes_for(snapshot: Snapshot, process: Process) -> list[Node]:
    """List the nodes that it needs, each with the error that it would get."""
    computes = _computes(snapshot)
    mounts_known = process.running and (process.ours or process.private_dev is not None)
    nodes = []
    for node in process.nodes:
        foreseen = process.unit and sandbox.foreseen(process.unit, node.path, mounts_known)
        error = (node.error or foreseen) if mounts_known else (foreseen or node.error)
        if computes or node.path not in (KFD, UVM):
            nodes.append(replace(node, error=None if node.path in process.open_nodes else error))
    return nodes


def _computes(snapshot: Snapshot) -> bool:
    """Tell whether it would use a compute API, which may be its own copy of AMD's or Intel's."""
    chosen, program = backend(snapshot), PROGRAMS.get(snapshot.goal.program or "")
    return (
        not chosen or DESCRIPTORS[chosen].obeys_masks or bool(program and program.bundles_runtime)
    )


def _wanted(snapshot: Snapshot) -> list[Device]:
    named = {gpu.parent or gpu.id for gpu in snapshot.gpus if snapshot.goal.covers(gpu.id)}
    return [gpu for gpu in snapshot.gpus if gpu.id in named and not gpu.health.lost]

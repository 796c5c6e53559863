"""What the user asked of this machine, with --for and --expect-gpus."""

from collections.abc import Iterator

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.queries import proof
from gpudoctor.doctor.queries.drivers import route_status
from gpudoctor.doctor.queries.frameworks.frameworks import stopped_importing
from gpudoctor.doctor.queries.places import sandboxes
from gpudoctor.doctor.queries.words import counted, listing, names
from gpudoctor.model.backends import Backend
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Finding, Fix, Scope
from gpudoctor.model.probe import framework_probe
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.programs import places
from gpudoctor.programs.table import PROGRAMS


@check("no-gpu", "hardware", "The machine has no GPU.")
def no_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    bus = snapshot.probe("pci")
    looked = not _dead_backends(snapshot) and not (bus and bus.broken)
    if looked and not snapshot.gpus and not _hidden_gpus(snapshot):
        yield Finding(severity="info", summary="no GPU was found")


@check("too-few-gpus", "routes", "Fewer GPUs work than --expect-gpus asks for.", role="symptom")
def too_few_gpus(snapshot: Snapshot) -> Iterator[Finding]:
    cards = [gpu for gpu in snapshot.gpus if not gpu.parent]
    bad = [card for card in cards if not _counts_as_working(snapshot, card)]
    count, wanted = len(cards) - len(bad), snapshot.goal.gpu_count or 0
    if count < wanted:
        hidden = _hidden_gpus(snapshot)
        # No missing driver explains a card with bad sensors, or one that a mask sets aside.
        lacking = [
            card
            for card in bad
            if not route_status.is_reached(snapshot, card) and not (card.masked_by and count)
        ]
        causes = route_status.ids(lacking) + hidden
        # Mending those must be enough, or they are not the cause.
        explained = count + len(causes) >= wanted and not snapshot.goal.devices
        yield Finding(
            severity="error",
            summary=f"{counted(wanted, 'working GPU')} expected, and {count} found",
            evidence=(f"Not usable: {names(bad)}.",) if bad else (),
            fix=Fix(text="Check that every card is on the bus, and is given to this process."),
            scope=Scope(devices=causes) if explained else None,
        )


@check("program-has-no-gpu", "framework", "What --for names has no GPU to use.", role="symptom")
def program_has_no_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    name, probed = snapshot.goal.program, route_status.backends(snapshot)
    if not name or name not in (*PROGRAMS, *places.PLACES) or _was_run(snapshot, name):
        return
    if _needs_no_backend(name) and (snapshot.gpus or not _runs_here(snapshot, name)):
        return
    backends = tuple(backend for backend in places.backends_of(name) if backend in probed)
    if any(_may_use_own_runtime(snapshot, name, backend) for backend in backends):
        return
    gpus = [gpu for gpu in snapshot.gpus if snapshot.goal.covers(gpu.id)]
    if backends and any(route_status.works(snapshot, gpu, *backends) for gpu in gpus):
        return
    devices = route_status.ids(gpus) + _hidden_gpus(snapshot)
    dead = tuple(backend for backend in _dead_backends(snapshot) if backend in backends)
    if snapshot.goal.inferred and not devices and not dead:  # nobody said that it needs one
        return
    apis = listing((TITLES[backend] for backend in backends), "or")
    scope = Scope(devices=devices or None, backends=backends if devices else dead)
    # A card that is reached fails by its sensors, which no missing driver explains.
    reached = backends and any(route_status.is_reached(snapshot, gpu, *backends) for gpu in gpus)
    yield Finding(
        severity="error",
        summary=f"{name} cannot use a GPU" + ("" if devices or dead else ": none was found"),
        evidence=(f"It needs a GPU that works through {apis}.",) if backends else (),
        fix=Fix(text="`gpudoctor devices` says why each backend offers none."),
        scope=None if reached else scope,
    )


def _needs_no_backend(name: str) -> bool:
    """Tell whether it reaches a GPU past the host's APIs, as an encoder or a container does."""
    return PROGRAMS[name].work == "video" if name in PROGRAMS else not places.PLACES[name]


def _runs_here(snapshot: Snapshot, name: str) -> bool:
    return name in PROGRAMS or sandboxes.was_examined(snapshot)


def _may_use_own_runtime(snapshot: Snapshot, program: str, backend: Backend) -> bool:
    """Tell whether a GPU lacks only a runtime of which the program ships its own copy."""
    bundled = (
        program in PROGRAMS
        and PROGRAMS[program].bundles_runtime
        and backend in route_status.VENDORS_OWN
        and backend != "cuda"
    )
    absent = bundled and route_status.lacks_loader(snapshot, backend)
    return absent and bool(route_status.missing(snapshot, backend))


def _was_run(snapshot: Snapshot, program: str) -> bool:
    """Tell whether the program itself was run, which is better evidence and has its own checks."""
    run = snapshot.probe(framework_probe(program))
    return bool(snapshot.gpus and run and not stopped_importing(run))


def _counts_as_working(snapshot: Snapshot, card: Device) -> bool:
    """Tell whether a card, or a slice of it, works. A full one counts, since it is in use."""
    parts = [gpu for gpu in snapshot.gpus if card.id in (gpu.id, gpu.parent) and not gpu.masked_by]
    return any(
        route_status.works(snapshot, gpu) or route_status.is_out_of_memory(snapshot, gpu)
        for gpu in parts
    )


def _hidden_gpus(snapshot: Snapshot) -> tuple[str, ...]:
    """Give the ids of the GPUs that only an experiment has seen."""
    restored = proof.restored(snapshot.experiments)
    return tuple(id for id, listed in restored.items() if listed.gpu and not snapshot.device(id))


def _dead_backends(snapshot: Snapshot) -> list[Backend]:
    """List the backends that crashed or hung before they could say whether there is a GPU."""
    probes = {
        backend: route_status.broken(snapshot, backend)
        for backend in route_status.backends(snapshot)
    }
    return [backend for backend, probe in probes.items() if probe and probe.outcome != "failed"]

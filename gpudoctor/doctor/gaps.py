"""What doctor failed to look at. That is never health, so --only and --skip do not hide it."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpudoctor.backends.table import DESCRIPTORS
from gpudoctor.doctor.queries.drivers import route_status
from gpudoctor.doctor.queries.frameworks import extensions
from gpudoctor.doctor.queries.places import sandboxes
from gpudoctor.doctor.queries.programs import tools
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.doctor.queries.words import listing, sentence
from gpudoctor.model.backends import Backend
from gpudoctor.model.finding import Finding, Fix
from gpudoctor.model.probe import Probe, framework_probe
from gpudoctor.model.python import Python
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.probes.registry import PROBES
from gpudoctor.programs.table import FRAMEWORKS, PROGRAMS

BACKEND_OF: dict[str, Backend] = {
    probe: name for name, api in DESCRIPTORS.items() if name != "cpu" for probe in api.probes
}
# A card that a cgroup withholds gives the first, and one that gives the second has its own check.
NVML_NO_PERMISSION, NVML_GPU_IS_LOST = 4, 15


def unfinished(snapshot: Snapshot, findings: Sequence[Finding]) -> Iterator[Finding]:
    """Give one error for the probes that did not finish, and that no other error accounts for."""
    errors = [finding for finding in findings if finding.severity == "error"]
    probes = [probe for probe in snapshot.probes if _leaves_gap(snapshot, probe, errors)]
    gaps = [(probe.name, probe.message or probe.outcome) for probe in probes]
    if not any(error.link in ("hardware", "kernel", "permissions") for error in errors):
        gaps += [
            ("nvml", f"it counts GPU {card.index}, and cannot open it (code {card.code})")
            for card in system_facts.unreachable_cards(snapshot)
            if card.code not in (NVML_NO_PERMISSION, NVML_GPU_IS_LOST)
        ]
    if not gaps:
        return
    names = list(dict.fromkeys(name for name, _ in gaps))
    advice = "Look for the cause in the kernel log, and in what -v shows."
    if any(probe.outcome == "timed-out" for probe in probes):
        advice = "Look for a stalled mount or a wedged GPU. On a slow machine, raise --timeout."
    yield Finding(
        id="probe-did-not-finish",
        link="context",
        severity="error",
        summary=f"the {'probes' if names[1:] else 'probe'} {listing(names)} did not finish, "
        "so this machine's health is not known",
        evidence=tuple(f"{name}: {sentence(message)}" for name, message in gaps),
        details=tuple(line for probe in probes for line in probe.output.splitlines()[-3:]),
        fix=Fix(text=advice),
    )


def not_examined(snapshot: Snapshot) -> tuple[str, ...]:
    """Name the program of --for if it was neither run nor read."""
    name = snapshot.goal.program
    tried = any(step.program == name and step.outcome != "not-tested" for step in snapshot.steps)
    seen = snapshot.watched or snapshot.process
    read = tools.was_examined(snapshot) or extensions.of_program(snapshot)
    if sandboxes.was_examined(snapshot):
        return ()
    if not name or tried or seen or read or snapshot.probe(framework_probe(name)):
        return ()
    return () if name in FRAMEWORKS and snapshot.facts(Python) else (name,)


def _leaves_gap(snapshot: Snapshot, probe: Probe, errors: Sequence[Finding]) -> bool:
    if not probe.broken:
        return False
    spec, refused = PROBES.get(probe.name), probe.outcome == "failed"
    if backend := BACKEND_OF.get(probe.name):
        # A driver's refusal is an answer, which the checks judge.
        scopes = [error.scope.backends for error in errors if error.scope]
        reported = any(backends is None or backend in backends for backends in scopes)
        return not (refused or reported or _is_spare(snapshot, backend))
    if spec and (spec.users_python or spec.program):
        # An interpreter that is too old refuses the probe's code, and says nothing of the GPU.
        declined = refused or "(exit status" in (probe.message or "")
        about_it = {"python-not-examined", "framework-cannot-use-gpu"}
        reported = any(about_it & {error.id, *error.consequences} for error in errors)
        return not (declined or reported)
    if probe.name == "nvlinks":  # a bad link stalls it, and a wedged driver stalls NVML's others
        return not any(error.link in ("hardware", "kernel") for error in errors)
    if probe.name.startswith("nvml") and refused and probe.code is not None:
        # NVML refuses wherever its driver does not run, and on some Jetsons.
        cards = [gpu for gpu in route_status.listed(snapshot, "cuda") if gpu.type != "integrated"]
        return bool(cards) and not errors
    return True


def _is_spare(snapshot: Snapshot, backend: Backend) -> bool:
    """Tell whether nobody asked for this backend, and every card works through another."""
    program = PROGRAMS.get(snapshot.goal.program or "")
    if not snapshot.gpus or (program and backend in program.backends):
        return False
    others = (
        replace(gpu, routes=tuple(route for route in gpu.routes if route.backend != backend))
        for gpu in route_status.expected(snapshot)
    )
    return all(route_status.is_reached(snapshot, gpu) for gpu in others)

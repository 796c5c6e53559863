"""What can still be said of an error that the catalogue does not know."""

from collections.abc import Iterator

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.queries.drivers import route_status
from gpudoctor.doctor.queries.programs import message_facts
from gpudoctor.doctor.queries.words import listing
from gpudoctor.model.backends import BACKENDS, Backend
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.transcript import Transcript


def broken_apis(machine: Snapshot, text: Transcript) -> tuple[Backend, ...]:
    """List the APIs that fail here as the program did: the one that it names, or one that crashes.

    A fault that the checks found in one of them then accounts for the error.
    """
    if any(heard.fatal for heard in text.heard):
        return ()
    if text.crashed:
        return tuple(backend for backend in BACKENDS if _crashes(machine, backend))
    named = (backend for backend in BACKENDS if backend == text.api)
    return tuple(backend for backend in named if not message_facts.works(machine, backend))


def what_is_known(machine: Snapshot | None, text: Transcript) -> Iterator[str]:
    """Say who raised the error, and what was seen to work. Another system's log has no machine."""
    if any(heard.fatal for heard in text.heard):
        return
    if text.speaker:
        yield f"It was raised inside {text.speaker}."
    if not machine:
        return
    gpus = {gpu.id for gpu in message_facts.in_reach(machine)}
    trials = [trial for trial in machine.trials if trial.device in gpus]
    failed = {trial.backend for trial in trials if trial.outcome != "ok"}
    passed = [backend for backend in BACKENDS if backend not in failed]
    passed = [backend for backend in passed if any(trial.backend == backend for trial in trials)]
    if text.api in passed:
        yield (
            f"A small test of {TITLES[text.api]} passed on the GPU here. That points at the "
            "program: its build, its libraries, its settings, or the place where it runs."
        )
    elif passed and not text.api:
        titles = listing(TITLES[backend] for backend in passed)
        yield f"Small tests passed on the GPU here through {titles}."


def _crashes(machine: Snapshot, backend: Backend) -> bool:
    trials = (trial for trial in machine.trials if trial.backend == backend)
    probes = route_status.probes(machine, backend)
    return "crashed" in {*(trial.outcome for trial in trials), *(probe.outcome for probe in probes)}

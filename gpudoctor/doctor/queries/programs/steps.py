"""What a failed step shows, beside what is known of the machine."""

import re

from gpudoctor.backends.table import DESCRIPTORS, TITLES
from gpudoctor.doctor.queries.words import names
from gpudoctor.model.backends import Backend
from gpudoctor.model.device import Device
from gpudoctor.model.exercise import Step
from gpudoctor.model.python import Python
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.programs.table import PROGRAMS

IN_A_WHEEL = re.compile(r"/(site|dist)-packages/")


def own_copy(snapshot: Snapshot, step: Step) -> tuple[str, ...]:
    """Say so where the system's API computes, and the step failed with a wheel's libraries."""
    python, program = snapshot.facts(Python), PROGRAMS.get(step.program)
    build = python.builds.get(step.program) if python else None
    in_wheels = [path for path in step.libraries if IN_A_WHEEL.search(path)]
    for backend in program.backends if program and in_wheels else ():
        if not (gpus := _computing(snapshot, backend)):
            continue
        works = f"The system's {TITLES[backend]} computes on {names(gpus)}"
        stems = set(map(_stem, DESCRIPTORS[backend].libraries))
        if copy := next((path for path in in_wheels if _stem(path) in stems), None):
            return (f"{works}, but {step.program} loads a copy of its own: {copy}.",)
        if build and build.api == backend:
            return (f"{works}, so the fault is in {step.program}'s own libraries or settings.",)
    return ()


def _computing(snapshot: Snapshot, backend: Backend) -> list[Device]:
    """List the GPUs that computed through this API, unless any other failed to."""
    tried = [(gpu, trial) for gpu in snapshot.gpus if (trial := snapshot.trial(gpu.id, backend))]
    return [gpu for gpu, _ in tried] if all(trial.outcome == "ok" for _, trial in tried) else []


def _stem(path: str) -> str:
    """A wheel's copy may have a hash in its name: libOpenCL-1ef0e16e.so.1.0.0."""
    return re.split(r"[-.]", path.rpartition("/")[2])[0]

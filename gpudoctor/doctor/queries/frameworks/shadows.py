"""Which failures come from a library on LD_LIBRARY_PATH that hides a wheel's."""

import re

from gpudoctor.doctor.queries.frameworks import extensions
from gpudoctor.doctor.queries.frameworks.frameworks import Framework
from gpudoctor.doctor.queries.programs.failures import COMMAND, LOG, Failure, failures
from gpudoctor.model.exercise import CONVOLUTION, FIRST_COMPUTATION
from gpudoctor.model.python import Python, Shadow
from gpudoctor.model.snapshot import Snapshot


def blamed(snapshot: Snapshot) -> dict[Shadow, list[Failure]]:
    """Give each such library with the failures that point to it. Most do no harm."""
    python = snapshot.facts(Python)
    ended = [
        failure
        for failure in failures(snapshot)
        if failure.id != LOG and not failure.on_cpu and not failure.transcript.ordinary
        if not any(heard.message.endswith("out-of-memory") for heard in failure.transcript.causes)
    ]
    found = {
        shadow: [failure for failure in ended if _points_to(snapshot, failure, shadow)]
        for shadow in (python.shadows if python else ())
    }
    return {shadow: failed for shadow, failed in found.items() if failed}


def was_passed_over(framework: Framework, shadow: Shadow) -> bool:
    """Tell whether a framework got past its import, and then failed without loading this copy."""
    step = extensions.step_of(framework.snapshot, f"{framework.name}: {FIRST_COMPUTATION}")
    if not step or not step.libraries or framework.cannot_import:
        return False
    unloaded = not {shadow.path, shadow.target} & set(step.libraries)
    return unloaded and shadow not in blamed(framework.snapshot)


def _points_to(snapshot: Snapshot, failure: Failure, shadow: Shadow) -> bool:
    for fault in snapshot.load_faults:
        files = {origin.path for origin in (fault.provider, fault.needed_by) if origin}
        if fault.failure == failure.id and files:
            return shadow.path in files
    step, run = extensions.step_of(snapshot, failure.id), snapshot.watched
    libraries = step.libraries if step else run.usage.libraries if run else ()
    lines = [heard.line for heard in failure.transcript.causes]
    if step and failure.id != COMMAND:
        lines += [step.reason or "", "cudnn" if step.name == CONVOLUTION else ""]
    family = re.split(r"[._]", shadow.name.removeprefix("lib"))[0].lower().removesuffix("lt")
    named = family in " ".join(lines).lower()
    loaded = bool({shadow.path, shadow.target} & set(libraries))
    return named + loaded + bool(shadow.lacks) >= 2  # any one of them alone is common

"""A step that was tried on a program's behalf, and failed."""

from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.queries.programs.steps import own_copy
from gpudoctor.model.exercise import FIRST_COMPUTATION, Step
from gpudoctor.model.finding import Finding, Fix
from gpudoctor.model.snapshot import Snapshot

LINE_SHOWN = 300


@check(
    "step-failed",
    "framework",
    "Something that the program does, such as a convolution, fails for no known reason.",
    fallback=True,
)
def step_failed(snapshot: Snapshot) -> Iterator[Finding]:
    for step in snapshot.steps:
        # framework-cannot-use-gpu tells of the first computation.
        if step.outcome != "failed" or step.name == FIRST_COMPUTATION:
            continue
        slow = step.ending == "timed-out"
        yield Finding(
            severity="warning" if step.affects else "error",
            confidence="likely" if slow else "certain",
            summary=f"{step.title} {'did not finish' if slow else 'fails'}",
            evidence=(
                *_said(step),
                *([f"This affects {step.affects}."] if step.affects else []),
                *own_copy(snapshot, step),
            ),
            details=(*step.transcript.tail, *(f"It loaded {path}" for path in step.libraries)),
            fix=Fix(
                next="On a slow machine, raise --timeout."
                if slow
                else "-v shows what it printed, and the libraries that it loaded."
            ),
            explains=(step.id,),
        )


def _said(step: Step) -> list[str]:
    """Give its telling line, and how it ended if it crashed or hung."""
    line, reason = step.transcript.telling_line, (step.reason or "").partition("\n")[0]
    lines = [f"It said: {line or reason}"] if line or step.ending == "failed" else []
    if step.ending in ("crashed", "timed-out"):
        lines.append(f"It {reason}.")
    return [text[:LINE_SHOWN] for text in lines]

"""A log in which no known message accounts for a failure."""

from collections.abc import Iterator

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.queries.programs import unknown_errors
from gpudoctor.doctor.queries.programs.failures import LOG
from gpudoctor.doctor.queries.programs.pasted import foreign
from gpudoctor.model.finding import Finding, Fix, Scope
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.transcript import Transcript

RUN_IT = "`gpudoctor doctor -- COMMAND` watches the program itself, and sees more than its output."


@check(
    "log-has-own-error",
    "framework",
    "The log ends in an error that has nothing to do with the GPU.",
    fallback=True,
)
def log_has_own_error(snapshot: Snapshot) -> Iterator[Finding]:
    if (log := snapshot.pasted) and log.ordinary:
        yield Finding(
            severity="error",
            summary="the log ends in an error that has nothing to do with the GPU",
            evidence=_said(log),
            explains=(LOG,),
        )


@check(
    "log-not-understood",
    "framework",
    "Nothing in the log is a known cause.",
    role="symptom",
    fallback=True,
)
def log_not_understood(snapshot: Snapshot) -> Iterator[Finding]:
    if not (log := snapshot.pasted) or log.ordinary:
        return
    if log.kernel and log.kernel.alone and not log.failed:
        return  # the checks of the kernel's log have read it
    if not log.failed:
        yield Finding(
            severity="warning",
            summary="the log holds no error and no known cause",
            evidence=("That does not show that the program worked, or that it used a GPU.",),
            fix=Fix(next=RUN_IT),
            explains=(LOG,),
        )
        return
    machine = None if foreign(snapshot) else snapshot
    suspects = unknown_errors.broken_apis(machine, log) if machine else ()
    yield Finding(
        severity="error",
        summary=_summary(log),
        evidence=(*_said(log), *unknown_errors.what_is_known(machine, log)),
        fix=Fix(next=RUN_IT),
        scope=Scope(backends=suspects) if suspects else None,
        explains=(LOG,),
    )


def _summary(log: Transcript) -> str:
    if log.crashed:
        return "the log ends in a crash, and does not say why"
    if log.api in TITLES:
        return f"the log ends in an error about {TITLES[log.api]} that is not a known one"
    return "the log's error is not a known one"


def _said(log: Transcript) -> tuple[str, ...]:
    return (f"It said: {log.error}",) if log.error else ()

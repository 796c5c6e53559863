"""A stored passport that no longer describes this machine, or that holds a failure."""

from collections.abc import Iterator

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.queries.words import listing, sentence
from gpudoctor.model.card_names import name_or_number
from gpudoctor.model.finding import Finding, Fix
from gpudoctor.model.passport import Measurement
from gpudoctor.model.quoting import posix_quote
from gpudoctor.model.snapshot import Snapshot


@check("passport-stale", "speed", "The passport is damaged, or drivers changed since it was made.")
def passport_stale(snapshot: Snapshot) -> Iterator[Finding]:
    status = snapshot.standing
    if not status or not status.path or not (status.problem or status.stale):
        return
    stale = [entry.measurement for entry in status.stale]
    routes = listing(dict.fromkeys(f"{old.backend} on {old.name}" for old in stale))
    reasons = dict.fromkeys(filter(None, [status.problem, *(entry.why for entry in status.stale)]))
    command = "gpudoctor passport"
    if any(old.type == "software" for old in stale):
        command += " --allow-software"
    yield Finding(
        severity="info",
        summary=f"the passport is stale for {routes}" if stale else "the passport cannot be used",
        evidence=tuple(map(sentence, reasons)),
        fix=Fix(
            text="Measure again. Until then `select` does without those figures.",
            commands=(command,),
        ),
    )


@check("passport-holds-failure", "speed", "A backend failed or hung when it was last measured.")
def passport_holds_failure(snapshot: Snapshot) -> Iterator[Finding]:
    """The passport loads a card far harder than a trial does, so it may be all that saw a fault."""
    for run in _runs_on_gpus(snapshot):
        error = run.error if run.failed or run.hung else run.later_error
        trial = snapshot.trial(*run.key)
        if not error or (trial and trial.outcome != "ok"):  # another finding tells of that
            continue
        cured = trial is not None and run.passed_trial is False
        others = [other for other in _runs_on_gpus(snapshot) if other.device == run.device]
        if run.backend == "gl" and any(other.metrics for other in others if other != run):
            continue  # no program needs GL beside a route that works
        evidence = [sentence(f"`gpudoctor passport` recorded: {error}")]
        if trial:
            meaning = "which it failed then" if cured else "which is far lighter work"
            evidence.append(f"It has just passed a small computation, {meaning}.")
        choice = f"--device {posix_quote(run.device)} --backend {run.backend}"
        yield Finding(
            severity="info" if cured else "warning",
            summary=f"{_route(snapshot, run)} failed when it was last measured",
            evidence=tuple(evidence),
            confidence="likely",
            fix=Fix(
                text="Measure it again. If it still fails, its driver or the card is at fault.",
                commands=(f"gpudoctor passport {choice}",),
            ),
        )


def _runs_on_gpus(snapshot: Snapshot) -> list[Measurement]:
    gpus = {gpu.id for gpu in snapshot.gpus if snapshot.goal.covers(gpu.id)}
    current = snapshot.standing.current if snapshot.standing else ()
    return [run for run in current if run.device in gpus]


def _route(snapshot: Snapshot, run: Measurement) -> str:
    return f"{TITLES[run.backend]} on {name_or_number(snapshot, run.device)}"

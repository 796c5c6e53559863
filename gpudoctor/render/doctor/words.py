"""What every format of `doctor` says in the same words. Needs no rich."""

from collections.abc import Iterator

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.queries.programs import commands, failures, pasted, processes
from gpudoctor.doctor.queries.words import counted, listing, names
from gpudoctor.model.finding import Diagnosis
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.programs.command_line import title

STEP_MARKS = {"passed": "good", "failed": "warning", "not-tested": "neutral"}
STEPS_NAMED = 2


def program_lines(snapshot: Snapshot, brief: bool = False) -> Iterator[tuple[str, str, str]]:
    """Say what was seen of the user's program, as rows of a mark, a label and a text."""
    if run := snapshot.watched:
        mark = "error" if failures.has_failed(run) else "good" if run.usage.used_gpu else "neutral"
        use = commands.gpu_use(snapshot, run.usage)
        yield mark, "Command", f"{title(run.argv)} {commands.ending(run)}; {use}"
    if process := snapshot.process:
        name, use = processes.subject(process), commands.gpu_use(snapshot, process.usage)
        yield "good" if process.usage.used_gpu else "neutral", "Process", f"{name}; {use}"
    if reason := pasted.foreign(snapshot):
        yield "neutral", "Log", f"explained from its own text alone, since {reason}"
        return
    if snapshot.pasted:
        here = "the snapshot's machine" if snapshot.replayed else "this machine"
        other = "" if snapshot.replayed else "; --from takes another's snapshot"
        yield "neutral", "Log", f"assumed to be from {here}{other}"
    if choice := snapshot.python_choice:
        yield (
            "neutral",
            "Python",
            " ".join([f"{choice.path} ({choice.source}).", *choice.passed_over]),
        )
    groups: dict[tuple[str, str, str | None], list[str]] = {}
    for step in snapshot.steps:
        reason = step.reason if step.outcome == "not-tested" else None
        groups.setdefault((step.program, step.outcome, reason), []).append(step.name)
    for (program, outcome, reason), steps in groups.items():
        text = f"{outcome.replace('-', ' ')}: {', '.join(steps)}"
        if brief and outcome == "not-tested" and len(steps) > STEPS_NAMED:
            text = f"not tested: {len(steps)} steps"
        yield STEP_MARKS[outcome], program, f"{text} ({reason})" if reason else text


def verdict(diagnosis: Diagnosis) -> str:
    found = {"problem": diagnosis.count("error"), "warning": diagnosis.count("warning")}
    counts = [counted(count, noun) for noun, count in found.items() if count]
    return f"{listing(counts)}." if counts else f"No fault found {_tested(diagnosis)}."


def _tested(diagnosis: Diagnosis) -> str:
    if diagnosis.chosen_checks is not None:
        return f"by the {counted(len(diagnosis.chosen_checks), 'chosen check')}"
    worked = [route for route in diagnosis.routes if route.result in ("computes", "round-trip")]
    on_gpus = [route for route in worked if route.gpu]
    parts = []
    for result, work in (("computes", "computing"), ("round-trip", "copying")):
        titles = (TITLES[route.backend] for route in on_gpus or worked if route.result == result)
        if backends := listing(dict.fromkeys(titles)):
            parts.append(f"{work} through {backends}")
    if not parts:
        return "in what the drivers list; nothing was computed"
    return f"in {', or in '.join(parts)}" + ("" if on_gpus else ", without a GPU")


def experiment_lines(snapshot: Snapshot) -> Iterator[str]:
    for experiment in snapshot.experiments:
        change, failed = (
            experiment.change,
            [trial for trial in experiment.trials if trial.outcome != "ok"],
        )
        result = f"lists {names(experiment.listed)}" if experiment.listed else "lists nothing"
        result = result if change.backend else experiment.probe.outcome
        if experiment.lost:
            result = f"loses {listing(f'{lost.name} ({lost.api})' for lost in experiment.lost)}"
        elif experiment.restored:
            result = f"restores {names(experiment.restored)}"
        elif failed or experiment.probe.message:
            result = (failed[0].message if failed else experiment.probe.message) or result
        what = f"{change.kind} {change.subject}".strip()
        yield f"{change.backend or change.probe or 'all'}, {what}: {result}"

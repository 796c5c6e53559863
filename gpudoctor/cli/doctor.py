"""`gpudoctor doctor`."""

import os
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

import typer
from msgspec.structs import asdict, replace

from gpudoctor.cli import completion, rerunning
from gpudoctor.cli.flags import check_command
from gpudoctor.cli.options import From, Json, PassportFile, Timeout, Verbose, snapshot_for
from gpudoctor.cli.output import check_outputs, deliver
from gpudoctor.discovery.probing import DEFAULT_TIMEOUT
from gpudoctor.doctor import catalogue
from gpudoctor.doctor.collect import interpreter
from gpudoctor.doctor.collect import log as logs
from gpudoctor.doctor.collect.examine import examine
from gpudoctor.doctor.collect.question import (
    Question,
    goal_of,
    with_command,
    with_goal,
    with_process,
)
from gpudoctor.doctor.judge import judge
from gpudoctor.isolation import limits
from gpudoctor.model.codec import to_json
from gpudoctor.model.errors import BadInput
from gpudoctor.model.finding import CheckList, Diagnosis, ListedCheck
from gpudoctor.model.names import parse_name
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.probes.host import Host
from gpudoctor.render.doctor.formats import FORMATS
from gpudoctor.render.progress import status_line
from gpudoctor.render.text import tell
from gpudoctor.reports.output import without_output
from gpudoctor.reports.redaction import Identity, redact
from gpudoctor.reports.secrets import without_credentials, without_secrets

Checks = list[str] | None


def doctor(
    context: typer.Context,
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="-- COMMAND",
            help="Run this once, watch it, and say why it fails or stays on the CPU.",
            autocompletion=completion.commands,
        ),
    ] = None,
    pid: Annotated[
        int | None,
        typer.Option("--pid", metavar="PID", min=1, help="Examine a running process of yours."),
    ] = None,
    log: Annotated[
        str | None, typer.Option(metavar="FILE", help="Explain a log; - is standard input.")
    ] = None,
    rerun: Annotated[
        bool,
        typer.Option(
            "--rerun",
            help="Let COMMAND run many times, to find a setting of the GPU, the loader or Python "
            "that breaks it. Without this it never runs twice, since it may take days or delete "
            "things.",
        ),
    ] = False,
    rerun_all: Annotated[
        bool,
        typer.Option(
            "--rerun-all",
            help="As --rerun, but take away any variable. That can change what COMMAND does.",
        ),
    ] = False,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A variable that a rerun must never take away."),
    ] = None,
    include_output: Annotated[
        bool,
        typer.Option(
            "--include-output",
            help="Keep the program's arguments and last lines in what is saved or shared.",
        ),
    ] = False,
    program: Annotated[
        str | None,
        typer.Option(
            "--for",
            metavar="PROGRAM",
            help="The program that needs a GPU, or docker, podman, flatpak, snap or steam.",
            autocompletion=completion.programs_and_places,
        ),
    ] = None,
    expect_gpus: Annotated[
        int | None, typer.Option(metavar="N", help="Fail with fewer working GPUs.")
    ] = None,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="Your Python, if it is not the active one.")
    ] = None,
    device: Annotated[
        list[str] | None,
        typer.Option(metavar="DEVICE", help="Test only this card, even if it is in use."),
    ] = None,
    window: Annotated[
        bool, typer.Option("--window", help="Also present a frame in a small window.")
    ] = False,
    passive: Annotated[
        bool, typer.Option("--passive", help="Open no context and compute nothing.")
    ] = False,
    fail_on: Annotated[
        Literal["error", "warning"],
        typer.Option(case_sensitive=False, help="The least severity that exits 1."),
    ] = "error",
    only: Annotated[
        Checks,
        typer.Option(
            metavar="CHECKS",
            help="Report only these checks, such as cuda-stub-library or 'vulkan-*'.",
            autocompletion=completion.checks,
        ),
    ] = None,
    skip: Annotated[
        Checks,
        typer.Option(
            metavar="CHECKS", help="Leave out these checks.", autocompletion=completion.checks
        ),
    ] = None,
    format_: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="NAME",
            help=f"One of text, {', '.join(FORMATS)}.",
            autocompletion=completion.formats,
        ),
    ] = None,
    output: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write the --format here, atomically.")
    ] = None,
    save: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Save the snapshot for --from, without secrets or names."
        ),
    ] = None,
    capture: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="As --save, with the kernel's files about the GPUs, to send in as a test.",
        ),
    ] = None,
    list_checks: Annotated[
        bool, typer.Option("--list-checks", help="List the checks, and run none.")
    ] = False,
    as_json: Json = False,
    verbose: Verbose = False,
    passport: PassportFile = None,
    replay: From = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> int:
    """Find why a GPU does not work, and what fixes it.

    Given a folder of snapshots, --from groups their faults by node and card.

    Example: gpudoctor doctor -- python train.py
    """
    form = _format(format_, as_json)
    if output and form == "text":
        raise BadInput(f"--output goes with --format ({', '.join(FORMATS)}) or --json")
    if window and passive:
        raise BadInput("--window opens a context, which --passive forbids")
    _check_sources(command, pid, log, replay)
    if replay and capture:
        raise BadInput("--capture reads this machine, so it does not go with --from")
    outputs = {"--save": save, "--capture": capture, "--output": output}
    check_outputs(outputs, {"--from": replay, "--log": log})
    checks = catalogue.choose(only or (), skip or ())
    if list_checks:
        return _list(checks, form, output)
    host = context.obj.host
    question = Question(
        replace(goal_of(program, expect_gpus, device or ()), window=window or None),
        python,
        passive,
        timeout,
        rerunning.permission(rerun, rerun_all, keep or (), command, passive),
        pasted=None if log is None else logs.read(log),
    )
    if replay and os.path.isdir(folder := os.path.expanduser(replay)):
        if save or log:
            raise BadInput(f"{'--save' if save else '--log'} is for one machine, not for a folder")
        from gpudoctor.cli import fleet

        return fleet.run(
            Path(folder), partial(_judged, question, checks), form, output, fail_on, verbose
        )
    if replay:
        snapshot = _replayed(snapshot_for(context, replay, timeout), question)
    else:
        if command:
            if python is not None:  # a wrong one must not wait for the end of a long job
                interpreter.choose(host, python, seen=None, may_use_project=False)
            is_text = form == "text"
            question = with_command(question, host, command, "stdout" if is_text else "stderr")
        elif pid:
            question = with_process(question, host, pid)
        if form == "text":  # while the probes and the first trial run
            import_module("gpudoctor.render.doctor.report")
        with status_line() as doing:
            snapshot = examine(context.obj, question, doing)
    if capture:
        _capture(snapshot if include_output else without_output(snapshot), host, timeout, capture)
    if save or form == "markdown":
        # A replayed snapshot may well be our own.
        shareable = snapshot if include_output else without_output(snapshot)
        shareable = redact(shareable, Identity.of(host))
        if save:
            deliver(to_json(shareable), "json", save)
        snapshot = shareable if form == "markdown" else snapshot
    if form == "line":  # a whole cluster reads a node's drain reason
        snapshot = without_secrets(without_output(snapshot), host.env)
    diagnosis = judge(snapshot, checks)
    if form in ("text", "json"):
        diagnosis = without_credentials(diagnosis, snapshot, host.env)
    if form in FORMATS:
        deliver(FORMATS[form](snapshot, diagnosis), form, output)
    else:
        from gpudoctor.render.doctor.report import show

        show(snapshot, diagnosis, verbose)
    if command or any(finding.fix.tried for finding in diagnosis.findings):
        limits.refusals.clear()  # the answer is sure, whatever a low limit did to a probe
    return int(diagnosis.fails(fail_on))


def _capture(snapshot: Snapshot, host: Host, timeout: float, name: str) -> None:
    from gpudoctor.reports.capture import read_files, redacted

    files, failure = read_files(host, timeout)
    deliver(to_json(redacted(snapshot, files, Identity.of(host))), "json", name)
    if failure:
        tell(f"{name} has the snapshot alone, since reading the kernel's files failed: {failure}")


def _check_sources(
    command: list[str] | None, pid: int | None, log: str | None, replay: Path | None
) -> None:
    """Refuse two programs to examine, and a live one beside another machine's snapshot."""
    check_command(command or [])
    sources = {"-- COMMAND": command or None, "--pid": pid, "--log": log}
    given = [flag for flag, value in sources.items() if value is not None]
    if given[1:]:
        raise BadInput(f"give only one of {given[0]} and {given[1]}")
    if replay and given and log is None:
        raise BadInput(f"--from runs and probes nothing, so {given[0]} does not apply")
    if log == "-" == str(replay):
        raise BadInput("--log and --from cannot both read standard input")


def _replayed(snapshot: Snapshot, question: Question) -> Snapshot:
    """Put this question to a saved snapshot. What it leaves open stays as it was first asked."""
    if question.python is not None or question.passive:
        raise BadInput("--from probes nothing, so --python and --passive do not apply")
    asked = {name: value for name, value in asdict(question.goal).items() if value is not None}
    asked["inferred"] = snapshot.goal.inferred and not question.goal.program
    snapshot = with_goal(snapshot, replace(snapshot.goal, **asked))
    return replace(snapshot, pasted=question.pasted or snapshot.pasted)


def _judged(question: Question, checks: list[catalogue.Check], snapshot: Snapshot) -> Diagnosis:
    return without_credentials(judge(_replayed(snapshot, question), checks), snapshot, {})


def _list(checks: list[catalogue.Check], form: str, output: str | None) -> int:
    if form == "json":
        listed = [
            ListedCheck(id=check.id, link=check.link, description=check.description)
            for check in checks
        ]
        deliver(to_json(CheckList(checks=tuple(listed))), form, output)
    elif form == "text":
        from gpudoctor.render.doctor.report import show_checks

        show_checks(checks)
    else:
        raise BadInput(f"--list-checks has no {form} format")
    return 0


def _format(given: str | None, as_json: bool) -> str:
    if given is None:
        return "json" if as_json else "text"
    form = parse_name(given, {name: name for name in ("text", *FORMATS)}, "format")
    if as_json and form != "json":
        raise BadInput(f"give only one of --json and --format {form}")
    return form

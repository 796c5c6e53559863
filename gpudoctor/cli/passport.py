"""`gpudoctor passport`."""

from typing import Annotated, Literal

import typer
from msgspec.structs import replace

from gpudoctor.cli import completion, race
from gpudoctor.cli.options import (
    AllowSoftware,
    Json,
    PassportFile,
    Timeout,
    Verbose,
    WorkloadOption,
    snapshot_for,
)
from gpudoctor.cli.output import check_outputs, deliver, export
from gpudoctor.discovery.probing import DEFAULT_TIMEOUT
from gpudoctor.model.codec import to_json, to_toml
from gpudoctor.model.errors import BadInput
from gpudoctor.model.passport import WORKLOADS, PassportOptions
from gpudoctor.model.sizes import parse_memory
from gpudoctor.passport import update
from gpudoctor.passport.race import stored
from gpudoctor.programs.table import parse_program
from gpudoctor.records.races import without_output
from gpudoctor.render import prometheus
from gpudoctor.render.passport import race as render_race
from gpudoctor.render.passport import report as render
from gpudoctor.render.text import tell
from gpudoctor.reports.secrets import scrubbed
from gpudoctor.selection.request import backends_of, device_names, parse_workload, workload_or_race


def passport(
    context: typer.Context,
    refresh: Annotated[bool, typer.Option("--refresh", help="Measure again.")] = False,
    quick: Annotated[
        bool, typer.Option("--quick", help="Only bandwidth, matrix-vector and fp32.")
    ] = False,
    tune: Annotated[bool, typer.Option("--tune", help="Find the best workgroup sizes.")] = False,
    device: Annotated[
        list[str] | None,
        typer.Option(metavar="DEVICE", help="Only these ids, indices, UUIDs or names: 0,2-3."),
    ] = None,
    backend: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this backend.", autocompletion=completion.backends),
    ] = None,
    program: Annotated[
        str | None,
        typer.Option(
            "--for",
            metavar="PROGRAM",
            help="Only what this program can use: torch, llama.cpp...",
            autocompletion=completion.programs,
        ),
    ] = None,
    allow_software: AllowSoftware = False,
    workload: WorkloadOption = None,
    metric: Annotated[
        str | None,
        typer.Option(metavar="REGEX", help="Rank COMMAND by this number in its output, not time."),
    ] = None,
    runs: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Runs of COMMAND on each backend; 5 by default."),
    ] = None,
    model_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Bound the tokens a second of such a model.")
    ] = None,
    show: Annotated[bool, typer.Option("--show", help="Never measure.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Never measure; exit 1 if missing, stale or disturbed.")
    ] = False,
    clear: Annotated[bool, typer.Option("--clear", help="Forget the figures.")] = False,
    form: Annotated[
        Literal["text", "json", "prometheus"] | None,
        typer.Option(
            "--format", case_sensitive=False, help="The format; prometheus is for node_exporter."
        ),
    ] = None,
    output: Annotated[
        str | None, typer.Option(metavar="FILE", help="Save a copy: TOML, .json or the --format.")
    ] = None,
    as_json: Json = False,
    verbose: Verbose = False,
    passport: PassportFile = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> int:
    """Measure each device through each backend, for `select`.

    With -- COMMAND, time that on each of them instead. It is run several times.

    \b
    Examples:
      gpudoctor passport --model-size 8GiB
      gpudoctor passport --workload train -- python train.py
    """
    if context.invoked_subcommand:
        parse_workload(workload or "llm")
        return 0
    if show + check + clear + (refresh or quick or tune) > 1:
        raise BadInput("give only one of --show, --check, --clear and a way to measure")
    kind, race_name = workload_or_race(workload)
    not_for_races = {"--quick": quick, "--tune": tune, "--model-size": model_size}
    not_for_races |= {"--format prometheus": form == "prometheus"}
    reading = {"--show": show, "--check": check, "--clear": clear}
    name = race_name or (workload and kind)
    plan = race.plan_of(context.meta.get("command"), name, metric, runs, not_for_races | reading)
    if race_name and not plan and (any(not_for_races.values()) or not any(reading.values())):
        raise BadInput(
            f"unknown workload {race_name!r}; use {', '.join(WORKLOADS)}. A race's name goes with"
            " -- COMMAND, or alone with --show, --check or --clear"
        )
    if clear and output:
        raise BadInput("--clear does not go with --output; save first with --show --output")
    if as_json and form not in (None, "json"):
        raise BadInput(f"give only one of --json and --format {form}")
    check_outputs({"--output": output})
    as_json = as_json or form == "json"
    options = PassportOptions(
        device=",".join(device_names(device)) or None,
        backends=backends_of(backend),
        program=None if program is None else parse_program(program),
        allow_software=allow_software,
        refresh=refresh,
        quick=quick,
        tune=tune,
        workload=kind,
        model_size_bytes=None if model_size is None else parse_memory(model_size),
    )
    if options.model_size_bytes == 0:
        raise BadInput("--model-size must be above zero")
    snapshot = snapshot_for(context, None, timeout)
    if plan:
        context.obj.close()  # its idle children may hold contexts on the GPU
        report = race.race(plan, options, context.obj.host, snapshot, timeout)
    elif race_name:
        act = stored.forget if clear else stored.check if check else stored.read
        report = act(race_name, snapshot)
    elif clear:
        report = update.clear_passport(options, snapshot)
    elif check:
        report = update.check_passport(options, snapshot)
    elif show:
        report = update.read_passport(options, snapshot=snapshot)
    else:
        with render.progress_bar() as progress:
            host, idle = context.obj.host, context.obj.idle_children()
            report = update.measure_passport(options, host, timeout, snapshot, progress, idle)
    report = scrubbed(report, snapshot, context.obj.host.env)
    for warning in report.warnings:
        tell(warning)
    # An earlier copy is not replaced by one that holds nothing.
    if output and form != "prometheus" and (report.measurements or report.races or report.race):
        in_json = as_json or output.lower().endswith(".json")
        copy = replace(report, race=report.race and without_output(report.race))
        export(output, to_json(copy) + "\n" if in_json else to_toml(copy))
    if form == "prometheus":
        deliver(prometheus.of_passport(report), form, output)
    elif as_json:
        print(to_json(report))
    elif clear:
        print("Cleared.")
    elif check:
        (render_race.show_check if race_name else render.show_check)(report)
    elif report.race:
        render_race.show(report, report.race, snapshot)
    else:
        render.show(report, snapshot, options, verbose)
        render_race.list_stored(report)
    if report.race and not check:
        return int(all(result.median is None for result in report.race.results))
    return int(bool(report.problems) or (show and not report.measurements))

"""`gpudoctor stress`."""

import sys
from typing import Annotated, Literal

import typer

from gpudoctor.cli import completion, signals
from gpudoctor.cli.options import AllowSoftware, Json, PassportFile, Timeout, snapshot_for
from gpudoctor.cli.output import check_outputs, check_writable, deliver
from gpudoctor.discovery.probing import DEFAULT_TIMEOUT
from gpudoctor.model.codec import to_json
from gpudoctor.model.errors import BadInput
from gpudoctor.render import stress as render
from gpudoctor.reports.secrets import scrubbed
from gpudoctor.selection.request import backends_of, device_names
from gpudoctor.stress import run
from gpudoctor.stress.options import Options, parse_amount, parse_duration

FORMATS = {"json": to_json, "line": render.line, "prometheus": render.prometheus}


def stress(
    context: typer.Context,
    duration: Annotated[
        str, typer.Option(metavar="TIME", help="How long: 60s, 10m or 1h.", show_default=False)
    ] = "60s",
    memory: Annotated[
        str | None,
        typer.Option(metavar="SIZE|PERCENT", help="Test only this much of the free memory."),
    ] = None,
    device: Annotated[
        list[str] | None,
        typer.Option(metavar="DEVICE", help="Only these, even if in use or without sensors."),
    ] = None,
    backend: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Use this backend.", autocompletion=completion.backends),
    ] = None,
    allow_software: AllowSoftware = False,
    form: Annotated[
        Literal["text", "json", "line", "prometheus"] | None,
        typer.Option("--format", case_sensitive=False, help="line is for a scheduler."),
    ] = None,
    output: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write the --format, or else JSON, here.")
    ] = None,
    as_json: Json = False,
    passport: PassportFile = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> int:
    """Load the GPUs for a minute, and check their memory and arithmetic.

    Exits 0 only if every chosen card was tested and none failed.

    Example: gpudoctor stress --duration 10m
    """
    if as_json and form not in (None, "json"):
        raise BadInput(f"give only one of --json and --format {form}")
    check_outputs({"--output": output})
    if output:
        check_writable(output)
    size, share = parse_amount(memory)
    options = Options(
        seconds=parse_duration(duration),
        memory_bytes=size,
        memory_share=share,
        device=",".join(device_names(device)) or None,
        backends=backends_of(backend),
        allow_software=allow_software,
    )
    snapshot = snapshot_for(context, None, timeout)
    host = context.obj.host
    context.obj.close()  # its idle children may hold contexts on the GPU
    with signals.deferred() as received:
        with render.live_view() as view:
            report = run.stress(options, host, snapshot, timeout, view, lambda: bool(received))
        report = scrubbed(report, snapshot, host.env)
        chosen = "json" if as_json else form or "text"
        if chosen == "text":
            render.show(report)
        if chosen != "text" or output:
            deliver(FORMATS.get(chosen, to_json)(report), chosen, output)
        sys.stdout.flush()
    return int(not report.passed)

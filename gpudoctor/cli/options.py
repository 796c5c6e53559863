"""The options that several commands share."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from gpudoctor.cli.flags import Usage
from gpudoctor.discovery.discover import snapshot_of
from gpudoctor.discovery.probing import LONGEST_TIMEOUT, Probing
from gpudoctor.model.codec import to_json
from gpudoctor.model.errors import BadInput
from gpudoctor.model.passport import WORKLOADS
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.records import location
from gpudoctor.reports.reading import read_snapshot


def _use_passport(context: typer.Context, place: str | None) -> None:
    context.with_resource(location.kept_at(place))


def _seconds(value: float) -> float:
    if not 0 < value <= LONGEST_TIMEOUT:
        raise typer.BadParameter(f"{value:g} is not between 0 and {LONGEST_TIMEOUT} seconds")
    return value


def check_quoted(requirements: list[str] | None) -> list[str] | None:
    """Refuse `warp-size>=64` without quotes, of which a shell leaves a name that any GPU meets."""
    for text in requirements or ():
        if text.lower().endswith("size"):
            for file in Path().glob("[=0-9]*"):
                if file.is_file() and os.path.samestat(file.stat(), os.fstat(1)):
                    raise BadInput(f"the shell took > for a file; quote it: '{text}>{file}'")
    return requirements


Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
JsonFile = Annotated[
    str | None, typer.Option("--output", metavar="FILE", help="Write --json to this file.")
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show more detail.")]
Timeout = Annotated[
    float, typer.Option(metavar="SECONDS", callback=_seconds, help="Time allowed for each probe.")
]
From = Annotated[
    Path | None,
    typer.Option(
        "--from",
        metavar="FILE",
        help="Answer from the file of `doctor --save`, or a pasted report; - is standard input.",
    ),
]
# It holds for the whole command, which is therefore not given its value.
PassportFile = Annotated[
    str | None,
    typer.Option(
        "--passport",
        metavar="FILE",
        callback=_use_passport,
        expose_value=False,
        help=f"Use this passport, and not the cache's. Also {location.VARIABLE}.",
    ),
]
AllowSoftware = Annotated[
    bool, typer.Option("--allow-software", help="Count software renderers as devices.")
]
WorkloadOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Rank for llm (the default), compute, transfer, latency, tensor-f16 (or -bf16, -tf32,"
        " -fp8, -int8), or a race's name.",
        autocompletion=lambda: list(WORKLOADS),
    ),
]


def snapshot_for(context: typer.Context, replay: Path | None, timeout: float) -> Snapshot:
    if replay:
        return read_snapshot(replay)
    probing: Probing = context.obj
    return snapshot_of(probing.host, probing.collect(timeout))


def check_json_file(as_json: bool, output: str | None, inputs: Mapping[str, Path | None]) -> None:
    """Refuse an --output that has no --json, or that would replace one of the inputs."""
    if output is None:
        return
    if not as_json:
        raise Usage("--output goes with --json")
    from gpudoctor.cli.output import check_outputs

    check_outputs({"--output": output}, inputs)


def deliver_json(document: object, output: str | None) -> None:
    if output:
        from gpudoctor.cli.output import export

        export(output, f"{to_json(document)}\n")
    else:
        print(to_json(document))

"""`gpudoctor diff`."""

from pathlib import Path
from typing import Annotated

import typer

from gpudoctor.cli.options import Json, JsonFile, Verbose, check_json_file, deliver_json
from gpudoctor.doctor.judge import judge
from gpudoctor.model.errors import BadInput
from gpudoctor.render.diff import show
from gpudoctor.reports.diff.compare import compare
from gpudoctor.reports.diff.sides import read_side


def diff(
    before: Annotated[
        Path,
        typer.Argument(
            metavar="BEFORE",
            readable=False,
            help="A file from `doctor --save` or `devices --json`, or a pasted Markdown report.",
        ),
    ],
    after: Annotated[
        Path, typer.Argument(metavar="AFTER", readable=False, help="Another; - is standard input.")
    ],
    as_json: Json = False,
    output: JsonFile = None,
    verbose: Verbose = False,
) -> int:
    """Show what differs between two snapshots or reports, likely causes first.

    Example: gpudoctor diff yesterday.json today.json
    """
    check_json_file(as_json, output, {"BEFORE": before, "AFTER": after})
    if str(before) == str(after) == "-":
        raise BadInput("BEFORE and AFTER cannot both be standard input")
    answer = compare(read_side(before, judge), read_side(after, judge))
    if as_json:
        deliver_json(answer, output)
    else:
        show(answer, verbose)
    return int(bool(answer.differences))

"""`gpudoctor passport compare`."""

from pathlib import Path
from typing import Annotated

import typer

from gpudoctor.cli.options import Json, JsonFile, Verbose, check_json_file, deliver_json
from gpudoctor.model.errors import BadInput
from gpudoctor.passport.compare.compare import compare_files
from gpudoctor.passport.compare.figures import DEFAULT_TOLERANCE
from gpudoctor.render.passport.compare import show
from gpudoctor.render.text import tell


def compare(
    context: typer.Context,
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="FILE", readable=False, help="Passports, or folders of them."),
    ],
    tolerance: Annotated[
        str, typer.Option(metavar="PERCENT", help="How much slower a sound device may be.")
    ] = f"{DEFAULT_TOLERANCE:.0%}",
    expect_gpus: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Fail a node with fewer working GPUs.")
    ] = None,
    as_json: Json = False,
    output: JsonFile = None,
    verbose: Verbose = False,
) -> int:
    """Show how two passports differ, or the outliers among many.

    Example: gpudoctor passport compare before.toml after.toml
    """
    _refuse_earlier_options(context)
    check_json_file(as_json, output, {str(path): path for path in paths})
    comparison = compare_files(paths, _share(tolerance), expect_gpus)
    for file in comparison.unreadable:
        tell(f"left out: {file.reason}")
    if as_json:
        deliver_json(comparison, output)
    else:
        show(comparison, verbose)
    return int(comparison.fails)


def _refuse_earlier_options(context: typer.Context) -> None:
    passport = context.parent
    assert passport
    for option in passport.command.params:
        if passport.params.get(str(option.name)) not in (option.default, ()):
            raise BadInput(f"{option.opts[0]} is not for `compare`, whose options go after it")


def _share(percent: str) -> float:
    try:
        if 1 <= (number := float(percent.strip().removesuffix("%"))) < 100:
            return number / 100
    except ValueError:
        pass
    raise BadInput(f"--tolerance takes a percentage from 1 to 99, not {percent!r}")

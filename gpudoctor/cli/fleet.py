"""`gpudoctor doctor --from FOLDER`."""

from pathlib import Path

from gpudoctor.cli.output import deliver
from gpudoctor.doctor.fleet import Judge, judge_folder
from gpudoctor.model.codec import to_json
from gpudoctor.model.errors import BadInput
from gpudoctor.model.finding import Severity
from gpudoctor.render.doctor import fleet as render
from gpudoctor.render.text import tell


def run(
    folder: Path, judge: Judge, form: str, output: str | None, fail_on: Severity, verbose: bool
) -> int:
    """A node whose file cannot be read may be the sick one, so that is never a success."""
    if form not in ("text", "json", "line"):
        raise BadInput(f"--format {form} is for one machine; a folder takes text, json or line")
    fleet = judge_folder(folder, judge, fail_on)
    if form == "text":
        render.show(fleet, verbose)
    else:
        deliver(to_json(fleet) if form == "json" else render.lines(fleet), form, output)
        for file in fleet.unreadable:
            tell(f"not examined: {file.reason}")
    return 1 if any(node.fails for node in fleet.nodes) else 2 if fleet.unreadable else 0

"""Run a command, and end each kind of failure in its own way."""

import io
import sys

from gpudoctor.cli.app import invoke
from gpudoctor.cli.guesses import as_meant
from gpudoctor.discovery.probing import Probing
from gpudoctor.isolation import limits
from gpudoctor.model.codec import to_json
from gpudoctor.model.errors import Error
from gpudoctor.model.failure import Cause, Failure
from gpudoctor.render.text import tell


def run(arguments: list[str], probing: Probing, as_json: bool) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = _reported(arguments, probing, as_json)
    if status == 1 and limits.refusals:  # 1 would say that the GPU is at fault
        tell(f"{limits.described()} may be the cause, so this answer is not sure; raise the limit")
        status = 2
    sys.stdout.flush()  # a closed pipe shows here, where `streams.guarded` still sees it
    return status


def _reported(arguments: list[str], probing: Probing, as_json: bool) -> int:
    try:
        return invoke(as_meant(arguments), probing)
    except Error as error:
        tell(str(error))
        if as_json:
            print(to_json(Failure(error=Cause(kind=error.kind, message=str(error)))))
        return error.exit_status

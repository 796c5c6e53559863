"""What `gpudoctor select` does. It runs before every job, so it imports only what it needs."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Unpack

from gpudoctor.cli.options import deliver_json
from gpudoctor.cli.streams import never_failing_stderr
from gpudoctor.discovery.probing import DEFAULT_TIMEOUT, Probing
from gpudoctor.model.errors import BadInput
from gpudoctor.model.selection import Selection
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.programs.table import program_to_pin
from gpudoctor.render.select import shells
from gpudoctor.render.select.answer import answer, verdict
from gpudoctor.render.text import tell
from gpudoctor.selection import live
from gpudoctor.selection.launch import become
from gpudoctor.selection.request import SelectOptions, parse_request
from gpudoctor.watching.shell import starting_environment

DEFAULT_SHELL = "powershell" if sys.platform == "win32" else "sh"
CAN_CLAIM = sys.platform == "linux"


def run(
    probing: Probing,
    *,
    command: Sequence[str] | None = None,
    explain: bool = False,
    verify: bool = False,
    env: bool = False,
    shell: str | None = None,
    json: bool = False,
    output: str | None = None,
    replay: Snapshot | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    **options: Unpack[SelectOptions],
) -> int:
    shell = shells.parse_shell(shell) if shell is not None else DEFAULT_SHELL if env else None
    if json + bool(shell) + bool(command) > 1:
        raise BadInput("give only one of --json, --env and -- COMMAND")
    if replay and (shell or command or verify):
        raise BadInput("--from describes another machine, so it cannot steer a program on this one")
    if command and options.get("program") is None:
        options["program"] = program_to_pin(command)
    request = parse_request(options)
    with probing:
        snapshot = replay or live.current_snapshot(probing, timeout)
        if request.requirements.exclusive:
            probing.close()  # or GL's context would make the card look held
        selection = live.select(
            probing.host,
            snapshot,
            request,
            timeout,
            verify,
            claim=bool(command),
            tell=_tell_in_passing,
            idle=probing.idle_children(),
        )
    with never_failing_stderr() if shell or command else nullcontext():
        if selection and request.requirements.exclusive and not (command and CAN_CLAIM):
            tell("the card is not claimed: only `select -- COMMAND` on Linux claims one")
        quiet_stdout = bool(shell or command)
        _report(selection, snapshot, explain, json, quiet_stdout)
        if json:
            deliver_json(selection, output)
        if selection and not (json or quiet_stdout):
            _print_answer(selection, snapshot, request.context_tokens)
        if explain and not json:
            from gpudoctor.render.select import candidates

            candidates.explain(selection, snapshot, stderr=quiet_stdout)
    if not selection:
        return 1
    if command:
        become(list(command), selection.apply(starting_environment()))
    if shell:
        _print_script(selection, shell)
    return 0


def _print_answer(selection: Selection, snapshot: Snapshot, context_tokens: int | None) -> None:
    print(answer(selection, snapshot))
    if [pin.program for pin in selection.pins] == ["ollama"]:
        from gpudoctor.render.select.model_fit import for_ollama

        print(for_ollama(selection.env, context_tokens, snapshot.platform))


def _tell_in_passing(message: str) -> None:
    with never_failing_stderr():
        tell(message)


def _report(
    selection: Selection, snapshot: Snapshot, explain: bool, json: bool, quiet_stdout: bool
) -> None:
    for warning in selection.warnings:
        tell(warning)
    if not selection:
        tell(selection.failure or "")
    elif quiet_stdout:
        tell(verdict(selection, snapshot))
    if selection.model and not json:
        from gpudoctor.render.select import model_fit

        if selection and quiet_stdout and not explain:
            tell(model_fit.headline(selection.model))
        else:
            print(model_fit.report(selection.model), file=sys.stderr if quiet_stdout else None)


def _print_script(selection: Selection, shell: str) -> None:
    # As bytes: a name must reach the program as the driver spelled it, whatever the console is.
    sys.stdout.buffer.write(shells.script(selection.env, shell).encode())
    unset = [name for name, value in selection.env.items() if value is None]
    if unset and shell == "dotenv":
        tell(f"dotenv cannot unset {', '.join(unset)}; the choice holds only without that")

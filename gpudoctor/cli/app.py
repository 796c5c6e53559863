"""The commands, as typer reads them."""

import importlib
import os
import shlex
from itertools import pairwise
from typing import Annotated, Any

import typer

from gpudoctor import __version__
from gpudoctor.cli import completion
from gpudoctor.cli.completion import COMPLETE_VARIABLE
from gpudoctor.cli.flags import Usage, check_flags
from gpudoctor.cli.guesses import unknown_command, with_help
from gpudoctor.cli.help import Command, Group
from gpudoctor.discovery.probing import Probing

# Each is a function of that name in the file of that name.
COMMANDS = ("doctor", "devices", "caps", "passport", "select", "stress", "diff")
NESTED = {"passport": "compare"}


class _TakesCommand(Group):
    """A group for which a user's command follows `--`, where typer expects one of its own."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        valued = {f for p in self.params if not getattr(p, "is_flag", False) for f in p.opts}
        words = (word for before, word in pairwise(["", *args[:end]]) if before not in valued)
        if end == len(args) or any(word in self.commands for word in words):
            return super().parse_args(ctx, args)
        ctx.meta["command"] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in self.commands and not ctx.resilient_parsing:
            own = ", ".join(self.commands)
            raise Usage(f"unexpected argument {cmd_name!r}; use {own}, or a command goes after --")
        return super().get_command(ctx, cmd_name)


def build(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        name="gpudoctor",
        cls=Group,
        subcommand_metavar="COMMAND ...",
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(root)
    for name in names:
        if name in NESTED:
            words = f"[-- COMMAND | {NESTED[name]} ...]"
            group = typer.Typer(cls=_TakesCommand, rich_markup_mode=None, subcommand_metavar=words)
            group.callback(invoke_without_command=True)(_function(name))
            group.command(cls=Command)(_function(NESTED[name]))
            app.add_typer(group, name=name)
        else:
            app.command(cls=Command)(_function(name))
    return app


def _function(name: str) -> Any:
    return getattr(importlib.import_module(f"gpudoctor.cli.{name}"), name)


def root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
    install_completion: Annotated[
        bool, typer.Option("--install-completion", help="Set up Tab completion for this shell.")
    ] = False,
    show_completion: Annotated[
        bool, typer.Option("--show-completion", help="Print its script, to install it yourself.")
    ] = False,
) -> None:
    """Find why a GPU does not work, measure it, and run programs on the best one.

    Start with `gpudoctor doctor`, which tests this machine and says what to fix.
    `gpudoctor help COMMAND` explains a command.

    Example: gpudoctor doctor -- python train.py
    """
    if install_completion or show_completion:
        print(completion.install() if install_completion else completion.script(completion.shell()))
        raise typer.Exit
    if version or not context.invoked_subcommand:
        print(f"gpudoctor {__version__}" if version else context.get_help())
        raise typer.Exit


def invoke(arguments: list[str], probing: Probing) -> int:
    if os.environ.get(COMPLETE_VARIABLE):
        completion.enable()
    elif arguments and arguments[0] not in COMMANDS and not arguments[0].startswith("-"):
        raise Usage(unknown_command(arguments, COMMANDS))
    elif arguments[:1] == ["--"] or arguments == ["--json"]:
        raise Usage(f"name a command first, as in `gpudoctor doctor {shlex.join(arguments)}`")
    # Only the command that runs is imported.
    named = tuple(name for name in arguments[:1] if name in COMMANDS)
    app = build(named if named or arguments == ["--version"] else COMMANDS)
    command = typer.main.get_command(app)
    check_flags(command, arguments)
    try:
        return int(command(arguments, "gpudoctor", obj=probing, standalone_mode=False) or 0)
    except typer.TyperException as error:
        raise Usage(with_help(error.format_message(), arguments, COMMANDS)) from None

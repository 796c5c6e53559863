"""What --help shows. typer's own page names Python's types, and its boxes crowd 80 columns."""

import inspect
import re
from typing import Any

from typer.core import TyperCommand, TyperGroup

from gpudoctor.cli.values import convert_only_where_needed

# A flag goes in the first group that names it: its command's own, and then those of every command.
GROUPS = {
    "doctor": {
        "Your program": "command --pid --log --for --python --rerun --rerun-all --keep",
        "What to test": "--device --expect-gpus --window --passive",
        "Checks": "--only --skip --fail-on --list-checks",
        "Sharing a report": "--save --from --capture --include-output",
    },
    "select": {
        "Your program": "command --for --model --context --workload",
        "What the device must have": "--min-memory --min-free --min-compute-units --require "
        "--profile --max-temperature --max-power --reserve",
        "Which devices": "--backend --vendor --type --device --count --gpu --allow-cpu "
        "--allow-software",
        "On a shared server": "--exclusive --wait",
        "Output": "--explain --verify --env --shell",
    },
    "passport": {
        "What to measure": "--refresh --quick --tune --device --backend --for --allow-software",
        "Ranking": "--workload --model-size --metric --runs",
        "The stored figures": "--show --check --clear --passport",
    },
    "caps": {
        "Which devices": "device --backend --allow-software",
        "Requirements": "--require --profile",
        "Output": "--brief --all --experimental",
    },
    "stress": {
        "The test": "--duration --memory",
        "Which devices": "--device --backend --allow-software",
    },
}
OUTPUT = "--watch --interval --query --format --output --json --verbose"


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        convert_only_where_needed(self, ctx)
        return super().parse_args(ctx, args)

    def get_help(self, ctx: Any) -> str:
        return _page(self, ctx)


class Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        convert_only_where_needed(self, ctx)
        return super().parse_args(ctx, args)

    def get_help(self, ctx: Any) -> str:
        return _page(self, ctx)


def _page(command: Any, context: Any) -> str:
    from gpudoctor.render.help import page

    commands = getattr(command, "commands", {})
    own = GROUPS.get(context.info_name, {})
    flags = {"Arguments": "", **own, "Output": f"{own.get('Output', '')} {OUTPUT}"}
    rest = "Other options" if context.parent else "Options"
    rows: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Commands", *flags, rest)}
    for name in commands:
        rows["Commands"].append((name, inspect.cleandoc(commands[name].help).partition("\n")[0]))
    usage = [context.command_path, "[OPTIONS]", *([command.subcommand_metavar] if commands else [])]
    for param in command.get_params(context):
        is_option = param.opts[0].startswith("-")
        titles = (title for title, names in flags.items() if {*param.opts} & {*names.split()})
        typed = _flag(param) if is_option else param.metavar or param.name.upper()
        title = next(titles, rest if is_option else "Arguments")
        rows[title].append((typed, _meaning(param, context)))
        if not is_option:
            typed += "..." if param.nargs < 0 else ""
            usage.append(typed if param.required else f"[{typed}]")
    filled = {title: group for title, group in rows.items() if group}
    return page(" ".join(usage), inspect.cleandoc(command.help), filled)


def _flag(option: Any) -> str:
    flags = ", ".join(sorted(option.opts, key=len))
    return flags if option.is_flag else f"{flags} {option.metavar or 'NAME'}"


def _meaning(param: Any, context: Any) -> str:
    parts = [param.help or ""]
    typers_own, _ = param.get_help_record(context) or ("", "")
    if choices := re.search(r"<(\w+\|.*)>", typers_own):
        parts.append(f"One of {choices[1].replace('|', ', ')}.")
    if param.default and not callable(param.default):
        default = f"{param.default:g}" if isinstance(param.default, float) else param.default
        parts.append(f"The default is {default}.")
    return " ".join(parts)

"""A pin as a script for each shell. A value stays text, whatever it holds."""

import re
import shlex
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from gpudoctor.model.errors import Error
from gpudoctor.model.names import parse_name
from gpudoctor.model.quoting import powershell_quote
from gpudoctor.model.selection import Environment


class Shell(NamedTuple):
    assign: str
    unset: str
    quote: Callable[[str], str]


def _fish(value: str) -> str:
    return "'" + re.sub(r"(['\\])", r"\\\1", value) + "'"


def _dotenv(value: str) -> str:
    """Quote a value only in ways on which dotenv readers and `source` agree."""
    if re.fullmatch(r"[\w.,:/-]+", value, re.ASCII):
        return value
    if not re.search(r"['\\]|\$\{", value):
        return f"'{value}'"
    if not re.search(r'["\\$`]', value):
        return f'"{value}"'
    raise Error(f"dotenv has no safe way to write {value!r}; use --shell sh or --json")


SHELLS = {
    "sh": Shell("export {}={}", "unset {}", shlex.quote),
    # fish's `eval (...)` joins the lines with spaces.
    "fish": Shell("set -gx {} {};", "set -eg {};", _fish),
    "powershell": Shell(
        "$env:{} = {};", "$env:{} = $null;", partial(powershell_quote, in_ascii=True)
    ),
    "dotenv": Shell("{}={}", "# unset {}", _dotenv),
}
ALIASES = {"bash": "sh", "zsh": "sh", "dash": "sh", "ksh": "sh", "pwsh": "powershell"}


def parse_shell(text: str) -> str:
    """Read a shell's name or path, since people write `--shell "$SHELL"`."""
    known = {name: name for name in SHELLS} | ALIASES
    return parse_name(text.rpartition("/")[2], known, "shell", SHELLS)


def script(env: Environment, shell: str) -> str:
    assign, unset, quote = SHELLS[shell]
    return "".join(
        (unset.format(name) if value is None else assign.format(name, quote(value))) + "\n"
        for name, value in env.items()
    )

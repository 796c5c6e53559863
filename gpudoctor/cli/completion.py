"""Tab: its scripts, and the values that it offers.

Each table is imported only when its words are asked for.
"""

import os
import re
from collections.abc import Iterable
from glob import escape, glob
from typing import Any

import typer

from gpudoctor.model.errors import BadInput

COMPLETE_VARIABLE = "_GPUDOCTOR_COMPLETE"  # set by the shells' scripts, as typer names it
SHELLS = ("bash", "zsh", "fish", "powershell", "pwsh")
# From $fpath, zsh runs the file itself at the first Tab, and typer's script only defines things.
FIRST_TAB = '[[ $funcstack[1] != _gpudoctor ]] || _gpudoctor_completion "$@"'


def backends(incomplete: str) -> list[str]:
    from gpudoctor.model.backends import BACKENDS

    return _after_comma(incomplete, [*BACKENDS, "primary", "all"])


def capabilities(incomplete: str) -> list[str]:
    from gpudoctor.capabilities.requirements import CAPABILITY_NAMES

    return _after_comma(incomplete, ["f16", *CAPABILITY_NAMES])


def checks(incomplete: str) -> list[str]:
    from gpudoctor.doctor.catalogue import all_checks
    from gpudoctor.model.finding import LINKS

    return _after_comma(incomplete, [*sorted(check.id for check in all_checks()), *LINKS])


def counts() -> list[str]:
    return ["all"]


def formats() -> list[str]:
    from gpudoctor.render.doctor.formats import FORMATS

    return ["text", *FORMATS]


def profiles(incomplete: str) -> list[str]:
    from gpudoctor.capabilities.requirements import PROFILE_NAMES

    return _after_comma(incomplete, PROFILE_NAMES)


def programs() -> list[str]:
    from gpudoctor.programs.table import PROGRAMS

    return list(PROGRAMS)


def programs_and_places() -> list[str]:
    from gpudoctor.programs.places import PLACES

    return [*programs(), *PLACES]


def shells() -> list[str]:
    from gpudoctor.render.select import shells

    return list(shells.SHELLS)


def types(incomplete: str) -> list[str]:
    from gpudoctor.selection.request import TYPES

    return _after_comma(incomplete, TYPES)


def vendors(incomplete: str) -> list[str]:
    return _after_comma(incomplete, ["nvidia", "amd", "intel", "apple", "qualcomm", "arm"])


def commands(context: typer.Context, incomplete: str) -> list[str]:
    """Offer the programs on PATH for the first word. The shell offers files for the rest."""
    if context.params.get("command") or not incomplete:
        return []
    paths = (glob(escape(os.path.join(folder, incomplete)) + "*") for folder in os.get_exec_path())
    names = {
        os.path.basename(path) for found in paths for path in found if os.access(path, os.X_OK)
    }
    return sorted(name for name in names if re.fullmatch(r"[\w.+-]+", name))  # zsh evaluates them


def _after_comma(incomplete: str, words: Iterable[str]) -> list[str]:
    earlier, comma, _ = incomplete.rpartition(",")
    return [earlier + comma + word for word in words]


def shell() -> str:
    """Name the shell that started us."""
    from typer._completion_shared import _get_shell_name

    if (name := _get_shell_name()) is None or name not in SHELLS:
        found = f"this is {name}" if name else "no shell was found"
        raise BadInput(f"completion is for bash, zsh, fish and PowerShell, and {found}")
    return name


def script(name: str) -> str:
    from typer._completion_shared import get_completion_script

    text = get_completion_script(prog_name="gpudoctor", complete_var=COMPLETE_VARIABLE, shell=name)
    # typer would rebind PowerShell's Tab key, for every command.
    lines = [line for line in text.splitlines() if "PSReadLine" not in line]
    return "\n".join([*lines, FIRST_TAB] if name == "zsh" else lines)


def install() -> str:
    """Have typer add our script to the user's shell, and say where it went."""
    from typer._completion_shared import install

    name = shell()
    if name in ("powershell", "pwsh"):  # typer would make the execution policy Unrestricted
        raise BadInput("in PowerShell, run `gpudoctor --show-completion | Add-Content $PROFILE`")
    _, path = install(name, "gpudoctor", COMPLETE_VARIABLE)
    path.write_text(f"{script(name)}\n", "utf-8")
    return f"Completion for {name} is installed in {path}. It works in each new terminal."


def enable() -> None:
    """Let typer answer the shells, for `--flag=value` too, which it does not complete by itself."""
    # These are private to typer. Imported here, a release that moves them can break only Tab.
    from typer._click.shell_completion import (
        CompletionItem,
        add_completion_class,
        get_completion_class,
    )
    from typer._completion_classes import completion_init

    completion_init()
    for shell in ("bash", "zsh", "fish"):
        plain: Any = get_completion_class(shell)

        class Joining(plain):  # type: ignore[misc]
            def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem]:
                # bash makes a word of the =. The others replace the flag along with its value.
                items = super().get_completions([arg for arg in args if arg != "="], incomplete)
                joined = re.match(r"--[\w-]+=", incomplete)
                flag = joined[0] if joined else ""
                return [CompletionItem(flag + item.value, help=item.help) for item in items]

        add_completion_class(Joining, shell)

"""What people type before they have read the help: do it if it is sure, or else say what does."""

import shlex
from collections.abc import Sequence

ALIASES = {
    "list": ["devices"],
    "ls": ["devices"],
    "compare": ["passport", "compare"],
    "version": ["--version"],
    "-V": ["--version"],
}
# Other tools' words for our commands. These are only suggested, since some load the GPU.
SYNONYMS = {
    "doctor": "check diagnose fix test",
    "devices": "info status show gpus",
    "devices --watch": "watch top monitor",
    "caps": "features capabilities limits",
    "passport": "bench benchmark measure",
    "select -- COMMAND": "run exec",
    "stress": "burn",
    "doctor --format markdown": "report",
}
FILE_FLAGS = {".log": "--log", ".txt": "--log", ".out": "--log", ".json": "--from", ".md": "--from"}


def as_meant(arguments: list[str]) -> list[str]:
    """Spell out `help`, `list` and the like."""
    match arguments:
        case ["help", *words]:
            return [*as_meant(words), "--help"]
        case [_, "--version"]:
            return ["--version"]
        case [word, "help"] if not word.startswith("-"):
            return as_meant([word, "--help"])
        case [word, *rest] if word in ALIASES:
            return [*ALIASES[word], *rest]
    return arguments


def unknown_command(words: Sequence[str], commands: Sequence[str]) -> str:
    """Say that the first word is no command, and which one may be meant."""
    from difflib import get_close_matches

    word = words[0]
    meant = [line for line, synonyms in SYNONYMS.items() if word.lower() in synonyms.split()]
    meant += get_close_matches(word.lower(), commands, 1, 0.7)
    if _is_program(word) or word.startswith("python") or word.endswith(".py"):
        meant.insert(0, f"doctor {_question(words)}")
    if meant:
        return f"there is no command {word!r}; did you mean `gpudoctor {meant[0]}`?"
    return f"there is no command {word!r}; the commands are {', '.join(commands)}"


def stray_words(command: str, words: Sequence[str]) -> str:
    """Say where the words go that follow `doctor` or `select` with no flag and no `--`."""
    refusal = f"unexpected argument {words[0]!r}"
    meant = _question(words)
    if meant.startswith("-- "):
        return f"{refusal}; a command goes after --, as in `gpudoctor {command} {meant}`"
    if command == "doctor" and meant.startswith("--log") and words[0].endswith(".txt"):
        return f"{refusal}; did you mean `gpudoctor doctor {meant}`? A report goes after --from"
    if command == "doctor" or meant.startswith("--for"):
        return f"{refusal}; did you mean `gpudoctor {command} {meant}`?"
    return f"{refusal}; a command goes after --"


def with_help(message: str, words: Sequence[str], commands: Sequence[str]) -> str:
    """Add where to look, to those of typer's refusals that do not say what would do."""
    is_bare = message.startswith(("Missing argument", "Got unexpected extra"))
    if is_bare and words and words[0] in commands:
        command = "passport compare" if "compare" in words[1:2] else words[0]
        return f"{message.rstrip('.')}; `gpudoctor help {command}` shows what it takes"
    return message


def _question(words: Sequence[str]) -> str:
    first, *rest = words
    suffix = "".join(first.rpartition(".")[1:])
    flag = "--for" if _is_program(first) else "--pid" if first.isdecimal() else None
    flag = flag or FILE_FLAGS.get(suffix)
    if flag and not rest:
        return shlex.join([flag, first])
    return shlex.join(["--", *(["python"] if suffix == ".py" else []), *words])


def _is_program(word: str) -> bool:
    from gpudoctor.programs.places import PLACES
    from gpudoctor.programs.table import PROGRAMS

    aliases = (alias for program in PROGRAMS.values() for alias in program.aliases)
    return word.lower() in (*PROGRAMS, *PLACES, *aliases)

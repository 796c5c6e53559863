"""Look a line up in data/messages. docs/contributing-messages.md describes a row.

The kernel's and the APIs' rows are read apart from the programs' hundreds, each when first used.
"""

import re
from collections.abc import Callable
from functools import cache
from string import Template
from typing import Literal

from msgspec.structs import replace

from gpudoctor.data import load_table, load_tables
from gpudoctor.model.backends import Backend
from gpudoctor.model.transcript import Heard, Transcript
from gpudoctor.model.value import Value

Origin = Literal["kernel", "api", "program", "phrase"]
# docs/kernel-log.md describes all but the last, which is for the APIs' statuses.
Topic = Literal[
    "lost", "hardware", "fabric", "switch", "bus", "hang", "program", "start-failed",
    "start-reason", "setup", "remark", "recovered", "restart", "version", "module-rejected",
    "device-occupied",
]  # fmt: skip
Recovery = Literal["reset", "reboot"]
Kind = Literal["cause", "consequence", "fallback", "noise", "bug"]

PLACEHOLDER = re.compile(r"\{(?P<name>[a-z][^{}|]*)(?:\|(?P<otherwise>[^{}]*))?\}")
# One item of a pattern, with the quantifier that follows it.
ITEM = re.compile(
    r"(?P<item>\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|.)(?P<repeat>(?:[*+?]|\{\d*,?\d*\})*)", re.DOTALL
)


class Advice(Value, frozen=True, kw_only=True):
    """What a message means and what to do. The texts may hold a {fact}."""

    meaning: str
    detail: str = ""
    fix: str = ""
    commands: tuple[str, ...] = ()
    env: dict[str, str] = {}
    unset: tuple[str, ...] = ()
    install: str | None = None  # a key of packages.toml
    pip: tuple[str, ...] = ()  # requirements for the user's Python
    rebuild: str | None = None  # the framework that needs a build that fits this machine


class Cause(Advice, frozen=True, kw_only=True):
    when: dict[str, str | bool]


class Message(Advice, frozen=True, kw_only=True):
    id: str
    origin: Origin = "program"
    topic: Topic | None = None
    kind: Kind = "cause"
    breadth: Literal[0, 1, 2] = 0  # one message, a family, or a catch-all
    pattern: str
    example: str = ""
    variables: tuple[str, ...] = ()
    backend: Backend | None = None  # the API that it says did not start
    follows: tuple[str, ...] = ()  # the rows that are its cause, if they were printed too
    recovery: Recovery | None = None  # what a card needs after this line of the kernel's
    causes: tuple[Cause, ...] = ()
    source: str

    @property
    def is_vague(self) -> bool:
        """Whether it says that something failed, and leaves the reason to another line."""
        return self.kind == "consequence" or self.breadth == 2


class Catalogue(Value, frozen=True, kw_only=True):
    messages: tuple[Message, ...]
    words: dict[str, str] = {}  # parts of patterns, which its rows name as $word

    def rows(self) -> tuple[Message, ...]:
        if not self.words:
            return self.messages
        words = {name: f"(?:{pattern})" for name, pattern in self.words.items()}
        return tuple(
            replace(row, pattern=Template(row.pattern).safe_substitute(words))
            for row in self.messages
        )


@cache
def known_messages() -> tuple[Message, ...]:
    """List every row, the specific ones first."""
    rows = (row for table in load_tables("messages", Catalogue) for row in table.rows())
    return tuple(sorted(rows, key=lambda row: row.breadth))


def by_id(id: str) -> Message | None:
    """Find a row. A snapshot of another release may name one that this release lacks."""
    return next((message for message in known_messages() if message.id == id), None)


def look_up(line: str) -> Message | None:
    """Find the most specific row that knows this line of a program's output."""
    lowered = line.lower()
    rows = (message for needle, message in _index() if needle in lowered)
    return next((message for message in rows if _compiled(message.pattern).search(line)), None)


def look_up_phrase(line: str) -> Message | None:
    """Read an error that no program's row knows by its words, such as "Vulkan is not available"."""
    rows = (message for message in known_messages() if message.origin == "phrase")
    return next((message for message in rows if _compiled(message.pattern).search(line)), None)


def needles() -> tuple[str, ...]:
    """List lower-case texts, one of which is in every line that `look_up` knows."""
    return tuple(dict.fromkeys(needle for needle, _ in _index()))


def groups_of(message: Message, line: str) -> dict[str, str]:
    """Give the named groups of a row in this line. One that took no part is empty."""
    match = _compiled(message.pattern).search(line)
    return match.groupdict("") if match else {}


def fill(text: str, value_of: Callable[[str], str | None]) -> str:
    """Put in each {name}, or for one that has no value, the words of {name|these words}."""

    def value(found: re.Match[str]) -> str:
        otherwise = "(unknown)" if found["otherwise"] is None else found["otherwise"]
        return value_of(found["name"]) or otherwise

    return PLACEHOLDER.sub(value, text)


def variables_of(transcript: Transcript) -> tuple[str, ...]:
    """List the variables that the known lines concern, those of the first cause first."""
    return tuple(dict.fromkeys(name for heard in transcript.heard for name in _variables(heard)))


@cache
def kernel_rows() -> tuple[Message, ...]:
    return load_table("messages/kernel", Catalogue).messages


def kernel_patterns() -> dict[str, list[str]]:
    """List the patterns to hand to a probe, which reads no table itself."""
    return {
        "patterns": [row.pattern for row in kernel_rows() if row.topic],
        "noise": [row.pattern for row in kernel_rows() if not row.topic],
    }


def search(topic: Topic, text: str) -> re.Match[str] | None:
    """Find a message on this topic in the text. The match has the groups that its row names."""
    for message in _of_drivers():
        if message.topic == topic and (match := re.search(message.pattern, text)):
            return match
    return None


def is_transient(error: str | None) -> bool:
    """Tell whether an API failed only because the device was full or taken."""
    return bool(error and search("device-occupied", error))


def needles_of(pattern: str) -> list[str]:
    """Give the longest plain text of each of a pattern's alternatives, outside any group."""
    alternatives, depth = [[""]], 0
    for item, repeat in ITEM.findall(pattern):
        depth += (item == "(") - (item == ")")
        escaped = item[0] == "\\" and not item[1].isalnum()
        plain = escaped or (len(item) == 1 and item not in "().^$|")
        if item == "|" and not depth:
            alternatives.append([""])
        elif plain and not depth and not repeat:
            alternatives[-1][-1] += item[-1]
        else:
            alternatives[-1].append("")
    return [max(runs, key=len).lower() for runs in alternatives]


def _variables(heard: Heard) -> list[str]:
    if not (message := by_id(heard.message)):
        return []
    groups = groups_of(message, heard.line)
    return [name for text in message.variables if (name := fill(text, groups.get)).isidentifier()]


@cache
def _of_drivers() -> tuple[Message, ...]:
    return load_table("messages/drivers", Catalogue).messages


@cache
def _index() -> list[tuple[str, Message]]:
    rows = (message for message in known_messages() if message.origin == "program")
    return [(needle, message) for message in rows for needle in needles_of(message.pattern)]


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """Compile a pattern for good, since there are more rows than `re` keeps."""
    return re.compile(pattern)

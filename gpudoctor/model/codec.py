"""Values to and from JSON and TOML."""

import functools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from gpudoctor.model import pasted
from gpudoctor.model.errors import BadInput
from gpudoctor.model.pasted import TOML_END, TOML_START
from gpudoctor.model.value import SCHEMA, Value

LIMIT_BYTES = 16 << 20
# By the kind that a file has, and the kind that was wanted.
WHAT_INSTEAD = {
    ("snapshot", "passport"): ", which `gpudoctor diff` compares",
    ("passport", "snapshot"): ", which `gpudoctor passport compare` compares",
    ("diagnosis", "snapshot"): ", from `doctor --json`; a snapshot comes from `doctor --save FILE`",
}
STDIN = 0
SAVED_BY = {"snapshot": "`gpudoctor doctor --save FILE`", "passport": "--output or --json"}

V = TypeVar("V", bound=Value)


class NothingSaved(BadInput):
    """The file is some other text."""


class NoSnapshot(BadInput):
    """The file is a report without its snapshot. Its words can still be compared."""

    def __init__(self, name: str, report: str) -> None:
        super().__init__(
            f"{name} is a report without its snapshot; unfold that before you copy it, "
            f"or ask for the file from {SAVED_BY['snapshot']}"
        )
        self.report = report


def to_json(value: object) -> str:
    """ASCII, so that it survives any console, and no driver's text becomes an escape there."""
    return json.dumps(msgspec.to_builtins(value), indent=2)


def to_toml(value: Value | dict[str, Any]) -> str:
    import tomli_w

    return f"{TOML_START}\n{tomli_w.dumps(_for_toml(msgspec.to_builtins(value)))}\n{TOML_END}\n"


def read(path: Path, kind: type[V]) -> V:
    """Read the JSON or TOML document in a file, or on standard input if `path` is `-`."""
    return convert(_parse(path, kind.__name__.lower(), pasted.parse), kind, path)


def read_document(path: Path, what: str, as_pasted: bool = False) -> dict[str, Any]:
    """Read a regular file's document with every key in it, known to this release or not."""
    require_regular(path)
    return _parse(path, what, lambda text: _parse_once(text, as_pasted))


@functools.lru_cache(maxsize=1)
def _parse_once(text: str, as_pasted: bool) -> Any:
    """A command reads its passport several times, and TOML is slow. Callers change nothing."""
    return pasted.parse(text) if as_pasted else pasted.parse_toml(text)


def convert(document: dict[str, Any], kind: type[V], path: Path) -> V:
    try:
        return msgspec.convert(document, kind)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise BadInput(f"{name_of(path)} is damaged: {error}") from None


def require_regular(path: Path) -> None:
    """Refuse a FIFO or a device, where the user did not name it: reading may wait for ever."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise BadInput(f"{path} is not a regular file")


def name_of(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def _parse(path: Path, what: str, parse: Callable[[str], Any]) -> dict[str, Any]:
    piped, name = str(path) == "-", name_of(path)
    try:
        with open(STDIN if piped else os.path.expanduser(path), "rb", closefd=not piped) as file:
            data = file.read(LIMIT_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {name}: {error.strerror}") from None
    if len(data) > LIMIT_BYTES:
        raise BadInput(f"{name} is over {LIMIT_BYTES >> 20} MB, more than any {what}")
    if not data.strip():
        raise BadInput(f"{name} is empty")
    try:
        document = parse(_decoded(data))
        schema = document.get("schema") if isinstance(document, dict) else None
        if type(schema) is not int or schema < 1:
            raise BadInput(f"{name} is not a gpudoctor {what}: it has no schema number")
        if schema > SCHEMA:
            raise BadInput(f"{name} is from a newer gpudoctor (format {schema}, not {SCHEMA})")
        if document.keys() == {"schema", "error"}:
            raise BadInput(f"{name} is not a {what}: the command that wrote it failed")
        if document.get("kind", what) != what:
            hint = WHAT_INSTEAD.get((str(document["kind"]), what), "")
            raise BadInput(f"{name} is not a {what}: its kind is {document['kind']!r}{hint}")
        return dict(document)
    except pasted.NoDocument as error:
        if isinstance(error, pasted.BareReport) and what == "snapshot":
            raise NoSnapshot(name, report=error.args[0]) from None
        raise NothingSaved(f"{name} holds no {what} saved by {SAVED_BY[what]}") from None
    except pasted.Refused as error:
        raise BadInput(f"{name} {error}") from None
    except json.JSONDecodeError as error:
        cut = "" if error.doc.count("{") <= error.doc.count("}") else ", perhaps cut short"
        raise BadInput(f"{name} is damaged{cut}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{name} is damaged: {error}") from None


def _decoded(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))  # PowerShell saves UTF-16
    except UnicodeDecodeError:
        if b"gpudoctor: " not in data:
            raise
        return data.decode("cp1252", "replace")  # a report's JSON is ASCII, whatever is around it


def _for_toml(value: Any) -> Any:
    """TOML has no null, but a missing key reads back as None; nor a path's bytes if not UTF-8."""
    if isinstance(value, dict):
        return {_for_toml(key): _for_toml(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_for_toml(item) for item in value]
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value

"""Find the one JSON or TOML document in a paste: in a Markdown fence, or among other text."""

import json
import math
import re
import tomllib
from contextlib import suppress
from typing import Any

from gpudoctor.model import mangling

# TOML that is cut at the end of a line is still TOML, so ours says where it ends.
TOML_START, TOML_END = "# Written by gpudoctor. Its last line marks the end.", "# The end."
TOML_SCHEMA = re.compile(r"^[ \t]*+schema[ \t]*+=[ \t]*+\d", re.MULTILINE)
TOML_KEY = re.compile(r"^[ \t]*+[a-z_]++[ \t]*+=", re.MULTILINE)
TOML_STOP = re.compile(rf"^[ \t]*+(?:```|~~~|{re.escape(TOML_END)})", re.MULTILINE)
JSON_OBJECT = re.compile(r'\{\s*+"')
REPORT_TITLE = re.compile(r"gpudoctor: (?:no fault found|\d+ (?:error|warning|problem))")
SEVERAL = "holds {} documents; put the one that is meant in a file of its own"

# tomllib's time and memory grow with the square of a key's parts. Ours have six at most.
MOST_KEY_PARTS = 16
KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
LONG_KEY = re.compile(rf"[\n\[{{,](?:{KEY_PART}\.){{{MOST_KEY_PARTS}}}")
MOST_TOML_ITEMS = 500_000  # tomllib reads these in seconds
MOST_FALSE_STARTS = 100  # each JSON error counts the lines before it


class Refused(ValueError):
    """The text is not read, for a reason that follows the file's name in a sentence."""


class NoDocument(ValueError):
    """The text holds nothing that looks like a document of ours."""


class BareReport(NoDocument):
    """The text, which is this error's argument, is a report that carries no snapshot."""


def parse(text: str) -> Any:
    """Parse the text's one document. Two are refused, since either may be the one meant."""
    with suppress(json.JSONDecodeError):
        whole = _DECODER.decode(text)
        if (isinstance(whole, dict) and "schema" in whole) or "gpudoctor" not in text:
            return whole
    if mangling.START in (report := mangling.as_written(text)):
        return _report(report)
    text = mangling.unquoted(text)
    tables = len(TOML_SCHEMA.findall(text))
    objects = _json_documents(text)
    if (count := tables + len(objects)) > 1:
        raise Refused(SEVERAL.format(count))
    if objects:
        return objects[0]
    if tables or TOML_START in text:
        return _toml_document(text)
    if text.lstrip().startswith("{"):
        return _DECODER.decode(text)  # for its error
    raise BareReport(report) if REPORT_TITLE.search(report) else NoDocument


def _report(text: str) -> Any:
    """Read the snapshot of a report. A reply may quote it, in part too, and that is no other."""
    if text.count(mangling.START) > MOST_FALSE_STARTS:
        raise Refused(SEVERAL.format(f"over {MOST_FALSE_STARTS}"))
    documents, errors = [], []
    for candidate in mangling.snapshots_in(text):
        try:
            documents.append(_DECODER.raw_decode(candidate)[0])
        except json.JSONDecodeError as error:
            errors.append(error)
    for damaged in errors:
        if not documents or str(documents[0].get("date")) not in damaged.doc:
            raise damaged
    saved = text.count('"kind": "snapshot"')
    if saved or any(document != documents[0] for document in documents):
        raise Refused(SEVERAL.format(saved + len(documents)))
    return documents[0]


def parse_toml(text: str) -> Any:
    """Parse a text that is all TOML, unless it is cut short or would take long."""
    if LONG_KEY.search(f"\n{text}"):
        raise Refused(f"has a key of over {MOST_KEY_PARTS} dotted parts, more than any of ours")
    if sum(map(text.count, "\n,.[")) > MOST_TOML_ITEMS:
        raise Refused(f"has over {MOST_TOML_ITEMS:,} lines and values, more than any passport")
    if TOML_START in text and TOML_END not in text:
        raise ValueError(f"it is cut short, before its last line, {TOML_END!r}")
    return tomllib.loads(text)


def _toml_document(text: str) -> Any:
    with suppress(tomllib.TOMLDecodeError):
        return parse_toml(text)
    first = TOML_KEY.search(text)
    start = text.find(TOML_START) if TOML_START in text or not first else first.start()
    stop = TOML_STOP.search(text, start)
    body = text[start : stop.end() if stop and TOML_END in stop[0] else stop and stop.start()]
    return parse_toml("\n" * text.count("\n", 0, start) + body)  # so that errors name the line


def _json_documents(text: str) -> list[Any]:
    """List the objects that have a schema. One that has it and is damaged raises its error."""
    documents, position, false_starts = [], 0, 0
    while false_starts < MOST_FALSE_STARTS and (start := JSON_OBJECT.search(text, position)):
        try:
            found, position = _DECODER.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            if '"schema"' in text[start.start() : error.pos]:
                raise
            position, false_starts = max(error.pos, start.end()), false_starts + 1
        else:
            if "schema" in found:
                documents.append(found)
    return documents


def _integer(text: str) -> int:
    if len(text) > 20:
        raise ValueError(f"{text[:20]}... is larger than any driver's number")
    return int(text)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


_DECODER = json.JSONDecoder(parse_int=_integer, parse_float=_finite, parse_constant=_finite)

"""`--json --output` of the commands that have no other format."""

import json

import pytest

from tests.support.replaying import SAMPLE, in_process

PASSPORT = SAMPLE.with_name("passport-1.toml")
COMMANDS = [
    ("caps", "--from", SAMPLE),
    ("select", "--from", SAMPLE),
    ("select", "--min-memory", "9T", "--from", SAMPLE),
    ("diff", SAMPLE, SAMPLE),
    ("passport", "compare", PASSPORT),
]


@pytest.fixture(params=COMMANDS, ids=lambda words: words[0])
def words(request, tmp_path):
    """The command, whose last word is a copy of its input."""
    *first, last = request.param
    copy = tmp_path / last.name
    copy.write_bytes(last.read_bytes())
    return [*first, *([last] if last == PASSPORT else []), copy]


def test_the_file_has_what_would_be_printed(words, tmp_path):
    printed = in_process(*words, "--json")
    written = in_process(*words, "--json", "--output", tmp_path / "out")
    assert (written.status, written.stdout) == (printed.status, "") and printed.status < 2
    assert json.loads((tmp_path / "out").read_text()) == printed.json


def test_an_input_is_never_replaced(words):
    before = words[-1].read_bytes()
    assert in_process(*words, "--json", "--output", words[-1]).status == 2
    assert words[-1].read_bytes() == before


def test_it_needs_json(words, tmp_path):
    assert "goes with --json" in in_process(*words, "--output", tmp_path / "out").stderr

"""Every row of the catalogue of messages is well formed, and its example finds it."""

import re
from collections import Counter

import pytest

from gpudoctor.doctor.fixes.system_packages import PACKAGES
from gpudoctor.doctor.queries.frameworks.wheels import TABLE
from gpudoctor.doctor.queries.programs.message_facts import OF_MACHINE, OF_TEXT
from gpudoctor.messages import catalogue
from gpudoctor.messages.conditions import BOUND, holds
from gpudoctor.model.transcript import Heard, Transcript

SIFTED = [row for row in catalogue.known_messages() if row.origin == "program"]
PHRASES = [row for row in catalogue.known_messages() if row.origin == "phrase"]
ROWS = SIFTED + PHRASES


def advice_of(row):
    return (row, *row.causes)


def facts_named_by(row):
    texts = list(row.variables)
    for advice in advice_of(row):
        texts += [advice.meaning, advice.detail, advice.fix, *advice.commands, *advice.unset]
        texts += [*advice.env, *advice.env.values()]
    for cause in row.causes:
        texts += map(str, cause.when.values())
        yield from cause.when
    yield from (found["name"] for found in catalogue.PLACEHOLDER.finditer(" ".join(texts)))


def test_each_example_finds_its_own_row():
    found = {row.id: (other := catalogue.look_up(row.example)) and other.id for row in SIFTED}
    found |= {row.id: catalogue.look_up_phrase(row.example).id for row in PHRASES}
    assert {id: other for id, other in found.items() if id != other} == {}


def test_ids_are_unique():
    counts = Counter(row.id for row in catalogue.known_messages())
    assert [id for id, count in counts.items() if count > 1] == []


def test_every_row_has_a_source():
    assert [row.id for row in catalogue.known_messages() if not row.source.strip()] == []


def test_each_alternative_has_plain_text_to_sift_by():
    assert [row.id for row in SIFTED if min(map(len, catalogue.needles_of(row.pattern))) < 4] == []


def test_a_meaning_is_a_clause_and_a_cause_has_a_fix():
    for row in ROWS:
        for advice in advice_of(row):
            assert not advice.meaning.endswith("."), row.id
            assert advice.fix or row.fix or row.kind in ("noise", "consequence"), row.id


def test_rows_name_only_facts_that_exist():
    for row in ROWS:
        groups = re.compile(row.pattern).groupindex
        for fact in facts_named_by(row):
            name, _, argument = fact.partition(":")
            assert name in {"line", "percent", *groups, *OF_TEXT, *OF_MACHINE}, (row.id, fact)
            assert name != "heard" or catalogue.by_id(argument), (row.id, fact)
            assert name != "percent" or argument in groups, (row.id, fact)


def test_a_row_follows_only_rows_that_exist():
    assert [id for row in ROWS for id in row.follows if not catalogue.by_id(id)] == []


def test_every_condition_can_be_read():
    conditions = [text for row in ROWS for cause in row.causes for text in cause.when.values()]
    for text in (text for text in conditions if isinstance(text, str)):
        if BOUND.match(text):
            assert re.fullmatch(r"(([<>]=?|==)([\d.]+|\{.+?\}),?)+", text)
        else:
            re.compile(text)


def test_fixes_name_only_packages_and_frameworks_that_exist():
    for row in ROWS:
        for advice in advice_of(row):
            assert advice.install in (None, *PACKAGES), row.id
            assert advice.rebuild in (None, *TABLE.frameworks), row.id


@pytest.mark.parametrize(
    ("pattern", "needles"),
    [
        (r"(?i)CUDA error: (?P<name>a very long group)", ["cuda error: "]),
        (r"one (a|b) longer|lib\.so\b", [" longer", "lib.so"]),
        (r"colou?rs? of[|(]x", ["colo"]),
        (r"ab{2,3}cdef\d+xyz", ["cdef"]),
        (r"\(text\) (x(y|z))?", ["(text) "]),
    ],
)
def test_a_needle_is_text_that_every_match_has(pattern, needles):
    assert catalogue.needles_of(pattern) == needles


@pytest.mark.parametrize(
    ("condition", "value", "expected"),
    [
        (True, "docker", True),
        (False, "", True),
        (False, None, False),
        ("!win32", None, False),
        ("!win32", "linux", True),
        ("lin", "linux", False),
        (">=2.4,<2.4.1", "2.4.0+cu121", True),
        (">=2.4,<2.4.1", "2.4.1", False),
        ("<2.10", "2.9.1", True),
        ("==2.4", "2.4.1", True),
        (">2.4", "2.4.1", False),
        ("<2", "nightly", False),
        ("<{known}", "12.8", True),
        ("<{unknown}", "12.8", False),
        ("!{unknown}", "12.8", False),
        ("{known}", "13x0", False),
    ],
)
def test_a_condition(condition, value, expected):
    assert holds(condition, value, {"known": "13.0"}.get) is expected


def test_a_row_of_another_release_is_passed_over():
    transcript = Transcript(heard=(Heard(message="not-in-this-release", line="x"),))
    assert catalogue.variables_of(transcript) == ()

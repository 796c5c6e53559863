"""Reading the command line: help, bad usage, and values that need no conversion."""

import functools
import re
from unittest import mock

import pytest
import typer.main
from hypothesis import given, settings
from hypothesis import strategies as st

from gpudoctor.cli import app, help
from gpudoctor.cli.app import COMMANDS, build
from tests import machines
from tests.support.replaying import in_process

WORDS = st.sampled_from(["llm", "a=b", "a b", "", "7", "json", "-1"])


def read(name, words):
    """The values that a command's function is given, or the refusal."""
    given = {}

    def recorder(name, real=app._function):
        return functools.wraps(real(name))(lambda **values: given.update(values))

    with mock.patch.object(app, "_function", recorder):
        ending = in_process(name, *words)
    given.pop("context" if name != "select" else "invocation", None)
    assert given or ending.status == 2
    return given, ending.stderr


@settings(max_examples=20)
@given(st.sampled_from(COMMANDS), st.data())
def test_values_are_those_that_typer_would_convert(name, data):
    options = typer.main.get_command(build((name,))).commands[name].params
    chosen = data.draw(st.lists(st.sampled_from(options), max_size=4))
    words = [
        option.opts[0] if getattr(option, "is_flag", False) else prefix + data.draw(WORDS)
        for option in chosen
        for prefix in [f"{option.opts[0]}=" if option.opts[0].startswith("-") else "a"]
    ]
    with mock.patch.object(help, "convert_only_where_needed"):
        expected = read(name, words)
    assert read(name, words) == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--backend vulcan", "did you mean vulkan"),
        ("--min-fre 8G", "--min-free"),
        ("--min-free 8 GiB", "unexpected argument 'GiB'"),
        ("--", "no command follows"),
        ("--env -- true", "only one of"),
        ("--from FILE --env", "another machine"),
        ("--from FILE --verify", "another machine"),
        ("--from FILE -- true", "another machine"),
    ],
)
def test_bad_usage_of_select_is_status_2(tmp_path, words, message):
    words = words.replace("FILE", str(machines.save("arc", tmp_path))).split()
    done = in_process("select", *words)
    assert (done.status, done.stdout, message in done.stderr) == (2, "", True), done.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--show --refresh", "only one of"),
        ("--clear --output copy.toml", "--show --output"),
        ("--model-size 0", "above zero"),
        ("--model-size big", "big"),
        ("--backend vulcan", "vulkan"),
        ("--workload games", "llm"),
        ("--metric fps", "needs a command"),
        ("--runs 0", "--runs"),
    ],
)
def test_bad_usage_of_passport_is_named(flags, words):
    ending = in_process("passport", *flags.split(), "--json")
    assert ending.status == 2 and words in ending.json["error"]["message"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--", "no command follows"),
        ("--show -- job", "--show does not go with"),
        ("--workload LLM -- job", "a name of your own"),
        ("--metric ( -- job", "not a regular expression"),
        ("--for torhc -- job", "did you mean torch"),
        ("python job.py", "a command goes after --"),
    ],
)
def test_bad_usage_of_a_race_is_named(words, message):
    done = in_process("passport", *words.split())
    assert (done.status, message in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("name", ["", *COMMANDS, "passport compare"])
def test_each_help_has_an_example(name):
    ending = in_process(*name.split(), "--help")
    assert ending.status == 0
    assert re.search(rf"Examples?:\s+gpudoctor {name}", ending.stdout), ending.stdout
    assert max(map(len, ending.stdout.splitlines())) <= 80

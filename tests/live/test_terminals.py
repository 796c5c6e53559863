"""Every command on consoles that are narrow, colourless or not UTF-8. The GPU is invented."""

import contextlib
import os
import pty
import re
import subprocess
import termios

import pytest

from tests.support.command import COMMAND, Cli, software_only
from tests.support.doubles.vulkan import only, vulkan_driver
from tests.support.lean import InlineCli, loaders, small_machine
from tests.support.tiers import thorough

NAME = "Tëst™ GPU 9000 with Max-Q Design"
REPORTS = [
    "devices --from machine.json",
    "caps --from machine.json",
    "doctor --from machine.json",
    "passport --show",
    "select --explain",
]
ESCAPE = re.compile(r"\x1b\[[\d;?]*[a-zA-Z]")
COLOUR = re.compile(r"\x1b\[(\d+;)*([349]\d|10\d)(;\d+)*m")
PLAIN = {"NO_COLOR": None, "FORCE_COLOR": None, "COLUMNS": None, "TERM": "xterm-256color"}
# Left alone, Python takes the C locale for UTF-8.
ASCII = {"LANG": "C", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONIOENCODING": None}


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    """The command, in a folder that holds this machine's snapshot."""
    folder = tmp_path_factory.mktemp("machine")
    env = software_only(folder) | only(vulkan_driver(folder, NAME)) | loaders("vulkan") | PLAIN
    InlineCli(env)("doctor", "--save", folder / "machine.json")
    with contextlib.chdir(folder):
        yield Cli(env | small_machine(folder))


@pytest.fixture(scope="module", autouse=True)
def measuring(cli):
    """What the terminal was sent while the passport that the other tests show was measured."""
    return on_terminal(cli, "passport --quick --backend vulkan", 40, ASCII)


def on_terminal(cli, line, columns, env=None):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([*COMMAND, *line.split()], env=cli.environment(env), **streams) as run:
        os.close(theirs)
        sent = b""
        with contextlib.suppress(OSError):  # how Linux says that the other end is closed
            while chunk := os.read(ours, 65536):
                sent += chunk
    os.close(ours)
    assert run.returncode == 0, sent.decode(errors="replace")
    return sent.decode()


def test_the_progress_bar_needs_no_unicode_and_gives_the_cursor_back(measuring):
    assert measuring.isascii()
    assert re.search(r"\d%", measuring)
    assert measuring.rindex("\x1b[?25h") > measuring.rindex("\x1b[?25l")


@pytest.mark.parametrize("line", REPORTS)
def test_forty_columns_and_no_colour(cli, line):
    sent = on_terminal(cli, line, 40, {"NO_COLOR": "1", "PYTHONUTF8": "1"})
    assert not COLOUR.search(sent)
    shown = ESCAPE.sub("", sent)
    assert "Tëst™" in shown
    assert "…" not in shown, "something was cut off"
    # The terminal may fold a sentence or a path, which can then still be copied, but not a table.
    assert [row for row in shown.splitlines() if len(row) > 40 and "  " in row.strip()] == []


def test_a_terminal_otherwise_gets_colour(cli):
    assert COLOUR.search(on_terminal(cli, REPORTS[0], 80))


@pytest.mark.parametrize("line", [REPORTS[0], *map(thorough, REPORTS[1:])])
def test_an_ascii_pipe_gets_plain_text(cli, line):
    assert_plain(cli(*line.split(), env=ASCII).stdout)


@pytest.mark.parametrize("line", REPORTS[1:])
def test_every_report_can_be_written_in_ascii(cli, line):
    assert_plain(InlineCli(cli.env)(*line.split(), env={"PYTHONIOENCODING": "ascii"}).stdout)


def assert_plain(shown):
    assert shown.isascii() and "\x1b" not in shown
    # Only the driver's own characters need spelling out.
    assert set(re.findall(r"\\(?:x..|u....)", shown)) == {r"\xeb", r"\u2122"}


@pytest.mark.parametrize(
    "env", [ASCII, thorough({"LANG": "C", "LC_ALL": None})], ids=["ASCII", "LANG=C"]
)
def test_a_name_reaches_documents_and_programs_whole(cli, env):
    assert NAME in {device["name"] for device in cli.json("devices", env=env)["devices"]}
    said = cli("select", "--for", "wgpu", "--", "printenv", "WGPU_ADAPTER_NAME", env=env).stdout
    assert said == f"{NAME}\n"


@thorough
def test_doctor_says_what_it_is_doing_on_a_terminal_only_and_erases_it(cli):
    progress, report = (
        on_terminal(cli, "doctor --passive", 40).replace("\r\n", "\n").rsplit("\r", 1)
    )
    assert "Asking the drivers..." in progress and "..." not in report
    assert not progress.rpartition("\r")[2].strip()
    assert max(map(len, progress.split("\r"))) < 40
    assert cli("doctor", "--passive").stderr == ""

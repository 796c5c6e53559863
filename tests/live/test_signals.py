"""Ctrl-C and SIGTERM, arriving where Python does not simply pass an exception up."""

import signal
import subprocess
import sys

import pytest

# Each happens in any import: dataclasses, cached properties and the import lock's callback.
MOMENTS = {
    "plain code": "send()",
    "generated code": "exec('send()')",
    "a class being made": "type('C', (), {'a': type('D', (), {'__set_name__': send})()})",
    "a finaliser": "type('C', (), {'__del__': send})()",
}
PROGRAM = """
import signal, time
from gpudoctor.cli import dispatch, main

def send(*_):
    signal.raise_signal({number})

def run(*_, **__):
    try:
        {moment}
        for _ in range({naps}):
            time.sleep(0.01)
        print("went on")
        return 0
    finally:
        print("cleaned up")

dispatch.run = run
main()
"""


def interrupt(cli, folder, number, moment, naps=1000, **options):
    (folder / "program.py").write_text(PROGRAM.format(number=int(number), moment=moment, naps=naps))
    done = subprocess.run(
        [sys.executable, "-m", "program"],
        cwd=folder,
        env=cli.environment(),
        capture_output=True,
        text=True,
        check=False,
        **options,
    )
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
@pytest.mark.parametrize("moment", MOMENTS)
def test_a_signal_ends_the_command_cleanly_at_any_moment(cli, tmp_path, moment, number, status):
    assert interrupt(cli, tmp_path, number, MOMENTS[moment]) == (status, "cleaned up\n", "")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_the_caller_ignores_stays_ignored(cli, tmp_path, number):
    ending = interrupt(
        cli, tmp_path, number, "send()", 1, preexec_fn=lambda: signal.signal(number, signal.SIG_IGN)
    )
    assert ending == (0, "went on\ncleaned up\n", "")


def test_a_terminal_that_closes_ends_the_command_cleanly(cli, tmp_path):
    def as_in_a_terminal():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    ending = interrupt(cli, tmp_path, signal.SIGHUP, "send()", preexec_fn=as_in_a_terminal)
    assert ending == (129, "cleaned up\n", "")

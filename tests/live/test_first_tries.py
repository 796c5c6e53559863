"""What someone types before they have read the manual."""

import shlex
import subprocess

import pytest

from tests import machines
from tests.support.command import COMMAND


@pytest.mark.thorough
@pytest.mark.parametrize("command", ["caps", "select"])
def test_a_comparison_that_the_shell_took_for_a_file_is_refused(tmp_path, command):
    words = shlex.join([*COMMAND, command, "--from", str(machines.save("h100", tmp_path))])
    line = f"{words} --require warp-size>=64"
    done = subprocess.run(line, shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and "'warp-size>=64'" in done.stderr

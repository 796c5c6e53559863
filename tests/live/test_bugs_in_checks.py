"""A check or a proposer that raises costs a user only that check, and fails any test."""

import json
import subprocess
import sys

import pytest

from gpudoctor.doctor import catalogue
from gpudoctor.doctor.collect.proposals import proposed
from gpudoctor.doctor.judge import judge
from gpudoctor.model.experiment import Change
from tests import machines
from tests.support.command import REPOSITORY

STUB = REPOSITORY / "tests/diagnoses/h100-stub.json"
SCRIPT = """
from gpudoctor.cli import main
from gpudoctor.doctor import catalogue
from gpudoctor.doctor.checks.drivers import routes
routes.faulty = catalogue.check("faulty", "hardware", "")(lambda snapshot: [1 / 0])
main()
"""
CHANGE = Change(kind="unset", backend="cuda", env={"CUDA_CACHE_PATH": None})


def doctor_with_a_faulty_check(env):
    command = [sys.executable, "-c", SCRIPT, "doctor", "--json", "--from", STUB]
    return subprocess.run(command, env=env, capture_output=True, text=True)


def test_a_user_gets_the_rest_of_the_diagnosis(cli):
    done = doctor_with_a_faulty_check(cli.environment({"PYTHONWARNINGS": None}))
    ids = {finding["id"] for finding in json.loads(done.stdout)["findings"]}
    assert ids >= {"check-failed", "cuda-stub-library"}
    assert "Traceback" not in done.stderr


def test_a_command_that_a_test_starts_ends_in_a_traceback(cli):
    done = doctor_with_a_faulty_check(cli.environment())
    assert not done.stdout
    assert "Traceback" in done.stderr
    assert "faulty raised ZeroDivisionError" in done.stderr


def test_a_check_that_raises_in_this_process_fails_the_test():
    faulty = catalogue.check("faulty", "hardware", "")(lambda snapshot: [1 / 0])
    with pytest.raises(RuntimeWarning, match="faulty raised ZeroDivisionError"):
        judge(machines.load("h100"), [faulty])


def test_a_proposer_that_raises_fails_the_test_and_costs_a_user_no_other(monkeypatch):
    def faulty(snapshot):
        yield 1 / 0

    proposers = [catalogue.proposer(faulty), catalogue.proposer(lambda snapshot: [CHANGE])]
    monkeypatch.setattr(catalogue, "all_proposers", lambda: proposers)
    snapshot = machines.load("h100")
    with pytest.raises(RuntimeWarning, match="faulty raised ZeroDivisionError"):
        proposed(snapshot)
    with pytest.warns(RuntimeWarning):
        assert CHANGE in proposed(snapshot)

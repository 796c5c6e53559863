"""A device that would not open to be measured gets no trial, unless a trial opens it otherwise."""

import pytest
from msgspec.structs import replace

from gpudoctor.isolation.runner import Result
from gpudoctor.model.passport import PassportOptions
from gpudoctor.passport.measure import RunSettings, _measurement
from tests import machines

H100 = machines.load("h100")


@pytest.mark.parametrize(("backend", "passed"), [("cuda", False), ("hip", None)])
def test_a_round_trip_may_pass_where_the_engine_does_not_open(backend, passed):
    gpu, run = H100.gpus[0], RunSettings(None, H100, PassportOptions(), 20, {})
    result = Result("failed", None, "it would not open", {}, "", 0)
    failure = _measurement(run, gpu, replace(gpu.route("cuda"), backend=backend), result)
    assert (failure.failed, failure.passed_trial) == (True, passed)

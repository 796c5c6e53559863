"""Each list of names that mypy checks is the one that the code uses."""

import hashlib
from typing import get_args

import msgspec
import pytest

from gpudoctor.capabilities.profiles import Profile
from gpudoctor.capabilities.vocabulary import CAPABILITIES, LIMITS
from gpudoctor.compute.engines.base import KERNELS, KernelFile, Language
from gpudoctor.discovery.join import Field
from gpudoctor.model.capabilities import FactName
from gpudoctor.model.device import Sighting
from gpudoctor.model.metrics import MetricName
from gpudoctor.model.passport import METRICS, Measurement, Metric
from gpudoctor.model.snapshot import Stamps
from gpudoctor.passport.bench.answer import Figure, Measured
from gpudoctor.probes.system.stamps import KERNELS_VERSION
from gpudoctor.programs.table import PROGRAMS
from gpudoctor.selection.environment import DEFAULT_PROGRAMS
from gpudoctor.stress.memory import KERNELS as STRESS_KERNELS


def test_every_metric_has_a_label():
    assert set(get_args(MetricName)) == set(METRICS)


def test_every_capability_and_limit_is_in_the_vocabulary():
    assert set(get_args(FactName)) == {*CAPABILITIES, *LIMITS}


def test_a_change_to_a_kernel_is_a_decision_about_stored_figures():
    """If the change moves a figure, give that a new `method`, or all a new KERNELS_VERSION."""
    text = b"".join(file.read_bytes() for file in sorted(KERNELS.glob("*/*")))
    digest = hashlib.sha256(text).hexdigest()[:12]
    assert (KERNELS_VERSION, digest) == ("7d4306c6d7e4", "d35a5909ab3d")


def test_the_kernels_names_are_those_of_their_files():
    files = [*KERNELS.glob("*/*"), *STRESS_KERNELS.glob("*/*")]
    assert set(get_args(KernelFile)) == {file.stem for file in files}
    # HIP has only a prelude, before OpenCL's kernels.
    assert {*get_args(Language), "hip"} == {file.parent.name for file in files}


@pytest.mark.parametrize(
    ("names", "kind"),
    [
        (Figure.__annotations__, Metric),
        (Measured.__annotations__, Measurement),
        (get_args(Field), Sighting),
    ],
)
def test_names_that_stand_for_fields_are_fields(names, kind):
    assert set(names) <= set(kind.__struct_fields__)


def test_a_later_releases_names_are_still_read():
    saved = {
        "device": "cpu",
        "backend": "cpu",
        "date": "2026-01-01T00:00:00Z",
        "metrics": {"new_gflops": {"median": 1.0, "spread": 0.0}},
        "workgroup_sizes": {"new_kind": 64},
    }
    measurement = msgspec.convert(saved, Measurement)
    assert [*measurement.metrics, *measurement.workgroup_sizes] == ["new_gflops", "new_kind"]
    assert "new" in msgspec.convert({"machine": "m", "backends": {"new": {}}}, Stamps).backends


def test_a_profile_must_say_which_backends_it_is_for():
    with pytest.raises(msgspec.ValidationError, match="either `backends` or `extends`"):
        msgspec.convert({"summary": "", "source": "", "require": ["f16"]}, Profile)


def test_the_default_programs_are_programs():
    assert set(DEFAULT_PROGRAMS) <= set(PROGRAMS)

"""The table of published builds, and the rules of binary compatibility."""

import re

import pytest

from gpudoctor.doctor.queries.frameworks import wheels
from gpudoctor.doctor.queries.versions import release
from gpudoctor.programs.table import FRAMEWORKS, PROGRAMS


@pytest.mark.parametrize(
    ("gpu", "target", "runs"),
    [
        ("sm_89", "sm_86", True),
        ("sm_80", "sm_86", False),
        ("sm_90", "sm_86", False),
        ("sm_103", "sm_100", True),
        ("sm_120", "sm_100", False),
        ("sm_120", "compute_90", True),
        ("sm_86", "compute_90", False),
        ("sm_90", "sm_90a", True),
        ("sm_103", "sm_100a", False),
        ("sm_100", "compute_90a", False),
        ("sm_103", "compute_100f", True),
        ("sm_120", "compute_100f", False),
    ],
)
def test_which_code_runs_where(gpu, target, runs):
    assert wheels.lacks_code(gpu, [target], 13) is not runs


@pytest.mark.parametrize(
    ("gpu", "targets", "cuda"),
    [(None, ["sm_90"], 13), ("sm_87", ["sm_90"], 12), ("sm_61", [], 14), ("sm_61", ["sm_90z"], 13)],
)
def test_what_is_unknown_is_not_wrong(gpu, targets, cuda):
    assert not wheels.lacks_code(gpu, targets, cuda)


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("2.11.0+cu130", (2, 11, 0)),
        ("2.6.0a0+df5bbc09d1.nv24.12", (2, 6, 0)),
        ("580.178.04", (580, 178, 4)),
        ("3.13.1+", (3, 13, 1)),
        ("unknown", ()),
        pytest.param("9" * 5000, (), id="too-long"),
        (None, ()),
    ],
)
def test_any_text_has_a_release_or_none(text, numbers):
    assert release(text) == numbers


def test_a_range_includes_its_last_releases_patches():
    inside = [
        v
        for v in ("2.8.9", "2.9.0", "2.14.1+cpu", "2.15.0", None)
        if wheels.within(v, "2.9", "2.14")
    ]
    assert inside == ["2.9.0", "2.14.1+cpu"]


def test_every_framework_with_builds_to_choose_from_has_its_wheels():
    assert set(wheels.TABLE.frameworks) == set(FRAMEWORKS) - {"wgpu-py"}


@pytest.mark.parametrize("name", wheels.TABLE.frameworks)
def test_the_table_agrees_with_itself(name):
    for wheel in wheels.TABLE.frameworks[name].builds:
        assert wheel.api in PROGRAMS[name].backends
        assert release(wheel.releases[0]) <= release(wheel.releases[1])
        assert (wheel.cuda in wheels.CUDA) == (wheel.api == "cuda")
        named = re.search(r"cu(?:da)?(1\d)", f"{wheel.package} {wheel.index}")
        assert not named or int(named[1]) == wheel.cuda
        for target in sum(wheel.targets.values(), ()):
            assert not wheels.lacks_code(target, [], wheel.cuda)

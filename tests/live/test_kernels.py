"""The kernels on Mesa and PoCL: right ones pass their checks, and lazy ones do not."""

import shutil

import pytest

from gpudoctor.compute.trial import try_routes
from gpudoctor.discovery.discover import discover
from gpudoctor.probes.host import Host
from tests.support.command import REPOSITORY, by
from tests.support.lazy_kernels import assert_all_are_caught, spoil
from tests.support.lean import BUFFER_BYTES, InlineCli, economical, loaders, small_machine
from tests.support.tiers import thorough


@pytest.mark.parametrize(("backend", "language"), [("vulkan", "wgsl"), thorough("opencl", "cl")])
def test_a_kernel_that_skips_work_fails_its_check(cli, tmp_path, backend, language):
    assert_all_are_caught(
        InlineCli(cli.env | loaders(backend)), tmp_path, backend, language, size=BUFFER_BYTES
    )


def test_a_route_that_computes_wrongly_is_recorded_and_never_pinned(cli, vulkan_gpu, tmp_path):
    package = shutil.copytree(REPOSITORY / "gpudoctor", tmp_path / "copy" / "gpudoctor")
    spoil(package / "compute" / "kernels", "wgsl", "fma")
    (tmp_path / "elsewhere").mkdir()
    env = {**vulkan_gpu, **small_machine(tmp_path), "PYTHONPATH": package.parent}
    there = {"env": env, "cwd": tmp_path / "elsewhere"}

    passport = cli.json("passport", "--quick", **there)

    measured = by("backend", passport["measurements"])
    assert "f32 arithmetic computed a wrong result" in measured["vulkan"]["error"]
    assert measured["vulkan"]["metrics"] == {}
    assert measured["cpu"]["metrics"]
    assert passport["pin"] is None
    assert "a wrong result" in cli.json("select", status=1, **there)["failure"]


@pytest.mark.thorough
def test_every_software_route_computes(cli):
    host = Host("", cli.env | loaders("vulkan", "gl", "opencl"))
    with economical():
        snapshot = discover(host)
    routes = [pair for pair in snapshot.routes() if pair[1].usable(allow_software=True)]
    trials = try_routes(host, routes, timeout=120)
    assert {trial.backend: trial.message for trial in trials} == dict.fromkeys(
        ["vulkan", "gl", "opencl", "cpu"]
    )

"""`caps` on real drivers (lavapipe, llvmpipe and PoCL), against independent tools."""

import json
import sys

import pytest

from gpudoctor.capabilities import vocabulary
from tests.support import oracles
from tests.support.command import by, software_only
from tests.support.lean import InlineCli, loaders

WGPU = """
import json, wgpu
from wgpu.backends.wgpu_native import _mappings
adapter = next(a for a in wgpu.gpu.enumerate_adapters_sync() if a.info["backend_type"] == "Vulkan")
print(json.dumps({
    "features": sorted(adapter.features),
    "limits": adapter.limits,
    "names": [*wgpu.FeatureName, *_mappings.enum_str2int["NativeFeature"]],
}))
"""


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    return InlineCli(
        software_only(tmp_path_factory.mktemp("caps")) | loaders("vulkan", "gl", "opencl")
    )


@pytest.fixture(scope="module")
def routes(cli):
    found = cli.json("caps")["routes"]
    return by("backend", [route for route in found if route["type"] in ("software", "cpu")])


@pytest.fixture(scope="module")
def wgpu(cli):
    return json.loads(oracles.output_of(sys.executable, "-c", WGPU, env=cli.env))


def test_vulkan_agrees_with_vulkaninfo(cli, routes, tmp_path):
    said = oracles.vulkaninfo(tmp_path, cli.env)
    assert routes["vulkan"]["name"] == said["deviceName"]
    oracles.assert_agrees_with_vulkaninfo(routes["vulkan"], said)


def test_opencl_agrees_with_clinfo(cli, routes):
    [said] = oracles.clinfo(cli.env)
    assert routes["opencl"]["name"] == said["NAME"]
    oracles.assert_agrees_with_clinfo(routes["opencl"], said)


def test_a_capability_belongs_to_a_route_and_not_to_a_device(routes):
    assert routes["vulkan"]["device"] == routes["gl"]["device"]
    assert routes["vulkan"]["capabilities"]["subgroups"] is True
    assert routes["gl"]["capabilities"]["subgroups"] is False


def test_features_and_limits_are_wgpus_own(routes, wgpu):
    route = routes["vulkan"]
    assert sorted(route["features"]) == wgpu["features"]
    assert route["limits"].items() >= wgpu["limits"].items()
    assert set(route["advice"]["request_features"]) <= set(wgpu["features"])


def test_every_name_of_the_installed_wgpu_can_be_required(wgpu):
    known = {*vocabulary.WGPU_FEATURE.values(), *vocabulary.OTHER_WGPU_FEATURES, "subgroups"}
    assert set(wgpu["names"]) == known
    assert set(wgpu["limits"]) <= set(vocabulary.UNITS)

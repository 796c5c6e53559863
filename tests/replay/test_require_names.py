"""`--require` with a subgroup size, and with features that wgpu no longer lists."""

import pytest
from msgspec.structs import replace

from gpudoctor.capabilities.requirements import parse_requirements, unmet
from tests import machines
from tests.support.replaying import replay

H100 = machines.load("h100")
GPU = H100.gpus[0]
FORMER = "multi-draw-indirect,multisampling,unsized-binding-array,SPIRV_SHADER_PASSTHROUGH"


def lacks(text, backend="vulkan", **changes):
    return unmet(H100, GPU, replace(GPU.route(backend), **changes), parse_requirements(text))


def test_the_captured_h100_has_them_through_vulkan(tmp_path):
    flags = ("--require", f"{FORMER},warp-size=32", "--json")
    done = replay("select", *flags, snapshot=machines.save("h100", tmp_path))
    assert done.json["selected"]["backend"] == "vulkan"


def test_gl_lacks_all_but_multisampling():
    assert lacks(FORMER, "gl") == [
        "no multi-draw-indirect",
        "no unsized-binding-array",
        "no spirv-shader-passthrough",
    ]


@pytest.mark.parametrize(
    ("native", "words"), [({"multiDrawIndirect": False}, "no {}"), ({}, "{} is unknown")]
)
def test_the_driver_decides_where_wgpu_is_silent(native, words):
    name = "multi-draw-indirect"
    assert lacks(name, native=native, features=()) == [words.format(name)]
    assert lacks(name, native=native, features=(name,)) == []


def test_an_older_wgpus_name_meets_the_newer():
    assert lacks("immediates,push-constants", features=("push-constants",)) == []


@pytest.mark.parametrize(
    ("text", "sizes", "why"),
    [
        ("warp-size=32", (32, 32), None),
        ("subgroup-size>=32", (32, 64), None),
        ("subgroupSize=32", (32, 64), "subgroup-size is 32 to 64, needs = 32"),
        ("wavefront-size>=64", (32, 32), "subgroup-size is 32, needs >= 64"),
        ("warp-size<=32", (None, None), "subgroup-size is unknown"),
    ],
)
def test_every_size_that_the_driver_may_pick_must_do(text, sizes, why):
    found = lacks(text, subgroup_min_size=sizes[0], subgroup_max_size=sizes[1])
    assert found == ([why] if why else [])


def test_a_subgroup_size_alone_asks_that_it_is_known():
    assert lacks("warp-size") == []
    unknown = {"subgroup_min_size": None, "subgroup_max_size": None}
    assert lacks("warp-size", **unknown) == ["subgroup-size is unknown"]


@pytest.mark.parametrize("name", ["timestamp-query", "texture-compression-bc", "bindless_textures"])
def test_features_that_were_not_recorded_are_unknown(name):
    assert lacks(name) == []
    (why,) = lacks(name, features=(), native={}, extensions=())
    assert why.endswith("is unknown")

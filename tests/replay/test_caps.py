"""The `caps` command, on the devices of the sample snapshot."""

import copy
import re
import shlex
from itertools import pairwise

import pytest

from gpudoctor.capabilities.requirements import FLAGS, PROFILE_NAMES
from gpudoctor.capabilities.vocabulary import CAPABILITIES, LIMITS, SHORT_LIMITS
from tests import machines
from tests.support.command import REPOSITORY
from tests.support.replaying import replay, sample, saved

H100, PASCAL, TEST_GPU, LLVMPIPE, POCL, CPU = range(6)
IDS = [device["id"] for device in sample()["devices"]]


def caps(*arguments, **options):
    return replay("caps", *arguments, **options)


def meeting(*arguments, **options):
    ending = caps(*arguments, "--json", **options)
    found = [(IDS.index(r["device"]), r["backend"]) for r in ending.json["routes"] if r["meets"]]
    assert (ending.status, ending.json["met"]) == ((0, True) if found else (1, False))
    assert caps(*arguments, **options).status == ending.status
    return found


def route(*arguments, **options):
    return caps(*arguments, "--json", **options).json["routes"][0]


def cells(text, row):
    """Of every table that has the row."""
    lines = re.findall(rf"^{row}  +(.*)$", text, re.MULTILINE)
    return [cell for line in lines for cell in re.split("  +", line)]


@pytest.fixture
def edit(tmp_path):
    """Save the sample with one device's first route changed."""

    def change(place, *, drop=(), **keys):
        document = sample()
        first = document["devices"][place]["routes"][0]
        first["features"] = [name for name in first["features"] if name not in drop]
        first |= keys
        return saved(tmp_path, document)

    return change


@pytest.mark.parametrize("columns", [50, 80, 200])
def test_the_matrix_says_what_the_json_says(columns):
    routes, text = caps("--json").json["routes"], caps(columns=columns).stdout
    assert cells(text, "capability") == [one["backend"] for one in routes]
    for name in CAPABILITIES:
        words = [{True: "yes", False: "no", None: "?"}[r["capabilities"][name]] for r in routes]
        assert cells(text, name) == words


@pytest.mark.parametrize("flags", ["", "-v", "--all", "--profile webgpu-baseline -v"])
def test_it_fits_80_columns_and_cuts_nothing(flags):
    text = caps(*flags.split()).stdout
    assert max(map(len, text.splitlines())) <= 80
    assert "…" not in text


def test_a_limit_just_under_a_round_size_is_not_shown_as_that_size():
    assert cells(caps(TEST_GPU).stdout, "buffer-size") == ["~2 GiB"]
    assert meeting(TEST_GPU, "--require", "max-buffer-size>=2GiB") == []


def test_a_node_of_like_cards_is_shown_once(tmp_path):
    document = sample()
    first = document["devices"][H100]
    document["devices"] = [copy.deepcopy(first) | {"id": f"GPU-{n}"} for n in range(8)]
    document["devices"][7]["routes"][0]["native"]["MULTIPROCESSOR_COUNT"] = 114
    text = caps(snapshot=saved(tmp_path, document)).stdout
    assert re.search("^0-6 NVIDIA H100 .* 7 alike$", text, re.MULTILINE)
    assert cells(text, "compute-units") == ["132", "114"]


def test_every_known_answer_has_a_source():
    for one in caps("--json").json["routes"]:
        assert list(one["sources"]) == [*CAPABILITIES, *LIMITS]
        for name, fact in one["sources"].items():
            assert fact["value"] == (one["capabilities"] | one["limits"])[name]
            assert (fact["source"] is None) == (fact["value"] is None)
            assert fact["basis"]


def test_verbose_tells_a_rule_from_the_drivers_word():
    words = caps(H100, "-v").words
    assert "tensor_cores yes rule warp matrix functions, from sm_70" in words
    assert "compute-units 132 driver MULTIPROCESSOR_COUNT" in words
    assert caps("-v", "--all", "--json") == caps("--json")


def test_all_lists_every_native_feature_and_limit():
    one, words = route(TEST_GPU), caps(TEST_GPU, "--all").words.split()
    assert {*one["features"], *one["extensions"], *one["native"]} <= set(words)
    assert ("max-bind-groups", str(one["limits"]["max-bind-groups"])) in pairwise(words)
    assert "maxBoundDescriptorSets" not in caps(TEST_GPU).stdout


def test_brief_is_one_line_for_each_route():
    lines = caps("--brief", "--require", "bf16").stdout.splitlines()
    fields = [dict(word.split("=", 1) for word in shlex.split(line)) for line in lines]
    assert [one["backend"] for one in fields] == [
        r["backend"] for r in caps("--json").json["routes"]
    ]
    expected = {"name": "NVIDIA H100 80GB HBM3", "f16": "1", "subgroup": "1", "ray_query": "0"}
    assert fields[H100].items() >= (expected | {"compute_units": "132", "meets": "1"}).items()
    assert fields[PASCAL]["unmet"] == "no bfloat16"
    assert fields[TEST_GPU]["compute_units"] == "?"


def test_a_name_stays_text(tmp_path):
    document = sample()
    document["devices"][H100]["name"] = "[red]GPU\x1b[2J\n' f16=0"
    path = saved(tmp_path, document)
    assert "[red]GPU\\x1b[2J\\n" in caps(H100, snapshot=path).stdout
    [line] = caps(H100, "--brief", snapshot=path).stdout.splitlines()
    assert "f16=0" not in shlex.split(line)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("1", [PASCAL]),
        ("h100", [H100]),
        ("gtx1080", [PASCAL]),
        ("nvidia", [H100, PASCAL]),
        (IDS[PASCAL].upper(), [PASCAL]),
        ("GPU-a1", [PASCAL]),
        ("20:00.0", [PASCAL]),
        ("00000000:10:00.0", [H100]),
    ],
)
def test_a_device_as_people_name_it(typed, expected):
    assert [IDS.index(r["device"]) for r in caps(typed, "--json").json["routes"]] == expected


@pytest.mark.parametrize("typed", ["6", "80", "radeon", "", "30:00.0"])
def test_a_device_that_is_not_there(typed):
    ending = caps(typed)
    assert ending.status == 2
    assert "0: NVIDIA H100" in ending.stderr


@pytest.mark.parametrize("flags", ["", "--brief", "--require f16"])
def test_a_backend_that_reaches_nothing(flags):
    ending = caps("--backend", "metal", *flags.split())
    assert ending.status == 1
    assert "No device and backend match" in ending.stdout + ending.stderr
    assert "metal: not on Linux" in ending.stderr


def test_one_route_must_have_all_that_is_required():
    assert meeting("--require", "tensor_cores") == [(H100, "cuda")]
    assert meeting("--require", "pipeline_statistics") == [(TEST_GPU, "vulkan")]
    assert meeting("--require", "tensor_cores", "--require", "pipeline_statistics") == []


def test_it_lists_what_each_route_lacks():
    ending = caps("--require", "bf16,subgroups,memory>=16G")
    assert ending.words.count("The requirements are met by ") == 1
    assert "cuda no no bfloat16 memory-bytes is 8 GiB, needs >= 16 GiB" in ending.words


def test_software_counts_only_when_allowed():
    assert meeting(LLVMPIPE, "--require", "f16") == []
    assert "--allow-software counts it" in caps(LLVMPIPE, "--require", "f16").words
    assert meeting(LLVMPIPE, "--require", "f16", "--allow-software") == [(LLVMPIPE, "vulkan")]


def test_unknown_meets_nothing():
    for required in ("compute-units>=0", "compute-units<=9999"):
        assert route(TEST_GPU, "--require", required)["unmet"] == ["compute-units is unknown"]
    assert route(H100, "--require", "persistent")["unmet"] == ["persistent_kernels is unknown"]


def test_a_masked_route_has_capabilities_and_meets_nothing(edit):
    path = edit(H100, status="unavailable", reason={"kind": "masked", "message": "it is masked"})
    assert route(H100, snapshot=path)["capabilities"]["tensor_cores"] is True
    assert meeting("--require", "tensor_cores", snapshot=path) == []
    assert "unavailable: it is masked" in caps("--require", "tensor_cores", snapshot=path).words


def test_nothing_is_claimed_for_a_route_that_no_driver_lists(edit):
    path = edit(H100, status="unavailable", reason={"kind": "driver-not-found"}, native={})
    assert set(route(H100, snapshot=path)["capabilities"].values()) == {None}


def test_wgpus_features_and_the_apis_extensions_can_be_required():
    assert meeting("--require", "FLOAT32_FILTERABLE") == [(TEST_GPU, "vulkan")]
    assert meeting("--require", "vk_khr_16bit_storage") == [(TEST_GPU, "vulkan")]
    assert meeting("--require", "cl_khr_fp64", "--allow-software") == [(POCL, "opencl")]


def test_what_wgpu_withholds_is_not_offered(edit):
    path = edit(TEST_GPU, drop=["shader-f16"])
    assert cells(caps(TEST_GPU, snapshot=path).stdout, "float16") == ["no*"]
    assert meeting(TEST_GPU, "--require", "f16", snapshot=path) == []


def test_profiles():
    assert meeting("--profile", "cuda-sm80") == [(H100, "cuda")]
    assert meeting("--profile", "metal-apple-silicon") == []
    software = (LLVMPIPE, "--allow-software", "--profile")
    assert meeting(*software, "webgpu-baseline") == [(LLVMPIPE, "vulkan"), (LLVMPIPE, "gl")]
    assert meeting(*software, "WebGPU_Subgroups") == [(LLVMPIPE, "vulkan")]
    assert meeting("--profile", "cuda-sm80", "--require", "memory>80G") == []


def test_advice_names_only_what_is_available():
    routes = caps("--json").json["routes"]
    advice = {(IDS.index(one["device"]), one["backend"]): one["advice"] for one in routes}
    assert advice[H100, "cuda"] is None
    assert advice[TEST_GPU, "vulkan"]["standing"] == "portable"
    assert advice[LLVMPIPE, "vulkan"]["standing"] == "last-resort"
    timestamps = ["timestamp-query", "timestamp-query-inside-passes"]
    assert advice[LLVMPIPE, "gl"]["request_features"] == timestamps
    assert len(advice[TEST_GPU, "vulkan"]["request_features"]) == 7


@pytest.mark.parametrize(
    ("flags", "variable", "requested"),
    [
        ([], "", False),
        ([], "0", False),
        (["--experimental"], "0", True),
        *(([], value, True) for value in ("1", "true", "YES ")),
    ],
)
def test_cooperative_matrix_is_advised_only_on_demand(flags, variable, requested, tmp_path):
    document = sample() | {"environment": {"GPUDOCTOR_EXPERIMENTAL": variable}}
    document["devices"][TEST_GPU]["routes"][0]["features"].append("cooperative-matrix")
    path = saved(tmp_path, document)
    advice = route(TEST_GPU, *flags, snapshot=path)["advice"]
    assert ("cooperative-matrix" in advice["request_features"]) == requested
    assert ("With --experimental" in caps(TEST_GPU, *flags, snapshot=path).stdout) != requested


@pytest.mark.parametrize(
    "flags", ["--brief --all", "--profile sm80", "--require=", "--backend direct3d"]
)
def test_bad_usage(flags):
    ending = caps(*flags.split(), "--json")
    assert (ending.status, ending.json["error"]["kind"]) == (2, "bad-input")


def test_the_captured_h100(tmp_path):
    path = machines.save("h100", tmp_path)
    text = caps("h100", snapshot=path).stdout
    assert cells(text, "capability") == ["cuda", "vulkan", "opencl", "gl"]
    assert cells(text, "float16") == ["yes", "yes", "no", "no"]
    assert cells(text, "bfloat16") == ["yes", "no*", "no", "no"]
    assert cells(text, "compute-units") == ["132"] * 4
    assert cells(text, "subgroup-max-size") == ["32", "32", "32", "?"]
    for profile in ("cuda-sm80", "webgpu-subgroups"):
        assert caps("--profile", profile, snapshot=path).status == 0


def test_the_manual_has_every_name_and_no_other():
    manual = (REPOSITORY / "docs" / "caps.md").read_text()
    names = [*CAPABILITIES, *PROFILE_NAMES, *(n for n in LIMITS if not n.endswith(("-y", "-z")))]
    assert [name for name in names if f"`{name}`" not in manual] == []
    tables = manual[manual.index("## Capability names") : manual.index("## For logs")]
    assert set(re.findall(r"`([a-z][\w-]+)`", tables.replace("_", "-"))) <= {
        name.replace("_", "-") for name in (*FLAGS, *LIMITS, *SHORT_LIMITS)
    }


def test_lists_are_taken_as_select_takes_them():
    routes = caps("--backend", "cuda", "--backend", "gl", "--json").json["routes"]
    assert {route["backend"] for route in routes} == {"cuda", "gl"}
    apart = caps("--profile", "webgpu-baseline", "--profile", "webgpu-subgroups")
    assert caps("--profile", "webgpu-baseline,webgpu-subgroups") == apart


def test_a_backend_whose_probe_failed_is_named(tmp_path):
    document = sample()
    failed = {"kind": "probe-failed", "message": "crashed (SIGSEGV)"}
    document["backends"] = [{"backend": "hip", "status": "unavailable", "reason": failed}]
    assert "hip: crashed (SIGSEGV)" in caps(snapshot=saved(tmp_path, document)).stderr

"""`gpudoctor diff`, on the captured H100 and on edits of it."""

import json
from functools import cache

import pytest
from msgspec.structs import replace

from gpudoctor.model import codec
from gpudoctor.model.python import Python
from gpudoctor.reports.redaction import Identity, redact
from tests import diagnoses, machines
from tests.diagnoses.topics.fleets import with_health
from tests.replay.test_bug_reports import replied, report_of
from tests.support.replaying import SAMPLE, in_process
from tests.support.schemas import validate

ALICE = Identity(users=("alice",), host_name="lab-box", homes=("/home/alice",))


@cache
def healthy():
    return diagnoses.load("h100-healthy")


@cache
def listed():
    """As `devices --json` gives it, with its features."""
    return machines.load("h100")


@pytest.fixture
def diff(tmp_path):
    def run(before, after, *flags):
        files = [tmp_path / "before", tmp_path / "after"]
        for file, side in zip(files, (before, after), strict=True):
            file.write_text(side if isinstance(side, str) else codec.to_json(side))
        return in_process("diff", *files, *flags)

    return run


def found(ending):
    return [(one["name"], one["before"], one["after"]) for one in ending.json["differences"]]


def setting(snapshot, **variables):
    return replace(snapshot, environment=snapshot.environment | variables)


def with_gpu(snapshot, **fields):
    return replace(snapshot, devices=(replace(snapshot.gpus[0], **fields), *snapshot.devices[1:]))


def without_vulkan(snapshot):
    routes = tuple(route for route in snapshot.gpus[0].routes if route.backend != "vulkan")
    return with_gpu(snapshot, routes=routes)


@pytest.mark.parametrize("saved", [codec.to_json, report_of, lambda one: replied(report_of(one))])
def test_the_variable_that_broke_vulkan_is_named_before_all_else(diff, saved):
    others = {"AMD_LOG_LEVEL": "1", "LD_LIBRARY_PATH": "/opt/lib", "VK_LOADER_DEBUG": "all"}
    bad = setting(without_vulkan(healthy()), **others, VK_DRIVER_FILES="/gone.json")
    ending = diff(healthy(), saved(with_gpu(bad, driver="590.1")))
    assert ending.status == 1
    assert ending.words.startswith(
        "VK_DRIVER_FILES was unset, and is now /gone.json. That may explain the change in Vulkan."
    )
    assert "Vulkan, on GPU 0 (0000:00:06.0) works" in ending.words


@pytest.mark.parametrize(
    ("name", "first", "effect"),
    [
        ("h100-stubs-on-the-path", "LD_LIBRARY_PATH", "cuda-stub-library"),
        ("h100-compat", "LD_LIBRARY_PATH", "cuda-compat-shadows-driver"),
        ("h100-mask-7", "CUDA_VISIBLE_DEVICES", "mask-hides-every-gpu"),
        ("h100-no-vulkan-loader", "libvulkan.so.1", "vulkan"),
    ],
)
def test_each_fault_staged_on_the_h100_leads_with_its_cause(diff, name, first, effect):
    answer = diff(healthy(), diagnoses.load(name), "--json").json
    validate(answer, "differences")
    leader = answer["differences"][0]
    assert (leader["name"], effect in leader["may_explain"]) == (first, True)


def test_a_cards_new_fault_leads(diff):
    ending = diff(healthy(), setting(with_health(healthy(), ecc_uncorrected=3), MESA_DEBUG="1"))
    assert ending.words.startswith("GPU 0 (0000:00:06.0) has a fault: its memory has 3")


def test_a_cards_fault_explains_nothing_of_another_card(diff):
    gpu, *rest = healthy().devices
    other = replace(gpu, id="other", uuid=None, pci_address="0000:00:07.0")
    lost = replace(other, health=replace(other.health, lost=True))
    sick = with_health(healthy(), ecc_uncorrected=3)
    before = replace(healthy(), devices=(gpu, other, *rest))
    after = replace(sick, devices=(sick.devices[0], lost, *rest))
    faults = diff(before, after, "--json").json["differences"][:2]
    assert [one["may_explain"] for one in faults] == [["uncorrectable-ecc"], ["gpu-fell-off-bus"]]


def test_each_comparison_names_the_other_for_its_files():
    passport = SAMPLE.with_name("passport-1.toml")
    assert "`gpudoctor diff`" in in_process("compare", SAMPLE, passport).stderr
    assert "`gpudoctor passport compare`" in in_process("diff", passport, passport).stderr


def test_with_no_effect_a_new_driver_leads_and_is_told_once(diff):
    text = codec.to_json(setting(listed(), MESA_DEBUG="1")).replace("580.178.04", "590.1")
    assert found(diff(listed(), text, "--json")) == [
        ("Driver", "580.178.04", "590.1"),
        ("MESA_DEBUG", None, "1"),
    ]


def test_noise_is_no_difference(diff):
    later = with_health(
        healthy(), load_percent=99, temperature_celsius=71, link_generation=1, ecc_corrected=3
    )
    later = setting(with_gpu(later, memory_free_bytes=70 << 30), SLURM_JOB_ID="8")
    later = replace(later, date=None, probes=tuple(replace(p, seconds=9) for p in later.probes))
    text = codec.to_json(later).replace("bytes, time 1", "bytes, time 2")
    ending = diff(setting(healthy(), SLURM_JOB_ID="7"), text)
    assert (ending.status, ending.words[:32]) == (0, "No difference that could matter.")


def test_redaction_is_no_difference(diff):
    own = setting(
        listed(),
        CUDA_VISIBLE_DEVICES=listed().gpus[0].id,
        LD_LIBRARY_PATH="/home/alice/lib:/scratch/alice/cuda",
        RADV_DEBUG="a-secret-1234",
    )
    first, second = redact(own, ALICE), redact(own, ALICE)
    assert len({own.gpus[0].id, first.gpus[0].id, second.gpus[0].id}) == 3
    for before in (own, first):
        ending = diff(before, second, "--json")
        assert found(ending) == []
        assert ending.json["not_compared"] == ["the withheld value of RADV_DEBUG"]


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("VK_DRIVER_FILES", "/good.json", "withheld1"),
        ("RADV_DEBUG", "withheld-12ab", "withheld-34cd"),
        ("LD_LIBRARY_PATH", "/scratch/user/lib", "/scratch/old/lib"),
        ("LD_LIBRARY_PATH", "/a:/b", "/b:/a"),
        ("CUDA_VISIBLE_DEVICES", "0", ""),
    ],
)
def test_redaction_hides_no_real_difference(diff, name, before, after):
    ending = diff(
        setting(healthy(), **{name: before}), setting(healthy(), **{name: after}), "--json"
    )
    assert found(ending)[0] == (name, before, after)


def test_the_card_that_is_gone_is_known_by_its_address_among_like_ones(diff):
    card = healthy().gpus[0]
    cards = [
        replace(card, id=f"GPU-{n}{card.id[5:]}", pci_address=f"0000:{n}0:00.0") for n in range(3)
    ]
    before, after = (replace(healthy(), devices=tuple(own)) for own in (cards, cards[::2]))
    ending = diff(redact(before, ALICE), redact(after, ALICE))
    assert ending.words.startswith("GPU 1 (0000:10:00.0) is gone.")


def test_features_packages_and_limits_are_compared(diff):
    document = json.loads(codec.to_json(listed()))
    route = next(r for r in document["devices"][0]["routes"] if r["backend"] == "vulkan")
    route["features"].remove("shader-f16")
    route["limits"]["max-bind-groups"] = 4
    changes = found(diff(listed(), json.dumps(document), "--json"))
    assert {("shader-f16", "yes", None), ("max-bind-groups", "8", "4")} <= set(changes)
    machine = diagnoses.load("wheel-cuda-newer-than-driver")
    package, text = machine.facts(Python).packages[0], codec.to_json(machine)
    changes = found(diff(text, text.replace(package.version, "9.9"), "--json"))
    assert (package.name, package.version, "9.9") in changes


def test_what_one_side_does_not_record_is_no_difference(diff):
    lean = replace(listed(), stamps=None, version="0.1.0")
    ending = diff(lean, replace(setting(listed(), NCCL_DEBUG="info"), version="9.0"), "--json")
    assert (found(ending), ending.json["not_compared"]) == ([], ["NCCL_DEBUG"])


def test_a_report_with_no_snapshot_is_compared_by_its_words(diff):
    words = report_of(healthy()).partition("<details><summary>Snapshot")[0]
    assert found(diff(words, healthy(), "--json")) == []
    bad = setting(without_vulkan(healthy()), VK_DRIVER_FILES="/gone.json")
    ending = diff(words, report_of(bad).partition("<details><summary>Snapshot")[0], "--json")
    assert found(ending)[:2] == [
        ("VK_DRIVER_FILES", None, "/gone.json"),
        ("Vulkan", "works", "absent"),
    ]
    assert "features" in ending.json["not_compared"]


def test_outside_text_stays_text(diff):
    ending = diff(healthy(), setting(healthy(), LD_PRELOAD="/a/[red]\x1b[2J.so"))
    assert "/a/[red]\\x1b[2J.so" in ending.stdout


@pytest.mark.parametrize(
    ("files", "words"),
    [((SAMPLE,), "AFTER"), (("-", "-"), "both"), ((SAMPLE, "/nonexistent"), "cannot read")],
)
def test_bad_usage_says_why(files, words):
    ending = in_process("diff", *files)
    assert (ending.status, words in ending.stderr) == (2, True)

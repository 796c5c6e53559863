"""The partitions of an Instinct and the tiles of an Intel card: invented files, fake libraries."""

import json

import pytest

from gpudoctor.compute.trial import try_routes
from gpudoctor.doctor.queries.drivers import rocm
from gpudoctor.model.fitness import why_unfit
from tests.support.doctoring import run_here
from tests.support.doubles.cards import CARD, instinct, partition_address
from tests.support.doubles.runtimes import hip, level_zero
from tests.support.doubles.sysroot import GIB, INTEL, pci_card, radeon, sysroot
from tests.support.probing import ask, host, states
from tests.support.staging import DOCKER, Machine, verify, without

ID = f"pci-{CARD}"
MI300X = {"name": "AMD Instinct MI300X", "target": "gfx942", "memory_total": 48 * GIB}
MAX_1550 = {"name": "Data Center GPU Max 1550", "device_id": 0x0BD5, "address": CARD}


def partitions(*numbers, **changed):
    return [
        {**MI300X, "address": partition_address(n), **changed.get(f"p{n}", {})} for n in numbers
    ]


def tiles(*last_bytes):
    return [{**MAX_1550, "uuid": "ab" * 15 + f"{byte:02x}"} for byte in last_bytes]


def four_partitions(folder, **changed):
    return hip(folder, partitions(0, 1, 2, 3, **changed)) | sysroot(
        folder / "r", instinct(4, "QPX")
    )


def two_tiles(folder, cards=None):
    tree = sysroot(folder / "r", pci_card(CARD, INTEL, 0x0BD5, "i915", render=128))
    return level_zero(folder, cards or tiles(1, 2)) | tree


def test_the_kernel_alone_shows_the_card_whole_and_each_partition(tmp_path):
    part = instinct(8, "CPX", held={(3, 4242): 20 * GIB})
    card, *slices = ask("amdgpu pci", sysroot(tmp_path, part)).gpus
    assert (card.memory_total_bytes, card.compute_units, card.slice_count) == (192 * GIB, 304, 8)
    assert [gpu.id for gpu in slices] == [f"{ID}-partition{n}" for n in range(8)]
    facts = {(gpu.parent, gpu.type, gpu.memory_total_bytes, gpu.compute_units) for gpu in slices}
    assert facts == {(ID, "discrete", 24 * GIB, 38)}
    use = [(gpu.health.in_use, gpu.memory_free_bytes) for gpu in slices[2:4]]
    assert use == [(None, 24 * GIB), (True, 4 * GIB)]


def test_a_whole_instinct_has_no_slices(tmp_path):
    (card,) = ask("amdgpu pci", sysroot(tmp_path, instinct(1, "SPX"))).gpus
    assert (card.slice_count, card.compute_units) == (None, 304)


def test_each_partition_is_tried(tmp_path):
    env = four_partitions(tmp_path, p2={"corrupts": True})
    snapshot = ask("hip amdgpu pci", env)
    assert [states(gpu)["hip"] for gpu in snapshot.gpus] == ["partitioned", *["ready"] * 4]
    assert [gpu.name for gpu in snapshot.gpus[:2]] == [
        MI300X["name"],
        f"{MI300X['name']} partition",
    ]
    trials = try_routes(host(env), list(snapshot.routes())[2:4], 60)
    assert [(trial.device, trial.outcome) for trial in trials] == [
        (f"{ID}-partition1", "ok"),
        (f"{ID}-partition2", "failed"),
    ]
    assert rocm.mask_for(snapshot, snapshot.gpus[:1]) == {"ROCR_VISIBLE_DEVICES": "0,1,2,3"}


@pytest.mark.parametrize("probes", ["hip amdgpu pci", "amdgpu pci"])
@pytest.mark.parametrize(
    ("mask", "shown"), [("2", [ID, f"{ID}-partition2"]), ("GPU-00000000000000ab", [])]
)
def test_a_mask_counts_partitions(tmp_path, probes, mask, shown):
    gpus = ask(probes, four_partitions(tmp_path), {"ROCR_VISIBLE_DEVICES": mask}).gpus
    assert len(gpus) == 5 and [gpu.id for gpu in gpus if not gpu.masked_by] == shown


@pytest.mark.thorough
def test_partitions_that_hip_numbers_alike_are_taken_in_order(tmp_path):
    env = hip(tmp_path, partitions(0, 0)) | sysroot(tmp_path / "r", instinct(2, "DPX"))
    assert [gpu.route("hip").index for gpu in ask("hip amdgpu", env).gpus] == [None, 0, 1]


@pytest.mark.thorough
def test_whole_cards_at_two_functions_are_no_partitions(tmp_path):
    cards = (radeon(partition_address(n), n + 1) for n in (0, 1))
    gpus = ask("hip amdgpu", hip(tmp_path, partitions(0, 1)), sysroot(tmp_path / "r", *cards)).gpus
    assert [(gpu.pci_address, gpu.route("hip").index, gpu.compute_units) for gpu in gpus] == [
        (partition_address(n), n, 96) for n in (0, 1)
    ]


@pytest.mark.thorough
def test_a_cards_bad_memory_rules_out_its_partitions(tmp_path):
    part = instinct(2, "DPX", **{"ras/umc_err_count": "ue: 1\nce: 0"})
    snapshot = Machine(hip={"cards": partitions(0, 1)}, files=[part]).examine(tmp_path)
    verify(snapshot, {"uncorrectable-ecc": "error"})
    assert [why_unfit(gpu, gpu.route("hip")).evidence for gpu in snapshot.gpus] == ["sensors"] * 3


@pytest.mark.thorough
@pytest.mark.parametrize("given", [0, 2])
def test_a_container_that_was_given_one_partition(tmp_path, given):
    files = [instinct(4, "QPX", readable=[given]), DOCKER]
    snapshot = Machine(hip={"cards": partitions(given)}, files=files).examine(tmp_path)
    verify(snapshot, {})
    assert [(gpu.id, gpu.compute_units) for gpu in snapshot.gpus] == [
        (ID, None),
        (f"{ID}-partition{given}", 76),
    ]


@pytest.mark.thorough
@pytest.mark.parametrize(
    "machine",
    [
        Machine(hip={"cards": partitions(0, 1)}, files=[instinct(2, "DPX")]),
        Machine(level_zero={"cards": tiles(1, 2)},
                files=[pci_card(CARD, INTEL, 0x0BD5, "i915", render=128)]),
    ],
)  # fmt: skip
def test_a_healthy_divided_card_is_tried_and_gives_no_finding(tmp_path, machine):
    snapshot = machine._replace(compute=True).examine(tmp_path)
    verify(snapshot, {"mig-mode-surprises": None})
    tried = {trial.device for trial in snapshot.trials if trial.outcome == "ok"}
    assert tried - {"cpu"} == {gpu.id for gpu in snapshot.gpus[1:]}


def test_tiles_add_up_to_their_card(tmp_path):
    card, *both = ask("level-zero intel pci", two_tiles(tmp_path)).gpus
    assert (card.slice_count, card.memory_total_bytes, card.compute_units) == (2, 32 * GIB, 1024)
    assert [(gpu.id, gpu.route("level-zero").index, gpu.memory_total_bytes) for gpu in both] == [
        (f"{ID}-tile{n}", n, 16 * GIB) for n in (0, 1)
    ]


def test_a_card_that_is_listed_whole_has_no_tiles(tmp_path):
    (card,) = ask("level-zero intel pci", two_tiles(tmp_path, tiles(0))).gpus
    assert states(card) == {"level-zero": "ready"}


@pytest.mark.parametrize(
    "mask", [{"ZE_AFFINITY_MASK": "1"}, {"ONEAPI_DEVICE_SELECTOR": "level_zero:1"}]
)
def test_a_mask_counts_tiles(tmp_path, mask):
    gpus = ask("level-zero intel pci", two_tiles(tmp_path), mask).gpus
    assert [gpu.masked_by for gpu in gpus] == [None, *mask, None]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("machine", "device", "variable", "value"),
    [
        (four_partitions, "partition2", "ROCR_VISIBLE_DEVICES", "2"),
        (two_tiles, "tile1", "ZE_AFFINITY_MASK", "1"),
    ],
)
def test_a_slice_is_pinned_and_the_pin_holds(cli, tmp_path, machine, device, variable, value):
    env = cli.environment(machine(tmp_path))
    selection = json.loads(
        run_here(env, "select", "--json", "--verify", "--device", f"{ID}-{device}")
    )
    assert (selection["selected"]["device"], selection["verified"]) == (f"{ID}-{device}", True)
    assert selection["env"][variable] == value


@pytest.mark.thorough
def test_what_keeps_rocm_from_a_card_explains_its_partitions(tmp_path):
    files = [instinct(2, "DPX"), DOCKER, without("/dev/kfd")]
    snapshot = Machine(hip={"cards": []}, files=files).examine(tmp_path)
    (finding,) = verify(snapshot, {"container-lacks-kfd-or-dri": "error"})
    assert "gpu-not-listed" in finding.consequences

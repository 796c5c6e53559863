"""What is stored of a race, and when `select --workload` follows it. All times are invented."""

import pytest
from msgspec.structs import replace

from gpudoctor.model import codec
from gpudoctor.model.errors import BadInput
from gpudoctor.model.passport import KERNELS
from gpudoctor.model.snapshot import Stamps
from gpudoctor.records.races import with_race
from tests.support.racing import Racing, follow, load, on
from tests.support.selecting import ask, measured, winner

H100 = load("h100").devices[0]
CPU_WINS = {"cuda": 2, "cpu": 1}


def with_device(snapshot, place, **changes):
    devices = list(snapshot.devices)
    devices[place] = replace(devices[place], **changes)
    return replace(snapshot, devices=tuple(devices))


def stamped(**stamp):
    return replace(load("h100"), stamps=Stamps(machine="m", backends={"cuda": stamp}))


def test_the_race_overrules_the_built_in_winner():
    figures = [("GPU", "vulkan", {"gemv_gbps": 3000}), ("GPU", "gl", {"gemv_gbps": 1000})]
    machine = measured("h100", *figures)
    racing = Racing("h100", {"vulkan": 3, "gl": 2})
    selection = follow(machine, racing("wgpu-py"), passport=machine.standing)
    assert winner(ask(machine, program="wgpu-py"))[0] == "vulkan"
    assert (selection.selected.backend, selection.selected.source) == ("gl", "passport")
    assert selection.selected.reason == "fastest in the race 'mine' (2 s)"
    assert selection.apply({}) == racing.environments["gl"]


def test_the_pin_is_the_one_that_was_raced():
    racing = Racing("h100", {"cuda": 3, "vulkan": 2, "cpu": 9})
    assert follow("h100", racing("llama.cpp")).apply({}) == racing.environments["vulkan"]


def test_a_tie_keeps_the_backend_with_more_features():
    race = Racing("h100", {"vulkan": 1, "gl": 0.99})("wgpu-py")
    selected = follow("h100", race).selected
    assert race.results[0].backend == "gl" and selected.backend == "vulkan"
    assert selected.reason.startswith("tied")


def test_a_cpu_that_won_is_chosen_unless_a_gpu_is_required():
    race = Racing("h100", CPU_WINS)()
    assert [winner(follow("h100", race, gpu=gpu))[0] for gpu in (False, True)] == ["cpu", "cuda"]


def test_a_software_renderer_that_won_needs_no_second_flag():
    machine = load("card-without-driver")
    machine = replace(machine, devices=tuple(d for d in machine.devices if not d.is_gpu))
    race = Racing(machine, {"vulkan": 3, "gl": 2})("wgpu-py", allow_software=True)
    assert winner(follow(machine, race)) == ("gl", "llvmpipe")


def test_a_race_beside_a_broken_gpu_does_not_settle_on_the_cpu():
    race = Racing("card-without-driver", CPU_WINS)()
    assert [(r.backend, bool(r.error)) for r in race.results] == [("cpu", False), ("cuda", True)]
    assert not follow("card-without-driver", race)
    assert winner(follow("card-without-driver", race, allow_cpu=True))[0] == "cpu"


def test_a_race_that_saw_no_gpu_leaves_the_one_that_did():
    blind = Racing(with_device(load("h100"), 0, routes=()), CPU_WINS)()
    stored = with_race([Racing("h100", {"cuda": 1, "cpu": 2})()], blind)
    selected = follow("h100", *stored).selected
    assert (selected.backend, selected.source) == ("cuda", "passport")


def test_a_cpu_that_lost_does_not_stand_in_for_a_full_gpu():
    race = Racing("h100", {"cuda": 1, "cpu": 2})()
    assert not follow(with_device(load("h100"), 0, memory_free_bytes=0), race)


@pytest.mark.parametrize(
    ("racing", "why"),
    [
        (Racing("h100", {"cuda": "CUDA error", "cpu": 1}), "did not run on NVIDIA H100"),
        (Racing(with_device(load("h100"), 0, routes=()), CPU_WINS), "was not there"),
        (Racing("h100", CPU_WINS, {"cuda": on(H100, "cuda", shared_gpus=(H100.id,))}), "disturbed"),
        (Racing(stamped(**{"nvidia module": "550"}), CPU_WINS), "nvidia module"),
        (Racing(with_device(load("h100"), 2, compute_units=96), CPU_WINS), "cores changed from 96"),
    ],
    ids=["failed", "absent", "disturbed", "driver", "cores"],
)
def test_an_unsound_race_leaves_the_default_order_and_says_why(racing, why):
    selection = follow("h100", racing())
    assert (selection.selected.backend, selection.selected.source) == ("cuda", "default")
    assert why in " ".join(selection.warnings)


def test_our_own_kernels_do_not_make_a_race_stale():
    race = Racing(stamped(**{KERNELS: "old"}), CPU_WINS)()
    assert winner(follow(stamped(**{KERNELS: "new"}), race))[0] == "cpu"


def test_a_gpu_route_that_failed_is_passed_over_aloud():
    selection = follow("h100", Racing("h100", {"vulkan": "no f16", "gl": 2})("wgpu-py"))
    assert winner(selection)[0] == "gl" and "did not run through vulkan" in selection.warnings[0]
    assert selection.selected.reason.startswith("the only result")


def test_a_card_stands_for_its_twin():
    race = Racing("twin-cards", {"cuda": 3, "vulkan": 2, "cpu": 9})("llama.cpp", device="0,cpu")
    assert winner(follow("twin-cards", race, device=1)) == ("vulkan", "GPU-02000000")


def test_a_slower_twin_is_told_apart():
    race = Racing("twin-cards", {0: 3, 1: 2, "cpu": 9})()
    assert winner(follow("twin-cards", race)) == ("cuda", "GPU-02000000")


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(BadInput, match=r"latency, .*yours"):
        follow("h100", replace(Racing("h100", CPU_WINS)(), workload="yours"))


def test_only_a_race_with_a_winner_replaces_one():
    first, second = Racing("h100", CPU_WINS)(), Racing("h100", {"cuda": 1, "cpu": 2})()
    failed = Racing("h100", {"cuda": "typo", "cpu": "typo"})()
    assert with_race([first], failed) == (first,) and with_race([first], second) == (second,)
    assert with_race([failed], first) == (first,)


def test_a_host_and_its_container_each_keep_their_race():
    host, container = stamped(driver_file="1"), stamped(driver_file="2")
    stored = with_race([Racing(host, CPU_WINS)()], Racing(container, {"cuda": 1, "cpu": 2})())
    sources = [follow(machine, *stored).selected for machine in (host, container)]
    assert [(s.backend, s.source) for s in sources] == [("cpu", "passport"), ("cuda", "passport")]


def test_the_commands_output_is_not_stored():
    race = Racing("h100", {"cuda": 1, "cpu": "KeyError: hunter2"})()
    assert "hunter2" in codec.to_json(race)
    assert "hunter2" not in codec.to_json(with_race([], race))

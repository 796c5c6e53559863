"""Holding a race: which runs are made, and what is concluded. All times are invented."""

import pytest
from msgspec.structs import replace

from gpudoctor.model.command import GpuUse, Usage
from gpudoctor.model.errors import BadInput, Error
from gpudoctor.passport.race import stored, used
from gpudoctor.passport.race.metric import NoFigure, Reader, parse_metric
from gpudoctor.records import races
from gpudoctor.render.passport import race as render
from tests.support.racing import ON_THE_CPU, Racing, load, on

H100 = load("h100").devices[0]
TORCH = "/env/lib/python3.12/site-packages/torch/lib/libc10.so"


def rows(race):
    return [(result.backend, result.median, result.used) for result in race.results]


@pytest.fixture
def shown(capsys, monkeypatch):
    def show(race, machine="h100"):
        monkeypatch.setenv("COLUMNS", "80")
        race, snapshot = replace(race, workload=None), load(machine)
        render.show(stored.keep(race, snapshot), race, snapshot)
        text = capsys.readouterr().out
        assert max(map(len, text.splitlines())) <= 80
        return " ".join(text.split())

    return show


def test_the_routes_take_turns_under_their_pins_and_the_warm_up_does_not_count(shown):
    racing = Racing("h100", {"cuda": [60, 1.4, 1.5, 1.6], "cpu": 1})
    race = racing(runs=3)
    assert racing.said == ["up to 8 runs: a warm-up and 3 on each of 2 candidates"]
    assert racing.runs == ["cuda", "cpu", "cpu", "cuda", "cuda", "cpu", "cpu", "cuda"]
    assert [env["CUDA_VISIBLE_DEVICES"][:8] for env in racing.environments.values()] == [
        "GPU-c000",
        "-1",
    ]
    assert rows(race) == [("cpu", 1, True), ("cuda", 1.5, True)]
    assert race.results[1].spread == pytest.approx(0.1 / 1.5, abs=1e-3)
    assert "Fastest: cpu on Intel" in shown(race) and "1.50 times as fast as cuda" in shown(race)


def test_a_route_far_behind_is_dropped_but_not_for_one_bad_run():
    racing = Racing("h100", {"cuda": 1, "vulkan": [1, 9, 1.2, 1.2, 1.2, 1.2], "cpu": 3})
    race = racing("llama.cpp")
    assert [(r.backend, r.runs, r.dropped) for r in race.results] == [
        ("cuda", 5, False),
        ("vulkan", 5, False),
        ("cpu", 2, True),
    ]


def test_an_endless_run_is_stopped_and_gets_no_figure(shown):
    racing = Racing("h100", {"cuda": 1, "cpu": 9000})
    race = racing()
    assert racing.runs.count("cpu") == 1 and rows(race) == [("cuda", 1, True), ("cpu", None, None)]
    assert "Fastest by far: cuda" in shown(race) and "stopped before its end" in shown(race)


@pytest.mark.parametrize(
    ("gl", "runs", "tie"),
    [(0.98, 5, True), (0.93, 5, False), (0.93, 1, True), ([0.7, 0.8, 0.9, 1, 1.1], 5, True)],
)
def test_a_lead_within_the_noise_is_a_tie(shown, gl, runs, tie):
    text = shown(Racing("h100", {"vulkan": 1, "gl": gl})("wgpu-py", runs))
    assert text.startswith("A tie: vulkan" if tie else "Fastest: gl")


def test_where_the_pin_is_not_seen_to_act_a_small_lead_decides_nothing(shown):
    unseen = dict.fromkeys(("cuda", "cpu"), Usage(why_unknown="a server has the work done"))
    race = Racing("h100", {"cuda": 1, "cpu": 0.93}, unseen)()
    assert rows(race) == [("cpu", 0.93, None), ("cuda", 1, None)]
    assert "A tie: cuda" in shown(race) and "may have ignored" in shown(race)


def test_a_failure_shows_its_telling_line_and_is_not_run_again(shown):
    racing = Racing("h100", {"vulkan": [1, 1, "Error: no f16 \x1b[2J"], "gl": 2})
    race = racing("wgpu-py")
    assert racing.runs.count("vulkan") == 3 and rows(race)[1] == ("vulkan", None, None)
    assert r"exit status 1: Error: no f16 \x1b[2J" in shown(race)


def test_a_command_that_ignores_the_pin_is_no_tie(shown):
    race = Racing("h100", {"cuda": 1, "cpu": 0.99}, {"cpu": on(H100, "cuda")})()
    assert rows(race) == [("cuda", 1, True), ("cpu", 0.99, False)]
    text = shown(race)
    assert (
        text.startswith("No winner, since the command ignores the choice of device")
        and "tie" not in text
    )
    assert "it ran on NVIDIA H100" in text


def test_the_metric_ranks_in_place_of_the_time():
    output = {"cuda": b"9 t/s\n7.4 t/s\n", "cpu": b"53.4 t/s\n"}
    race = Racing("h100", {"cuda": 1, "cpu": 5}, output=output)(metric=r"([\d.]+) t/s")
    assert (race.unit, rows(race)) == ("metric", [("cpu", 53.4, True), ("cuda", 7.4, True)])


def test_the_first_run_shows_which_program_it_is():
    racing = Racing("h100", {"cuda": 1, "cpu": 1.5}, {"cuda": on(H100, "cuda", libraries=(TORCH,))})
    race = racing(None, runs=2)
    assert (race.program, len(racing.runs)) == ("torch", 6)
    assert racing.said[0].startswith("up to 12 runs") and "5 more runs" in racing.said[1]


def test_a_card_that_another_job_uses_is_left_alone_unless_it_is_named():
    snapshot = load("h100")
    busy = replace(H100, health=replace(H100.health, in_use=True))
    snapshot = replace(snapshot, devices=(busy, *snapshot.devices[1:]))
    racing = Racing(snapshot, {"cuda": 1, "cpu": 2})
    assert "disturbed" in races.why_undecided(racing()) and "cuda" not in racing.runs
    assert "disturbed" in races.why_undecided(racing(device="0,cpu")) and "cuda" in racing.runs


def test_a_job_that_comes_during_a_run_disturbs_the_race():
    shared = {"cuda": on(H100, "cuda", shared_gpus=(H100.id,))}
    assert "another process" in races.why_undecided(Racing("h100", {"cuda": 3, "cpu": 2}, shared)())


@pytest.mark.parametrize(("cpu", "disturbed"), [(1.5, True), (5, False), (0.5, False)])
def test_a_busy_cpu_disturbs_only_where_it_may_have_changed_the_winner(cpu, disturbed):
    race = Racing("h100", {"cuda": 1, "cpu": cpu}, crowding={"cuda": 0.5, "cpu": 0.5})()
    assert bool(races.why_undecided(race)) == disturbed


def test_with_only_software_routes_the_error_says_how_to_race_them():
    with pytest.raises(Error, match=r"nothing to race.*--allow-software"):
        Racing("card-without-driver", {})("wgpu-py")


def test_with_no_route_the_error_says_what_the_backend_lacks():
    with pytest.raises(Error, match=r"nothing to race.*; level-zero: \w"):
        Racing("h100", {})(backends=("level-zero",))


LAPTOP = load("hybrid-laptop")
CARD, INTEL, LLVMPIPE, CPU = LAPTOP.devices
SOFTWARE = Usage(used_gpu=False, software=("llvmpipe",), backends=("vulkan",))
EITHER = replace(on(INTEL, "gl"), backends=(), possible_backends=("gl", "vulkan"))


def beside(usage, size):
    held = GpuUse(device=CARD.id, peak_memory_bytes=size)
    return replace(usage, used_gpu=True, gpus=(*usage.gpus, held))


@pytest.mark.parametrize(
    ("usage", "device", "backend", "answer"),
    [
        (on(CARD, "vulkan"), CARD, "vulkan", True),
        (on(CARD, "cuda"), CARD, "vulkan", False),
        (on(INTEL, "vulkan"), CARD, "vulkan", False),
        (replace(on(CARD, "vulkan"), gpus=()), CARD, "vulkan", None),
        (replace(on(CARD, "cuda"), gpus=()), CARD, "cuda", True),
        (replace(on(CARD, "cuda"), backends=()), CARD, "cuda", None),
        (
            replace(on(CARD, ""), backends=(), possible_backends=("cuda", "opencl")),
            CARD,
            "cuda",
            True,
        ),
        (beside(on(INTEL, "gl"), 32 << 20), INTEL, "gl", True),
        (beside(on(INTEL, "gl"), 1 << 30), INTEL, "gl", False),
        (beside(SOFTWARE, 32 << 20), LLVMPIPE, "vulkan", True),
        (replace(SOFTWARE, backends=(), possible_backends=("gl",)), CARD, "vulkan", None),
        (EITHER, INTEL, "gl", None),
        (ON_THE_CPU, CARD, "cuda", False),
        (ON_THE_CPU, CPU, "cpu", True),
        (SOFTWARE, LLVMPIPE, "vulkan", True),
        (SOFTWARE, CARD, "vulkan", False),
        (SOFTWARE, CPU, "cpu", False),
        (replace(SOFTWARE, backends=("gl",)), LLVMPIPE, "vulkan", False),
        (Usage(used_gpu=False, possible_backends=("vulkan",)), CPU, "cpu", None),
        (Usage(why_unknown="docker has the work done"), CPU, "cpu", None),
    ],
)
def test_whether_the_route_was_the_one_used(usage, device, backend, answer):
    verdict = used.judge(usage, device, device.route(backend), LAPTOP, ("cuda", "vulkan", "gl"))
    assert (verdict.answer, verdict.seen is None) == (answer, answer is True)


def picked(pattern, output):
    reader = Reader(parse_metric(pattern))
    reader.feed(output.encode())
    return reader.figure()[0]


@pytest.mark.parametrize(
    ("pattern", "output", "figure"),
    [
        (r"tg\d+ \|\s+([\d.]+)", "| pp8 | 900.1 ± 2 |\n| tg32 |  53.40 ± 0.10 |\n", 53.4),
        (r"[\d.]+ fps", "10 fps\r20 fps\r\n", 20),
        (r"(\S+) fps$", "\x1b[1m1,234.5\x1b[0m fps\r\n", 1234.5),
        (r"(\S+) fps", "53,4 fps\n", 53.4),
        (r"(rate|speed): (\S+)", "speed: 1.5e3.\n", 1500),
        (r"speed: (.*)", "speed: 1.2k tokens/s\n", 1200),
        (r"([\d.]+)[kM]? fps", "3M fps\n", 3e6),
        (r"([\d.]+)", "58GB/s\n", 58),
    ],
)
def test_the_metric_is_read_as_programs_print_it(pattern, output, figure):
    assert picked(pattern, output) == figure


@pytest.mark.parametrize("output", ["", "nan fps", "-3 fps", "1.2.3 fps", "1e99 fps", "3/4 fps"])
def test_no_figure_is_made_up(output):
    with pytest.raises(NoFigure):
        picked(r"(\S+) fps", output)


@pytest.mark.parametrize(
    ("metric", "cuda", "cpu"),
    [(r"([\d.]+) .B/s", b"1.2 GB/s", b"900 MB/s"), (r"[\d.]+(?:it/s|s/it)", b"2it/s", b"9s/it")],
)
def test_numbers_in_different_units_are_not_ranked(metric, cuda, cpu):
    racing = Racing("h100", {"cuda": 1, "cpu": 1}, output={"cuda": cuda, "cpu": cpu})
    with pytest.raises(BadInput, match="different units"):
        racing(metric=metric)


@pytest.mark.parametrize("pattern", ["", "(["])
def test_a_bad_pattern_is_refused(pattern):
    with pytest.raises(BadInput, match="--metric"):
        parse_metric(pattern)

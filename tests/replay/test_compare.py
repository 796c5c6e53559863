"""`passport compare`, on invented passports, and on one that software drivers really gave."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from benchmarks import compare as benchmark
from benchmarks.fleet import STAMP, UNDER_LOAD, passport
from gpudoctor.model.codec import to_json, to_toml
from gpudoctor.model.comparison import Node
from gpudoctor.passport.compare.files import Loaded
from gpudoctor.passport.compare.fleet import compare_fleet
from tests.support.replaying import in_process
from tests.support.schemas import validate

LATER = datetime(2026, 6, 1, tzinfo=UTC)
BUSY = "the GPU was 97% busy with other work"


def node(number, cards=2):
    return passport(number, cards, ("cuda", "vulkan"))


def changed(one, card=0, backend=None, scale=None, spread=None, **fields):
    """The passport, with one card's routes changed; with `card=None`, every card's."""
    device = card is not None and device_of(one, card)

    def change(route):
        metrics = dict(route.metrics)
        for name, factor in (scale or {}).items():
            old = metrics[name]
            metrics[name] = replace(old, median=old.median * factor, spread=spread or old.spread)
        return replace(route, **{"metrics": {} if "error" in fields else metrics, **fields})

    def chosen(route):
        return device in (False, route.device) and backend in (None, route.backend)

    return replace(one, measurements=tuple(change(m) if chosen(m) else m for m in one.measurements))


def device_of(one, card=0):
    return list(dict.fromkeys(route.device for route in one.measurements))[card]


def without(one, unwanted):
    return replace(one, measurements=tuple(m for m in one.measurements if not unwanted(m)))


@pytest.fixture
def compare(tmp_path):
    """Save the passports, as JSON and TOML in turn, and compare them. Text and JSON must agree."""

    def run(*passports, options=(), columns=80):
        files = [tmp_path / f"{n}.{'toml' if n % 2 else 'json'}" for n in range(len(passports))]
        for file, one in zip(files, passports, strict=True):
            file.write_text(to_toml(one) if file.suffix == ".toml" else to_json(one))
        text = in_process("passport", "compare", *files, *options, columns=columns)
        document = in_process("passport", "compare", *files, *options, "--json")
        assert text.status == document.status
        assert max(map(len, text.stdout.splitlines())) <= columns
        return text, document.json

    return run


def kinds(remarks):
    return [(one["kind"], one["node"]) for one in remarks]


HALF = {"bandwidth_gbps": 0.5}
SOUND = [node(1), node(2)]


def test_a_sound_fleet_is_ranked_and_has_no_outlier(compare):
    text, answer = compare(*SOUND, node(3))
    assert (text.status, answer["outliers"], answer["doubts"]) == (0, [], [])
    assert text.stdout.startswith("No outliers among 3 nodes.")
    shares = [place["figure"]["share"] for place in answer["ranking"]]
    assert len(shares) == 3 and shares == sorted(shares)


def test_a_slow_card_stands_out_with_its_likely_cause(compare):
    hot = replace(UNDER_LOAD, throttles=("thermal",), link_width=8)
    text, answer = compare(*SOUND, changed(node(3), 1, scale=HALF, under_load=hot))
    (outlier,) = answer["outliers"]
    assert (text.status, outlier["node"]) == (1, "node0003")
    assert outlier["device"] == answer["ranking"][0]["device"] == device_of(node(3), 1)
    assert [one["share"] for one in outlier["figures"]] == pytest.approx([0.5, 0.5], abs=0.02)
    assert "throttling: thermal, where most have none" in text.words
    assert "link: PCIe 5 x8, where most have PCIe 5 x16" in text.words
    validate(answer, "comparison")


@pytest.mark.parametrize(
    ("scale", "options", "status"),
    [
        ({"fp32_gflops": 0.85}, [], 1),
        ({"fp32_gflops": 0.95}, [], 0),
        ({"fp32_gflops": 0.85}, ["--tolerance", "20%"], 0),
        ({"gemv_gbps": 0.92}, ["--tolerance", "5"], 1),
        ({"fp32_gflops": 2}, [], 0),
        ({"memory_latency_ns": 2}, [], 1),
        ({"memory_latency_ns": 0.5}, [], 0),
        ({"upload_gbps": 0.85, "dispatch_us": 1.4}, [], 0),  # the far socket
        ({"upload_gbps": 0.5}, [], 1),  # half the lanes
    ],
)
def test_what_counts_as_slow(compare, scale, options, status):
    assert compare(*SOUND, changed(node(3), scale=scale), options=options)[0].status == status


def test_noise_does_not_excuse_a_card_at_a_tenth_of_the_speed(compare):
    assert compare(*SOUND, changed(node(3), scale={"gemv_gbps": 0.1}, spread=1))[0].status == 1


def test_outliers_are_ranked(compare):
    slow = [changed(node(n), scale={"gemv_gbps": by}) for n, by in ((3, 0.7), (4, 0.3))]
    _, answer = compare(*SOUND, *slow, changed(node(5), None, driver="570.1"))
    expected = [("slow", "node0004"), ("slow", "node0003"), ("driver", "node0005")]
    assert kinds(answer["outliers"]) == expected


def test_scatter_alone_makes_no_outlier_among_thousands_of_cards():
    fleet = [passport(number, 8, ("cuda",)) for number in range(250)]
    nodes = [Loaded(Node(name=p.host, path="", date=LATER), p.measurements) for p in fleet]
    assert compare_fleet(nodes, tolerance=0.01).outliers == ()


def test_the_benchmark_finds_its_planted_card(tmp_path):
    benchmark.write(tmp_path, range(benchmark.SLOW_NODE - 2, benchmark.SLOW_NODE + 2), "toml")
    answer = in_process("passport", "compare", tmp_path, "--json").json
    assert [one["device"] for one in answer["outliers"]] == [benchmark.planted()]


def test_a_large_slow_node_does_not_outvote_small_sound_ones(compare):
    _, answer = compare(node(1, 1), node(2, 1), changed(node(3, 8), None, scale=HALF))
    assert kinds(answer["outliers"]) == [("slow", "node0003")] * 8


def test_a_cpu_is_held_only_against_those_given_as_many_cores(compare):
    cpus = [changed(node(1, 1), name="Xeon", type="cpu", cores=64) for _ in range(3)]
    few = changed(cpus[0], scale=HALF, cores=2)
    assert compare(*cpus, few)[0].status == compare(cpus[0], few)[0].status == 0
    assert compare(*cpus, changed(few, cores=64))[0].status == 1


def test_unlike_hardware_is_not_compared(compare):
    other = changed(node(4), None, scale=HALF, name="NVIDIA A100", driver="535.1")
    text, answer = compare(*SOUND, node(3), other)
    assert (text.status, len(answer["groups"])) == (0, 4)
    assert "not judged, with clean figures from under three nodes: cuda, vulkan" in text.words


def by_another_method(one, factor):
    def change(route):
        old = route.metrics["tensor_f16_gflops"]
        new = replace(old, median=old.median * factor, method="another")
        return replace(route, metrics=route.metrics | {"tensor_f16_gflops": new})

    return replace(one, measurements=tuple(map(change, one.measurements)))


@pytest.mark.parametrize("upgraded", [1, 3, 5])
def test_a_fleet_that_is_half_upgraded_has_no_slow_cards(compare, upgraded):
    nodes = [by_another_method(node(n), 1.4) if n < upgraded else node(n) for n in range(6)]
    text, answer = compare(*nodes)
    assert (text.status, answer["outliers"], answer["doubts"]) == (0, [], [])


def test_a_figure_by_another_method_is_no_change_of_the_card(compare):
    text, answer = compare(node(1, 1), by_another_method(node(1, 1), 0.5))
    assert text.status == 0
    assert {change["doubt"] for change in answer["changes"]} == {"measured by another method"}


def test_other_kernels_are_not_compared(compare):
    other = changed(node(4), None, scale=HALF, stamp={**STAMP, "gpudoctor kernels": "0"})
    text, _ = compare(*SOUND, node(3), other)
    assert text.status == 0 and "compared apart" in text.words


def test_two_nodes_give_no_verdict_however_many_cards_they_have(tmp_path):
    for one in (node(1, 8), changed(changed(node(2, 8), scale=HALF), None, driver="570.1")):
        (tmp_path / f"{one.host}.json").write_text(to_json(one))
    done = in_process("passport", "compare", tmp_path)
    assert done.status == 0 and done.stdout.startswith("No verdict on 2 nodes")


def test_an_odd_driver_is_named_once_and_a_tie_is_not_odd(compare):
    old = [changed(node(number), None, driver="570.1") for number in (3, 4)]
    text, answer = compare(*SOUND, old[0])
    assert (text.status, kinds(answer["outliers"])) == (1, [("driver", "node0003")])
    assert "driver 570.1, where 2 of 3 nodes have 580.178.04" in text.words
    text, answer = compare(*SOUND, *old)
    assert text.status == 0
    assert answer["drivers"] == {"NVIDIA H100 80GB HBM3": {"570.1": 2, "580.178.04": 2}}


def test_a_driver_for_each_backend_is_not_odd(compare):
    fleet = [changed(node(number), None, "vulkan", driver="Mesa 25.0") for number in range(3)]
    assert compare(*fleet)[0].status == 0


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        ({"scale": HALF, "disturbed": BUSY}, "slow", BUSY),
        ({"scale": HALF, "spread": 0.9}, "slow", "within its own spread of the limit"),
        ({"backend": "cuda", "error": "out of memory", "transient": True}, "unmeasured", "memory"),
    ],
)
def test_a_spoiled_run_is_unsure_and_no_outlier(compare, change, kind, words):
    text, answer = compare(*SOUND, node(3), changed(node(4), **change))
    assert (text.status, kinds(answer["doubts"])) == (0, [(kind, "node0004")])
    assert "1 unsure" in text.words and words in text.words


def test_disturbed_runs_do_not_hide_a_slow_card_by_lowering_the_median(compare):
    busy = [changed(node(n), None, scale=HALF, disturbed=BUSY) for n in range(4, 9)]
    _, answer = compare(*SOUND, changed(node(3), scale=HALF), *busy)
    assert kinds(answer["outliers"]) == [("slow", "node0003")]


def test_a_fleet_that_was_all_disturbed_is_not_called_sound(compare):
    text, _ = compare(*(changed(node(n), None, disturbed=BUSY) for n in range(3)))
    assert text.stdout.startswith("No verdict") and "no undisturbed figures" in text.words


def test_a_figure_above_the_peak_is_left_out_of_the_median(compare):
    metric = replace(node(4).measurements[0].metrics["gemv_gbps"], median=9e3, suspect=True)
    _, answer = compare(*SOUND, node(3), changed(node(4), 0, "cuda", metrics={"gemv_gbps": metric}))
    assert kinds(answer["doubts"]) == [("suspect", "node0004")]
    assert answer["groups"][0]["metrics"]["gemv_gbps"]["fastest"] < 4e3


def test_a_quick_passport_is_judged_on_the_figures_that_it_has(compare):
    slow = changed(node(3), None, scale=HALF)
    few = {"bandwidth_gbps": slow.measurements[0].metrics["bandwidth_gbps"]}
    _, answer = compare(*SOUND, changed(slow, None, metrics=few, quick=True))
    assert kinds(answer["outliers"]) == [("slow", "node0003")] * 2
    assert answer["groups"][0]["metrics"]["upload_gbps"]["least_share"] is None


def test_a_failure_stands_out_only_where_the_others_work(compare):
    broken = [changed(node(n), None, "vulkan", error="device lost") for n in range(3, 6)]
    text, answer = compare(*SOUND, broken[0])
    assert (text.status, kinds(answer["outliers"])) == (1, [("failed", "node0003")] * 2)
    text, answer = compare(node(1), *broken)
    assert (text.status, [one["kind"] for one in answer["doubts"]]) == (0, ["failed"] * 6)
    text, answer = compare(*broken)
    assert (text.status, kinds(answer["doubts"])) == (0, [("failed", None)])


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        (node(3, cards=1), "1 measured through cuda, vulkan, where most nodes have 2"),
        (without(node(3), lambda m: m.backend == "cuda"), "0 measured through cuda, where"),
        (changed(node(3, 1), 0, name="Xeon", type="cpu"), "no GPU was measured"),
    ],
)
def test_what_a_node_lacks_is_noticed(compare, odd, words):
    text, answer = compare(*SOUND, odd, node(4))
    assert kinds(answer["doubts"]) == [("missing", "node0003")] and words in text.words


def test_only_the_newest_figures_of_a_stored_passport_count(compare):
    old, new = changed(node(3), scale=HALF, driver="570.1"), changed(node(3), None, date=LATER)
    both = replace(new, measurements=new.measurements + old.measurements)
    assert compare(*SOUND, both)[0].status == 0


def test_nodes_are_named_for_their_files_where_hosts_repeat(compare):
    _, answer = compare(replace(node(1), host="box"), replace(node(2), host="box"), node(3))
    assert [one["name"] for one in answer["nodes"]] == ["0", "1", "node0003"]


def test_a_long_list_is_cut_unless_verbose(compare):
    fleet = [changed(node(number, 3), scale=HALF) for number in range(12)]
    assert "and 2 more, which -v shows" in compare(*fleet)[0].words
    listed = compare(*fleet, options=["-v"])[0].words.partition("Outliers")[2]
    assert listed.count("against a median") == 12


def test_a_card_is_named_as_its_own_node_numbers_it(compare):
    card = "GPU 1 (0000:41:00.0)"
    named = (
        replace(m, card=card) if m.device == device_of(node(3), 1) else m
        for m in node(3).measurements
    )
    before = replace(node(3), measurements=tuple(named))
    after = changed(before, 1, scale=HALF)
    text, answer = compare(*SOUND, after)
    assert f"It is on node0003, {card}: " in text.words and text.words.count(card) == 3
    assert answer["nodes"][2]["cards"] == {answer["outliers"][0]["device"]: card}
    assert f"The worst is on {card}: " in compare(before, after)[0].words


@pytest.mark.parametrize("columns", [40, 80])
@pytest.mark.parametrize("count", [2, 3])
def test_text_from_a_passport_stays_text(compare, columns, count):
    odd = "[red]\x1b[2J\n"
    fleet = [changed(replace(node(n), host=f"{odd}{n}"), None, name=odd) for n in range(count)]
    fleet[0] = changed(fleet[0], scale=HALF, driver=odd, disturbed=odd)
    text, _ = compare(*fleet, columns=columns)
    assert "\x1b" not in text.stdout and r"[red]\x1b[2J\n" in text.stdout


def changes(answer):
    return [(one["what"], one["backend"], one["regression"]) for one in answer["changes"]]


ONE = passport(1, 1, ("cuda",))


def test_before_and_after_an_upgrade(compare):
    stamp = {**STAMP, "nvidia module": "590.1", "kernel": "6.9"}
    narrow = replace(UNDER_LOAD, link_width=8)
    scale = {"upload_gbps": 0.5, "fp32_gflops": 1.2, "gemv_gbps": 0.99}
    after = changed(node(1, 1), scale=scale, driver="590.1", stamp=stamp, under_load=narrow)
    text, answer = compare(node(1, 1), after)
    assert changes(answer) == [
        *[(what, None, False) for what in ("driver", "link", "kernel")],
        *[("fp32_gflops", "cuda", False), ("upload_gbps", "cuda", True)],
        *[("fp32_gflops", "vulkan", False), ("upload_gbps", "vulkan", True)],
    ]
    assert text.status == 1 and text.stdout.startswith("2 regressions among 7 changes.")
    worst = text.words.partition("Next: ")[0]
    assert "The worst is on NVIDIA H100" in worst and worst.endswith("50% slower. ")
    for words in ("580.178.04 -> 590.1", "x16 -> PCIe 5 x8", "20% faster", "50% slower, a regr"):
        assert words in text.words
    validate(answer, "comparison")


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({}, {"date": LATER, "under_load": None}, []),
        ({}, {"scale": HALF, "spread": 1.1}, []),
        ({}, {"scale": {"gemv_gbps": 0.1}, "spread": 1.1}, [("gemv_gbps", "cuda", True)]),
        ({}, {"scale": {"gemv_gbps": 0.95}}, [("gemv_gbps", "cuda", False)]),
        ({}, {"scale": {"dispatch_us": 3}}, [("dispatch_us", "cuda", True)]),
        ({}, {"scale": HALF, "disturbed": BUSY}, [("bandwidth_gbps", "cuda", False)]),
        ({"disturbed": BUSY}, {"scale": HALF}, [("bandwidth_gbps", "cuda", True)]),
        ({}, {"error": "wrong result"}, [("route", "cuda", True)]),
        ({}, {"error": "busy", "transient": True}, [("route", "cuda", False)]),
        ({"error": "wrong result"}, {}, [("route", "cuda", False)]),
        (
            {},
            {"scale": HALF, "stamp": {**STAMP, "gpudoctor kernels": "0"}},
            [("gpudoctor kernels", "cuda", False), ("bandwidth_gbps", "cuda", False)],
        ),
    ],
)
def test_what_counts_as_a_regression(compare, before, after, expected):
    text, answer = compare(changed(ONE, **before), changed(ONE, **after))
    assert changes(answer) == expected
    assert text.status == any(regression for *_, regression in expected)


def test_a_lost_card_is_a_regression_and_a_replaced_one_is_followed(compare):
    two, gone = node(1), device_of(node(1))
    one = without(two, lambda route: route.device == gone)
    assert changes(compare(two, one)[1]) == [("device", None, True)]
    assert changes(compare(one, two)[1]) == [("device", None, False)]
    (change,) = compare(two, changed(two, device="GPU-new"))[1]["changes"]
    assert (change["before"], change["after"], change["regression"]) == (gone, "GPU-new", False)


def test_an_upgrade_that_takes_cuda_away_is_a_regression(compare):
    after = without(node(1, 1), lambda route: route.backend == "cuda")
    assert changes(compare(node(1, 1), after)[1]) == [("route", "cuda", True)]


def test_of_two_machines_neither_regresses_even_if_both_are_localhost(compare):
    pair = node(1), changed(node(2), scale=HALF)
    text, answer = compare(*(replace(side, host="localhost") for side in pair))
    assert (text.status, answer["same_machine"]) == (0, False)
    assert "between two machines" in text.words and "bandwidth" in text.words


def test_a_machine_with_no_uuid_is_known_in_another_container(compare):
    before = changed(ONE, device="pci-0000:03:00.0")
    after = replace(changed(before, scale=HALF), host="4f2a")
    assert compare(before, after)[0].status == 1
    assert compare(before, replace(after, machine="other"))[0].status == 0

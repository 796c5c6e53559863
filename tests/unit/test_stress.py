"""Which cards `stress` loads, how far, and what it makes of what it sees."""

import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from gpudoctor.isolation.runner import Result
from gpudoctor.model.device import Claim, Health
from gpudoctor.model.errors import BadInput
from gpudoctor.model.passport import PassportStatus
from gpudoctor.model.sizes import GIB, MIB
from gpudoctor.model.steps import REQUEST_DEVICE
from gpudoctor.model.stress import Conditions, StressReport, Work
from gpudoctor.probes.host import Host
from gpudoctor.render import stress as render
from gpudoctor.stress import sensors, verdicts
from gpudoctor.stress.choice import choose, orders_for
from gpudoctor.stress.history import History, alarm
from gpudoctor.stress.options import Options, parse_amount, parse_duration
from gpudoctor.stress.orders import Progress, Reading, Temperature
from gpudoctor.stress.supervision import Supervised
from tests import machines
from tests.support.doubles.sysroot import sysroot

H100, TWINS, LAPTOP = map(machines.load, ("h100", "twin-cards", "hybrid-laptop"))
IDLE = Health(in_use=False, load_percent=0)
HEADLESS = Reading(display=False)


def changed(snapshot, *changes):
    """With these fields in its first devices."""
    devices = [replace(d, **c) for d, c in zip(snapshot.devices, changes, strict=False)]
    return replace(snapshot, devices=(*devices, *snapshot.devices[len(devices) :]))


def size_for(snapshot, reading=HEADLESS, **given):
    options = Options(**given)
    choices, _ = choose(snapshot, options)
    orders, _ = orders_for(choices[0], reading, choices, snapshot, options)
    return orders and orders["memory_bytes"]


@pytest.mark.parametrize(
    ("text", "seconds"), [("60s", 60), ("90", 90), (" 5 Min ", 300), ("1h30m", 5400), (".5s", 0.5)]
)
def test_durations_as_people_type_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "0", "-5s", "nan", "1e9", "10ms", "5 days", "999h", "1m30"])
def test_a_bad_duration_is_refused(text):
    with pytest.raises(BadInput):
        parse_duration(text)


@pytest.mark.parametrize("text", ["", "0%", "101%", "90", "1M", "half", "%"])
def test_a_bad_amount_is_refused(text):
    with pytest.raises(BadInput):
        parse_amount(text)


@pytest.mark.parametrize(
    ("health", "verdict", "reason"),
    [
        (Health(in_use=True), "not-tested", "another process"),
        (Health(), "not-tested", "does not say whether others"),
        (Health(in_use=False, ecc_uncorrected=3), "fail", "ECC"),
        (Health(lost=True), "fail", "fallen off"),
    ],
)
def test_a_card_that_is_taken_unknown_or_broken_gets_no_load(health, verdict, reason):
    snapshot = changed(TWINS, {"health": health}, {"health": IDLE})
    first, second = choose(snapshot, Options())[0]
    assert (first.refusal[0], second.refusal) == (verdict, None)
    assert reason in first.refusal[1]
    (named,) = choose(snapshot, Options(device="0"))[0]
    assert (named.refusal is None) == (verdict == "not-tested")


def test_a_masked_card_is_left_alone_even_if_named():
    snapshot = changed(TWINS, {"masked_by": "CUDA_VISIBLE_DEVICES"}, {"health": IDLE})
    (chosen,), (note,) = choose(snapshot, Options())
    assert (chosen.number, "CUDA_VISIBLE_DEVICES hides it" in note) == (1, True)
    (named,), _ = choose(snapshot, Options(device="0"))
    assert (named.route, named.refusal[0]) == (None, "not-tested")


@pytest.mark.parametrize("backend", ["cuda", "vulkan"])
def test_a_card_that_its_backend_has_lost_is_not_left_out(backend):
    routes = tuple(route for route in TWINS.devices[1].routes if route.backend != backend)
    snapshot = changed(TWINS, {"health": IDLE}, {"health": IDLE, "routes": routes})
    sound, lost = choose(snapshot, Options(backends=(backend,)))[0]
    assert (sound.refusal, lost.refusal[0]) == (None, "not-tested")


def test_another_vendors_card_is_left_out_by_a_backend():
    (chosen,), (note,) = choose(LAPTOP, Options(backends=("cuda",)))
    assert (chosen.device.type, "cuda does not reach it" in note) == ("discrete", True)


def test_nearly_all_of_an_h100_is_tested_through_cuda():
    gpu = H100.devices[0]
    assert choose(H100, Options())[0][0].route.backend == "cuda"
    assert 0.95 * gpu.memory_total_bytes < size_for(H100) < gpu.memory_free_bytes - 1.5 * GIB
    assert size_for(H100, memory_bytes=512 * MIB) == 512 * MIB
    assert size_for(H100, memory_share=0.5) == pytest.approx(gpu.memory_free_bytes / 2, abs=MIB)
    assert size_for(H100, memory_bytes=999 * GIB) == size_for(H100)


@pytest.mark.parametrize("display", [True, None])
def test_a_display_keeps_room(display):
    snapshot = changed(TWINS, {"health": IDLE, "memory_free_bytes": 23 * GIB})
    assert 16 * GIB < size_for(snapshot, Reading(display=display), memory_share=1) < 20 * GIB


def test_a_job_on_a_named_card_keeps_most_of_what_is_free():
    snapshot = changed(H100, {"health": Health(in_use=True), "memory_free_bytes": 20 * GIB})
    assert size_for(snapshot, device="0") < 4 * GIB
    assert size_for(changed(snapshot, {"memory_free_bytes": GIB}), device="0") is None


def test_a_job_that_has_only_claimed_a_named_card_keeps_most_of_it():
    snapshot = changed(H100, {"claims": (Claim(user="user"),)})
    assert size_for(snapshot, device="0") < H100.devices[0].memory_free_bytes / 5


def test_only_a_share_of_the_hosts_memory_is_taken():
    free = LAPTOP.device("cpu").memory_free_bytes
    assert size_for(LAPTOP, device="1") <= free / 4
    assert size_for(LAPTOP, device="1", memory_bytes=999 * GIB) <= free / 2


def finished(number=0, health=IDLE, gflops=50_000, ending=None, stage="proven", step="x", **last):
    """A twin whose run is over, with 40 readings like this one."""
    card = Supervised(
        choose(changed(TWINS, {"health": IDLE}, {"health": IDLE}), Options())[0][number]
    )
    work = Work(phase="memory" if ending else "done", gflops={"fp32": gflops}, memory_gbps=900)
    card.worker, card.progress = object(), Progress(stage=stage, work=work)
    card.ending = Result(*(ending or ("ok", None, None)), {"step": step}, "", 60)
    first = Reading(health=replace(health, ecc_uncorrected=0), ecc_corrected=7)
    card.history = History(first, first)
    for _ in range(40):
        card.history.add(replace(first, **last), "arithmetic")
    return card


def judged(*cards):
    return verdicts.judge(cards, PassportStatus(), 20)


def under_load(clock, watts, *throttles):
    limits = {"clock_max_mhz": 2000, "power_limit_watts": 450}
    return Health(clock_mhz=clock, power_watts=watts, throttles=throttles, **limits)


@pytest.mark.parametrize(
    ("seen", "verdict", "reason"),
    [
        ({"health": under_load(900, 449, "power-cap")}, "pass", "no errors"),
        ({"health": under_load(1500, 400, "thermal")}, "warn", "hot"),
        ({"health": under_load(500, 200, "power-brake")}, "warn", "power supply"),
        ({"health": under_load(600, 120)}, "warn", "600 of 2000 MHz"),
        ({"ecc_corrected": 9}, "warn", "ECC corrected errors in its memory (2)"),
        ({"events": ["NVRM: Xid (PCI:0000:01:00): 48, "]}, "fail", "Xid 48"),
        ({"events": ["NVRM: Xid (PCI:0000:01:00): 31, "]}, "warn", "Xid 31"),
        ({"events": ["NVRM: Xid (PCI:0000:01:00): 45, "]}, "pass", "no errors"),
        ({"ending": ("timed-out", None, "")}, "fail", "hung"),
        ({"ending": ("timed-out", None, ""), "stage": "proving"}, "not-tested", "may be at fault"),
        ({"ending": ("crashed", None, "crashed (SIGABRT)")}, "fail", "SIGABRT"),
        ({"ending": ("crashed", None, "crashed (SIGKILL)")}, "not-tested", "SIGKILL"),
        ({"ending": ("failed", None, "ILLEGAL_ADDRESS"), "stage": "proving"}, "not-tested", "ILL"),
        ({"ending": ("failed", None, "INVALID_PTX"), "stage": "compiling"}, "not-tested", "PTX"),
        ({"ending": ("failed", None, "CUDA_ERROR_OUT_OF_MEMORY")}, "not-tested", "MEMORY"),
    ],
)
def test_the_verdict_on_what_was_seen(seen, verdict, reason):
    (result,) = judged(finished(**seen))
    assert result.verdict == verdict
    assert reason in result.reason


@pytest.mark.parametrize(
    ("verdict", "steps"),
    [
        ("fail", ["computing", "cuDevicePrimaryCtxRetain", "clCreateContext", REQUEST_DEVICE]),
        ("not-tested", ["clBuildProgram", "cuInit", "listing wgpu's adapters", "clGetPlatformIDs"]),
    ],
)
def test_a_slow_start_fails_a_card_only_in_a_step_of_its_own(verdict, steps):
    for step in steps:
        (result,) = judged(finished(ending=("timed-out", None, ""), stage="opening", step=step))
        assert result.verdict == verdict, step


def test_a_crash_under_load_is_not_put_down_to_the_last_step_of_the_start():
    ending = "crashed", None, "crashed in clBuildProgram (SIGSEGV)"
    (result,) = judged(finished(ending=ending, step="clBuildProgram"))
    assert result.reason == "the test ended in the memory phase: crashed (SIGSEGV)"


@pytest.mark.parametrize(("gflops", "verdict"), [(46_000, "pass"), (35_000, "warn")])
def test_a_twin_may_be_a_little_behind(gflops, verdict):
    results = judged(finished(0), finished(1, gflops=gflops))
    assert [result.verdict for result in results] == ["pass", verdict]


def test_a_radeon_is_stopped_by_each_sensors_own_shutdown(tmp_path):
    def verdict_at(junction):
        files = {"temp1_input": 70, "temp1_crit": 100, "temp1_emergency": 105}
        files |= {"temp2_input": junction, "temp2_crit": 110, "temp2_emergency": 115}
        sysroot(tmp_path, {f"/card/hwmon/hwmon3/{name}": 1000 * n for name, n in files.items()})
        found = alarm(
            Reading(**sensors._of_files(Host(str(tmp_path), {}), "/card", Health())), False
        )
        return found and found[0]

    assert (verdict_at(110), verdict_at(112)) == (None, "fail")


def test_heat_with_no_known_limit_stops_the_test_and_blames_nobody():
    assert alarm(Reading(temperatures=(Temperature(celsius=96),)), False)[0] == "not-tested"


def test_a_card_that_took_no_load_has_no_figures_under_load(capsys):
    (loaded,) = judged(finished())
    seen = Conditions(temperature_max_celsius=35)
    for work, shown in ((loaded.work, True), (Work(), False)):
        result = replace(loaded, work=work, conditions=seen)
        render.show(StressReport(version="0", date=H100.date, seconds=1, devices=(result,)))
        assert ("Under load" in capsys.readouterr().out) == shown


def test_the_formats_agree(capsys):
    results = judged(finished(0), finished(1, ending=("timed-out", None, "")))
    results = (results[0], replace(results[1], name="RTX \x1b[2J[red]"))
    report = StressReport(version="0", date=H100.date, seconds=61, devices=results)
    assert not report.passed
    assert render.line(report).startswith(r"fail: GPU 1 (RTX \x1b[2J[red]): it hung")
    families = text_string_to_metric_families(render.prometheus(report))
    samples = {family.name: family.samples for family in families}
    assert samples["gpudoctor_stress_passed"][0].value == 0
    given = [sample for sample in samples["gpudoctor_stress_verdict"] if sample.value]
    assert [sample.labels["verdict"] for sample in given] == ["pass", "fail"]
    render.show(report)
    shown = capsys.readouterr().out
    assert shown.startswith("1 failed, 1 passed in 61 s.")
    assert "\x1b" not in shown

"""Other work on a device is noticed before, during and after a run. The readings are invented."""

import io
import itertools
import os
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from gpudoctor.model.device import Health, Sighting
from gpudoctor.passport import measure, neighbours, update
from gpudoctor.passport.bench import rivals
from tests import machines
from tests.unit.test_ranking import measured

H100 = machines.load("h100")
GPU = H100.gpus[0]


def test_a_job_that_rests_between_bursts_disturbs_a_run():
    resting = replace(GPU, health=Health(load_percent=0, in_use=True))
    assert "another process" in measure._disturbance(resting, H100)
    assert measure._disturbance(replace(GPU, health=Health(in_use=False)), H100) is None


def watching(monkeypatch, readings):
    """What is seen after a run, where each reading takes 0.1 s and the last one lasts."""
    clock, rest = (
        SimpleNamespace(now=0.0),
        itertools.chain(readings, itertools.repeat(readings[-1])),
    )

    def read(*_):
        clock.now += 0.1
        return {GPU.id: Sighting(health=next(rest))}

    def sleep(seconds):
        for _ in range(int(seconds / 0.1)):
            read()

    monkeypatch.setattr(neighbours, "_read", read)
    monkeypatch.setattr(neighbours, "nvml_lists", lambda *_: io.StringIO())
    monkeypatch.setattr(
        neighbours, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=sleep)
    )
    return neighbours.seen_after(None, [GPU], 1).get(GPU.id)


def loads(*percents):
    return [Health(load_percent=percent) for percent in percents]


def test_our_own_load_and_context_fade_unremarked(monkeypatch):
    assert watching(monkeypatch, [Health(in_use=True), *loads(*[100] * 15, 40, 0, 3, 0)]) is None


def test_our_own_load_is_no_neighbours_where_the_driver_tells_of_it_late(monkeypatch):
    assert watching(monkeypatch, loads(0, 0, *[40] * 10, 0)) is None


@pytest.mark.parametrize("look", [neighbours.seen_after, neighbours.settled])
def test_the_driver_is_kept_open_so_that_its_scrubbing_ends(monkeypatch, look):
    holder = io.StringIO()
    monkeypatch.setattr(neighbours, "nvml_lists", lambda *_: holder)
    monkeypatch.setattr(neighbours, "WATCH_SECONDS", 0)
    closed = []
    for reading in ("_read", "discover"):
        monkeypatch.setattr(neighbours, reading, lambda *_: closed.append(holder.closed) or {})
    look(None, H100 if look is neighbours.settled else [GPU], 1)
    assert (closed, holder.closed) == ([False, False], True)


@pytest.mark.parametrize(
    ("readings", "words"),
    [
        (loads(100), "100% busy"),
        (loads(*[100, 0, 0] * 20), "busy"),
        ([Health(load_percent=0, in_use=True)], "another process"),
    ],
)
def test_work_that_outlasts_ours_is_a_neighbours(monkeypatch, readings, words):
    assert words in watching(monkeypatch, readings)


@pytest.mark.parametrize(
    ("ours", "processes", "used_mib", "reserved", "watched"),
    [
        (1, 0, 0, 500 << 20, False),
        (0, 0, 0, 500 << 20, True),  # this driver did not list even us
        (1, 1, 0, 500 << 20, True),
        (1, None, 0, 500 << 20, True),
        (1, 0, 32, 500 << 20, True),  # a job in another container
        (1, 0, 0, None, True),
    ],
)
def test_only_a_card_that_is_surely_empty_goes_unwatched(
    monkeypatch, ours, processes, used_mib, reserved, watched
):
    reading = Sighting(
        memory_total_bytes=80 << 30,
        memory_free_bytes=(80 << 30) - (500 + used_mib << 20),
        memory_reserved_bytes=reserved,
        health=Health(process_count=processes, load_percent=100),
    )
    monkeypatch.setattr(neighbours, "_read", lambda *_: {GPU.id: reading})
    monkeypatch.setattr(neighbours, "seen_after", lambda _, cards, __: {c.id: "!" for c in cards})
    ran = replace(measured("cuda", gemv_gbps=1), under_load=Health(process_count=ours))
    run = measure.RunSettings(None, H100, None, 1, {})
    (after,) = update._with_neighbours(run, [ran], lambda *_: None)
    assert bool(after.disturbed) == watched


def card_with(listed):
    def get(fact, _):
        pids = listed.get(fact[:7], [])
        return pids and [SimpleNamespace(pid=pid) for pid in pids]

    return SimpleNamespace(card=(SimpleNamespace(get=get), None), device={"type": "discrete"})


@pytest.mark.parametrize(("ours", "visitor"), [([7], 8), ([1], 1), ([], 8)])
def test_a_job_that_comes_and_goes_within_a_run_is_seen(ours, visitor):
    listed = {"Compute": ours}
    watch = rivals.Rivals(card_with(listed), main=0)
    assert watch.look() is None
    listed["Compute"] = [*ours, visitor]
    watch.look()
    listed["Compute"] = ours
    assert "another process opened" in watch.look()


def test_we_are_no_visitor_after_nvml_has_failed_to_list_us():
    listed = {"Compute": None}
    watch = rivals.Rivals(card_with(listed), main=0)
    listed["Compute"] = [7]
    assert (watch.look(), watch.look()) == (None, None)


@pytest.mark.parametrize(
    ("listed", "seen"),
    [
        ({"Compute": [os.getpid()]}, False),
        ({"Compute": [os.getpid(), 1]}, True),
        ({"Compute": [os.getpid(), 1], "Graphic": [1]}, False),  # a desktop
        ({"Compute": [1, 2]}, False),  # the host's ids, which may both be ours
    ],
)
def test_a_job_that_came_while_we_compiled_is_seen(listed, seen):
    assert bool(rivals.Rivals(card_with(listed), main=os.getppid()).look()) == seen


@pytest.mark.parametrize(("burst", "seen"), [(0.15, True), (0.03, False)])
def test_a_burst_on_the_cores_is_not_lost_in_the_average(monkeypatch, burst, seen):
    times, used = iter([0, 0.3, 0.6, 0.9, 3]), iter([0, 0, burst, burst, burst])
    monkeypatch.setattr(rivals, "time", SimpleNamespace(monotonic=lambda: next(times)))
    monkeypatch.setattr(rivals, "others_seconds", lambda: next(used))
    watch = rivals.Rivals(SimpleNamespace(card=None, device={"type": "cpu"}), main=0)
    assert bool([watch.look() for _ in range(4)][-1]) == seen

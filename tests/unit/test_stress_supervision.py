"""When a card under test is stopped, by what its children say. The children are stand-ins."""

from types import SimpleNamespace
from unittest import mock

import msgspec
import pytest
from msgspec.structs import replace

from gpudoctor.isolation.channel import Failed
from gpudoctor.isolation.runner import Child
from gpudoctor.messages import kernel
from gpudoctor.model.device import Health
from gpudoctor.stress import sensors
from gpudoctor.stress.choice import choose
from gpudoctor.stress.options import Options
from gpudoctor.stress.orders import Progress, Reading, Temperature
from gpudoctor.stress.supervision import Supervised
from tests import machines

CAPTURED = machines.load("h100")
H100 = replace(CAPTURED, devices=(replace(CAPTURED.devices[0], health=Health(in_use=False)),))
COOL = (Temperature(celsius=40, limit_celsius=89),)


def tell(card, seconds=0.25, temperatures=COOL, working=False, seen=None, **health):
    """Pass this long, with one reading unless the temperatures are None."""
    if temperatures is not None:
        reading = Reading(health=Health(**health), temperatures=temperatures, display=False)
        card._readings.put({"facts": msgspec.to_builtins(replace(reading, **seen or {}))})
    if working:
        card._reports.put({"facts": msgspec.to_builtins(Progress(stage="proven", ready=True))})
    card.poll(seconds, 20)


def supervised(device=None):
    return Supervised(choose(H100, Options(device=device))[0][0])


def under_load(device=None):
    card = supervised(device)
    tell(card, process_count=0)
    card.worker, card.progress = mock.Mock(Child, alive=True), Progress(stage="proven", ready=True)
    card.release()
    return card


@pytest.mark.parametrize(
    ("seen", "reason"), [({"temperatures": ()}, "temperature"), ({"load_percent": 97}, "97% busy")]
)
def test_a_busy_card_or_one_without_a_temperature_is_loaded_only_if_named(seen, reason):
    unnamed, named = supervised(), supervised("0")
    for card in (unnamed, named):
        tell(card, **seen)
        card.refuse_if_unsafe()
    assert reason in unnamed.stopped[1]
    assert not named.stopped


@pytest.mark.parametrize(
    ("device", "display", "used", "refused"),
    [
        (None, False, 4096, True),
        ("0", False, 4096, False),
        (None, True, 900, False),
        (None, False, 4, False),
    ],
)
def test_memory_shows_a_resting_job_in_another_container(device, display, used, refused):
    card = supervised(device)
    tell(card, seen={"display": display, "used_bytes": used << 20}, process_count=0)
    card.refuse_if_unsafe()
    assert bool(card.stopped) == refused
    assert not refused or "another program holds 4 GiB" in card.stopped[1]


def test_the_load_of_a_program_that_has_ended_fades():
    card = supervised()
    tell(card, load_percent=100)
    assert card.busy
    tell(card, load_percent=0)
    card.refuse_if_unsafe()
    assert not card.stopped


@pytest.mark.parametrize(("device", "yields"), [(None, True), ("0", False)])
def test_a_job_that_arrives_gets_the_card(device, yields):
    card = under_load(device)
    tell(card, process_count=1)
    assert card.running
    tell(card, process_count=2)
    assert card.worker.kill.called == yields


def test_the_load_ends_when_the_sensors_fall_silent():
    card = under_load()
    for _ in range(24):
        tell(card, temperatures=None, working=True)
    assert card.stopped == (
        "not-tested",
        "its temperature could no longer be read, so it was stopped",
    )
    assert card.worker.kill.called


def test_when_the_worker_falls_silent_too_that_is_a_hang():
    card = under_load()
    for _ in range(84):
        tell(card, temperatures=None)
    assert not card.stopped
    card.worker.result.assert_called_once_with(0)


def test_a_lost_card_fails_even_after_its_work_has_ended():
    card = under_load()
    card.worker.alive = False
    tell(card)
    tell(card, lost=True)
    assert card.stopped == ("fail", "it has fallen off the bus")


def test_an_event_of_nvml_reads_as_the_kernels_line_would():
    nvml = mock.Mock()
    nvml.call.side_effect = ["set", None, SimpleNamespace(eventData=79), Failed("timeout", 10)]
    (line,) = sensors._Xids(nvml, "card", "0000:10:00.0").new()
    assert kernel.look_up(line).topic == "lost"

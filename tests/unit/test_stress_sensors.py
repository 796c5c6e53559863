"""What `stress` reads of a card's heat, throttling and log, from invented files."""

from collections import Counter

import pytest

from gpudoctor.model.device import Health
from gpudoctor.probes.host import Host
from gpudoctor.stress import sensors
from gpudoctor.stress.history import History, alarm
from gpudoctor.stress.orders import Reading
from tests.support.doubles.sysroot import sysroot


@pytest.mark.parametrize(("celsius", "stopped"), [(90, False), (91, True)])
def test_an_rx_580_is_stopped_short_of_its_only_limit(tmp_path, celsius, stopped):
    """Before Vega, amdgpu has no `emergency`, and powers the machine off at `crit`."""
    files = {"temp1_input": celsius, "temp1_crit": 94}
    sysroot(tmp_path, {f"/card/hwmon/hwmon3/{name}": 1000 * n for name, n in files.items()})
    reading = Reading(**sensors._of_files(Host(str(tmp_path), {}), "/card", Health()))
    assert bool(alarm(reading, False)) == stopped


def test_a_flood_of_lesser_faults_does_not_hide_a_later_grave_one(tmp_path):
    lines = ["6,1,1,-;booted"]
    sysroot(tmp_path, {"/dev/kmsg": lines[0]})
    log = sensors._Log(Host(str(tmp_path), {}), "0000:10:00.0")
    for place, number in enumerate([31] * 20 + [48]):
        lines.append(f"3,2,2,-;NVRM: Xid (PCI:0000:10:00): {number}, a fault at {place:#x}")
        (tmp_path / "dev/kmsg").write_text("\n".join(lines))
        log.due = 0
        seen = log.new()
    assert Counter(line.split()[3] for line in seen) == {"31,": 1, "48,": 1}


@pytest.mark.parametrize(
    ("name", "counts"), [("power-brake", True), ("hardware-thermal", True), ("thermal", False)]
)
def test_an_emergency_brake_counts_however_long_the_run(name, counts):
    calm = Reading(health=Health(throttles=()))
    history = History(calm, calm)
    for reading in [calm] * 400 + [Reading(health=Health(throttles=(name,)))] * 8:
        history.add(reading, "arithmetic")
    assert history.conditions().throttles == ((name,) if counts else ())

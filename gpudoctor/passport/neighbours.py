"""Whether other work shared a card with a measurement, by its sensors before and after."""

import statistics
import time
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, closing

from gpudoctor.discovery.discover import discover
from gpudoctor.discovery.probing import SENSORS, Probing
from gpudoctor.model.device import Device, Sighting
from gpudoctor.model.sizes import MIB
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.occupancy.memory import used_bytes
from gpudoctor.occupancy.use import is_in_use
from gpudoctor.probes.host import Host
from gpudoctor.probes.registry import PROBES
from gpudoctor.watching.usage import nvml_lists

BUSY_PERCENT = 10
# NVML's load is an average over up to a second, and is renewed as seldom, so ours shows for two.
FADE_SECONDS = 2.5
# A job may rest between its bursts, so one quiet reading shows nothing.
WATCH_SECONDS, PAUSE_SECONDS = 0.5, 0.05
EMPTY_BYTES = 8 * MIB  # less than any context takes
IN_USE = "another process was using the GPU"


def is_busy(device: Device) -> bool:
    return device.is_gpu and (device.health.load_percent or 0) > BUSY_PERCENT


def seen_before(device: Device) -> str | None:
    """Why other work may spoil a run on this card. A job that is resting may wake at any time."""
    if is_busy(device):
        return _busy(device.health.load_percent or 0)
    return IN_USE if is_in_use(device) else None


def settled(host: Host, snapshot: Snapshot, timeout: float) -> Snapshot:
    """Take a new snapshot, once any work that has just ended has faded from the sensors."""
    with _kept_open(host, snapshot.gpus):
        _wait_for_quiet(host, list(snapshot.gpus), timeout, time.monotonic() + FADE_SECONDS)
        return discover(host, timeout)


def found_empty(host: Host, cards: list[Device], timeout: float) -> set[str]:
    """The ids of the cards that hold no process and no memory, so that any load on them is ours.

    Memory shows a job in another container, which no list of processes does.
    """
    readings = _read(host, cards, timeout) if cards else {}
    return {id for id, seen in readings.items() if _is_empty(seen)}


def _is_empty(card: Sighting) -> bool:
    used = used_bytes(card)
    if used is None or card.memory_reserved_bytes is None:
        return False
    return card.health.process_count == 0 and used < EMPTY_BYTES


def seen_after(host: Host, devices: Iterable[Device], timeout: float) -> dict[str, str]:
    """Watch the cards once our own work has faded, and say by id what else is on them.

    This finds a job that came while the kernels compiled, or that no list of processes shows.
    """
    cards = [
        device
        for device in devices
        if device.is_gpu and (device.health.load_percent, device.health.in_use) != (None, None)
    ]
    if not cards:
        return {}
    with _kept_open(host, cards):
        faded = time.monotonic() + FADE_SECONDS
        _wait_for_quiet(host, cards, timeout, faded)
        is_early = time.monotonic() < faded
        seen = _watch(host, cards, timeout)
        if seen and is_early:  # the quiet reading may have been older than our work
            time.sleep(max(0, faded - time.monotonic()))
            seen = _watch(host, cards, timeout)
    return seen


def _kept_open(host: Host, cards: Sequence[Device]) -> AbstractContextManager[object]:
    """Keep NVIDIA's driver from starting afresh for each reading, as without persistence mode.

    It scrubs ECC memory as it starts, which NVML counts as load.
    """
    return closing(nvml_lists(host, cards))


def _wait_for_quiet(host: Host, cards: list[Device], timeout: float, end: float) -> None:
    while time.monotonic() < end:
        if not any(_verdict([card]) for card in _read(host, cards, timeout).values()):
            return
        time.sleep(PAUSE_SECONDS)


def _watch(host: Host, cards: list[Device], timeout: float) -> dict[str, str]:
    end = time.monotonic() + WATCH_SECONDS
    readings = [_read(host, cards, timeout)]
    while time.monotonic() < end:
        time.sleep(PAUSE_SECONDS)
        readings.append(_read(host, cards, timeout))
    verdicts = {c.id: _verdict([read[c.id] for read in readings if c.id in read]) for c in cards}
    return {id: why for id, why in verdicts.items() if why}


def _read(host: Host, cards: list[Device], timeout: float) -> dict[str, Sighting]:
    with Probing(host) as probing:
        probes = probing.collect(timeout, [PROBES[name] for name in SENSORS])
    sightings = (sighting for probe in probes for sighting in probe.sightings)
    return {card.id: seen for seen in sightings for card in cards if _is_same(card, seen)}


def _is_same(card: Device, seen: Sighting) -> bool:
    if seen.uuid and seen.uuid == card.uuid:
        return True
    whole = not (card.parent or seen.parent)
    return whole and seen.pci_address is not None and seen.pci_address == card.pci_address


def _verdict(readings: list[Sighting]) -> str | None:
    load = statistics.fmean([reading.health.load_percent or 0 for reading in readings] or [0])
    if load > BUSY_PERCENT:
        return _busy(load)
    return IN_USE if any(reading.health.in_use for reading in readings) else None


def _busy(load: float) -> str:
    return f"the GPU was {load:.0f}% busy with other work"

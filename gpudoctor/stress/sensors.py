"""Follow one card's sensors and its driver's complaints, in a child of their own.

A worker that hangs in the driver therefore cannot blind us to the card's heat.
"""

import re
import time
from contextlib import suppress
from typing import Any

import msgspec

from gpudoctor.compute.sensors import DeviceIdentity, Sensors
from gpudoctor.drivers.nvml import Nvml
from gpudoctor.isolation.channel import Failed, note
from gpudoctor.model import kernel_lines
from gpudoctor.model.device import Health
from gpudoctor.probes.gpu import hwmon, pci
from gpudoctor.probes.host import Host
from gpudoctor.probes.system import kernel_log
from gpudoctor.stress.orders import Reading, Temperature

INTERVAL_SECONDS = 0.25
# NVIDIA's cards halve their clocks 3 degrees short of their shutdown, and AMD's slow 5 short of it.
MARGIN_CELSIUS = 3
XID = r"Xid \(.*?\): (?P<number>\d+)"
LOG_SHARE = 0.05  # of the time, at most, goes to reading a long kernel log
MOST_EVENTS = 16
DRAWING_BYTES = 64 << 20  # an X server holds a few MiB of a card that it does not draw on


def follow(host: Host, device: DeviceIdentity) -> None:
    sensors, address = Sensors(host, device), device["pci_address"]
    folder = f"{pci.DEVICES}/{address}"
    on_bus = host.exists(folder)
    log = _Log(host, address)
    xids = _Xids(*sensors.card, address) if sensors.card else None
    while True:
        health = msgspec.convert(sensors.read() or {}, Health)
        if on_bus and not host.exists(folder):
            health = Health(lost=True)
        sources = [
            lines for lines in (log.new(), xids.new() if xids else None) if lines is not None
        ]
        reading = Reading(
            health=health,
            events=tuple(line for lines in sources for line in lines) if sources else None,
            **(
                _of_nvml(*sensors.card, health) if sensors.card else _of_files(host, folder, health)
            ),
        )
        note(facts=msgspec.to_builtins(reading))
        time.sleep(INTERVAL_SECONDS)


def _of_nvml(nvml: Nvml, card: Any, health: Health) -> dict[str, Any]:
    api = nvml.api
    shutdown = nvml.get("TemperatureThreshold", card, api.NVML_TEMPERATURE_THRESHOLD_SHUTDOWN)
    slowdown = nvml.get("TemperatureThreshold", card, api.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN)
    corrected = api.NVML_MEMORY_ERROR_TYPE_CORRECTED, api.NVML_VOLATILE_ECC
    return {
        "temperatures": _only(health, shutdown - MARGIN_CELSIUS if shutdown else slowdown or None),
        "ecc_corrected": nvml.get("TotalEccErrors", card, *corrected),
        "display": _drives_display(nvml, card),
        "used_bytes": getattr(nvml.get("MemoryInfo", card, api.nvmlMemory_v2), "used", None),
    }


def _drives_display(nvml: Nvml, card: Any) -> bool | None:
    """A laptop's card may also draw for a display that is wired to the other GPU."""
    active, drawing = nvml.get("DisplayActive", card), nvml.get("GraphicsRunningProcesses", card)
    if active is None and drawing is None:
        return None
    sizes = (process.usedGpuMemory for process in drawing or ())
    return bool(active) or any(size is None or size > DRAWING_BYTES for size in sizes)


def _of_files(host: Host, folder: str, health: Health) -> dict[str, Any]:
    """Read hwmon. A card shuts down at `emergency`, or with none, as before Vega, at `crit`."""
    temperatures = []
    for path in host.glob(f"{hwmon.folder_of(host, folder)}/temp*_input"):
        stem = path.removesuffix("_input")
        now, critical, shutdown = (
            host.number(f"{stem}_{name}") for name in ("input", "crit", "emergency")
        )
        limit = (shutdown or critical or 0) / 1000 - MARGIN_CELSIUS
        if now is not None and limit > 0:
            temperatures.append(Temperature(celsius=now / 1000, limit_celsius=limit))
    counts = (host.read(f"{folder}/ras/{name}") or "" for name in ("umc_err_count", "aca_umc"))
    corrected = [line[4:] for text in counts for line in text.splitlines() if line[:4] == "ce: "]
    connectors = [host.read(path) for path in host.glob(f"{folder}/drm/card*/card*/status")]
    return {
        "temperatures": tuple(temperatures) or _only(health, None),
        "ecc_corrected": max(map(int, filter(str.isdecimal, corrected)), default=None),
        "display": "connected" in connectors if host.exists(f"{folder}/drm") else None,
    }


def _only(health: Health, limit: float | None) -> tuple[Temperature, ...]:
    now = health.temperature_celsius
    return () if now is None else (Temperature(celsius=now, limit_celsius=limit),)


class _Log:
    """The kernel's new lines about one card. Most systems let only root read them."""

    def __init__(self, host: Host, address: str | None) -> None:
        self.host, self.slot = host, address and address.rpartition(".")[0]
        self.old = self._read() if address else None
        self.lines: dict[str, str] = {}  # the first of each kind
        self.due = 0.0

    def new(self) -> list[str] | None:
        if self.old is None:
            return None
        if (start := time.monotonic()) >= self.due:
            for line, _ in sorted((self._read() or set()) - self.old):
                xid = re.search(XID, line)
                self.lines.setdefault(xid[0] if xid else kernel_log.NUMBER.sub("", line), line)
            self.due = start + (time.monotonic() - start) / LOG_SHARE
        return list(self.lines.values())

    def _read(self) -> set[tuple[str, int]] | None:
        if not (log := kernel_log.read(self.host, [XID], [])):
            return None
        own = (line for line in log.lines if kernel_lines.slot_of(line.line) == self.slot)
        return {(line.line, line.count) for line in own}


class _Xids:
    """NVIDIA's Xids as NVML's events, which need no root and reach into containers."""

    def __init__(self, nvml: Nvml, card: Any, address: str | None) -> None:
        self.nvml, self.slot = nvml, (address or "").rpartition(".")[0]
        self.numbers: set[int] = set()
        self.events = None
        with suppress(Failed):
            events = nvml.call("EventSetCreate")
            nvml.call("DeviceRegisterEvents", card, nvml.api.nvmlEventTypeXidCriticalError, events)
            self.events = events

    def new(self) -> list[str] | None:
        if self.events is None:
            return None
        with suppress(Failed):  # it times out when there are no more
            for _ in range(MOST_EVENTS):
                self.numbers.add(self.nvml.call("EventSetWait", self.events, 1).eventData)
        return [f"NVRM: Xid (PCI:{self.slot}): {number}, " for number in sorted(self.numbers)]

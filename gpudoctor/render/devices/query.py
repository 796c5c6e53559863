"""`devices --query`: a row of CSV for each GPU, under nvidia-smi's names. Needs no rich."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gpudoctor.discovery.numbers import nvidia_smi_numbers
from gpudoctor.model.device import Device
from gpudoctor.model.errors import BadInput
from gpudoctor.model.names import parse_name, split_names
from gpudoctor.model.sizes import MIB
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.occupancy.memory import used_bytes
from gpudoctor.render.devices.gpu_words import ready_backends
from gpudoctor.render.text import plain


class Field(NamedTuple):
    read: Callable[[Snapshot, Device], object]
    unit: str = ""
    aliases: tuple[str, ...] = ()


class Layout(NamedTuple):
    """By default there are only the values, which is what a script wants."""

    header: bool = False
    units: bool = False


def _own(name: str, *aliases: str) -> Field:
    return Field(lambda _, gpu: getattr(gpu, name), "", aliases)


def _sensor(name: str, unit: str = "", *aliases: str, decimals: int = 0) -> Field:
    def read(_: Snapshot, gpu: Device) -> str | None:
        value = getattr(gpu.health, name)
        return None if value is None else f"{value:.{decimals}f}"

    return Field(read, unit, aliases)


def _memory(size: Callable[[Device], int | None]) -> Field:
    return Field(lambda _, gpu: None if (n := size(gpu)) is None else round(n / MIB), "MiB")


def _compute_cap(_: Snapshot, gpu: Device) -> str | None:
    found = re.fullmatch(r"sm_(\d+)(\d)", gpu.compute_class or "")
    return found and f"{found[1]}.{found[2]}"


def _pci_ids(_: Snapshot, gpu: Device) -> str | None:
    return f"0x{gpu.device_id:04X}{gpu.vendor_id:04X}" if gpu.device_id and gpu.vendor_id else None


FIELDS = {
    "index": Field(lambda snapshot, gpu: snapshot.devices.index(gpu)),
    "count": Field(lambda snapshot, _: len(snapshot.gpus)),
    "name": _own("name", "gpu_name"),
    "uuid": Field(
        lambda _, gpu: gpu.id if gpu.uuid and gpu.id.endswith(gpu.uuid) else gpu.uuid,
        aliases=("gpu_uuid",),
    ),
    "pci.bus_id": Field(
        lambda _, gpu: gpu.pci_address and gpu.pci_address.upper().zfill(16),
        aliases=("gpu_bus_id",),
    ),
    "pci.device_id": Field(_pci_ids),
    "driver_version": _own("driver"),
    "compute_cap": Field(_compute_cap),
    "memory.total": _memory(lambda gpu: gpu.memory_total_bytes),
    "memory.used": _memory(used_bytes),
    "memory.free": _memory(lambda gpu: gpu.memory_free_bytes),
    "memory.reserved": _memory(lambda gpu: gpu.memory_reserved_bytes),
    "utilization.gpu": _sensor("load_percent", "%"),
    "temperature.gpu": _sensor("temperature_celsius"),
    "power.draw": _sensor("power_watts", "W", decimals=2),
    "power.limit": _sensor("power_limit_watts", "W", "enforced.power.limit", decimals=2),
    "clocks.sm": _sensor("clock_mhz", "MHz", "clocks.current.sm"),
    "clocks.max.sm": _sensor("clock_max_mhz", "MHz"),
    "clocks.mem": _sensor("memory_clock_mhz", "MHz", "clocks.current.memory"),
    "clocks.max.mem": _sensor("memory_clock_max_mhz", "MHz", "clocks.max.memory"),
    "pcie.link.gen.current": _sensor("link_generation", "", "pcie.link.gen.gpucurrent"),
    "pcie.link.gen.max": _sensor("link_generation_max"),
    "pcie.link.width.current": _sensor("link_width"),
    "pcie.link.width.max": _sensor("link_width_max"),
    "ecc.errors.corrected.volatile.total": _sensor("ecc_corrected"),
    "ecc.errors.uncorrected.volatile.total": _sensor("ecc_uncorrected"),
    "timestamp": Field(
        lambda snapshot, _: (
            snapshot.date and f"{snapshot.date.astimezone():%Y/%m/%d %H:%M:%S.%f}"[:-3]
        )
    ),
    # nvidia-smi lacks the rest.
    "id": _own("id"),
    "vendor": _own("vendor"),
    "type": _own("type"),
    "compute_class": _own("compute_class"),
    "backends": Field(lambda _, gpu: " ".join(ready_backends(gpu))),
    "fault": Field(lambda _, gpu: gpu.health.fault),
    "masked_by": _own("masked_by"),
    "parent": _own("parent"),
    "nvidia_smi.index": Field(lambda snapshot, gpu: nvidia_smi_numbers(snapshot).get(gpu.id)),
}
NAMES = {alias: name for name, field in FIELDS.items() for alias in (name, *field.aliases)}
LAYOUT_WORDS = {word: word for word in ("csv", "noheader", "nounits")}


def parse_fields(texts: Iterable[str]) -> list[str]:
    names = [name for text in texts for name in split_names(text)]
    if not all(map(str.strip, names)):
        raise BadInput("--query names no field; write them like name,memory.free")
    return [parse_name(name, NAMES, "field", FIELDS) for name in names]


def parse_layout(text: str | None) -> Layout:
    """Read nvidia-smi's --format, in which plain csv has a header and units."""
    if text is None:
        return Layout()
    words = {parse_name(word, LAYOUT_WORDS, "format") for word in split_names(text)}
    return Layout(header="noheader" not in words, units="nounits" not in words)


def to_csv(snapshot: Snapshot, names: list[str], layout: Layout) -> str:
    """Give whole lines, so that a machine with no GPU gives none. Unknown is an empty cell."""
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    if layout.header:
        rows.writerow(f"{n} [{FIELDS[n].unit}]" if FIELDS[n].unit else n for n in names)
    for gpu in snapshot.gpus:
        cells = [_cell(FIELDS[name], snapshot, gpu, layout) for name in names]
        if cells == [""]:  # csv would write two quotes, which a shell takes for a value
            text.write("\n")
        else:
            rows.writerow(cells)
    return text.getvalue()


def _cell(field: Field, snapshot: Snapshot, gpu: Device, layout: Layout) -> str:
    value = field.read(snapshot, gpu)
    if value is None:
        return ""
    if field.unit:
        return f"{value} {field.unit}" if layout.units else str(value)
    # A spreadsheet runs a cell that starts so, and in many countries starts a cell at a semicolon.
    return re.sub(r"(^|(?<=;))(?=[ \"]*[-=+@])", "'", plain(value))

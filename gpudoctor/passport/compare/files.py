"""Find passports, and keep of each only what is compared."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar

from msgspec import Meta
from msgspec.structs import replace

from gpudoctor.model import codec
from gpudoctor.model.comparison import Node, Unreadable
from gpudoctor.model.errors import BadInput
from gpudoctor.model.passport import METRICS, Measurement
from gpudoctor.model.value import Value
from gpudoctor.passport.compare.figures import FEWEST_NODES
from gpudoctor.passport.compare.order import newest

SUFFIXES = (".json", ".toml")
UNDATED = datetime.min.replace(tzinfo=UTC)
UNNAMED = "unnamed device"
MOST_MEASUREMENTS = 2048

T = TypeVar("T")


class Saved(Measurement, frozen=True, kw_only=True):
    """A measurement whose date is optional, since a script may keep only the promised keys."""

    date: Annotated[datetime, Meta(tz=True)] = UNDATED


class Passport(Value, frozen=True, kw_only=True):
    """The part of a passport that is compared."""

    machine: str | None = None
    host: str | None = None
    measurements: tuple[Saved, ...] = ()


class Loaded(NamedTuple):
    node: Node
    measurements: list[Measurement]  # the newest of each route


def load(paths: Iterable[Path], once: bool) -> tuple[list[Loaded], list[Unreadable]]:
    """Read passports, and folders of them. With `once`, a file reached twice counts once."""
    loaded, unreadable, seen = [], [], set()

    def attempt(read: Callable[[Path], T], path: Path) -> T | None:
        try:
            return read(path)
        except BadInput as error:
            unreadable.append(Unreadable(path=str(path), reason=str(error)))
            return None

    for path in paths:
        is_folder = os.path.isdir(path)
        read = _load_regular if is_folder else _load  # a pipe that the user names is meant
        for file in (attempt(_inside, path) or ()) if is_folder else [path]:
            real = os.path.realpath(file)
            if not (once and real in seen) and (passport := attempt(read, file)):
                loaded.append(passport)
            seen.add(real)
    return list(_with_node_names(_with_device_names(loaded))), unreadable


def _inside(folder: Path) -> list[Path]:
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise BadInput(f"cannot read {folder}: {error.strerror}") from None
    # Hidden files are drafts being written, or the ._ twins that macOS adds to an archive.
    files = [
        entry for entry in entries if entry.suffix.lower() in SUFFIXES and entry.name[0] != "."
    ]
    if not files:
        raise BadInput(f"{folder} holds no .json or .toml file")
    return files


def _load_regular(file: Path) -> Loaded:
    codec.require_regular(file)
    return _load(file)


def _load(file: Path) -> Loaded:
    passport = codec.read(file, Passport)
    if not passport.measurements:
        raise BadInput(f"{file} holds no current measurement")
    if len(passport.measurements) > MOST_MEASUREMENTS:
        raise BadInput(f"{file} holds over {MOST_MEASUREMENTS:,} measurements, more than any node")
    # The stored passport also keeps the figures of earlier drivers.
    latest = max(measurement.date for measurement in passport.measurements)
    date = None if latest == UNDATED else latest
    node = Node(name="", path=str(file), host=passport.host, machine=passport.machine, date=date)
    measurements = [_reduced(measurement) for measurement in newest(passport.measurements)]
    by_date = sorted(measurements, key=lambda measurement: measurement.date)
    cards = {measurement.device: measurement.card for measurement in by_date if measurement.card}
    return Loaded(replace(node, cards=cards), measurements)


def _reduced(measurement: Measurement) -> Measurement:
    """Drop a later version's metrics, and the stamps of files, whose times differ by node."""
    if measurement.later_error:
        measurement = replace(measurement, error=measurement.later_error, transient=True)
    return replace(
        measurement,
        metrics={
            name: measurement.metrics[name]
            for name in METRICS
            if name in measurement.metrics and not measurement.error
        },
        stamp={name: value for name, value in measurement.stamp.items() if not _is_file(name)},
    )


def _is_file(name: str) -> bool:
    return "/" in name or "\\" in name


def _with_device_names(loaded: Sequence[Loaded]) -> list[Loaded]:
    """Give an unnamed device the name of its id in other passports, or group it with the rest."""
    ids = Counter(id for _, own in loaded for id in {measurement.device for measurement in own})
    names = {id: id for id, count in ids.items() if count >= FEWEST_NODES or id == "cpu"}
    names |= {
        measurement.device: measurement.name
        for _, own in loaded
        for measurement in own
        if measurement.name
    }

    def named(measurement: Measurement) -> Measurement:
        return (
            measurement
            if measurement.name
            else replace(measurement, name=names.get(measurement.device, UNNAMED))
        )

    return [Loaded(node, list(map(named, own))) for node, own in loaded]


def _with_node_names(loaded: Sequence[Loaded]) -> Iterator[Loaded]:
    """Name each node by its host, file name or path: the first that no other passport shares."""
    choices = [
        (passport.node.host, Path(passport.node.path).stem, passport.node.path)
        for passport in loaded
    ]
    uses = Counter(name for names in choices for name in set(names))
    for passport, names in zip(loaded, choices, strict=True):
        name = next((name for name in names if name and uses[name] == 1), passport.node.path)
        yield passport._replace(node=replace(passport.node, name=name))

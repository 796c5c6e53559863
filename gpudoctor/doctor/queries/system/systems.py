"""Which release of Windows or macOS this is, and which packages need a later one."""

from typing import Literal

from gpudoctor.data import load_table
from gpudoctor.doctor.queries.versions import release
from gpudoctor.model.python import Package
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.value import Value


class Row(Value, frozen=True, kw_only=True):
    package: str
    since: str
    platform: Literal["darwin", "win32"]
    least: str
    source: str


class Table(Value, frozen=True, kw_only=True):
    rows: tuple[Row, ...]


ROWS = load_table("least_systems", Table).rows


def version(snapshot: Snapshot) -> tuple[int, ...]:
    """Give () if it is unknown. To a Python from an old SDK, every later macOS is 10.16."""
    found = release((snapshot.context.system or "").rpartition(" ")[2])
    return (*found, 0, 0)[:3] if found and found != (10, 16) else ()


def unmet(snapshot: Snapshot, package: Package) -> list[Row]:
    """List the rows that this release of a package is under and the system is too old for."""
    return [
        row
        for row in ROWS
        if (row.package, row.platform) == (package.name, snapshot.platform)
        if release(row.since) <= release(package.version)
        and () < version(snapshot) < release(row.least)
    ]

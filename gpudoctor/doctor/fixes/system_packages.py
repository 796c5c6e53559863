"""The commands that install a package on this distribution. The names are in packages.toml.

Look a package up in PACKAGES at the top of a module, so that a misspelt name fails at import.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

from gpudoctor.data import load_table
from gpudoctor.doctor.queries.places import container_runtime
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.value import Value

Repository = Literal["debian", "fedora", "arch", "suse", "conda"]
Package = Mapping[Repository, str]  # what each repository calls it


class Family(Value, frozen=True, kw_only=True):
    """Distributions that share a package manager."""

    ids: tuple[str, ...]
    install: str
    refresh: str | None = None  # what must run before `install` in a container
    never_remove: str | None = None  # the option of `install` that stops it at a conflict
    rebuild_initramfs: str


class PackageTable(Value, frozen=True, kw_only=True):
    source: str
    families: dict[Repository, Family]
    packages: dict[str, dict[Repository, str]]
    releases: dict[str, tuple[str, ...]]


_TABLE = load_table("packages", PackageTable)
FAMILIES, PACKAGES = _TABLE.families, _TABLE.packages


def repository(snapshot: Snapshot) -> Repository | None:
    """Find the family of this distribution, or of the nearest one that it derives from."""
    ids = (snapshot.context.distribution, *snapshot.context.distribution_like)
    return next((name for id in ids for name, family in FAMILIES.items() if id in family.ids), None)


def install(snapshot: Snapshot, *packages: Package) -> tuple[str, ...]:
    """Give the command that installs all of these, from the distribution or else from conda.

    There is none where their names are unknown, so a fix's text must stand alone.
    """
    context, own = snapshot.context, repository(snapshot)
    system = _with_package_manager(snapshot, own, _names(packages, own)) if own else ()
    in_conda = _names(packages, "conda") if context.conda else None
    if in_conda and (context.scheduler or not system):  # a job has no root
        return (f"conda install -c conda-forge {in_conda}",)
    return system


def install_driver(snapshot: Snapshot, package: Package) -> tuple[str, ...]:
    """Give a command that stops at a conflict, where apt would remove the driver that works."""
    own = repository(snapshot)
    option = FAMILIES[own].never_remove if own else None
    commands = install(snapshot, package)
    return tuple(f"{command} {option}" for command in commands) if option else commands


def install_runtime(snapshot: Snapshot, package: Package) -> tuple[str, ...]:
    """Install a vendor's compute runtime, on the few releases that are known to package it."""
    context = snapshot.context
    here = {context.distribution, f"{context.distribution} {context.distribution_version}"}
    offered = [PACKAGES[name] for name, releases in _TABLE.releases.items() if here & {*releases}]
    return install_driver(snapshot, package) if package in offered else ()


def _with_package_manager(
    snapshot: Snapshot, repository: Repository, names: str | None
) -> tuple[str, ...]:
    if not names or container_runtime.has_trait(snapshot, "read-only"):
        return ()
    family = FAMILIES[repository]
    command = f"{family.install} {names}"
    if not snapshot.context.container:  # images seldom have sudo, and mostly run as root
        return (f"sudo {command}",)
    return (f"{family.refresh} && {command}" if family.refresh else command,)


def _names(packages: Sequence[Package], repository: Repository) -> str | None:
    if not all(repository in package for package in packages):
        return None
    return " ".join(dict.fromkeys(package[repository] for package in packages))

"""Manifests that are malformed, stale, doubled or for another architecture."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from gpudoctor.doctor.catalogue import check, proposer
from gpudoctor.doctor.fixes import driver_packages, remedies
from gpudoctor.doctor.queries import proof
from gpudoctor.doctor.queries.drivers import loader_drivers, loaders, needs, route_status
from gpudoctor.doctor.queries.places import sandboxes
from gpudoctor.doctor.queries.words import listing
from gpudoctor.model.experiment import Change, ChangeKind, Experiment
from gpudoctor.model.finding import Finding, Fix, Scope, Severity
from gpudoctor.model.loaders import Driver, Library
from gpudoctor.model.snapshot import Snapshot

FOR_32_BITS = re.compile(r"(i[36]86|32)\.json$")


@proposer
def a_corrected_path(snapshot: Snapshot) -> Iterator[Change]:
    facts = loaders.facts(snapshot)
    # Manifests that name libraries of one name would all be corrected alike.
    unloadable = [driver for driver, _ in _unloadable(snapshot)]
    by_name = {
        (driver.backend, loaders.name(driver.library or "")): driver
        for driver in reversed(unloadable)
    }
    for driver in reversed(by_name.values()):
        name, backend = loaders.name(driver.library or ""), driver.backend
        library = facts.library(name)
        found = name if library.usable else library.elsewhere and f"{library.elsewhere}/{name}"
        if name == driver.library or not found or not route_status.has_fault(snapshot, backend):
            continue
        text = f"{found}\n" if backend == "opencl" else loaders.manifest_text(found, "1.3.0")
        others = [other for other in facts.of(backend) if other != driver]
        new = {loaders.name(driver.path): text}
        yield from loaders.choosing(snapshot, backend, others, "corrected", driver.path, new)


@check("manifest-malformed", "libraries", "A Vulkan, EGL or OpenCL manifest cannot be read.")
def manifest_malformed(snapshot: Snapshot) -> Iterator[Finding]:
    facts = loaders.facts(snapshot)
    found = [
        (f"{driver.backend} {_without_line(driver.problem)}", finding)
        for driver in facts.drivers
        if driver.searched and driver.problem
        for finding in _malformed_driver(snapshot, driver)
    ]
    harm = route_status.lists_nothing(snapshot, "vulkan") and not proof.cure(
        snapshot, backend="vulkan"
    )
    for layer in facts.layers:
        if layer.problem:
            finding = Finding(
                severity="warning" if harm else "info",
                summary=f"the Vulkan layer manifest {layer.path} {layer.problem}",
                fix=Fix(text="Repair or remove the file."),
                scope=Scope(backends=("vulkan",)) if harm else None,
            )
            found.append((f"layer {_without_line(layer.problem)}", finding))
    yield from _once_for_each_fault(found)


def _without_line(problem: str) -> str:
    return problem.partition(" (line ")[0]


def _once_for_each_fault(found: Iterable[tuple[str, Finding]]) -> Iterator[Finding]:
    """Give one finding for all the manifests that have one fault, and do the same harm."""
    groups: dict[object, list[Finding]] = {}
    for fault, finding in found:
        groups.setdefault((fault, finding.severity, finding.scope), []).append(finding)
    for group in groups.values():
        first, *others = sorted(group, key=lambda finding: finding.confidence != "proven")
        if not others:
            yield first
            continue
        # The first line of evidence has the manifest's path, wherever the summary lacks it.
        lines = (" ".join((f"Also, {other.summary}.", *other.evidence[:1])) for other in others)
        yield replace(
            first,
            summary=f"{first.summary}, and likewise for {len(others)} more",
            evidence=(*first.evidence, "`gpudoctor doctor -v` lists the others."),
            details=tuple(lines),
        )


def _malformed_driver(snapshot: Snapshot, driver: Driver) -> Iterator[Finding]:
    cure, absent = _cure(snapshot, driver), driver.problem == "does not exist"
    spoils = cure and cure.change.kind == "without-driver"
    if absent and cure and not spoils:
        return  # the variable that names it is at fault
    if absent and not cure and FOR_32_BITS.search(driver.path):
        return  # guides name both architectures' manifests, whichever are installed
    text = "Repair or remove the file" + (". Until then, leave it out." if cure else ".")
    if absent:
        text = "Take it out of the variable that names it."
    severity = "warning" if cure else _severity(snapshot, driver)
    if severity:
        yield Finding(
            severity=severity,
            summary=f"the {_kind(driver)} manifest {driver.path} {driver.problem}",
            evidence=("The loader then gives up on the other drivers too.",) if spoils else (),
            confidence="proven" if cure else "certain",
            fix=proof.fix_from(snapshot, cure, text) if cure else Fix(text=text),
            scope=_scope(snapshot, driver, severity),
        )


@check(
    "driver-does-not-load",
    "libraries",
    "A manifest's library is gone, lacks a dependency, is for another processor or is no driver.",
)
def driver_does_not_load(snapshot: Snapshot) -> Iterator[Finding]:
    found = []
    for driver, library in _unloadable(snapshot):
        cure, severity = _cure(snapshot, driver), _severity(snapshot, driver)
        if not severity or _explained(snapshot, driver, library):
            continue
        what, text = _fault(driver, library)
        if cure and cure.change.kind == "corrected":
            text = f"Correct the path in {driver.path}. Until then, use a corrected copy."
        elif cure:
            text += " Until then, use the other drivers."
        finding = Finding(
            severity=severity,
            summary=f"the {_kind(driver)} driver of {loaders.name(driver.path)} {what}",
            evidence=(f"{driver.path} names {driver.library}.", library.error or ""),
            confidence="proven" if cure else "certain",
            fix=proof.fix_from(snapshot, cure, text) if cure else Fix(text=text),
            scope=_scope(snapshot, driver, severity),
        )
        found.append((f"{driver.backend} {what}", finding))
    yield from _once_for_each_fault(found)


@proposer
def each_driver_once(snapshot: Snapshot) -> Iterator[Change]:
    if copies := _duplicates(snapshot):
        kept = [driver for driver in loaders.facts(snapshot).of("vulkan") if driver not in copies]
        yield from loaders.choosing(snapshot, "vulkan", kept, "once", "", listing_only=True)


@check("vulkan-device-listed-twice", "libraries", "Several manifests name one Vulkan driver.")
def vulkan_device_listed_twice(snapshot: Snapshot) -> Iterator[Finding]:
    duplicates, probe = _duplicates(snapshot), snapshot.probe("vulkan")
    if not duplicates or not probe:
        return
    count = len(route_status.listed(snapshot, "vulkan"))
    fix = Fix(text=f"Remove {listing(driver.path for driver in duplicates)}, or choose the others.")
    for experiment in proof.tried(snapshot, "once"):
        if len(experiment.listed) >= count and experiment.entries < len(probe.sightings):
            tried = "Vulkan then lists each device once"
            fix = remedies.fix(snapshot, fix.text, (), experiment.change.env, tried)
            break
    yield Finding(
        severity="warning",
        summary=f"Vulkan lists {listing(_listed_twice(snapshot))} more than once",
        evidence=tuple(f"{driver.path} names {driver.library} again." for driver in duplicates),
        confidence="proven" if fix.tried else "likely",
        fix=fix,
    )


@check(
    "vulkan-32-bit-driver-missing",
    "libraries",
    "A 32-bit Vulkan loader is installed, and the GPU has only a 64-bit driver.",
)
def vulkan_32_bit_driver_missing(snapshot: Snapshot) -> Iterator[Finding]:
    if not _has_32_bit_copy(snapshot, loaders.LOADERS["vulkan"]):
        return
    drivers, steam = loaders.facts(snapshot).of("vulkan"), sandboxes.facts(snapshot).steam
    gpus = {gpu.vendor_id: gpu for gpu in route_status.listed(snapshot, "vulkan") if gpu.is_gpu}
    for vendor, gpu in gpus.items():
        own = [driver for driver in drivers if vendor and loader_drivers.owner(driver) == vendor]
        if own and not any(_has_32_bit_copy(snapshot, driver.library) for driver in own):
            yield Finding(
                severity="warning" if steam and "native" in steam.origins else "info",
                summary=f"32-bit programs have no Vulkan driver for {gpu.name}",
                fix=driver_packages.install_32_bit_driver(snapshot, own[0]),
            )


def _has_32_bit_copy(snapshot: Snapshot, library: str | None) -> bool:
    return any(copy.foreign == "32-bit" for copy in loaders.facts(snapshot).library(library).copies)


def _kind(driver: Driver) -> str:
    return loaders.KINDS.get(driver.backend, driver.backend)


def _unloadable(snapshot: Snapshot) -> Iterator[tuple[Driver, Library]]:
    """Yield the drivers that do not load, but for a 32-bit one beside its 64-bit build."""
    facts = loaders.facts(snapshot)
    for driver in facts.drivers:
        library = facts.library(driver.library)
        if not driver.searched or library.state not in ("missing", "fails", "no-entry"):
            continue
        siblings = (
            other for other in facts.of(driver.backend) if _family(other) == _family(driver)
        )
        states = (facts.library(other.library).state for other in siblings)
        if not (library.copies and not library.usable and "loads" in states):
            yield driver, library


def _family(driver: Driver) -> object:
    return loader_drivers.owner(driver) or re.sub("32|64", "", loaders.name(driver.library or ""))


def _fault(driver: Driver, library: Library) -> tuple[str, str]:
    """Say what is wrong, and what to do."""
    if library.copies and not library.usable:
        foreign = (
            "32-bit programs" if library.copies[0].foreign == "32-bit" else "another processor"
        )
        return f"is built for {foreign}", "Install the driver for this machine's architecture."
    if library.state == "missing":
        return "is not there", "Reinstall the driver, or remove the stale manifest."
    if library.state == "no-entry":
        return f"is no {_kind(driver)} driver", "Correct the manifest, or remove it."
    if needed := re.match(r"(\S+): cannot open shared object file: No such", library.error or ""):
        return f"needs {needed[1]}, which cannot be found", f"Install {needed[1]}."
    return "does not load", "Reinstall the driver."


def _explained(snapshot: Snapshot, driver: Driver, library: Library) -> bool:
    """Tell whether another check has the cause: the library path, or what NVIDIA's driver needs."""
    if any(name in (library.error or "") for name in loader_drivers.nvidia_vulkan_lacks(snapshot)):
        return True
    kinds: tuple[ChangeKind, ...] = ("without-entry", "preload", "off-path", "unset")
    experiments = proof.tried(snapshot, *kinds, backend=driver.backend)
    cures = (experiment for experiment in experiments if experiment.restored)
    by_path = any(name.startswith("LD_") for cure in cures for name in cure.change.env)
    return by_path and (library.state == "fails" or bool(library.elsewhere))


def _cure(snapshot: Snapshot, driver: Driver) -> Experiment | None:
    """Find a change that corrects this manifest, leaves it out, or unsets what names it."""
    for cure in proof.cures(snapshot, driver.backend):
        change = cure.change
        named = {driver.path, posixpath.dirname(driver.path)} & _dropped(snapshot, change)
        if named or driver.path in change.subject.split(":"):
            return cure
    return None


def _dropped(snapshot: Snapshot, change: Change) -> set[str]:
    """Give the files and folders in the variables that a change unsets."""
    unset = (name for name, value in change.env.items() if value is None)
    entries = (entry.rstrip("/") for name in unset for entry in loaders.entries(snapshot, name))
    return {entry.encode(errors="replace").decode() for entry in entries}  # as a probe spells it


def _severity(snapshot: Snapshot, driver: Driver) -> Severity | None:
    """Give the severity of a driver's fault, or None if its hardware is not here."""
    vendor, backend = loader_drivers.owner(driver), driver.backend
    gpus = [gpu for gpu in snapshot.gpus if vendor in (None, gpu.vendor_id)]
    if vendor is not None and not gpus:
        return None
    # Images often carry NVIDIA's manifests, whether or not its graphics libraries are mounted.
    usual = loader_drivers.TABLE.nvidia[backend].library == driver.library and backend != "opencl"
    if usual and loader_drivers.lacks_nvidia_graphics(snapshot):
        return needs.severity(snapshot, gpus, backend)
    return "info" if gpus and not route_status.missing(snapshot, backend, vendor) else "warning"


def _scope(snapshot: Snapshot, driver: Driver, severity: Severity) -> Scope | None:
    vendor, backend = loader_drivers.owner(driver), driver.backend
    if vendor is None or _cure(snapshot, driver):
        harm = route_status.lists_nothing(snapshot, backend) or _cure(snapshot, driver)
        return Scope(backends=(backend,)) if harm else None
    gpus = route_status.ids(route_status.missing(snapshot, backend, vendor))
    return Scope(devices=gpus, backends=(backend,)) if severity != "info" else None


def _listed_twice(snapshot: Snapshot) -> list[str]:
    """Name the devices that Vulkan lists twice through the same driver.

    Two real cards differ in UUID or address, and two drivers of one card in name.
    """
    probe = snapshot.probe("vulkan")
    seen = Counter(
        (
            sighting.name or "",
            sighting.uuid,
            sighting.pci_address,
            sighting.access and sighting.access.driver,
        )
        for sighting in (probe.sightings if probe else ())
        if sighting.uuid or sighting.type == "software"
    )
    return [name for (name, *_), count in seen.items() if count > 1]


def _duplicates(snapshot: Snapshot) -> list[Driver]:
    """List the later of the manifests that lead to libraries of one name."""
    facts = loaders.facts(snapshot)
    first: dict[str, Driver] = {}
    duplicates = []
    for driver in facts.of("vulkan") if _listed_twice(snapshot) else ():
        copies = facts.library(driver.library).usable
        if copies and first.setdefault(loaders.name(copies[0].real), driver) != driver:
            duplicates.append(driver)
    return duplicates

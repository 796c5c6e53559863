"""What the search found of a route: a variable, or an entry of a library path."""

import re
from collections.abc import Iterable, Iterator

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.catalogue import check, general_proposer
from gpudoctor.doctor.fixes import remedies
from gpudoctor.doctor.queries import harm, proof
from gpudoctor.doctor.queries.drivers import loader_drivers, loaders, route_status
from gpudoctor.doctor.queries.words import listing, names, sentence
from gpudoctor.model.backends import Backend
from gpudoctor.model.experiment import Change, ChangeKind, Experiment
from gpudoctor.model.finding import Finding, Scope
from gpudoctor.model.quoting import posix_quote
from gpudoctor.model.snapshot import Snapshot

TOO_OLD = re.compile(r"(/\S+): version `[^']+' not found")


@general_proposer
def hidden_gpu(snapshot: Snapshot) -> Iterator[Change]:
    """Try without each variable that could hide a GPU from a backend that shows no fault."""
    extended = loaders.with_system_data(snapshot)
    for backend in route_status.backends(snapshot):
        if proof.cured(snapshot, backend) or route_status.has_fault(snapshot, backend):
            continue
        for name in _may_hide_a_gpu(snapshot, backend):
            if name in extended:
                yield Change(kind="extend", subject=name, backend=backend, env=extended)
            else:
                yield Change(kind="unset", subject=name, backend=backend, env={name: None})


@general_proposer
def systems_library(snapshot: Snapshot) -> Iterator[Change]:
    for backend in route_status.backends(snapshot):
        if route_status.has_fault(snapshot, backend) and not proof.cured(snapshot, backend):
            yield from _preloading(snapshot, backend)
            yield from _sparing(snapshot, backend)


@general_proposer
def joint_library_path(snapshot: Snapshot) -> Iterator[Change]:
    """Try a single value of it for all the backends that were each mended by another."""
    cures = [
        cure for cure in proof.all_cures(snapshot) if list(cure.change.env) == ["LD_LIBRARY_PATH"]
    ]
    if len(proof.by_change(cures)) < 2:
        return
    paths = [(cure.change.env["LD_LIBRARY_PATH"] or "").split(":") for cure in cures]
    now = loaders.entries(snapshot, "LD_LIBRARY_PATH")
    dropped = [entry for entry in now if any(entry not in path for path in paths)]
    kept = dict.fromkeys(
        entry for path in paths for entry in path if entry and entry not in dropped
    )
    for backend in proof.backends(cures):
        env = {"LD_LIBRARY_PATH": ":".join(kept) or None}
        yield Change(kind="joint", subject="LD_LIBRARY_PATH", backend=backend, env=env)


@check("variable-breaks-route", "masks", "A backend works again once some variable is unset.")
def variable_breaks_route(snapshot: Snapshot) -> Iterator[Finding]:
    for alike in _proven(snapshot, "unset", "unset-several", "extend"):
        change = alike[0].change
        known = [name for name in change.env if name in snapshot.environment]
        switches = loaders.layers_off(snapshot, "vulkan")
        blamed = [name for name in change.env if name in known or name not in switches]
        values = [f"{name}={posix_quote(snapshot.environment[name])}" for name in known]
        evidence = [f"The environment has {' '.join(values)}"] if values else []
        text = "Unset them." if blamed[1:] else "Unset it, or correct its value."
        if change.kind == "extend":
            text = "Put the system's folders back in it."
        keep = "keep" if blamed[1:] else "keeps"
        if blamed:
            yield Finding(
                severity="warning",
                summary=f"{listing(blamed)} {keep} {_what_is_lost(alike)}",
                evidence=(*evidence, *_missing_files(snapshot, blamed)),
                confidence="proven",
                fix=remedies.fix(snapshot, text, (), change.env, proof.outcome(*alike)),
                scope=_scope(snapshot, alike),
            )


@check(
    "library-shadows-system",
    "masks",
    "A backend works again without one folder of a library path, or with the system's library.",
)
def library_shadows_system(snapshot: Snapshot) -> Iterator[Finding]:
    facts = loaders.facts(snapshot)
    for alike in _proven(snapshot, "without-entry", "preload"):
        change = alike[0].change
        where, text = f", in {listing(change.env)},", "Take it off the path."
        if change.kind == "preload":
            where, text = "", "Update that library. Until then, preload the system's."
        errors = [library.error or "" for library in facts.libraries.values()]
        errors = [error for error in errors if error and change.subject.rstrip("/") in error]
        yield Finding(
            severity="warning",
            summary=f"{change.subject}{where} keeps {_what_is_lost(alike)}",
            evidence=tuple(map(sentence, errors[:1])),
            confidence="proven",
            fix=remedies.fix(snapshot, text, (), change.env, proof.outcome(*alike)),
            scope=_scope(snapshot, alike),
        )


def _sparing(snapshot: Snapshot, backend: Backend) -> Iterator[Change]:
    """Preload the system's loader, where a change of the library path helped and lost a GPU."""
    for experiment in proof.tried(snapshot, backend=backend):
        dropped = harm.dropped_folders(snapshot, experiment.change.env)
        if not experiment.lost or not dropped:
            continue
        copies = loaders.facts(snapshot).library(loaders.LOADERS.get(backend)).usable
        systems = [copy.path for copy in copies if harm.folder_of(copy.path) not in dropped]
        if systems and systems[0] != copies[0].path:
            env = loaders.ahead(snapshot, "LD_PRELOAD", systems[0])
            yield Change(kind="preload", subject=copies[0].path, backend=backend, env=env)


def _preloading(snapshot: Snapshot, backend: Backend) -> Iterator[Change]:
    """Preload the system's copy of a library that is too old.

    An interpreter's own search path, as conda's has, outranks every variable but LD_PRELOAD.
    """
    facts = loaders.facts(snapshot)
    errors = (TOO_OLD.match(library.error or "") for library in facts.libraries.values())
    for old in dict.fromkeys(found[1] for found in errors if found and backend in loaders.LOADERS):
        copies = [copy.path for copy in facts.library(loaders.name(old)).usable if copy.path != old]
        if copies:
            preload = ":".join([copies[-1], *loaders.entries(snapshot, "LD_PRELOAD")])
            yield Change(kind="preload", subject=old, backend=backend, env={"LD_PRELOAD": preload})


def _may_hide_a_gpu(snapshot: Snapshot, backend: Backend) -> list[str]:
    """List the variables that could hide a GPU that is on no PCI bus.

    Such a GPU shows only through its driver, so nothing looks amiss without it.
    """
    on_the_bus = any(gpu.pci_address for gpu in snapshot.gpus)
    if on_the_bus or route_status.lacks_loader(snapshot, backend):
        return []
    patterns = [loaders.DEVICE_FILTERS] if backend == "vulkan" and not snapshot.gpus else []
    if any(
        driver.backend == backend and not driver.searched
        for driver in loaders.facts(snapshot).drivers
    ):
        patterns.append(loaders.MANIFEST_VARIABLES[backend])
    return [
        name
        for name in snapshot.environment
        if any(pattern.fullmatch(name) for pattern in patterns)
    ]


def _proven(snapshot: Snapshot, *kinds: ChangeKind) -> list[list[Experiment]]:
    cures = (
        cure for cure in proof.all_cures(snapshot) if not _only_gives_up_the_gpu(snapshot, cure)
    )
    return proof.by_change(cure for cure in cures if cure.change.kind in kinds)


def _only_gives_up_the_gpu(snapshot: Snapshot, cure: Experiment) -> bool:
    """Tell whether a cure only lets software in, by unpinning a GPU's broken driver."""
    backend = cure.change.backend
    if backend not in loaders.MANIFEST_VARIABLES or any(listed.gpu for listed in cure.restored):
        return False
    owners = {loader_drivers.owner(driver) for driver in loaders.facts(snapshot).of(backend)}
    pinned = any(gpu.vendor_id in owners - {None} or gpu.route(backend) for gpu in snapshot.gpus)
    return pinned and all(map(loaders.MANIFEST_VARIABLES[backend].fullmatch, cure.change.env))


def _what_is_lost(alike: list[Experiment]) -> str:
    """Say what the fault prevents: "Vulkan from using NVIDIA H100"."""
    gpus = [listed for listed in proof.restored(alike).values() if listed.gpu]
    apis = listing(TITLES[backend] for backend in proof.backends(alike))
    return f"{apis} from {f'using {names(gpus)}' if gpus else 'working'}"


def _missing_files(snapshot: Snapshot, variables: Iterable[str]) -> list[str]:
    named = {entry for name in variables for entry in loaders.entries(snapshot, name)}
    drivers = loaders.facts(snapshot).drivers
    return [
        f"{driver.path} {driver.problem}."
        for driver in drivers
        if driver.problem and driver.path in named
    ]


def _scope(snapshot: Snapshot, alike: list[Experiment]) -> Scope:
    backends = proof.backends(alike)
    if any(route_status.broken(snapshot, backend) for backend in backends):
        return Scope(backends=backends)
    return Scope(devices=tuple(proof.restored(alike)), backends=backends)

"""A change of variables that loses a working GPU is no fix, whatever else it mends."""

import posixpath
from collections.abc import Mapping

from msgspec.structs import replace

from gpudoctor.backends.table import DESCRIPTORS, TITLES
from gpudoctor.doctor.fixes import remedies
from gpudoctor.doctor.queries.drivers import loaders
from gpudoctor.doctor.queries.words import listing
from gpudoctor.model.backends import Backend
from gpudoctor.model.device import Device
from gpudoctor.model.experiment import Lost
from gpudoctor.model.finding import Finding, Fix
from gpudoctor.model.snapshot import Snapshot

PATH = "LD_LIBRARY_PATH"
Env = Mapping[str, str | None]


def working_routes(snapshot: Snapshot) -> list[tuple[Device, Backend]]:
    """List the GPUs' routes that are usable, and failed no trial."""
    return [
        (device, route.backend)
        for device, route in snapshot.routes()
        if device.is_gpu and route.usable()
        if not (trial := snapshot.trial(device.id, route.backend))
        or trial.outcome == "ok"
        or trial.transient
    ]


def lost_by(snapshot: Snapshot, env: Env) -> list[Lost]:
    """List what this change loses: by an experiment, or else by the libraries that it hides."""
    seen = [
        loss
        for experiment in snapshot.experiments
        if experiment.change.env == env
        for loss in experiment.lost
    ]
    return seen or [
        Lost(name=gpu.name, api=TITLES[backend])
        for gpu, backend in working_routes(snapshot)
        if _hides_the_only_library(snapshot, env, backend)
    ]


def dropped_folders(snapshot: Snapshot, env: Env) -> set[str]:
    """Give the folders that this change takes off the library path."""
    now = loaders.entries(snapshot, PATH)
    kept = (env[PATH] or "").split(":") if PATH in env else now
    return set(map(posixpath.normpath, now)) - set(map(posixpath.normpath, kept))


def folder_of(library: str) -> str:
    return posixpath.normpath(posixpath.dirname(library))


def without_harm(snapshot: Snapshot, finding: Finding) -> Finding:
    """Take out of a fix a change that loses a GPU, and say why it is not given."""
    env = finding.fix.env
    if env and (losses := lost_by(snapshot, env)):
        advice = "Take only the file at fault out of its folder." if PATH in env else ""
        text = f"Keep {listing(env)} as it is, or {_cost(losses)}. {advice}"
        exports = remedies.exports(snapshot, env)
        others = tuple(command for command in finding.fix.commands if command not in exports)
        return replace(finding, fix=Fix(text=text.strip(), commands=others))
    backends = finding.scope.backends if finding.scope else None
    for experiment in () if finding.fix.tried else snapshot.experiments:
        change = experiment.change
        if experiment.lost and change.backend and change.backend in (backends or ()):
            cause, cost = change.subject or listing(change.env), _cost(list(experiment.lost))
            seen = f"A change to {cause} mends {TITLES[change.backend]}, but {cost} by it."
            return replace(finding, evidence=(*finding.evidence, seen))
    return finding


def _cost(losses: list[Lost]) -> str:
    apis = listing(dict.fromkeys(loss.api for loss in losses))
    return f"{apis} would lose {listing(dict.fromkeys(loss.name for loss in losses))}"


def _hides_the_only_library(snapshot: Snapshot, env: Env, backend: Backend) -> bool:
    dropped = dropped_folders(snapshot, env)
    adds_a_folder = set((env.get(PATH) or "").split(":")) - {"", *loaders.entries(snapshot, PATH)}
    libraries = (
        loaders.facts(snapshot).library(name) for name in DESCRIPTORS[backend].libraries[:1]
    )
    return not adds_a_folder and any(
        library.usable and all(folder_of(copy.path) in dropped for copy in library.usable)
        for library in libraries
    )

"""Reading experiments: which change brought a route back, and how to say so."""

import zlib
from collections.abc import Iterable

from msgspec.structs import replace

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.fixes import remedies
from gpudoctor.doctor.queries.drivers import loaders, route_status
from gpudoctor.doctor.queries.words import listing, names
from gpudoctor.model.backends import Backend
from gpudoctor.model.experiment import CONTROL, ChangeKind, Experiment, Listed
from gpudoctor.model.finding import Finding, Fix
from gpudoctor.model.snapshot import Snapshot

# The kinds of change that stand for no known cause, the most telling first.
GENERAL: tuple[ChangeKind, ...] = (
    "without-entry",
    "preload",
    "extend",
    "unset",
    "unset-several",
    "limit",
    "joint",
)


def tried(
    snapshot: Snapshot,
    *kinds: ChangeKind,
    backend: Backend | None = None,
    subject: str | None = None,
) -> list[Experiment]:
    """List the experiments of these kinds, or of any kind if none is given."""
    return [
        experiment
        for experiment in snapshot.experiments
        if (not kinds or experiment.change.kind in kinds)
        and backend in (None, experiment.change.backend)
        and subject in (None, experiment.change.subject)
    ]


def cure(
    snapshot: Snapshot,
    *kinds: ChangeKind,
    backend: Backend | None = None,
    subject: str | None = None,
) -> Experiment | None:
    """Find, among the matching experiments that restored a route, the first with most GPUs."""
    matching = tried(snapshot, *kinds, backend=backend, subject=subject)
    restoring = (experiment for experiment in matching if experiment.restored)
    return max(restoring, key=_gpus_restored, default=None)


def cures(snapshot: Snapshot, backend: Backend) -> list[Experiment]:
    """List the best change for each route that came back: a known cause, then the smallest."""

    def rank(experiment: Experiment) -> tuple[int, int, int]:
        kind = experiment.change.kind
        generality = GENERAL.index(kind) if kind in GENERAL else -1
        return -_gpus_restored(experiment), generality, len(experiment.change.env)

    best: list[Experiment] = []
    for experiment in sorted(tried(snapshot, backend=backend), key=rank):
        known = {listed.device for other in best for listed in other.restored}
        if any(
            listed.device not in known and (listed.gpu or not best)
            for listed in experiment.restored
        ):
            best.append(experiment)
    return best


def by_change(experiments: Iterable[Experiment]) -> list[list[Experiment]]:
    """Group the experiments that made the same change on different backends."""
    groups: dict[object, list[Experiment]] = {}
    for experiment in experiments:
        groups.setdefault(tuple(experiment.change.env.items()), []).append(experiment)
    return list(groups.values())


def backends(experiments: Iterable[Experiment]) -> tuple[Backend, ...]:
    return tuple(
        dict.fromkeys(
            experiment.change.backend for experiment in experiments if experiment.change.backend
        )
    )


def all_cures(snapshot: Snapshot) -> list[Experiment]:
    return [
        cure for backend in route_status.backends(snapshot) for cure in cures(snapshot, backend)
    ]


def restored(experiments: Iterable[Experiment]) -> dict[str, Listed]:
    """Give the devices that these experiments brought back, by id."""
    return {listed.device: listed for experiment in experiments for listed in experiment.restored}


def cured(snapshot: Snapshot, backend: Backend) -> bool:
    """Tell whether changes have brought back all that the backend lacks, so the search can end."""
    devices = restored(tried(snapshot, backend=backend))
    return bool(devices) and all(
        gpu.id in devices for gpu in route_status.missing(snapshot, backend)
    )


def worked_unchanged(snapshot: Snapshot, backend: Backend | None) -> bool:
    """Tell whether the backend worked when it was asked again with nothing changed."""
    for control in tried(snapshot, CONTROL, backend=backend):
        starts = control.listed and not control.probe.broken
        if control.restored or (starts and backend and route_status.broken(snapshot, backend)):
            return True
    return False


def failure_without(snapshot: Snapshot, cure: Experiment, variable: str) -> Experiment | None:
    """Find an experiment that made all of a cure's change but this variable, and failed.

    It shows that the variable is needed.
    """
    rest = {name: value for name, value in cure.change.env.items() if name != variable}
    for experiment in tried(snapshot, backend=cure.change.backend):
        fails = any(trial.outcome != "ok" for trial in experiment.trials)
        fails = fails or not set(cure.restored) <= set(experiment.listed)
        if (
            fails
            and variable not in experiment.change.env
            and rest.items() <= experiment.change.env.items()
        ):
            return experiment
    return None


def with_joint_value(snapshot: Snapshot, finding: Finding) -> Finding:
    """Give a fix the value that mends every backend, where several fixes set one variable.

    Their own values would undo each other.
    """
    joint, fix = cure(snapshot, "joint"), finding.fix
    if not joint or not finding.scope or fix.env.keys() != joint.change.env.keys():
        return finding
    env = joint.change.env
    alike = (
        experiment
        for experiment in snapshot.experiments
        if experiment.restored and experiment.change.env == env
    )
    if not fix.tried or not set(finding.scope.backends or ()) & set(backends(alike)):
        return finding
    return replace(finding, fix=remedies.fix(snapshot, fix.text, (), env, fix.tried))


def outcome(*experiments: Experiment) -> str:
    """Say what came back: "CUDA then computes on NVIDIA H100"."""
    apis = [TITLES[backend] for backend in backends(experiments)]
    if all(experiment.trials for experiment in experiments):
        verb = "computes on" if len(apis) == 1 else "compute on"
    else:
        verb = "lists" if len(apis) == 1 else "list"
    return f"{listing(apis)} then {verb} {names(restored(experiments).values())}"


def fix_from(
    snapshot: Snapshot, experiment: Experiment, text: str, commands: Iterable[str] = ()
) -> Fix:
    """Turn an experiment's change into a fix. Its temporary files become lasting ones."""
    change, commands = experiment.change, list(commands)
    env = change.env
    if change.files:
        digest = zlib.crc32(repr(sorted(change.files.items())).encode(errors="replace"))
        folder = f"{loaders.facts(snapshot).data_folder}/{change.backend}-{digest >> 16:04x}"
        env = change.env_in(folder)
        commands += remedies.write(folder, change.files)
    return remedies.fix(snapshot, text, commands, env, outcome(experiment))


def _gpus_restored(experiment: Experiment) -> int:
    return sum(listed.gpu for listed in experiment.restored)

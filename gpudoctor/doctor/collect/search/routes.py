"""Search for what breaks a backend. Each try is an experiment, in a round with the known causes'.

So the halving cannot wait for its oracle. It is run from the start before each round, and stops at
the first tries that no experiment has made yet.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace

from gpudoctor.backends import masks
from gpudoctor.backends.table import DESCRIPTORS
from gpudoctor.discovery.variables import GPU_VARIABLES
from gpudoctor.doctor.collect.search import limits, safety, settings, suspects
from gpudoctor.doctor.collect.search.halving import CURED, Halving, Symptom
from gpudoctor.doctor.collect.search.runs import Removed, steady
from gpudoctor.doctor.queries import proof, searches
from gpudoctor.doctor.queries.drivers import loaders, route_status
from gpudoctor.doctor.queries.words import counted
from gpudoctor.model.backends import Backend
from gpudoctor.model.experiment import CONTROL, HALVING, Change, ChangeKind, Experiment, Listed
from gpudoctor.model.probe import Probe
from gpudoctor.model.search import Search, Setting
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.trial import Trial
from gpudoctor.probes.host import Host

AT_ONCE, MOST_SUSPECTS = 8, 16  # for each backend
MOST_RECORDED = 6  # a try that changes more variables is saved with only their number


class Untried(Exception):
    def __init__(self, changes: list[Change]) -> None:
        self.changes = changes


class RouteSearch:
    """The search on every backend, over the rounds of experiments."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.steps: list[Experiment] = []  # of the halving, which are no fixes
        self.lifting: list[tuple[Change, Removed]] = []  # the fixes that change a limit

    def changes(self, snapshot: Snapshot) -> Iterator[Change]:
        """Yield what to try next."""
        for backend in route_status.backends(snapshot):
            if _needs_search(snapshot, backend):
                try:
                    self._search(snapshot, backend)
                except Untried as untried:
                    yield from untried.changes

    def recorded(self, experiment: Experiment) -> Experiment:
        """Take note of an experiment, and give it as the snapshot is to hold it."""
        change = experiment.change
        if change.kind != HALVING:
            return experiment
        self.steps.append(experiment)
        if len(change.env) > MOST_RECORDED:
            change = replace(change, env={})
        return replace(experiment, change=change, restored=(), lost=())

    def limits_found(self, snapshot: Snapshot) -> Iterator[Search]:
        """Yield the limits that break a backend, or seem to. Experiments tell of the variables."""
        for backend in route_status.backends(snapshot):
            runs = len(proof.tried(snapshot, backend=backend))
            cures = [experiment.change for experiment in proof.cures(snapshot, backend)]
            if removed := next((parts for fix, parts in self.lifting if fix in cures), None):
                cure = settings.as_cure(self.host.env, sorted(removed, key=searches.title))
                yield Search(failure=backend, runs=runs, outcome="cured", cure=cure)
            elif _needs_search(snapshot, backend) and (
                untried := limits.out_of_reach(_words(snapshot, backend))
            ):
                yield Search(failure=backend, runs=runs, untried=untried)

    @cached_property
    def _inherited(self) -> list[Setting]:
        return settings.inherited(self.host.env)

    def _search(self, snapshot: Snapshot, backend: Backend) -> None:
        candidates = self._candidates(snapshot, backend)
        words = _words(snapshot, backend)
        likely = [setting for setting in candidates if _is_suspect(setting, backend, words)]
        # A layer's own switch is a better cure than the variable that leads to its folder.
        switches = [setting for setting in candidates if setting.kind == "switch"]
        ordered = list(dict.fromkeys([*switches, *likely, *candidates]))
        likely = likely[:MOST_SUSPECTS]
        # Each suspect is tried as a fix at once, so that one fault takes one round.
        fixes = {frozenset([setting]) for setting in likely}

        def oracle(tries: list[Removed]) -> list[Symptom]:
            changes = [self._change(snapshot, backend, one, one in fixes) for one in tries]
            made = [self._experiment(snapshot, change) for change in changes]
            if untried := [change for change, seen in zip(changes, made, strict=True) if not seen]:
                raise Untried(untried)
            return [self._symptom(snapshot, seen) for seen in made if seen]

        needed = suspects.drivers_folders(snapshot, candidates)
        # The halving's opening, all in the first round.
        oracle([frozenset(), *map(frozenset, zip(likely)), frozenset(ordered).difference(needed)])
        if cure := Halving(oracle, AT_ONCE).cure(ordered, likely, needed):
            fixes.add(frozenset(cure))
            oracle([frozenset(cure)])

    def _candidates(self, snapshot: Snapshot, backend: Backend) -> list[Setting]:
        """List all that may change. Masks, and manifests one by one, have their own experiments."""
        found = []
        manifests = loaders.MANIFEST_VARIABLES.get(backend)
        extended = loaders.with_system_data(snapshot)
        allowed = safety.sparing_others(snapshot, self._inherited)
        for setting in safety.for_our_own(snapshot, allowed):
            name = setting.name
            if name in extended:
                found.append(Setting(kind="switch", name=name, to=extended[name]))
            elif manifests and manifests.fullmatch(name) and not settings.LISTS.fullmatch(name):
                found.append(settings.whole(name, self.host.env[name]))
            elif name not in masks.VARIABLES_AND_ORDER:
                found.append(setting)
        layers = loaders.layers_off(snapshot, backend).items()
        found += [Setting(kind="switch", name=name, to=value) for name, value in layers]
        return list(dict.fromkeys(found))

    def _change(
        self, snapshot: Snapshot, backend: Backend, removed: Removed, as_fix: bool
    ) -> Change:
        if not removed:
            return Change(kind=CONTROL, backend=backend)
        env = settings.changes(self.host.env, removed)
        change = Change(kind=HALVING, backend=backend, env=env, limits=limits.lifted(removed))
        if not as_fix:
            listing_only = not _only_trials_tell(snapshot, backend)
            subject = counted(len(removed), "setting")
            return replace(change, subject=subject, listing_only=listing_only)
        kind = _kind(removed, env)
        parts = sorted(setting.value or "" for setting in removed)
        subject = ":".join(parts) if kind == "without-entry" else " ".join([*env, *change.limits])
        fix = replace(change, kind=kind, subject=subject)
        if fix.limits:
            self.lifting.append((fix, removed))
        return fix

    def _experiment(self, snapshot: Snapshot, change: Change) -> Experiment | None:
        """Find the experiment that made this change. One that tried it as a fix has seen more."""
        fixes = [
            experiment
            for experiment in snapshot.experiments
            if experiment.change.kind != HALVING and not experiment.change.listing_only
        ]
        wanted = (change.backend, change.env, change.limits)
        for experiment in (*fixes, *(step for step in self.steps if step.change == change)):
            made = experiment.change
            if (made.backend, made.env, made.limits) == wanted:
                return experiment
        return None

    def _symptom(self, snapshot: Snapshot, experiment: Experiment) -> Symptom:
        """Software is a cure only if no try has brought back a GPU."""
        backend = experiment.change.backend
        tries = (*proof.tried(snapshot, backend=backend), *self.steps)
        others = (other for other in tries if other.change.backend == backend)
        gpu_returns = any(listed.gpu for other in others for listed in _gained(snapshot, other))
        if any(listed.gpu or not gpu_returns for listed in _gained(snapshot, experiment)):
            return CURED
        probe = experiment.probe
        failures = frozenset(steady(trial.message) for trial in experiment.trials)
        return probe.outcome, probe.code, steady(probe.message), experiment.listed, failures


def _needs_search(snapshot: Snapshot, backend: Backend) -> bool:
    settled = proof.cured(snapshot, backend) or proof.worked_unchanged(snapshot, backend)
    return not settled and route_status.has_fault(snapshot, backend)


def _only_trials_tell(snapshot: Snapshot, backend: Backend) -> bool:
    """Tell whether a route was listed and did not compute, before or after some change."""
    trials = (trial for tried in proof.tried(snapshot, backend=backend) for trial in tried.trials)
    failed = any(trial.outcome != "ok" for trial in trials)
    return failed or route_status.any_trial_failed(snapshot, backend)


def _words(snapshot: Snapshot, backend: Backend) -> str:
    probes = [probe for probe in route_status.probes(snapshot, backend) if probe.broken]
    trials = [trial for _, trial in route_status.failed_trials(snapshot, backend)]
    failures: list[Probe | Trial] = [*probes, *trials]
    return "\n".join(f"{failure.message}\n{failure.output}" for failure in failures)


def _is_suspect(setting: Setting, backend: Backend, words: str) -> bool:
    if setting.kind == "limit":
        return limits.is_met(setting, words)
    prefixes = "|".join((*DESCRIPTORS[backend].variable_prefixes, "LD"))
    own = GPU_VARIABLES.fullmatch(setting.name) and re.match(f"({prefixes})_", setting.name)
    return bool(own) or suspects.mentions(words, setting.name)


def _kind(removed: Collection[Setting], env: Collection[str]) -> ChangeKind:
    kinds = {setting.kind for setting in removed}
    if "limit" in kinds:
        return "limit"
    if len(env) > 1:
        return "unset-several"
    if "switch" in kinds:
        return "extend" if loaders.DATA_FOLDERS in env else "unset-several"
    return "without-entry" if "entry" in kinds else "unset"


def _gained(snapshot: Snapshot, experiment: Experiment) -> Sequence[Listed]:
    """List what came back. Until a change is put to the test, a listing is taken at its word."""
    backend = experiment.change.backend
    assert backend
    tested = (
        experiment.trials or experiment.lost or route_status.any_trial_failed(snapshot, backend)
    )
    if tested or experiment.probe.broken:
        return experiment.restored
    native = experiment.probe.name != DESCRIPTORS[backend].probes[-1]  # it lists more than wgpu
    before = {
        device.id: device
        for device, route in snapshot.routes()
        if route.backend == backend and not device.masked_by
        if route.usable(allow_software=True) or (native and route.index is not None)
    }
    now = {listed.device for listed in experiment.listed}
    if any(device.is_gpu and device.id not in now for device in before.values()):
        return ()
    return [
        listed
        for listed in experiment.listed
        if listed.device not in before and (listed.gpu or not before)
    ]

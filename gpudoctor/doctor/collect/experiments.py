"""Probe again with one thing changed, and see what comes back.

Each round screens its changes with the backend's quickest probe. Only the most promising go on
to wgpu's slow listing and to a computation, and only the cures to a check for losses elsewhere.
"""

import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.doctor.collect import losses
from gpudoctor.doctor.collect.attempts import Attempt, ask_probes, compute, may_overlap, telling
from gpudoctor.doctor.collect.proposals import changes_mask, proposed, unchecked_fixes
from gpudoctor.doctor.collect.search.routes import RouteSearch
from gpudoctor.doctor.queries.drivers import route_status
from gpudoctor.model.experiment import CONTROL, HALVING, Change, Experiment
from gpudoctor.model.probe import ProbeName
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.probes.host import Host

# The rounds past the least go on only for this many times --timeout. One fault takes one round.
LEAST_ROUNDS, MOST_ROUNDS, TIMEOUTS_IN_ALL = 3, 24, 3
LIKELY_CURES = 2  # of each backend's changes, this many go on after the screening


def run(host: Host, snapshot: Snapshot, timeout: float, may_compute: bool) -> Snapshot:
    """Run the rounds of experiments, and give the snapshot with their results."""
    search, deadline = RouteSearch(host), time.monotonic() + TIMEOUTS_IN_ALL * timeout
    for number in range(MOST_ROUNDS):
        changes = proposed(snapshot, search.changes(snapshot))
        if not changes or (number >= LEAST_ROUNDS and time.monotonic() > deadline):
            break
        made = _round(host, snapshot, changes, timeout, may_compute)
        done = [*snapshot.experiments, *map(search.recorded, made)]
        experiments = tuple(_less_control(experiment, done) for experiment in done)
        snapshot = replace(snapshot, experiments=experiments)
    snapshot = replace(snapshot, searches=(*snapshot.searches, *search.limits_found(snapshot)))
    checked = _side_effects(host, snapshot, timeout)
    return replace(snapshot, experiments=(*snapshot.experiments, *checked))


def _side_effects(host: Host, snapshot: Snapshot, timeout: float) -> Iterator[Experiment]:
    """Check for losses each fix that changes a variable and that no round has checked."""
    for change in unchecked_fixes(snapshot):
        with ExitStack() as stack:
            witnesses = losses.call_witnesses(host.with_env(change.env), snapshot, change, stack)
            answers = losses.hear(witnesses, timeout)
        if answers:
            probe, lost = telling(list(answers.values())), losses.lost(snapshot, answers)
            yield Experiment(change=change, probe=probe, lost=lost)


def _round(
    host: Host, snapshot: Snapshot, changes: list[Change], timeout: float, may_compute: bool
) -> list[Experiment]:
    with ExitStack() as stack:
        attempts = []
        for change in changes:
            with suppress(OSError):  # no temporary folder, so no experiment that needs one
                changed = _changed_host(host, change, stack)
                attempts.append(stack.enter_context(Attempt(change, changed, snapshot)))
        attempts = [attempt for attempt in attempts if attempt.probe_names]
        screening = [(attempt, name) for attempt in attempts for name in _screening_probes(attempt)]
        ask_probes(screening, timeout)
        _confirm(attempts, timeout, may_compute)
        checked: set[Attempt] = set()
        while _find_losses(attempts, checked, timeout):  # the next best take their places
            _confirm(attempts, timeout, may_compute)
    return [attempt.experiment() for attempt in attempts]


def _confirm(attempts: Sequence[Attempt], timeout: float, may_compute: bool) -> None:
    """Take the most promising through the rest of their backend's probes, and a computation."""
    best = [attempt for attempt in _promising(attempts) if not attempt.trials]
    # These are likely to be the cures, so the check for losses need not wait for the proof.
    for attempt in list(filter(_may_lose, best))[:LIKELY_CURES]:
        if may_overlap(attempt.base):
            _witnesses(attempt)
    ask_probes([(attempt, name) for attempt in best for name in attempt.unasked], timeout)
    if may_compute:
        compute([attempt for attempt in best if not changes_mask(attempt.change)], timeout)


def _find_losses(attempts: Sequence[Attempt], checked: set[Attempt], timeout: float) -> bool:
    """List the other backends under each cure not yet checked. Tell whether any loses a GPU."""
    cures = [
        attempt
        for attempt in attempts
        if attempt not in checked and _may_lose(attempt) and attempt.experiment().restored
    ]
    for cure in cures:
        with cure:
            cure.lost = losses.lost(cure.base, losses.hear(_witnesses(cure), timeout))
    checked.update(cures)
    return any(cure.lost for cure in cures)


def _may_lose(attempt: Attempt) -> bool:
    change = attempt.change
    return bool(change.env) and not changes_mask(change) and change.kind != HALVING


def _witnesses(attempt: Attempt) -> losses.Witnesses:
    if attempt.witnesses is None:
        attempt.witnesses = losses.call_witnesses(
            attempt.host, attempt.base, attempt.change, attempt
        )
    return attempt.witnesses


def _less_control(experiment: Experiment, others: Iterable[Experiment]) -> Experiment:
    """Take out the routes that also came back with no change, since a driver may fail only once."""
    control = Change(kind=CONTROL, backend=experiment.change.backend)
    if experiment.change == control:
        return experiment
    anyway = [device for other in others if other.change == control for device in other.restored]
    restored = tuple(device for device in experiment.restored if device not in anyway)
    return replace(experiment, restored=restored)


def _changed_host(host: Host, change: Change, folders: ExitStack) -> Host:
    """Give the host with the change's variables. Its files last as long as `folders`."""
    env = change.env
    if change.files:
        made = tempfile.TemporaryDirectory(prefix="gpudoctor-", ignore_cleanup_errors=True)
        folder = folders.enter_context(made)
        for name, content in change.files.items():
            Path(folder, name).write_text(content, encoding="utf-8")
        env = change.env_in(folder)
    return host.with_env(env)._replace(limits={**host.limits, **change.limits})


def _screening_probes(attempt: Attempt) -> list[ProbeName]:
    """Name the native probe alone, unless the fault shows only in wgpu or in a computation."""
    if len(attempt.probe_names) < 2:
        return attempt.probe_names
    native, adapters = (attempt.base.probe(name) for name in attempt.probe_names)
    assert native and adapters
    agree = native.outcome != "ok" or len(native.sightings) == len(adapters.sightings)
    return (
        attempt.probe_names[:1]
        if agree and not route_status.any_trial_failed(attempt.base, attempt.change.backend)
        else attempt.probe_names
    )


def _promising(attempts: Sequence[Attempt]) -> list[Attempt]:
    """Keep, for each backend, the two that bring back most GPUs and any that adds another.

    A listing cannot rank the cures of a failed trial, so they all go on.
    """
    gains = {attempt: attempt.gained() for attempt in attempts if attempt.change.backend}
    ranked = sorted(gains, key=lambda attempt: -sum(device.is_gpu for device, _ in gains[attempt]))
    best: list[Attempt] = []
    covered: set[object] = set()
    for attempt in filter(gains.get, ranked):
        chosen = sum(other.change.backend == attempt.change.backend for other in best)
        routes = {(device.id, route.backend) for device, route in gains[attempt]}
        if (
            chosen < LIKELY_CURES
            or attempt.change.kind == HALVING
            or routes - covered
            or route_status.any_trial_failed(attempt.base, attempt.change.backend)
        ):
            covered |= routes
            best.append(attempt)
    return best

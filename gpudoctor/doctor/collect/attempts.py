"""One change while it is tried: its probes, its computations, and what it brings back."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from msgspec.structs import replace

from gpudoctor.backends.table import DESCRIPTORS
from gpudoctor.compute.trial import IdleChildren, as_retried, start_trial, to_trial
from gpudoctor.discovery.discover import assemble
from gpudoctor.discovery.probing import start_probe, to_probe
from gpudoctor.discovery.work_variables import for_work
from gpudoctor.doctor.collect.confinement import confined_host
from gpudoctor.doctor.collect.losses import Witnesses
from gpudoctor.doctor.collect.proposals import changes_mask
from gpudoctor.isolation import limits
from gpudoctor.model.device import Device, Route
from gpudoctor.model.experiment import HALVING, Change, Experiment, Listed, Lost
from gpudoctor.model.probe import Probe, ProbeName
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.trial import Trial
from gpudoctor.occupancy.use import is_in_use, may_open
from gpudoctor.probes.host import Host
from gpudoctor.probes.registry import PROBES, ProbeSpec

AT_ONCE = 2 if limits.has_few_files() else 16
# The rounds that meet a hang each wait for it, so they wait less than the first probes did.
LEAST_TIMEOUT_SECONDS = 5
TIMES_SLOWEST_PROBE = 8


class Attempt(ExitStack):
    """One change, while it is being tried. Leaving the `with` block ends its children."""

    def __init__(self, change: Change, host: Host, base: Snapshot) -> None:
        super().__init__()
        self.change, self.host, self.base = change, host, base
        self.probes: dict[str, Probe] = {}
        self.trials: list[Trial] = []
        self.idle: IdleChildren = {}
        self.witnesses: Witnesses | None = None
        self.lost: tuple[Lost, ...] = ()  # on the other backends
        names = DESCRIPTORS[change.backend].probes if change.backend else [change.probe]
        self.probe_names = [name for name in names if name and base.probe(name)]

    @property
    def unasked(self) -> list[ProbeName]:
        return [name for name in self.probe_names if name not in self.probes]

    def listed(self) -> list[tuple[Device, Route]]:
        """Give the routes that the backend lists now. Until wgpu is asked, its API stands in."""
        changed = {**self.base.environment, **self.change.env}
        env = {name: value for name, value in changed.items() if value is not None}
        probes = [self.probes.get(probe.name, probe) for probe in self.base.probes]
        kept = [probe for probe in probes if probe.name not in self.unasked]
        now = assemble(kept, env, self.base.platform)
        return [
            (device, route)
            for device, route in now.routes()
            if route.backend == self.change.backend and not device.masked_by
            if route.usable(allow_software=True) or (self.unasked and route.index is not None)
        ]

    def gained(self) -> list[tuple[Device, Route]]:
        """Give the routes that were missing or broken before, and are listed now.

        Software counts only where the backend had nothing. Nothing counts if a GPU was lost.
        """
        before = {
            device.id: self.base.trial(device.id, route.backend)
            for device, route in self.base.routes()
            if route.backend == self.change.backend and route.usable(allow_software=True)
        }
        broken = {id for id, trial in before.items() if trial and trial.outcome != "ok"}
        now = self.listed()
        lost = (before.keys() - broken) - {device.id for device, _ in now}
        if self.change.listing_only or self.lost or any(gpu.id in lost for gpu in self.base.gpus):
            return []
        return [
            (device, route)
            for device, route in now
            if device.id in broken or (device.id not in before and (device.is_gpu or not before))
        ]

    def experiment(self) -> Experiment:
        probes = list(self.probes.values())
        works = {trial.device for trial in self.trials if trial.outcome == "ok"}
        restored = [
            device
            for device, route in ([] if self.unasked else self.gained())
            if device.id in works or self._listing_is_enough(device, route)
        ]
        return Experiment(
            change=self.change,
            probe=telling(probes),
            listed=_as_listed(device for device, _ in self.listed()),
            entries=len(probes[0].sightings),
            trials=tuple(self.trials),
            restored=_as_listed(restored),
            lost=self.lost,
        )

    def _listing_is_enough(self, device: Device, route: Route) -> bool:
        failed_a_trial = self.base.trial(device.id, route.backend)
        untouched = self.base.passive or not may_open(device, self.base.goal.devices)
        return (untouched or changes_mask(self.change)) and not failed_a_trial


class Job(NamedTuple):
    """A computation on a route that an attempt has brought back."""

    attempt: Attempt
    device: Device
    route: Route


def telling(probes: Sequence[Probe]) -> Probe:
    """Give, in short, the first probe that did not answer, or else the last."""
    probe = next((probe for probe in probes if probe.outcome != "ok"), probes[-1])
    return replace(probe, sightings=(), output=probe.output[-1000:])


def may_overlap(snapshot: Snapshot) -> bool:
    """Tell whether children may wait or work beside others: no card is shared, and no limit low."""
    return not (limits.low() or limits.has_few_files() or any(map(is_in_use, snapshot.gpus)))


def ask_probes(jobs: Sequence[tuple[Attempt, ProbeName]], timeout: float) -> None:
    """Run each probe under its attempt's change, and keep the answer in the attempt.

    A child that is slow to start stays for the computation, unless they are too many to keep.
    """
    shared = any(
        PROBES[name].opens_context and any(map(is_in_use, attempt.base.gpus))
        for attempt, name in jobs
    )
    at_once = 1 if shared else AT_ONCE  # one context at a time on a card that others use
    for start in range(0, len(jobs), at_once):
        with ExitStack() as stack:
            children = []
            for attempt, name in jobs[start : start + at_once]:
                spec = PROBES[name]
                # A framework is tried again only if it has run, so it can be confined again.
                host = (
                    confined_host(attempt.host, attempt.base, spec)
                    if spec.computes
                    else attempt.host
                )
                assert host
                stay = spec.stays and len(jobs) <= at_once and may_overlap(attempt.base)
                if stay:
                    host = host._replace(env=for_work(host.env, spec.backend, attempt))
                python = attempt.base.python if spec.users_python else None
                child = start_probe(spec, host, python, stay)
                children.append((attempt, spec, (attempt if stay else stack).enter_context(child)))
                if stay and spec.backend:
                    attempt.idle[spec.backend] = child
            for attempt, spec, child in children:
                seconds = _timeout_of(spec, attempt.base, timeout)
                attempt.probes[spec.name] = to_probe(spec.name, child.result(seconds))


def _timeout_of(spec: ProbeSpec, snapshot: Snapshot, timeout: float) -> float:
    if spec.doctor_only:
        return timeout * spec.timeout_factor
    answered = (probe.seconds or 0 for probe in snapshot.probes if probe.outcome != "timed-out")
    return min(timeout, max(LEAST_TIMEOUT_SECONDS, TIMES_SLOWEST_PROBE * max(answered, default=0)))


def compute(attempts: Sequence[Attempt], timeout: float) -> None:
    """Try each route that came back, until one of the changes makes it compute."""
    jobs = [Job(attempt, *pair) for attempt in attempts for pair in attempt.gained()]
    jobs = [job for job in jobs if not job.device.health.fault]
    jobs = [job for job in jobs if may_open(job.device, job.attempt.base.goal.devices)]
    cured = set()
    while batch := _next_batch(jobs):
        with ExitStack() as stack:
            children = [
                start_trial(attempt.host, device, route, stack, attempt.idle)
                for attempt, device, route in batch
            ]
            for job, child in zip(batch, children, strict=True):
                trial = to_trial(job.device, job.route, child.result(timeout))
                trial = as_retried(job.attempt.base.trial(trial.device, trial.backend), trial)
                job.attempt.trials.append(trial)
                # Where only a trial shows the fault, the search needs each change's result.
                if trial.outcome == "ok" and job.attempt.change.kind != HALVING:
                    cured.add((trial.device, trial.backend))
        jobs = [job for job in jobs if job not in batch]
        jobs = [job for job in jobs if (job.device.id, job.route.backend) not in cured]


def _next_batch(jobs: Sequence[Job]) -> list[Job]:
    """Choose jobs that can run together. A GPU's own API may admit only one context."""
    batch: dict[tuple[str, Attempt | None], Job] = {}
    for job in jobs:
        shareable = (job.route.adapter or not job.device.is_gpu) and not is_in_use(job.device)
        batch.setdefault((job.device.id, job.attempt if shareable else None), job)
    return list(batch.values())[:AT_ONCE]


def _as_listed(devices: Iterable[Device]) -> tuple[Listed, ...]:
    return tuple(
        Listed(device=device.id, name=device.name, gpu=device.is_gpu) for device in devices
    )

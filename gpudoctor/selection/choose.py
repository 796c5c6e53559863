"""Filter the routes, rank what is left, pin the best, and say why. It asks the machine nothing."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from gpudoctor.backends.descriptor import Picks
from gpudoctor.backends.fallback import may_fall_back
from gpudoctor.backends.mask_lists import Inexpressible, Masked
from gpudoctor.backends.table import names_cpu
from gpudoctor.model import other_drivers
from gpudoctor.model.device import Device, Route
from gpudoctor.model.passport import PassportStatus
from gpudoctor.model.selection import Candidate, Rejection, Request, Requirements, Selection
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.trial import Trial
from gpudoctor.programs.table import PROGRAMS
from gpudoctor.records import staleness
from gpudoctor.records.ranking import Ranked
from gpudoctor.selection import filters, order, raced, verdicts
from gpudoctor.selection.environment import Pinned, for_defaults, for_program
from gpudoctor.selection.overrides import overrides
from gpudoctor.selection.own_runtime import (
    picks_through_own_runtime,
    relies_on_own_runtime,
    with_own_runtime,
)

Chooser = Callable[[Snapshot, PassportStatus, Request, Sequence[Trial]], Selection]


def choose(
    snapshot: Snapshot, passport: PassportStatus, request: Request, trials: Sequence[Trial] = ()
) -> Selection:
    """Choose a route for the request, given the `trials` that have already been run.

    The environment that counts is the snapshot's, so a saved one gives the same answer anywhere.
    """
    request = raced.as_raced(request, snapshot, passport)
    as_program_sees = with_own_runtime(snapshot, request)
    selection = _Chooser(as_program_sees, passport, request, (*snapshot.trials, *trials)).decide()
    if relies_on_own_runtime(snapshot, selection):
        untried = (
            f"the system has no ROCm for this GPU, so it was not tried; {request.program} needs"
            " a build that brings its own"
        )
        return replace(selection, warnings=(untried, *selection.warnings))
    return selection


class _Chooser:
    """One request on one snapshot, with the reason for each route that is refused."""

    def __init__(
        self,
        snapshot: Snapshot,
        passport: PassportStatus,
        request: Request,
        trials: Sequence[Trial],
    ) -> None:
        self.snapshot, self.passport, self.request = snapshot, passport, request
        self.trials, self.needs = trials, request.requirements
        self.overrides = overrides(request, snapshot.environment)
        self.named, self.unknown_names = filters.named_devices(snapshot, self.needs)
        self.unmet = filters.requirements_filter(snapshot, self.needs, self.named)
        named_backend = self.overrides.backends == ("cpu",)
        # Asked for by name, the CPU competes like any device. Otherwise it is only the fallback.
        self.cpu_competes = named_backend or "cpu" in self.named or "cpu" in self.needs.types
        self.following = raced.following(request, snapshot, passport)
        self.cpu_competes |= self.following.cpu_won
        self.masked_ids: set[str] = set()  # hidden by a mask that only the program reads
        self.refusals = {(d.id, r.backend): self.refusal(d, r) for d, r in snapshot.routes()}

    def decide(self) -> Selection:
        ranked = self.rank([(d, r) for d, r in self.snapshot.routes() if self.is_allowed(d, r)])
        group, pinned = self.best_group(ranked)
        ranked = [entry for entry in ranked if self.is_allowed(entry.device, entry.route)]
        rejected = tuple(
            Rejection(device=device.id, name=device.name, backend=route.backend, reason=reason)
            for device, route in self.snapshot.routes()
            if (reason := self.refusals[device.id, route.backend])
        )
        fallback = None
        if group and self.is_fallback(group[0].device):
            fallback = verdicts.fallback(self.snapshot, self.request, self.overrides, rejected)
        choices = tuple(verdicts.choice(entry, ranked, self.overrides, fallback) for entry in group)
        if group and self.is_raced(group[0]) and not (fallback or self.overrides.source):
            choices = tuple(replace(choice, source="passport") for choice in choices)
        warnings = [
            *(self.following.warnings if self.request.race else staleness.warnings(self.passport))
        ]
        warnings += [*self.overrides.warnings, *pinned.warnings]
        warnings += other_drivers.warnings(self.snapshot)
        warnings += verdicts.cautions(self.snapshot, group, ranked)
        if any(entry.device.claims for entry in group):
            from gpudoctor.selection.sharing import shared_with

            warnings += shared_with(self.snapshot, [entry.device for entry in group])
        if group:
            warnings += verdicts.stand_in(
                self.snapshot, self.request, self.overrides, group[0].device, rejected
            )
        return Selection(
            replayed=self.snapshot.replayed,
            selected=choices[0] if choices else None,
            failure=None
            if choices
            else verdicts.failure(self.snapshot, self.request, self.overrides, rejected),
            devices=choices,
            env=pinned.env,
            pins=pinned.pins,
            candidates=tuple(self.candidate(entry) for entry in ranked),
            rejected=rejected,
            trials=tuple(self.trials),
            warnings=(*self.unknown_names, *warnings),
        )

    def refusal(self, device: Device, route: Route) -> str | None:
        """Why this request cannot have the route, or None if it can."""
        program = self.request.program
        if reason := self.obstacle(device, route):
            return reason
        if route.backend not in self.overrides.backends:
            return f"not named by {self.overrides.forced_by}"
        if program and route.backend not in PROGRAMS[program].backends:
            return f"{program} cannot use {route.backend}"
        if device.type == "cpu" and not self.request.allow_cpu:
            cpu_suffices = self.cpu_competes or self.needs == Requirements()
            if self.needs.gpu or not cpu_suffices:
                return "a GPU is required; --allow-cpu permits the CPU"
        if self.is_fallback(device):
            return None
        return self.unmet(device, route) or filters.full(device, self.overrides.reserve)

    def obstacle(self, device: Device, route: Route) -> str | None:
        software = self.request.allow_software
        return filters.obstacle(device, route, self.passport, self.trials, software)

    def is_allowed(self, device: Device, route: Route) -> bool:
        return not self.refusals[device.id, route.backend]

    def is_fallback(self, device: Device) -> bool:
        return device.type == "cpu" and not self.cpu_competes

    @property
    def cpu_is_withheld(self) -> bool:
        if self.request.allow_cpu or self.cpu_competes or names_cpu(self.overrides.backends):
            return False
        shown = tuple(d for d in self.snapshot.devices if d.id not in self.masked_ids)
        backends = verdicts.allowed_backends(self.request, self.overrides)
        return not may_fall_back(replace(self.snapshot, devices=shown), backends)

    def rank(self, routes: Picks) -> list[Ranked]:
        """Order the routes. Our kernels' figures do not stand in for a race that cannot decide."""
        figures = PassportStatus() if self.request.race else self.passport
        ranked = order.in_order(routes, figures, self.request.workload, self.snapshot.platform)
        if self.following.race:
            ranked = raced.in_order(self.following.race, ranked)
            ranked.sort(key=lambda entry: self.is_fallback(entry.device))
        if any(entry.device.claims for entry in ranked):
            from gpudoctor.selection.sharing import least_claimed_first

            ranked = least_claimed_first(ranked)
        return ranked

    def is_raced(self, entry: Ranked) -> bool:
        return raced.has_result(self.following.race, entry.device, entry.route)

    def candidate(self, entry: Ranked) -> Candidate:
        device, backend = entry.device, entry.route.backend
        reason = order.rank_details(entry, self.request.workload)
        if self.is_raced(entry):
            reason = entry.reason
        if self.is_fallback(device):
            reason = f"the fallback{' with --allow-cpu' if self.cpu_is_withheld else ''}, {reason}"
        return Candidate(device=device.id, name=device.name, backend=backend, reason=reason)

    def best_group(self, ranked: Sequence[Ranked]) -> tuple[list[Ranked], Pinned]:
        """The best group of routes that is large enough and can be pinned, and its pin.

        Each better group is refused, with the reason.
        """
        count = self.needs.count
        for group in order.usable_together(ranked, count):
            fallback = self.is_fallback(group[0].device)
            if fallback and self.cpu_is_withheld:
                reason = verdicts.CPU_WITHHELD
            elif isinstance(count, int) and len(group) < count and not fallback:
                reason = f"only {len(group)} of this vendor's GPUs would do, not {count}"
            else:
                try:
                    return group, self.pin([(entry.device, entry.route) for entry in group])
                except Inexpressible as why:
                    if isinstance(why, Masked):
                        self.masked_ids |= {entry.device.id for entry in group}
                    reason = f"{self.request.program} cannot be steered to it: {why}"
            self.refusals |= {(entry.device.id, entry.route.backend): reason for entry in group}
        return [], Pinned({})

    def pin(self, picks: Picks) -> Pinned:
        """The variables that send the program, or the default programs, to these routes."""
        if not self.request.by_variables:
            return Pinned({})
        if self.request.program:
            # A race ran it under the forced pin, and so has shown that the build takes that.
            forced = self.overrides.one_backend or raced.has_result(self.following.race, *picks[0])
            return for_program(self.snapshot, self.request.program, picks, forced)
        # The other backends that reach all these devices, those that meet the request first.
        first = picks[0][0]
        others = self.rank([(first, r) for r in first.routes if not self.obstacle(first, r)])
        others.sort(key=lambda entry: not self.is_allowed(entry.device, entry.route))
        alternatives = [picks]
        for backend in (entry.route.backend for entry in others):
            same_devices = [
                (d, r) for d, _ in picks if (r := d.route(backend)) and not self.obstacle(d, r)
            ]
            if len(same_devices) == len(picks):
                alternatives.append(same_devices)
        if through_torch := picks_through_own_runtime(self.snapshot, self.request, picks):
            alternatives.append(through_torch)
        pinned = for_defaults(self.snapshot, alternatives)
        shortfalls = [
            f"{pin.program} gets {pin.backend}, which falls short: {lack}"
            for pin in pinned.pins
            if pin.backend != picks[0][1].backend and (route := first.route(pin.backend))
            if (lack := self.unmet(first, route))
        ]
        return pinned._replace(warnings=(*pinned.warnings, *shortfalls))

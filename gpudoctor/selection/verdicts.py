"""The sentence that says why a route was chosen, or why none was."""

from collections.abc import Sequence

from gpudoctor.backends.fallback import silent_probes
from gpudoctor.backends.masks import MASKS
from gpudoctor.model import vendors
from gpudoctor.model.backends import Backend
from gpudoctor.model.card_names import name_or_number
from gpudoctor.model.device import Device
from gpudoctor.model.selection import Choice, Rejection, Request, Requirements, Source
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.programs.table import PROGRAMS
from gpudoctor.records.ranking import Ranked
from gpudoctor.selection.filters import SOFTWARE_HINT, full, named_devices
from gpudoctor.selection.order import slowdown
from gpudoctor.selection.overrides import Overrides

REASONS_SHOWN = 3
CPU_WITHHELD = "it does not stand in for a GPU that is busy or failing, without --allow-cpu"


def choice(
    chosen: Ranked, ranked: Sequence[Ranked], overrides: Overrides, fallback: str | None = None
) -> Choice:
    """A chosen route, with its reason. `fallback` says why the CPU stands in for a GPU."""
    source: Source = "passport" if chosen.by_figures and not fallback else "default"
    reason = fallback or chosen.reason
    same_model = [
        other.device.health for other in ranked if other.device.name == chosen.device.name
    ]
    loads = {health.load_percent for health in same_model if health.load_percent is not None}
    if len(loads) > 1 and chosen.device.health.load_percent == min(loads):
        reason += ", and the least loaded"
    if overrides.source:
        source, named = overrides.source, f"named by {overrides.forced_by}"
        reason = f"{named}, then {reason}" if len(overrides.backends) > 1 else named
    device, backend = chosen.device, chosen.route.backend
    return Choice(
        device=device.id,
        name=device.name,
        backend=backend,
        source=source,
        reason=reason,
        adapter_index=chosen.route.adapter_index,
    )


def cautions(snapshot: Snapshot, group: Sequence[Ranked], ranked: Sequence[Ranked]) -> list[str]:
    """What makes the choice less sure than it sounds."""
    chosen = [entry.device for entry in group]
    warnings = [
        f"{name_or_number(snapshot, device.id)} is throttled ({slowdown(device)})"
        for device in chosen
        if slowdown(device)
    ]
    if group and group[0].measurement:
        measured = {entry.device.id for entry in ranked if entry.measurement or entry.doubt}
        same_type = [entry.device for entry in ranked if entry.device.type == chosen[0].type]
        others = [device for device in same_type if device.is_gpu and device.name != chosen[0].name]
        for name in dict.fromkeys(device.name for device in others if device.id not in measured):
            warnings.append(f"{name} may be faster, but is not measured; run `gpudoctor passport`")
    nvml = snapshot.probe("nvml")
    if nvml and nvml.broken and any(device.vendor_id == vendors.NVIDIA for device in chosen):
        warnings.append(f"the GPU's health is not checked, since NVML failed: {nvml.message}")
    return warnings


def stand_in(
    snapshot: Snapshot,
    request: Request,
    overrides: Overrides,
    chosen: Device,
    rejected: Sequence[Rejection],
) -> list[str]:
    """Say so where an integrated GPU stands in for a card in trouble, or Vulkan for its CUDA."""
    if request.requirements.devices or not chosen.is_gpu:
        return []
    troubled = {
        (card.id, route.backend)
        for card, route in snapshot.routes()
        if card.type == "discrete" and not card.masked_by
        if card.id == chosen.id or chosen.type == "integrated"
        if card.health.fault
        or full(card, overrides.reserve)
        or (route.reason and route.reason.kind == "probe-failed" and route.backend in MASKS)
    }
    refused = [entry for entry in rejected if (entry.device, entry.backend) in troubled]
    return [f"passed over {why}" for why in _by_device(snapshot, request, overrides, refused)]


def fallback(
    snapshot: Snapshot, request: Request, overrides: Overrides, rejected: Sequence[Rejection]
) -> str:
    """Say why the CPU was chosen and no GPU."""
    demanding = request.requirements != Requirements()
    what = "no GPU meets the requirements" if demanding else "no GPU works"
    gpus = {device.id for device in snapshot.gpus}
    refused = [rejection for rejection in rejected if rejection.device in gpus]
    reasons = _by_device(snapshot, request, overrides, refused)
    if refused and not reasons:  # they have only routes that were never in the running
        named = any(rejection.backend in overrides.backends for rejection in refused)
        limit = f"{request.program} can use" if named else f"{overrides.forced_by} names"
        what = f"no GPU has a backend that {limit}"
    reasons += _why_unlisted(
        snapshot, _failed_backends(snapshot, allowed_backends(request, overrides), refused)
    )
    return f"the fallback, since {what}{_in_brackets(reasons)}"


def failure(
    snapshot: Snapshot, request: Request, overrides: Overrides, rejected: Sequence[Rejection]
) -> str:
    """Say why nothing was chosen."""
    if request.program and not allowed_backends(request, overrides):
        backends = ", ".join(PROGRAMS[request.program].backends)
        forced_by = overrides.forced_by
        return f"{request.program} can use no backend that {forced_by} names, only {backends}"
    needs = request.requirements
    reasons = _by_device(snapshot, request, overrides, rejected)
    withheld = any(rejection.reason == CPU_WITHHELD for rejection in rejected)
    if withheld:
        what = "no GPU is usable" + (f" for {request.program}" if request.program else "")
    elif needs != Requirements():
        count = needs.count if isinstance(needs.count, int) else 1
        what = f"no {count} GPUs meet" if count > 1 else "no GPU meets"
        what += " the requirements" + (f" for {request.program}" if request.program else "")
    elif overrides.source:
        what = f"no backend that {overrides.forced_by} names is usable"
    else:
        what = f"no device is usable for {request.program or 'a program'}"
    if overrides.source or (request.program and not reasons):
        listed = {rejection.backend for rejection in rejected}
        reasons += _why_unlisted(
            snapshot,
            [backend for backend in allowed_backends(request, overrides) if backend not in listed],
        )
    else:
        reasons = (
            _why_unlisted(
                snapshot,
                _failed_backends(snapshot, allowed_backends(request, overrides), rejected),
            )
            + reasons
        )
    silent = [
        f"{probe.name}: {probe.message}"
        for probe in silent_probes(snapshot, allowed_backends(request, overrides))
        if not any(str(probe.message) in reason for reason in reasons)
    ]
    reasons = silent + reasons
    advice = []
    if any("timed out" in reason for reason in reasons):
        nvidia = any(reason.startswith("cuda") and "timed out" in reason for reason in reasons)
        advice.append("try a longer --timeout" + (", or persistence mode" if nvidia else ""))
    if withheld:
        advice.append("--allow-cpu permits the CPU")
    return "; ".join([what + _in_brackets(reasons), *advice])


def _failed_backends(
    snapshot: Snapshot, backends: Sequence[Backend], rejected: Sequence[Rejection]
) -> list[Backend]:
    """The backends whose probe failed and that no rejection names. They may have hidden a GPU."""
    failed = {s.backend for s in snapshot.backends if s.reason and s.reason.kind == "probe-failed"}
    return [
        backend
        for backend in backends
        if backend in failed - {rejection.backend for rejection in rejected}
    ]


def _why_unlisted(snapshot: Snapshot, backends: Sequence[Backend]) -> list[str]:
    """Why these list no device. Those of other platforms are named only if there is no other."""
    reasons = {s.backend: s.reason for s in snapshot.backends if s.backend in backends and s.reason}
    native = {backend: why for backend, why in reasons.items() if why.kind != "not-on-platform"}
    return [f"{backend}: {why.message}" for backend, why in (native or reasons).items()]


def allowed_backends(request: Request, overrides: Overrides) -> list[Backend]:
    program = PROGRAMS[request.program].backends if request.program else overrides.backends
    return [backend for backend in overrides.backends if backend in program]


def _by_device(
    snapshot: Snapshot, request: Request, overrides: Overrides, rejected: Sequence[Rejection]
) -> list[str]:
    """One reason for each device: that of the route which came nearest."""
    backends = allowed_backends(request, overrides)
    ready = {(d.id, r.backend) for d, r in snapshot.routes() if r.usable(request.allow_software)}
    relevant = [rejection for rejection in rejected if rejection.backend in backends]
    if request.requirements.devices:
        named = named_devices(snapshot, request.requirements)[0]
        if not named:
            return ["--device names no device here"]
        of_named = [rejection for rejection in rejected if rejection.device in named]
        relevant = [
            rejection for rejection in of_named if rejection.backend in backends
        ] or of_named
    typed = {device.id for device in snapshot.devices if device.type in request.requirements.types}
    relevant = [rejection for rejection in relevant if rejection.device in typed] or relevant
    relevant = [rejection for rejection in relevant if rejection.reason != CPU_WITHHELD]
    relevant = [rejection for rejection in relevant if rejection.backend != "cpu"] or relevant
    gpus = {device.id for device in snapshot.gpus}
    relevant = [rejection for rejection in relevant if rejection.device in gpus] or relevant
    if relevant and all(rejection.reason.endswith(SOFTWARE_HINT) for rejection in relevant):
        through = ", ".join(dict.fromkeys(rejection.backend for rejection in relevant))
        return [f"{through}: only software renderers, which are no GPUs{SOFTWARE_HINT}"]
    nearest: dict[str, Rejection] = {}
    for rejection in sorted(
        relevant, key=lambda rejection: (rejection.device, rejection.backend) not in ready
    ):
        nearest.setdefault(rejection.device, rejection)
    alike: dict[tuple[Backend, str, str], list[str]] = {}
    for rejection in nearest.values():
        alike.setdefault((rejection.backend, rejection.name, rejection.reason), []).append(
            rejection.device
        )
    return [
        f"{backend} on {name_or_number(snapshot, *ids)}: {why}"
        for (backend, _, why), ids in alike.items()
    ]


def _in_brackets(reasons: Sequence[str]) -> str:
    more = len(reasons) - REASONS_SHOWN
    shown = [*reasons[:REASONS_SHOWN], f"{more} more in --explain"] if more > 0 else reasons
    return f" ({'; '.join(shown)})" if shown else ""

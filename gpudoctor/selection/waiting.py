"""`--exclusive` and `--wait`: ask again until enough cards are free."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from gpudoctor.discovery.discover import snapshot_of
from gpudoctor.discovery.probing import SENSORS, Probing
from gpudoctor.isolation.forking import server_ready
from gpudoctor.model.device import Device
from gpudoctor.model.selection import Request, Selection
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.occupancy.claims import with_claims
from gpudoctor.occupancy.held import is_busy, why_held
from gpudoctor.occupancy.holders import SHOWN
from gpudoctor.probes.host import Host
from gpudoctor.probes.registry import DISCOVERY_PROBES, PROBES
from gpudoctor.records import staleness
from gpudoctor.selection.choose import Chooser

PAUSE_SECONDS = 1.0
FADE_SECONDS = 1.5  # a driver's load covers up to the last second, so it outlasts a job


def alone(
    host: Host,
    snapshot: Snapshot,
    request: Request,
    timeout: float,
    choose: Chooser,
    attempt: Callable[[Snapshot, Request], Selection],
    tell: Callable[[str], None],
) -> Selection:
    """Make the `attempt` until it finds cards that nobody holds, or the request's time is up.

    There is no queue: whoever looks first after a card falls free takes it.
    """
    started, told, needs = time.monotonic(), "", request.requirements
    hope = _if_all_were_idle(snapshot, request, choose)
    if hope and needs.count == "all":  # and not only those that are free
        request = replace(request, requirements=replace(needs, count=len(hope.devices)))
    selection = attempt(snapshot, request)
    if selection or snapshot.replayed:
        return selection
    fading = any(is_busy(gpu) and not gpu.health.in_use for gpu in snapshot.gpus)
    deadline = started + max(request.wait_seconds or 0, FADE_SECONDS if fading else 0)
    with server_ready(host.env):
        while True:
            failed = tuple(t for t in selection.trials if t.outcome != "ok" and not t.transient)
            hope = _if_all_were_idle(replace(snapshot, trials=failed), request, choose)
            if not hope or selection.verified is False:
                return selection
            snapshot = replace(_read_again(host, snapshot, timeout), trials=failed)
            if selection := attempt(snapshot, request):
                return selection
            held = _holders(with_claims(snapshot, host.env), hope)
            if (left := deadline - time.monotonic()) <= 0:
                return selection.refused(_none_free(request, hope, held)) if held else selection
            if request.wait_seconds and held and held != told:
                tell(f"waiting up to {left:.0f} s for {_wanted(hope)} ({held})")
                told = held
            time.sleep(min(PAUSE_SECONDS, left))


def _none_free(request: Request, hope: Selection, held: str) -> str:
    count = len(hope.devices)
    none = f"fewer than {count} GPUs are free" if count > 1 else "no GPU is free"
    if request.wait_seconds:
        return f"{none} after {request.wait_seconds:g} s ({held})"
    return f"{none} ({held}); add --wait SECONDS to wait"


def _if_all_were_idle(snapshot: Snapshot, request: Request, choose: Chooser) -> Selection:
    """What would be chosen if every job ended. If nothing, there is nothing to wait for."""

    def idle(device: Device) -> Device:
        unknown = device.memory_free_bytes is None and device.health.in_use is None
        health = replace(device.health, load_percent=0, in_use=None if unknown else False)
        free = device.memory_free_bytes is not None and device.memory_total_bytes
        return replace(device, health=health, memory_free_bytes=free or None, claims=())

    needs = replace(request.requirements, max_temperature_celsius=None, max_power_watts=None)
    emptied = replace(snapshot, devices=tuple(map(idle, snapshot.devices)))
    return choose(
        emptied, staleness.stored_status(snapshot), replace(request, requirements=needs), ()
    )


def _read_again(host: Host, snapshot: Snapshot, timeout: float) -> Snapshot:
    """Read the sensors and the processes again. A driver is asked only where it alone can tell."""
    answered = {probe.name: probe for probe in snapshot.probes if probe.sightings}
    sensed = {
        s.pci_address for name in SENSORS if name in answered for s in answered[name].sightings
    }
    unsensed = any(gpu.pci_address not in sensed for gpu in snapshot.gpus)
    specs = [
        spec
        for spec in DISCOVERY_PROBES
        if spec.name in answered and (spec.live or (unsensed and spec.knows_free_memory))
    ]
    with Probing(host) as probing:
        fresh = probing.collect(timeout, [*specs, PROBES["holders"]])
    # A sensor that fails once must not make its cards look idle, or gone.
    return snapshot_of(host, [*snapshot.probes, *(p for p in fresh if p.outcome == "ok")])


def _holders(snapshot: Snapshot, hope: Selection) -> str:
    """Who holds each of the cards that would do."""
    would_do = {candidate.device for candidate in hope.candidates}
    cards: dict[str, list[str]] = {}
    for number, device in enumerate(snapshot.devices):
        if device.id in would_do and (why := why_held(snapshot, device)):
            cards.setdefault(why.removeprefix("it is "), []).append(str(number))
    groups = [f"GPU {', '.join(numbers)}: {why}" for why, numbers in cards.items()]
    if len(groups) > SHOWN + 1:
        rest = sum(map(len, list(cards.values())[SHOWN:]))
        groups[SHOWN:] = [f"`gpudoctor devices` shows who holds the other {rest}"]
    return "; ".join(groups)


def _wanted(hope: Selection) -> str:
    return f"{len(hope.devices)} free GPUs" if len(hope.devices) > 1 else "a free GPU"

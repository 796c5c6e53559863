"""Answers of the slow probes, kept in the passport so that `select` need not ask again."""

import hashlib
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from gpudoctor.backends import masks
from gpudoctor.backends.table import COMPUTE_BACKEND, DESCRIPTORS
from gpudoctor.discovery.discover import snapshot_of
from gpudoctor.discovery.probing import Probing
from gpudoctor.model.backends import Backend
from gpudoctor.model.device import Health, Sighting
from gpudoctor.model.passport import CachedProbe
from gpudoctor.model.probe import Probe, ProbeName
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.probes.registry import DISCOVERY_PROBES, PROBES
from gpudoctor.records import store

UNLISTED = ("driver-not-found", "no-device", "probe-failed", "not-probed", "hidden-by-wgpu")


def remember(snapshot: Snapshot) -> list[CachedProbe]:
    """The slow probes' answers to keep. A crash or a time-out may pass, so none is kept."""
    return [
        CachedProbe(stamp=_stamp(snapshot, probe.name), probe=_without_readings(probe))
        for probe in snapshot.probes
        if not PROBES[probe.name].live and probe.outcome in ("ok", "absent")
    ]


def discover_quickly(probing: Probing, timeout: float) -> Snapshot:
    """Run the live probes, and of the others only those that the passport cannot answer."""
    live = probing.collect(timeout, [spec for spec in DISCOVERY_PROBES if spec.live])
    partial = snapshot_of(probing.host, live)
    slow = [spec for spec in DISCOVERY_PROBES if not spec.live]
    known: Mapping[ProbeName, Probe] = {}
    if partial.stamps:
        stamps = {spec.name: _stamp(partial, spec.name) for spec in slow}
        stored = store.load(partial.stamps.machine)[0].listings
        current = (
            cached.probe for cached in stored if cached.stamp == stamps.get(cached.probe.name)
        )
        known = {probe.name: probe for probe in current}
    seen = snapshot_of(probing.host, [*live, *known.values()])
    kept = _without_absences(known, seen)
    through_wgpu = {name: known[name] for name in known.keys() - kept if _follows(name, seen)}
    kept = {name: kept[name] for name in kept.keys() - probing.children.keys()} | through_wgpu
    asked = probing.collect(timeout, [spec for spec in slow if spec.name not in kept])
    if through_wgpu and any(_differs(probe, known.get(probe.name)) for probe in asked):
        asked += probing.collect(timeout, [spec for spec in slow if spec.name in through_wgpu])
    remembered = [kept[spec.name] for spec in slow if spec.name in kept]
    return snapshot_of(probing.host, [*live, *remembered, *asked])


def _follows(name: ProbeName, seen: Snapshot) -> bool:
    """Tell whether this listing of wgpu's can gain a GPU only if a quicker probe's answer changes.

    That holds if wgpu listed all that the native API did. GL has no native probe, so there it holds
    only where Linux shows no card and no node through which GL could reach one.
    """
    probes = {probe.name: probe for probe in seen.probes}
    listed, native = len(probes[name].sightings), PROBES[name].native
    if native:
        return native in probes and 0 < listed == len(probes[native].sightings)
    in_reach = seen.platform != "linux" or seen.gpus or (seen.stamps and seen.stamps.nodes)
    return PROBES[name].backend == "gl" and listed > 0 and not in_reach


def _differs(fresh: Probe, stored: Probe | None) -> bool:
    return _without_readings(fresh).sightings != (stored.sightings if stored else ())


def _without_absences(known: Mapping[ProbeName, Probe], seen: Snapshot) -> dict[ProbeName, Probe]:
    """Keep the answers of the backends that reach a GPU, and every GPU that they should.

    A driver can be mended with no trace in its stamp, as by loading a module. So an answer that
    lacks a GPU is always asked for again.
    """
    gpus = [gpu for gpu in seen.gpus if not gpu.masked_by]

    def is_complete(backend: Backend) -> bool:
        routes = [gpu.route(backend) for gpu in gpus]
        if backend in COMPUTE_BACKEND.values() or backend == "gl":  # of one vendor, or one card
            routes = [route for route in routes if route]
        return bool(routes) and all(
            route and not (route.reason and route.reason.kind in UNLISTED) for route in routes
        )

    trusted = {name for api in DESCRIPTORS.values() if is_complete(api.name) for name in api.probes}
    return {name: probe for name, probe in known.items() if name in trusted and probe.sightings}


def _stamp(snapshot: Snapshot, name: ProbeName) -> str:
    """A digest of all that the probe's answer depends on: drivers, variables and cards in reach."""
    cards = [
        (probe.name, probe.outcome, _identities(probe.sightings))
        for probe in sorted(snapshot.probes, key=lambda probe: probe.name)
        if PROBES[probe.name].live
    ]
    ignored: tuple[str, ...] = ("GPUDOCTOR_", "SLURM_", "WGPUPY_", "WGPU_BACKEND", "WGPU_ADAPTER")
    backend = PROBES[name].backend
    if not (backend and DESCRIPTORS[backend].obeys_masks):
        ignored += masks.VARIABLES_AND_ORDER
    variables = [item for item in snapshot.environment.items() if not item[0].startswith(ignored)]
    return hashlib.sha256(ascii((snapshot.stamps, variables, cards)).encode()).hexdigest()[:16]


def _identities(sightings: Iterable[Sighting]) -> list[tuple[str | None, ...]]:
    return [(sighting.uuid, sighting.pci_address, sighting.kernel_driver) for sighting in sightings]


def _without_readings(probe: Probe) -> Probe:
    """The answer without free memory and health, which are only ever read live."""
    sightings = [
        replace(sighting, memory_free_bytes=None, health=Health()) for sighting in probe.sightings
    ]
    return replace(probe, seconds=None, output="", sightings=tuple(sightings))

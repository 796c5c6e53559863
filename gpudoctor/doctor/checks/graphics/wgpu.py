"""What stands between a working driver and a wgpu program."""

from collections.abc import Iterator

from gpudoctor.backends.gl import old_gl
from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import remedies
from gpudoctor.doctor.fixes.unknown_cause import no_cause
from gpudoctor.doctor.queries import proof
from gpudoctor.doctor.queries.drivers import needs, route_status
from gpudoctor.doctor.queries.words import names, sentence
from gpudoctor.model.backends import WGPU_BACKENDS
from gpudoctor.model.finding import Finding, Fix, Scope
from gpudoctor.model.snapshot import Snapshot

NONCOMPLIANT = "WGPU_ALLOW_UNDERLYING_NONCOMPLIANT_ADAPTER"


@check("wgpu-does-not-import", "routes", "gpudoctor's own copy of wgpu cannot be imported.")
def wgpu_does_not_import(snapshot: Snapshot) -> Iterator[Finding]:
    probes = {backend: route_status.broken(snapshot, backend) for backend in WGPU_BACKENDS}
    failed = [backend for backend in probes if route_status.failed_to_import_wgpu(probes[backend])]
    if failed and (probe := probes[failed[0]]):
        yield Finding(
            severity="warning",
            summary="wgpu cannot be imported, so its backends were not tested",
            evidence=(sentence(probe.message or probe.outcome),),
            fix=Fix(text="Reinstall gpudoctor, which brings wgpu."),
            scope=Scope(backends=tuple(failed)),
        )


@check("wgpu-hides-noncompliant", "routes", "wgpu drops a driver that declares no conformance.")
def wgpu_hides_noncompliant(snapshot: Snapshot) -> Iterator[Finding]:
    gpus = [gpu for gpu in snapshot.gpus if route_status.is_noncompliant(gpu)]
    if gpus:
        text = "Update the driver. Rust programs that read wgpu's variables can use it as it is."
        yield Finding(
            severity=needs.severity(snapshot, gpus, "vulkan"),
            summary=f"wgpu hides {names(gpus)}, whose Vulkan driver is not conformant",
            evidence=("Vulkan lists it, with the conformance version 0.0.0.0.",),
            fix=remedies.fix(snapshot, text, env={NONCOMPLIANT: "1"}),
            scope=Scope(devices=route_status.ids(gpus), backends=("vulkan",)),
        )


@check("gl-cannot-compute", "routes", "The driver gives wgpu a GL with no compute shaders.")
def gl_cannot_compute(snapshot: Snapshot) -> Iterator[Finding]:
    if proof.cure(snapshot, backend="gl"):
        return  # a setting made it old, and has a finding of its own
    for gpu, route in snapshot.routes():
        trial = snapshot.trial(gpu.id, route.backend)
        if trial and route_status.lacks_compute_shaders(route, trial):
            # It has no scope: GL is never why a GPU cannot be used, only the last resort.
            yield Finding(
                severity=needs.severity(snapshot, [gpu], "gl"),
                summary=f"wgpu lists {gpu.name} through GL, but cannot compute there",
                evidence=(f"The driver gives it {old_gl(route)}, with no compute shaders.",),
                details=(trial.message or "",),
                fix=Fix(text="Use another backend. This matters only if a program needs GL."),
            )


@check("wgpu-picks-integrated", "speed", "wgpu lists an integrated GPU before a discrete one.")
def wgpu_picks_integrated(snapshot: Snapshot) -> Iterator[Finding]:
    """Warn of Rust's wgpu, which takes the first adapter. wgpu-py asks for performance."""
    routes = [(gpu, route) for gpu in snapshot.gpus if (route := gpu.route("vulkan"))]
    places = {route.adapter_index: gpu for gpu, route in routes if route.adapter and route.usable()}
    fast = [gpu for gpu in places.values() if gpu.type == "discrete"]
    if fast and 0 in places and places[0].type == "integrated":
        text = "Request PowerPreference::HighPerformance. Some programs read this variable."
        yield Finding(
            severity="warning" if snapshot.goal.program == "wgpu" else "info",
            summary=f"a Rust wgpu program that states no preference gets {places[0].name}",
            evidence=(f"That integrated GPU is listed before {names(fast)}.",),
            confidence="likely",
            fix=remedies.fix(snapshot, text, env={"WGPU_POWER_PREF": "high"}),
        )


@check("wgpu-cannot-reach-gpu", "routes", "No wgpu backend works on a GPU.", role="symptom")
def wgpu_cannot_reach_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    backends = tuple(name for name in route_status.backends(snapshot) if name in WGPU_BACKENDS)
    gpus = [
        gpu
        for gpu in route_status.expected(snapshot)
        if not gpu.parent and not route_status.is_reached(snapshot, gpu, *backends)
        if route_status.is_reached(snapshot, gpu)  # or else it has a finding of its own
    ]
    if not backends or not gpus:
        return
    why = route_status.probes(snapshot, backends[0])[0].message or "it is not listed"
    set_up = any(needs.has_vulkan_set_up(snapshot, gpu) for gpu in gpus)
    yield Finding(
        severity="warning" if set_up else needs.severity(snapshot, gpus, *backends),
        summary=f"wgpu cannot use {names(gpus)}",
        evidence=(f"{TITLES[backends[0]]}: {why}.",),
        fix=no_cause(snapshot, backends[0]),
        scope=Scope(devices=route_status.ids(gpus), backends=backends),
    )

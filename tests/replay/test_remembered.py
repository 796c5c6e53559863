"""When `select` may keep wgpu's stored listing. The machines are a captured H100, cut down."""

import pytest
from msgspec.structs import replace

from gpudoctor.model.device import Sighting
from gpudoctor.model.probe import Probe
from gpudoctor.probes.host import Host
from gpudoctor.records import probe_cache
from tests.replay.test_sound_figures import Answering
from tests.support.passports import H100, desk

__all__ = ["desk"]

WGPU = {"wgpu-vulkan", "wgpu-gl"}
REAL = {probe.name: probe for probe in H100.probes}
SOFTWARE = Sighting(name="llvmpipe", type="software")


def machine(cards, nodes=(), **changed):
    """Vulkan and GL list only a software renderer. Without `cards`, nothing shows the H100."""
    probes = {name: REAL[name] for name in ("cpu", *(("nvml", "pci", "cuda") if cards else ()))}
    for name in ("vulkan", *WGPU):
        probes[name] = Probe(name=name, outcome="ok", sightings=(SOFTWARE,))
    probes["stamps"] = Probe(name="stamps", outcome="ok", facts={"machine": "m", "nodes": nodes})
    return list((probes | changed).values())


def asked_of_wgpu(desk, then, now):
    desk.snapshot = probe_cache.snapshot_of(Host("", {}), then)
    desk.remembered = {probe.name for probe in then}
    desk.measure()
    probing = Answering(now)
    snapshot = probe_cache.discover_quickly(probing, 1)
    assert {"vulkan"} <= probing.asked
    assert {p.name: len(p.sightings) for p in snapshot.probes} == {
        p.name: len(p.sightings) for p in now
    }
    return probing.asked & WGPU


@pytest.mark.parametrize(
    ("state", "asked"),
    [
        (machine(cards=False), set()),
        (machine(cards=False, nodes=["/dev/dri/renderD128"]), {"wgpu-gl"}),
        (machine(cards=True), {"wgpu-gl"}),
    ],
    ids=["no card", "a render node", "a card that only CUDA reaches"],
)
def test_wgpu_is_asked_only_where_it_alone_could_have_changed(desk, state, asked):
    assert asked_of_wgpu(desk, state, state) == asked


@pytest.mark.parametrize("cards", [False, True])
def test_a_mended_vulkan_driver_has_wgpu_asked_again(desk, cards):
    mended = machine(cards, **{name: REAL[name] for name in ("vulkan", "wgpu-vulkan")})
    assert asked_of_wgpu(desk, machine(cards), mended) == WGPU


def test_a_device_that_wgpu_hid_has_it_asked_again(desk):
    listed = (SOFTWARE, replace(SOFTWARE, name="SwiftShader"))
    state = machine(False, vulkan=replace(REAL["vulkan"], sightings=listed))
    assert "wgpu-vulkan" in asked_of_wgpu(desk, state, state)

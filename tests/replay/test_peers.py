"""Several GPUs: which links count as down, what is in the way of traffic, and what NCCL lacks.

Every machine is invented. The patterns of links are those of public `nvidia-smi nvlink -s` output.
"""

import msgspec
import pytest
from msgspec.structs import replace

from gpudoctor.compute.peers import peer_groups
from gpudoctor.doctor import alike
from gpudoctor.doctor.judge import judge
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.messages.listening import listen
from gpudoctor.model.device import Health
from gpudoctor.model.exercise import Step
from gpudoctor.model.finding import Finding, Scope
from gpudoctor.model.sizes import GIB, MIB
from gpudoctor.model.snapshot import Goal
from gpudoctor.model.system import System
from gpudoctor.model.topology import Slot, Topology
from tests import diagnoses, machines
from tests.diagnoses.healthy import instinct
from tests.diagnoses.topics.peers import (
    A40,
    H100,
    copied,
    for_several,
    having,
    linked,
    links,
    server,
    under_a_switch,
)
from tests.support.replaying import replay, saved

A100 = H100._replace(name="NVIDIA A100 80GB PCIe", compute_class="sm_80")
V100 = H100._replace(name="Tesla V100-SXM2-16GB", compute_class="sm_70")
NVL, H800 = H100._replace(name="NVIDIA H100 NVL"), H100._replace(name="NVIDIA H800")
ALL, NONE, HALF = "U" * 18, "I" * 18, "U" * 9 + "I" * 9


def found(snapshot, id):
    return next((finding for finding in judge(snapshot).findings if finding.id == id), None)


def severity(snapshot, id):
    return (finding := found(snapshot, id)) and finding.severity


def guest(snapshot):
    return having(snapshot, System(virtual=True))


def changed(snapshot, place, **changes):
    devices = list(snapshot.devices)
    devices[place] = replace(devices[place], **changes)
    return replace(snapshot, devices=tuple(devices))


def with_xgmi(*states):
    snapshot = instinct()
    pairs = zip(snapshot.gpus, states, strict=True)
    slots = {gpu.pci_address: Slot(xgmi_links=links(own)) for gpu, own in pairs}
    return having(snapshot, Topology(slots=slots))


HEALTHY = {
    "one card with no bridge": lambda: linked(A40, "IIII"),
    "one card in a guest, with no link": lambda: guest(linked(H100, NONE)),
    "one card in a guest, with some switches": lambda: guest(linked(H100, HALF, switched=True)),
    "two cards with no bridge": lambda: linked(A40, "IIII", "IIII"),
    "a third card beside a bridged pair": lambda: linked(A40, "UUUU", "UUUU", "IIII"),
    "an NVL pair": lambda: linked(NVL, *["UUUUII" * 3] * 2),
    "one of three bridges": lambda: linked(A100, *["UUUU" + "I" * 8] * 2),
    "a guest with half of the switches": lambda: guest(linked(H100, HALF, HALF, switched=True)),
    "half of a cube mesh": lambda: guest(linked(V100, "UUUUII", "UUUUII", "UUUUUI", "UUUUUI")),
    "a model with fewer links": lambda: linked(H800, *["U" * 8 + "I" * 10] * 2, switched=True),
    "sleeping links": lambda: linked(H100, ALL, "S" * 18, switched=True),
    "MIG": lambda: changed(linked(H100, ALL, NONE, ALL, switched=True), 1, slice_count=0),
    "XGMI": lambda: with_xgmi("U" * 7, "U" * 7),
    "a guest that sees switches": lambda: having(
        linked(H100, NONE, NONE), System(nvswitches=4, virtual=True)
    ),
    "PCIe cards beside a board": lambda: having(linked(A40, "IIII", "IIII"), System(nvswitches=4)),
}
# The machine, the places of the cards that are named, and words of the finding.
FAULTY = {
    "a bridge": (lambda: linked(A40, "UUIU", "UUIU"), [0, 1], "reseat the NVLink bridge"),
    "one of twelve": (lambda: linked(A100, *["U" * 11 + "I"] * 2), [0, 1], "multiple of 4"),
    "a switch": (lambda: linked(H100, HALF, HALF, switched=True), [0, 1], "9 of 18"),
    "a card cut off": (lambda: linked(H100, ALL, NONE, switched=True), [1], "0 of 18"),
    "in a guest": (lambda: guest(linked(H100, "I" + ALL[1:], ALL, switched=True)), [0], "link 0."),
    "beside unused links": (
        lambda: linked(NVL, *["UUUUII" * 3] * 2, *["IIUUII" + "UUUUII" * 2] * 2),
        [2, 3],
        "Inactive: link 0 and link 1.",
    ),
    "a whole board": (
        lambda: having(linked(H100, NONE, NONE), System(nvswitches=4)),
        [0, 1],
        "no card reaches them",
    ),
    "a whole mesh": (lambda: linked(V100, *["UUUIUU"] * 2, *["U" * 6] * 6), [0, 1], "has 6 up"),
    "XGMI": (lambda: with_xgmi("U" * 7, "UUIUUUU"), [1], "an XGMI link that is down"),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_an_unused_link_is_not_down(name):
    assert not found(HEALTHY[name](), "peer-link-down")


@pytest.mark.parametrize("name", FAULTY)
def test_a_link_that_should_be_up_is_named(name):
    build, places, words = FAULTY[name]
    snapshot = build()
    finding = found(snapshot, "peer-link-down")
    assert finding.scope.devices == tuple(snapshot.gpus[place].id for place in places)
    assert words in " ".join([finding.summary, *finding.evidence, finding.fix.text])


def test_a_probe_that_had_little_time_blames_no_link_and_clears_none():
    snapshot = diagnoses.load("nvlink-bridge-stalls")
    *others, probe = snapshot.probes
    hurried = replace(snapshot, probes=(*others, replace(probe, seconds=1)))
    errors = [finding.id for finding in judge(hurried).findings if finding.severity == "error"]
    assert errors == ["probe-did-not-finish"]


@pytest.mark.parametrize(
    ("redirects", "translates", "causes"),
    [(True, None, "ACS"), (None, True, "ACS and the IOMMU"), (False, True, "the IOMMU")],
)
def test_lost_bytes_are_traced_to_what_is_in_their_way(redirects, translates, causes):
    snapshot = copied(under_a_switch(server(A40, 2), redirects, translates), "wrong")
    finding = found(snapshot, "peer-copy-fails")
    assert finding.summary.endswith(f"because of {causes}")
    assert finding.fix.env == {"NCCL_P2P_DISABLE": "1"}
    assert not found(snapshot, "peer-traffic-detour")


def test_a_guest_is_not_told_to_turn_off_what_it_runs_on():
    snapshot = guest(copied(under_a_switch(server(A40, 2), True), "wrong"))
    finding = found(snapshot, "peer-copy-fails")
    assert "IOMMU" not in finding.summary + finding.fix.text
    assert "hypervisor" in finding.fix.text


def test_acs_and_the_iommu_warn_only_where_they_can_hurt():
    def rated(snapshot):
        return severity(snapshot, "peer-traffic-detour")

    acs, iommu = under_a_switch(server(A40, 2), True, None), under_a_switch(server(A40, 2), False)
    assert [rated(copied(acs)), rated(for_several(copied(acs)))] == ["info", "warning"]
    assert [rated(for_several(copied(iommu))), rated(for_several(iommu))] == ["info", "warning"]
    hung = Step(program="torch", name="NCCL", outcome="failed", ending="timed-out")
    assert found(replace(copied(iommu), steps=(hung,)), "peer-traffic-detour").explains == (
        hung.id,
    )
    out_of_the_way = [
        under_a_switch(server(A40, 2), None, None),  # with no IOMMU, nothing shows ACS to be on
        under_a_switch(server(A40, 2), False, False),
        under_a_switch(server(A40, 2, peer_access=False), True),
        under_a_switch(linked(A40, "UUUU", "UUUU"), True),
        guest(under_a_switch(server(A40, 2), True)),
    ]
    assert not any(rated(for_several(snapshot)) for snapshot in out_of_the_way)


def test_shared_memory_is_judged_by_the_cards_and_the_program():
    def rated(count=4, size=64 * MIB, program="torch", **options):
        snapshot = server(A40, count, container="docker", shm_bytes=size, **options)
        return severity(replace(snapshot, goal=Goal(program=program)), "shared-memory-too-small")

    assert [rated(), rated(program="ollama"), rated(program=None)] == ["warning", "info", "info"]
    assert not any([rated(count=1), rated(size=GIB), rated(environment={"NCCL_SHM_DISABLE": "1"})])


def test_full_shared_memory_is_emptied_and_not_enlarged():
    snapshot = having(server(A40, 2, shm_bytes=64 * GIB), Topology(shm_free_bytes=MIB))
    finding = found(snapshot, "shared-memory-too-small")
    assert "1 MiB free of 64 GiB" in finding.summary
    assert finding.fix.text.startswith("Remove")


def test_locked_memory_matters_only_to_a_network_adapter():
    def finding(limit=8 * MIB, environment=None, context=(), **facts):
        snapshot = server(H100, 2, True, environment, limits={"MEMLOCK": limit}, **dict(context))
        topology = Topology(**{"rdma_devices": ("mlx5_0",), **facts})
        return found(having(snapshot, topology), "locked-memory-too-small")

    assert finding(may_lift_memlock=True).fix.commands == ("ulimit -l unlimited",)
    assert "--ulimit memlock=-1" in finding(context={"container": "docker"}).fix.text
    assert not finding(rdma_devices=())
    assert not finding(exempt_from_memlock=True)
    assert not finding(limit=64 * GIB)
    assert not finding(environment={"NCCL_IB_DISABLE": "1"})


def test_a_failure_of_nccl_is_told_once_under_its_cause():
    said = listen("RuntimeError: Error while creating shared memory segment /dev/shm/nccl-a")
    step = Step(program="torch", name="NCCL", outcome="failed", ending="failed", transcript=said)
    snapshot = replace(server(A40, 4, container="docker", shm_bytes=64 * MIB), steps=(step,))
    about_it = [finding.id for finding in judge(snapshot).findings if step.id in finding.explains]
    assert about_it == ["shared-memory-too-small"]


def test_no_copy_touches_a_card_that_is_masked_or_in_use():
    snapshot = changed(server(A40, 4), 1, health=Health(in_use=True))
    snapshot = changed(snapshot, 2, masked_by="CUDA_VISIBLE_DEVICES")
    (group,) = peer_groups(snapshot.routes())
    assert [card for card, _ in group] == [snapshot.gpus[0], snapshot.gpus[3]]
    assert peer_groups(server(A40, 1).routes()) == []
    assert peer_groups(server(A40, 2, peer_access=False).routes()) == []


def test_copies_that_were_not_made_are_not_passed_over_in_silence():
    busy = changed(server(A40, 2), 1, health=Health(in_use=True))
    assert "copies between GPUs (in use)" in judge(busy).not_tested
    full = copied(server(A40, 2), "not-tested", "out of memory")
    assert "copies between GPUs (out of memory)" in judge(full).not_tested
    assert not any("copies" in line for line in judge(copied(server(A40, 2))).not_tested)


def test_the_reports_show_the_topology_and_the_copies(tmp_path):
    snapshot = copied(under_a_switch(linked(A40, "UUIU", "UUIU"), None))
    file = saved(tmp_path, msgspec.to_builtins(snapshot))
    words = replay("devices", "-v", snapshot=file).words
    assert "NUMA node 0 · behind PCIe switch 0000:01:00.0" in words.replace("|", "·")
    assert "NVLink 0-1, 3: up, to device 1 NVLink 2: inactive" in words
    assert "NVLink" not in replay("devices", snapshot=file).words
    assert "2 direct copies between GPUs arrived intact" in replay("doctor", snapshot=file).words


def test_a_finding_about_a_slice_says_which():
    snapshot = machines.load("mig")
    first, second, *_ = (gpu for gpu in snapshot.gpus if gpu.parent)

    def evidence(*ids):
        finding = Finding(severity="error", summary="it fails", scope=Scope(devices=ids))
        return " ".join(alike.merge(snapshot, [finding])[0].evidence)

    assert second.id in evidence(second.id)
    assert first.id not in evidence(second.id)
    assert evidence(first.parent, first.id) == ""  # it is about the card
    assert second.id in system_facts.title(snapshot, second)

"""The topology's probes on invented file trees, and links and peer copies on fake drivers."""

import struct
from collections import Counter
from itertools import pairwise

import pytest

from gpudoctor.compute.peers import peer_groups, try_copies
from gpudoctor.doctor.judge import judge
from gpudoctor.model.sizes import MIB
from gpudoctor.model.topology import NvLinks, Topology
from tests.support.doubles import runtimes
from tests.support.doubles.nvidia import address, card, gpu_id, nvidia
from tests.support.doubles.sysroot import AMD, NVIDIA, PCI, Link, pci_card, radeon, sysroot
from tests.support.probing import ask, host
from tests.support.staging import Machine

GPU, SWITCH, PORT = "0000:03:00.0", "0000:01:00.0", "0000:02:08.0"
NODES = "/sys/class/kfd/kfd/topology/nodes"


def nested(*chain, vendor=NVIDIA, config=bytes(64), **files):
    """A card at the end of a chain of bridges, as sysfs nests them. Each has this `config`."""
    part, folder = {}, "/sys/devices/pci0000:00"
    for place in chain:
        folder += f"/{place}"
        own = {f"{PCI}/{place}/config": config, f"{PCI}/{place}/vendor": f"{vendor:#x}"}
        own |= pci_card(place, vendor, 1, **files) if place == chain[-1] else {}
        part |= {path.replace(f"{PCI}/{place}", folder): value for path, value in own.items()}
        part[f"{PCI}/{place}"] = Link(folder)
    return part


def with_capabilities(*listed):
    """A whole configuration space with these pairs of an extended capability and its control."""
    config = bytearray(4096)
    offsets = [0x100 + 0x40 * place for place in range(len(listed))]
    for (offset, following), (id, control) in zip(pairwise([*offsets, 0]), listed, strict=True):
        struct.pack_into("<IHH", config, offset, following << 20 | 1 << 16 | id, 0x5F, control)
    return bytes(config)


def topology(folder, *parts):
    return ask("topology", sysroot(folder, *parts)).facts(Topology)


@pytest.mark.parametrize(
    ("config", "redirects"),
    [
        (with_capabilities((0x01, 0), (0x0D, 0x1D)), True),
        (with_capabilities((0x01, 0x1D), (0x0D, 0x01)), False),
        (with_capabilities((0x01, 0x1D)), False),
        (with_capabilities((0x0D, 0x1D))[:64], None),
        (b"\xff" * 4096, None),
    ],
    ids=["on", "off", "absent", "not root", "no answer"],
)
def test_a_switch_port_and_its_acs(tmp_path, config, redirects):
    tree = nested("0000:00:01.0", SWITCH, PORT, GPU, config=config)
    (port,) = topology(tmp_path, tree).slots[GPU].ports
    assert (port.switch, port.address, port.redirects) == (SWITCH, PORT, redirects)


@pytest.mark.parametrize(
    ("node", "domain", "expected"), [(1, "DMA-FQ", (1, True)), (-1, "identity", (None, False))]
)
def test_the_numa_node_and_the_iommu(tmp_path, node, domain, expected):
    group = "/sys/kernel/iommu_groups/7"
    tree = nested("0000:00:01.0", GPU, numa_node=node, iommu_group=Link(group))
    slot = topology(tmp_path, {f"{group}/type": domain}, tree).slots[GPU]
    assert (slot.numa_node, slot.iommu_translates, slot.ports) == (*expected, ())


def test_a_radeons_own_switch_is_no_switch(tmp_path):
    tree = nested("0000:00:01.0", SWITCH, PORT, GPU, vendor=AMD)
    assert topology(tmp_path, tree).slots[GPU].ports == ()


STATES = struct.pack("=8H", 0xFFFF, 1, 1, 0, 1, 1, 1, 1)
HOTSPOT = struct.pack("=QH", 2 << 24 | 2 << 20 | 1, 45)


@pytest.mark.parametrize(
    "metrics",
    [
        b"\0\0\1\7".ljust(264, b"\0") + STATES,
        b"\0\0\1\x09\2\0\0\0" + HOTSPOT + struct.pack("=Q", 2 << 20 | 31 << 10 | 8) + STATES,
    ],
    ids=["fixed layout", "list of attributes"],
)
def test_xgmi_links_and_peers(tmp_path, metrics):
    kfd = {
        f"{NODES}/1/io_links/0/properties": "type 2\nnode_to 0",
        f"{NODES}/1/io_links/1/properties": "type 11\nnode_to 2",
        f"{NODES}/1/io_links/2/properties": "type 2\nnode_to 3",
    }
    others = radeon("0000:04:00.0", 2), radeon("0000:05:00.0", 3)
    slot = topology(tmp_path, radeon(GPU, gpu_metrics=metrics), *others, kfd).slots[GPU]
    states = {link.number: link.state for link in slot.xgmi_links}
    assert states == dict.fromkeys(range(1, 8), "up") | {3: "inactive"}
    assert slot.xgmi_peers == ("0000:04:00.0",)


def test_what_nccl_needs(tmp_path):
    files = {
        "/proc/self/mounts": "tmpfs /dev/shm tmpfs rw 0 0\nshm /dev/shm tmpfs rw,size=65536k 0 0",
        "/proc/self/limits": "Max locked memory         65536        unlimited      bytes",
        "/proc/self/status": "CapEff:\t00000000a80425fb",  # Docker's default
    }
    for number, state in enumerate(["4: ACTIVE", "1: DOWN", "4: ACTIVE"]):
        files[f"/sys/class/infiniband/mlx5_{number}/ports/1/state"] = state
        files[f"/sys/class/infiniband_verbs/uverbs{number}/ibdev"] = f"mlx5_{number}"
    given = {"/dev/infiniband/uverbs0": "", "/dev/infiniband/uverbs1": ""}
    snapshot = ask("topology context", sysroot(tmp_path, files, given))
    facts = snapshot.facts(Topology)
    assert (snapshot.context.shm_bytes, facts.rdma_devices) == (64 * MIB, ("mlx5_0",))
    assert (facts.may_lift_memlock, facts.exempt_from_memlock) == (True, False)


def test_nvlinks_and_their_far_ends(tmp_path):
    cards = [card(nvlink_states="UI", nvlink_peer=1), card(nvlink_states="US"), card()]
    read = ask("nvlinks", nvidia(tmp_path, cards)).facts(NvLinks).cards
    assert [[(link.state, link.peer) for link in links] for links in read.values()] == [
        [("up", address(1)), ("inactive", None)],
        [("up", "switch"), ("asleep", "switch")],
        [],
    ]


@pytest.mark.thorough
def test_a_link_that_stalls_is_known_with_those_before_it(tmp_path):
    probe = ask("nvlinks", nvidia(tmp_path, [card(nvlink_states="UH")]), timeout=6).probe("nvlinks")
    assert probe.outcome == "timed-out"
    assert [link.state for link in probe.read(NvLinks).cards[address(0)]] == ["up", "no-answer"]


def copies(backend, env, timeout=60):
    (group,) = peer_groups(ask(backend, env).routes())
    return try_copies(host(env), group, timeout)


@pytest.mark.thorough
def test_in_a_large_group_each_card_is_tried_with_eight_and_the_rest_are_owned_up_to(tmp_path):
    env = nvidia(tmp_path, [card(peer_writes="lost"), *[card()] * 16])
    done = copies("cuda", env)
    assert len(done) == 17 * 16
    tried = Counter(copy.target for copy in done if copy.outcome != "not-tested")
    assert (len(tried), set(tried.values())) == (17, {8})
    assert [copy.target for copy in done if copy.outcome == "wrong"] == [gpu_id(0)] * 8
    assert all("8 others" in copy.message for copy in done if copy.outcome == "not-tested")


def test_each_direction_of_a_copy_is_compared(tmp_path):
    env = nvidia(tmp_path, [card(), card(peer_writes="lost"), card(peer_writes="changed")])
    lost, changed = "no bytes arrived", "the bytes arrived changed"
    done = copies("cuda", env)
    assert [copy.message for copy in done] == [lost, changed, None, changed, None, lost]
    assert [copy.outcome for copy in done].count("ok") == 2


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("second", "outcomes"),
    [
        ({"peer_writes": "hang"}, ["timed-out", "not-tested"]),
        ({"peer_writes": "crash"}, ["crashed", "not-tested"]),
        ({"peer_writes": 999}, ["failed", "not-tested"]),
        ({"memory_free": 0}, ["not-tested"] * 2),
        ({"too_many_peers": True}, ["not-tested"] * 2),
    ],
)
def test_only_the_copy_itself_can_fail(tmp_path, second, outcomes):
    env = nvidia(tmp_path, [card(), card(**second)])
    timeout = 6 if "timed-out" in outcomes else 60
    assert [copy.outcome for copy in copies("cuda", env, timeout)] == outcomes


def radeons(folder, *cards, **options):
    files = [radeon(runtimes.address(place), place + 1) for place in range(len(cards))]
    machine = Machine(hip={"cards": list(cards)}, files=files, compute=True)
    return machine._replace(**options).examine(folder)


@pytest.mark.thorough
def test_doctor_finds_lost_writes_between_radeons(tmp_path):
    snapshot = radeons(tmp_path, {}, {"peer_writes": "lost"}, {"no_peers": True})
    outcomes = [copy.outcome for copy in snapshot.peer_copies]
    assert outcomes == ["wrong", "no-access", "ok", *["no-access"] * 3]
    assert "peer-copy-fails" in [finding.id for finding in judge(snapshot).findings]


@pytest.mark.thorough
@pytest.mark.parametrize("options", [{"compute": False}, {"env": {"HIP_VISIBLE_DEVICES": "0"}}])
def test_doctor_copies_nothing_when_passive_or_past_a_mask(tmp_path, options):
    snapshot = radeons(tmp_path, {}, {}, **options)
    assert (snapshot.peer_copies, snapshot.probe("topology").outcome) == ((), "ok")


@pytest.mark.thorough
def test_doctor_asks_nothing_more_of_one_card(tmp_path):
    snapshot = radeons(tmp_path, {})
    assert not any([snapshot.probe("topology"), snapshot.probe("nvlinks"), snapshot.peer_copies])


@pytest.mark.thorough
def test_devices_shows_links_only_when_verbose(tmp_path, lean_cli):
    env = nvidia(tmp_path, [card(nvlink_states="UUI")])
    assert "NVLink 0-1: up, to an NVSwitch" in lean_cli("devices", "-v", env=env).stdout
    assert "NVLink" not in lean_cli("devices", env=env).stdout

"""Unhealthy and slow cards. All are invented; log lines follow NVIDIA's kernel modules' source."""

import json
import re

import pytest

from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.model.codec import to_json
from gpudoctor.model.system import NvmlCards
from gpudoctor.probes.gpu import nvml, nvml_health
from tests.support.command import by
from tests.support.doctoring import doctor_here
from tests.support.doubles.nvidia import GIB, HEADERS, address, card, gpu_id
from tests.support.doubles.sysroot import PCI, radeon
from tests.support.staging import (
    DOCKER,
    GRAPHICS,
    HOST_PROCESSES,
    LAPTOP,
    Machine,
    case,
    cases,
    logged,
    verify,
)

RADEON = "0000:03:00.0"
SENSORS = "hwmon/hwmon1"
RESET = "sudo nvidia-smi -i 0000:10:00.0 --gpu-reset"
FELL = "NVRM: Xid (PCI:0000:20:00): 79, pid=1101234, name=secret-job, GPU has fallen off the bus."
TIMEOUT = "NVRM: Xid (PCI:0000:10:00): 119, pid=5, name=secret-job, Timeout after 6s of waiting"
PAGE_FAULT = "NVRM: Xid (PCI:0000:10:00): 31, pid=77, name=python, Ch 00000008, MMU Fault"


def ras(**blocks):
    return {f"ras/{block}_err_count": f"ue: {ue}\nce: 17" for block, ue in blocks.items()}


def bad_pages(flag):
    return {
        "ras/gpu_vram_bad_pages": f"0x00000001 : 0x00001000 : R\n0x00000002 : 0x00001000 : {flag}"
    }


test_health = cases(
    case("healthy", {}, cards=[card(), card()]),
    case("lost", {"gpu-fell-off-bus": "error"}, ["0000:20:00.0", "Xid 79"],
         cards=[card(), card(lost=True)], files=[logged(FELL)]),
    case("lost, and cuda with it", {"gpu-fell-off-bus": "error"}, "CUDA does not start",
         cards=[card(), card(lost=True)], nvidia={"cuda_init": 999}),
    case("lost radeon", {"gpu-fell-off-bus": "error"}, files=[radeon(RADEON, config=b"\xff" * 64)]),
    case("asleep", {}, files=[radeon(RADEON, config=b"\xff" * 64,
                                     **{"power/runtime_status": "suspended"})]),
    case("gone from the bus", {"xid-logged": "error"}, "was at 0000:20:00", cards=[card()],
         files=[logged(FELL)]),
    case("ecc", {"uncorrectable-ecc": "error"}, RESET, cards=[card(ecc_uncorrected=2)]),
    case("ecc in a container", {"uncorrectable-ecc": "error"}, "On the host", "sudo",
         cards=[card(ecc_uncorrected=2)], files=[DOCKER]),
    case("one failure, three flags", {"uncorrectable-ecc": "error"}, ["is marked", "asks for"],
         cards=[card(ecc_uncorrected=1, remap_pending=True, recovery_action=4)]),
    case("old and corrected errors", {},
         cards=[card(ecc_lifetime=9, ecc_corrected=40, remapped_rows=3)]),
    case("many corrected errors", {"many-corrected-ecc": "warning"}, "250,000",
         cards=[card(ecc_corrected=250_000)]),
    case("many corrected errors on a radeon", {"many-corrected-ecc": "warning"}, "5,000",
         files=[radeon(RADEON, **{"ras/umc_err_count": "ue: 0\nce: 5000"})]),
    case("remap failed", {"row-remap-failed": "error"}, "replaced", RESET,
         cards=[card(remap_failed=True, ecc_uncorrected=1)]),
    case("remap pending", {"row-remap-pending": "error"}, RESET, cards=[card(remap_pending=True)]),
    case("retirement pending", {"row-remap-pending": "error"},
         cards=[card(remap_pending=None, retirement_pending=1)]),
    case("reset", {"gpu-reset-requested": "error"}, RESET, cards=[card(recovery_action=1)]),
    case("reboot", {"gpu-reset-requested": "error"}, "reboot", RESET,
         cards=[card(recovery_action=2)]),
    case("radeon ecc", {"uncorrectable-ecc": "error"}, ["3 in its memory", "1 in its gfx"],
         "nvidia", files=[radeon(RADEON, **ras(umc=3, gfx=1, sdma=0))]),
    case("radeon page pending", {"row-remap-pending": "error"},
         files=[radeon(RADEON, **bad_pages("P"))]),
    case("radeon page failed", {"row-remap-failed": "error"},
         files=[radeon(RADEON, **bad_pages("F"))]),
    case("radeon corrected", {}, files=[radeon(RADEON, **ras(umc=0, gfx=0), **bad_pages("R"))]),
    case("xid among a program's", {"xid-logged": "warning"}, "Xid 119", "Xid 31", cards=[card()],
         files=[logged(TIMEOUT, *(f"{PAGE_FAULT} {n}" for n in range(500)))]),
    case("a program's xid", {"xid-logged": None}, cards=[card()], files=[logged(PAGE_FAULT)]),
    case("nvlink", {"nvlink-errors": "warning"}, "Link 3 recovered 2 times", "Link 0",
         cards=[card(nvlinks=18, nvlink_recoveries_0=0, nvlink_recoveries_3=2)]),
    case("nvlink on blackwell", {"nvlink-errors": "warning"}, "Link 17",
         cards=[card(nvlinks=18, nvlink5_recoveries_17=1)]),
    case("nvlink replays", {}, cards=[card(nvlinks=18, nvlink_recoveries_0=0, nvlink_replays_0=9)]),
)  # fmt: skip


def behind(*links):
    """A card's folder under its ports, as (address, width, best width, speed, best speed)."""
    part, folder = {}, "/sys/devices/pci0000:00"
    for name, width, widest, speed, fastest in links:
        folder += f"/{name}"
        part |= {f"{folder}/current_link_width": width, f"{folder}/max_link_width": widest}
        part[f"{folder}/current_link_speed"] = f"{speed:.1f} GT/s PCIe"
        part[f"{folder}/max_link_speed"] = f"{fastest:.1f} GT/s PCIe"

    def move(root):  # the card's other files are written through the link
        (root / f"root{folder}").mkdir(parents=True)
        (root / f"root{PCI}").mkdir(parents=True)
        (root / f"root{PCI}/{name}").symlink_to(root / f"root{folder}")
        return part

    return move


def slot(width, speed, slot_width=16):
    return behind(
        ("0000:00:01.0", width, slot_width, speed, 16), (address(0), width, 16, speed, 32)
    )


def switched(width):
    """A Radeon has a switch of its own, below which the link is always whole."""
    outer = [(name, width, 16, 16, 16) for name in ("0000:00:01.1", "0000:01:00.0")]
    return behind(*outer, *((name, 16, 16, 16, 16) for name in ("0000:02:00.0", RADEON)))


def junction(celsius):
    files = {"temp2_label": "junction", "temp2_input": celsius * 1000, "temp2_crit": 110_000}
    return radeon(RADEON, **{f"{SENSORS}/{name}": value for name, value in files.items()})


def radeon_drawing(watts):
    files = {"power1_cap": 150, "power1_cap_default": 303, "power1_average": watts}
    sensors = {f"{SENSORS}/{name}": value * 10**6 for name, value in files.items()}
    return radeon(RADEON, gpu_busy_percent=99, **sensors)


HOT, POWER = {"thermal-throttling": "warning"}, {"power-limit-too-low": "warning"}
LINK = {"pcie-link-degraded": "warning"}
AT_BASE_POWER = card(load=99, throttles=0x4, milliwatts_limit=50_000, milliwatts_default=50_000,
                     milliwatts_max=95_000)  # fmt: skip
EIGHT_LANES = "NVIDIA GeForce RTX 5060 Ti"
GUEST = {"/proc/cpuinfo": "vendor_id\t: GenuineIntel\nflags\t\t: sse2 hypervisor avx2"}

test_speed = cases(
    case("hot", HOT, ["88 C", "1110 of 1980"],
         cards=[card(load=100, throttles=0x20, temperature=88, clock=1110)]),
    case("a low thermal limit", HOT, cards=[card(load=100, throttles=0x20, temperature=57)]),
    case("very hot", HOT, cards=[card(load=100, throttles=0x48, temperature=94)]),
    case("idle and hot", HOT,
         cards=[card(throttles=0x20, temperature=75, temperature_slowdown=80)]),
    case("idle and cool", {}, cards=[card(throttles=0x21, temperature=41)], files=[LAPTOP]),
    case("hot radeon", HOT, "junction is at 110 C", files=[junction(110)]),
    case("warm radeon", {}, files=[junction(95)]),
    case("brake", {"power-brake": "warning"}, cards=[card(throttles=0x88)]),
    case("busy at the full limit", {}, cards=[card(load=100, throttles=0x4, processes={7: GIB})]),
    case("capped", POWER, "-pl 700", cards=[card(load=99, throttles=4, milliwatts_limit=300_000)]),
    case("capped and idle", {}, cards=[card(milliwatts_limit=300_000)]),
    case("no powerd", POWER, "enable --now nvidia-powerd", likely=True, cards=[AT_BASE_POWER],
         files=[LAPTOP, HOST_PROCESSES, {"/etc/systemd/system/nvidia-powerd.service": ""}]),
    case("powerd runs", {}, cards=[AT_BASE_POWER],
         files=[LAPTOP, HOST_PROCESSES, {"/proc/812/comm": "nvidia-powerd"}]),
    case("powerd cannot be seen", {}, cards=[AT_BASE_POWER], files=[LAPTOP, DOCKER]),
    case("a desktop that could be overclocked", {}, cards=[AT_BASE_POWER], files=[HOST_PROCESSES]),
    case("capped radeon", POWER, "303 W", files=[radeon_drawing(149)]),
    case("radeon under its cap", {}, files=[radeon_drawing(90)]),
    case("narrow", LINK, "x4, and both ends can do x16", cards=[card()], files=[slot(4, 16)]),
    case("a desktop at idle clocks", {}, files=[slot(16, 2.5)],
         cards=[card(load=60, memory_clock=405, memory_clock_max=10501)]),
    case("wired with eight lanes", {}, cards=[card(name=EIGHT_LANES)], files=[slot(8, 16)]),
    case("and by nvml", {}, cards=[card(name=EIGHT_LANES, link_width=8)]),
    case("four of its eight", LINK, cards=[card(name=EIGHT_LANES)], files=[slot(4, 16)]),
    case("eight of sixteen", LINK, cards=[card()], files=[slot(8, 16)]),
    case("narrow by nvml", LINK, "x4", cards=[card(link_width=4)]),
    case("slow under load", LINK, "2.5 GT/s", cards=[card(load=100)], files=[slot(16, 2.5)]),
    case("gen 1 while idle", {}, cards=[card(link_generation=1)], files=[slot(16, 2.5)]),
    case("limited by its slot", {}, cards=[card(load=100, link_width=8)], files=[slot(8, 16, 8)]),
    case("invented by a vm", {}, cards=[card(link_width=1)], files=[slot(1, 2.5), GUEST]),
    case("passed through", {}, cards=[card(link_width=1, virtualization=1)]),
    case("unified memory", {}, cards=[card(name="NVIDIA GB10", device_id=0x2E12, integrated=True,
                                           load=96, link_width=1, link_generation=1)]),
    case("narrow above a switch", LINK, "link to 0000:01:00.0 is x2",
         files=[switched(2), radeon(RADEON, gpu_busy_percent=99)]),
    case("a busy radeon at a lower level", {}, files=[switched(4), radeon(
        RADEON, gpu_busy_percent=99, pp_dpm_pcie="0: 16.0GT/s, x4 78Mhz *\n1: 16.0GT/s, x16 623Mhz",
        **{f"{SENSORS}/power1_cap_default": 303 * 10**6})]),
    case("an idle radeon drops lanes", {}, files=[switched(1), radeon(RADEON)]),
    case("radeon spills", {"vram-full-spills-to-ram": "warning"}, "6 GiB of system memory",
         files=[radeon(RADEON, mem_info_vram_used=23 * GIB, mem_info_gtt_used=6 * GIB)]),
    case("radeon is full", {"gpu-memory-full": "warning"}, "spills into system memory",
         files=[radeon(RADEON, mem_info_vram_used=24 * GIB - 4096, mem_info_gtt_used=6 * GIB)]),
    case("radeon has room", {}, files=[radeon(RADEON, mem_info_gtt_used=6 * GIB)]),
)  # fmt: skip


def test_the_command_names_a_lost_gpu_and_reports_the_others(cli, tmp_path):
    env = Machine(cards=[card(), card(lost=True)]).stage(tmp_path)
    flags = ("--json", "--passive", "--timeout=120")
    report = json.loads(doctor_here(cli.environment(env), *flags, status=1, left_out=GRAPHICS))
    (error,) = [one for one in report["findings"] if one["severity"] == "error"]
    assert (error["id"], error["scope"]["devices"]) == ("gpu-fell-off-bus", [gpu_id(1)])
    cuda = by("device", [route for route in report["routes"] if route["backend"] == "cuda"])
    assert [cuda[gpu_id(index)]["result"] for index in (0, 1)] == ["not-tested", "unavailable"]


def test_bad_memory_explains_a_failed_computation(tmp_path):
    sick = Machine(cards=[card(ecc_uncorrected=1)], nvidia={"cuda_context": 214}, compute=True)
    (finding,) = verify(sick.examine(tmp_path), {"uncorrectable-ecc": "error"})
    assert finding.consequences


def test_an_older_nvml_leaves_facts_unknown(tmp_path):
    lacking = ["RemappedRows", "RetiredPagesPendingStatus", "FieldValues", "GpuFabricInfo"]
    sick = card(remap_failed=True, recovery_action=1, fabric_state=2, nvlinks=1)
    older = Machine(cards=[sick], nvidia={"without": [f"nvmlDeviceGet{one}" for one in lacking]})
    snapshot = older.examine(tmp_path)
    verify(snapshot, {})
    (gpu,) = snapshot.gpus
    deeper = system_facts.card(snapshot, gpu, NvmlCards)
    assert (gpu.health.remap_failed, gpu.health.remap_pending, gpu.health.recovery) == (None,) * 3
    assert (deeper.fabric_state, deeper.nvlink_recoveries, deeper.compute_mode) == (None, (), 0)


@pytest.mark.parametrize(
    ("lacking", "sizes"),
    [([], [GIB, 78 * GIB]), (["Graphics"], [GIB]), (["Compute", "Graphics"], [])],
)
def test_holders_are_those_that_this_nvml_can_list(tmp_path, lacking, sizes):
    full = card(memory_free=1, processes={1: GIB}, graphics_processes=f"2 {78 * GIB}")
    without = [f"nvmlDeviceGet{kind}RunningProcesses_v3" for kind in lacking]
    snapshot = Machine(cards=[full], nvidia={"without": without}).examine(tmp_path)
    verify(snapshot, {"gpu-memory-full": "info"})
    assert [one["memory_bytes"] for one in snapshot.probe("holders").facts["holders"]] == sizes


def test_the_log_keeps_no_process(tmp_path):
    saved = to_json(Machine(cards=[card()], files=[logged(TIMEOUT, FELL)]).examine(tmp_path))
    assert "Timeout after 6s" in saved and not re.search("secret-job|1101234", saved)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("NVML_FI_DEV_GET_GPU_RECOVERY_ACTION", nvml.RECOVERY_ACTION),
        ("NVML_FI_DEV_NVLINK_LINK_COUNT", nvml_health.LINK_COUNT),
        ("NVML_GPU_RECOVERY_ACTION_NODE_REBOOT", nvml.RECOVERIES.index("reboot")),
        ("NVML_GPU_RECOVERY_ACTION_DRAIN_P2P", nvml.RECOVERIES.index("drain")),
        ("NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH", nvml_health.GUEST_MODES[0]),
        ("NVML_GPU_VIRTUALIZATION_MODE_VGPU", nvml_health.GUEST_MODES[1]),
    ],
)
def test_numbers_are_the_headers(name, value):
    assert re.search(rf"\b{name}\s+(= )?{value}\b", (HEADERS / "nvml.h").read_text())

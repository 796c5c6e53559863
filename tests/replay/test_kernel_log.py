"""What doctor makes of the kernel's log. The lines are invented, after the drivers' source."""

import pytest
from msgspec.structs import replace

from gpudoctor.doctor import catalogue
from gpudoctor.doctor.judge import judge
from gpudoctor.doctor.queries.hardware.kernel_events import PIPE
from gpudoctor.model import vendors
from gpudoctor.model.device import Route, Sighting
from gpudoctor.model.probe import Probe
from gpudoctor.model.snapshot import Goal
from gpudoctor.model.system import Module
from tests import diagnoses
from tests.support.kernel_logs import DAY, having_logged, transcript_of, with_kernel, written

H100 = diagnoses.load("h100-healthy")
ADDRESS = H100.gpus[0].pci_address
CHECKS = catalogue.choose(["hardware", "kernel", "log-*"])
XID, AMD, INTEL = "NVRM: Xid (PCI:{slot}): ", "amdgpu {card}: amdgpu: ", "i915 {card}: [drm] "
ECC, FELL = f"{XID}48, double bit error", f"{XID}79, GPU has fallen off the bus."
TIMEOUT = f"{AMD}ring gfx_0.0.0 timeout, signaled seq=1, emitted seq=3"
PAGE_FAULT = f"{AMD}[gfxhub] page fault (src_id:0 ring:24 vmid:3 pasid:32770)"
NO_GUC = f"{INTEL}*ERROR* GT0: GuC firmware i915/dg2_guc_70.bin: fetch failed -ENOENT"
NO_ROOM = "pci {card}: BAR 1 [mem size 0x800000000 64bit pref]: can't assign; no space"
GAVE_UP = "NVRM: GPU {card}: RmInitAdapter failed! (0x24:0x72:1436)"
LATER = (30 * DAY, "usb 1-1: new device")
HEALTHY = (
    "nvidia: module verification failed: signature and/or required key missing - tainting kernel",
    NO_ROOM,
    "nvidia {card}: can't derive routing for PCI INT A",
    "pci {card}: VF BAR 0 [mem size 0x00800000]: failed to assign",
    "pci {card}: DPC: error containment capabilities: Int Msg #0",
    "nvidia-modeset: WARNING: GPU:0: Unable to read EDID for display device DP-0",
    f"{AMD}RAS: optional ras ta ucode is not available",
    f"{AMD}SMU driver if version not matched",
    f"{AMD}psp gfx command LOAD_TA(0x1) failed and response status is (0x7)",
    f"{AMD}0 uncorrectable hardware errors detected in umc block",
    "amdgpu {card}: Direct firmware load for amdgpu/gc_11_0_0_mes_2.bin failed with error -2",
    f"{INTEL}*ERROR* Atomic update failure on pipe A (start=1 end=2)",
    "nvme 0000:ee:00.0: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Data Link Layer",
    "DMAR: [DMA Read NO_PASID] Request device [ee:00.0] fault addr 0x0 [fault reason 0x06]",
    "iwlwifi 0000:ef:00.0: Direct firmware load for iwlwifi-77.ucode failed with error -2",
    "snd_hda_intel {slot}.1: Unable to change power state from D3cold to D0, device inaccessible",
    "Modules linked in: amdgpu nvidia(POE) i915",
    f"{XID}45, Ch 00000008",
)


def machine(driver="nvidia", vendor=vendors.NVIDIA, answers=True):
    gpu, *others = H100.devices
    gpu = replace(gpu, kernel_driver=driver, vendor_id=vendor)
    if not answers:
        route = Route(backend="cuda", status="unavailable")
        gpu = replace(gpu, routes=(route,), uuid=None)
    trials, host = H100.trials if answers else (), replace(H100.context, container=None)
    return replace(H100, devices=(gpu, *others), trials=trials, context=host)


NVIDIA, SILENT = machine(), machine(answers=False)
RADEON, ARC = machine("amdgpu", vendors.AMD), machine("i915", vendors.INTEL, answers=False)


def findings(snapshot):
    return [found for found in judge(snapshot, CHECKS).findings if found.link != "context"]


def told(snapshot):
    return [(f.id, f.severity, f.summary, f.evidence, f.fix) for f in findings(snapshot)]


def piped(snapshot, *lines, form="dmesg"):
    address = snapshot.gpus[0].pci_address
    text = written(*lines, form=form).replace("{card}", address).replace("{slot}", address[:-2])
    return replace(snapshot, pasted=transcript_of(text))


CASES = {
    "healthy NVIDIA": (NVIDIA, HEALTHY, {}, ""),
    "healthy Radeon": (RADEON, HEALTHY, {}, ""),
    "a program's Xid": (NVIDIA, [f"{XID}31, MMU"], {"program-fault-logged": "info"}, "Xid 31"),
    "a program's Xid after the hardware's": (
        NVIDIA, [ECC, f"{XID}31, MMU Fault"], {"xid-logged": "warning"}, "reset it"),
    "a reboot outranks a reset": (NVIDIA, [ECC, FELL], {"xid-logged": "warning"}, "Reboot"),
    "old": (NVIDIA, [ECC, LATER], {"xid-logged": "info"}, "29 days ago"),
    "old, on a card that does not answer": (SILENT, [ECC, LATER], {"xid-logged": "warning"}, ""),
    "old, and again": (NVIDIA, [ECC, (30 * DAY, ECC)], {"xid-logged": "warning"}, "2 times"),
    "an old fault of a link": (NVIDIA, [f"{XID}74, NVLink", LATER], {"xid-logged": "warning"}, ""),
    "of an earlier boot": (NVIDIA, [FELL, "Linux version 6.8"], {"xid-logged": "info"}, "restart"),
    "a request that was withdrawn": (
        NVIDIA, [ECC, f"{XID}154, GPU recovery action changed from 0x1 (Reset) to 0x0 (None)"],
        {"xid-logged": "info"}, ""),
    "lost with no Xid": (
        SILENT, ["NVRM: GPU {card}: GPU has fallen off the bus."],
        {"gpu-fell-off-bus": "error"}, ""),
    "an unknown Xid": (SILENT, [f"{XID}999, new"], {"kernel-log-not-understood": "warning"}, "999"),
    "an unknown error of a card that works": (
        RADEON, ["[drm:dm [amdgpu]] *ERROR* odd"], {"kernel-log-not-understood": "info"}, "odd"),
    "a hang": (
        RADEON, [TIMEOUT, f"{AMD}GPU reset(1) succeeded!"], {"gpu-hang-logged": "warning"},
        "a reset that succeeded"),
    "a program's hang": (
        RADEON, [PAGE_FAULT, TIMEOUT], {"gpu-hang-logged": "warning"}, "after a program's fault"),
    "a hang long after a program's fault": (
        RADEON, [PAGE_FAULT, (9000, TIMEOUT)],
        {"gpu-hang-logged": "warning", "program-fault-logged": "info"}, "overclock"),
    "a reset that failed": (
        RADEON, [TIMEOUT, f"{AMD}GPU reset(1) failed"], {"gpu-fault-logged": "warning"}, "Reboot"),
    "no atomics": (
        RADEON, ["kfd kfd: amdgpu: skipped device 1002:67df, PCI rejects atomics 730<0",
                 "[drm] Initialized amdgpu 3.61.0 for {card} on minor 1"],
        {"driver-start-failed": "info"}, "atomics"),
    "no firmware": (
        ARC, [NO_GUC, f"{INTEL}*ERROR* GT0: Failed to initialize GPU, declaring it wedged!",
              "[drm] Initialized i915 1.6.0 for {card} on minor 1"],
        {"driver-start-failed": "error"}, "i915/dg2_guc_70.bin is missing"),
    "no address space": (SILENT, [NO_ROOM, GAVE_UP], {"gpu-failed-to-start": "error"}, "Above 4G"),
    "no known reason": (SILENT, [GAVE_UP], {"gpu-failed-to-start": "error"}, "RmInitAdapter"),
    "started at a later try": (NVIDIA, [NO_ROOM, GAVE_UP], {}, ""),
    "the IOMMU": (
        NVIDIA, ["nvidia {card}: AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x000f address=0x0]"],
        {"pcie-fault-logged": "warning"}, "iommu=pt"),
}  # fmt: skip


@pytest.mark.parametrize(("snapshot", "lines", "expected", "words"), CASES.values(), ids=CASES)
def test_the_log_is_judged_alike_when_read_and_when_piped(snapshot, lines, expected, words):
    own = told(having_logged(snapshot, *lines))
    assert {id: severity for id, severity, *_ in own} == expected
    assert words in str(own)
    assert told(piped(snapshot, *lines, form="journalctl")) == own


def test_a_log_that_is_both_read_and_piped_counts_once():
    own = having_logged(NVIDIA, ECC)
    assert told(piped(own, ECC)) == told(own)


def test_the_silence_since_the_last_line_counts_as_age():
    for snapshot in (having_logged(NVIDIA, ECC), piped(NVIDIA, ECC)):
        assert findings(with_kernel(snapshot, uptime=400))[0].severity == "warning"
        assert findings(with_kernel(snapshot, uptime=9 * DAY))[0].severity == "info"


def test_a_journal_in_reverse_does_not_put_the_fault_before_the_boot():
    (found,) = findings(piped(NVIDIA, (900, ECC), (0, "Linux version 6.8"), form="journalctl"))
    assert found.severity == "warning"


@pytest.mark.parametrize(
    ("port", "ids"), [("0000:00:01.1", ["pcie-fault-logged"]), ("0000:00:01.2", [])]
)
def test_a_port_counts_only_above_a_gpu(port, ids):
    line = f"pcieport {port}: PCIe Bus Error: severity=Uncorrected (Fatal), type=Transaction Layer"
    bridges = {NVIDIA.gpus[0].pci_address: ("0000:00:01.1",)}
    assert [found.id for found in findings(having_logged(NVIDIA, line, bridges=bridges))] == ids


@pytest.mark.parametrize(
    "lines",
    [
        ("NVRM: loading NVIDIA UNIX x86_64 Kernel Module  470.1.2  Tue Mar  5", ECC),
        (ECC.format(slot="0000:ee:00"),),
        ("amdgpu 0000:ee:00.0: amdgpu: GPU reset(1) failed",),
    ],
)
def test_another_machines_log_gets_no_commands(lines):
    (found,) = findings(piped(NVIDIA, *lines))
    assert (found.severity, found.fix.commands) == ("error", ())
    assert "H100" not in found.summary


def test_a_log_that_cannot_be_read_is_asked_for():
    closed = with_kernel(NVIDIA, log=None, bridges={})
    asked = [PIPE in str(judge(snapshot, CHECKS).not_tested)
             for snapshot in (closed, piped(closed, ECC), having_logged(closed))]  # fmt: skip
    assert asked == [True, False, False]


def radeon_with_no_driver():
    unheld = machine(None, vendors.AMD, answers=False)
    bus = Probe(name="pci", outcome="ok", sightings=(Sighting(pci_address=ADDRESS),))
    unheld = replace(unheld, probes=(bus, *(p for p in unheld.probes if p.name != "pci")))
    return with_kernel(unheld, modules={"amdgpu": Module(loaded=True)})


def test_a_card_that_was_lost_lacks_its_driver_for_that_reason():
    (found,) = findings(having_logged(radeon_with_no_driver(), f"{AMD}device lost from bus!"))
    assert (found.id, found.consequences) == ("gpu-fell-off-bus", ("gpu-has-no-kernel-driver",))


def test_a_card_with_no_driver_has_one_id_with_or_without_the_reason():
    unheld = radeon_with_no_driver()
    missing = "amdgpu {card}: Direct firmware load for amdgpu/vega10_sos.bin failed with error -2"
    (bare,), (explained,) = findings(unheld), findings(having_logged(unheld, missing))
    assert bare.id == explained.id == "gpu-has-no-kernel-driver"
    assert "vega10_sos.bin is missing" in explained.summary


@pytest.mark.parametrize(("kind", "severity"), [("integrated", "info"), ("discrete", "warning")])
def test_a_processors_graphics_needs_no_rocm_beside_a_card(kind, severity):
    (radeon,) = machine("amdgpu", vendors.AMD, answers=False).gpus
    radeon = replace(radeon, id="pci-0000:0e:00.0", pci_address="0000:0e:00.0", type=kind)
    both = replace(NVIDIA, devices=(*NVIDIA.devices, radeon), goal=Goal(program="torch"))
    logged = having_logged(both, "kfd kfd: amdgpu: GC IP 0a0306  not supported in kfd")
    assert [(f.id, f.severity) for f in findings(logged)] == [("driver-start-failed", severity)]

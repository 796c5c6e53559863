"""AMD's and Intel's compute stacks, on invented machines with fake HIP and Level Zero."""

import pytest

from gpudoctor.doctor.queries.drivers.rocm import MASK, OVERRIDE, Target
from tests.support.doubles.python import Venv
from tests.support.doubles.sysroot import GIB, INTEL, pci_card, radeon
from tests.support.staging import LIB, Machine, case, cases, refused, verify

CARD, APU = "0000:03:00.0", "0000:04:00.0"
SHIPPED = ("gfx900", "gfx906", "gfx90a-xnack-", "gfx1030", "gfx1100")
KERNELS = "/opt/rocm/lib/rocblas/library/Kernels.so-000-{}.hsaco"
ROCBLAS = {KERNELS.format(name): "" for name in SHIPPED}
RAPHAEL = radeon(
    APU, 2, device=0x164E, gfx=100306, vram=GIB // 2, **{"hwmon/hwmon2/in1_label": "vddnb"}
)
NOT_SHIPPED, WRONG = {"rocm-gfx-target-not-shipped": "error"}, "hsa-override-wrong"
IN_THE_WAY = "rocm-igpu-gets-in-the-way"


def one(gfx, override=None):
    env = {} if override is None else {OVERRIDE: override}
    return {"files": [radeon(CARD, gfx=gfx), ROCBLAS], "hip": {"cards": [{}]}, "env": env}


def with_ryzen(**igpu):
    cards = [{}, {"name": "AMD Radeon Graphics", "target": "gfx1036", "integrated": True, **igpu}]
    return {"files": [radeon(CARD), RAPHAEL, ROCBLAS], "hip": {"cards": cards}}


test_amd = cases(
    case("shipped", {}, **one(110000)),
    case("code for its family", {}, hip={"cards": [{}]},
         files=[radeon(CARD, gfx=110003), ROCBLAS, {KERNELS.format("gfx11-generic"): ""}]),
    case("gfx1031", NOT_SHIPPED, f"export {OVERRIDE}=10.3.0", **one(100301)),
    case("gfx1031, overridden", {}, **one(100301, "10.3.0")),
    case("a vega apu", NOT_SHIPPED, f"export {OVERRIDE}=9.0.0", **one(90012)),
    case("no relative is shipped", NOT_SHIPPED, "lists gfx1010", OVERRIDE, **one(100100)),
    case("overridden off its code", NOT_SHIPPED, f"unset {OVERRIDE}", **one(110000, "11.0.2")),
    case("left from another card", {WRONG: "error"}, ["gfx1030", "gfx1100", f"unset {OVERRIDE}"],
         likely=False, **one(110000, "10.3.0")),
    case("instinct as vega", {WRONG: "error"}, **one(90010, "9.0.0")),
    case("a name for a version", {WRONG: "error"}, "not like 10.3.0", **one(110000, "gfx1100")),
    case("rdna 3.5 as rdna 3", {WRONG: "warning"}, likely=True, **one(110501, "11.0.0")),
    case("with no rocm to read it", {WRONG: "warning"}, files=[radeon(CARD)],
         env={OVERRIDE: "10.3.0"}),
    case("an empty override", {}, **one(110000, "")),
    case("an override and no radeon", {}, env={OVERRIDE: "10.3.0"}),
    case("igpu", {IN_THE_WAY: "warning"}, f"export {MASK}=0", likely=True, **with_ryzen()),
    case("igpu crashes hip", {IN_THE_WAY: "error"}, f"export {MASK}=0", likely=False,
         **with_ryzen(trips=True)),
    case("igpu hidden", {}, **with_ryzen(trips=True), env={MASK: "0"}),
    case("igpu under the card's override", {WRONG: "warning"}, f"export {MASK}=0", "unset",
         **with_ryzen(), env={OVERRIDE: "11.0.0"}),
    case("igpu, and no rocm", {"rocm-runtime-missing": None}, files=[radeon(CARD), RAPHAEL]),
)  # fmt: skip

ARC = pci_card(CARD, INTEL, 0x56A0, "i915", render=128, **{"hwmon/hwmon1/name": "i915"})
DRIVER = {f"{LIB}/libze_intel_gpu.so.1": ""}
RUNTIME = "intel-compute-runtime-missing-or-old"
NO_DRIVER = {"cards": [], "status": 0x78000001}

test_intel = cases(
    case("installed", {RUNTIME: None}, files=[ARC, DRIVER], level_zero={"cards": [{}]}),
    case("kernel 6.8", {RUNTIME: "error"}, "OverrideGpuAddressSpace=48", likely=False,
         files=[ARC, DRIVER], level_zero={"cards": [{"misreads_kernel": True}]}),
    case("too old", {RUNTIME: "error"}, "newer", "NEORead", likely=True, files=[ARC, DRIVER],
         level_zero=NO_DRIVER),
    case("only the loader", {RUNTIME: "error"}, "libze-intel-gpu1",
         files=[ARC, {"/etc/os-release": "ID=ubuntu\nVERSION_ID=24.04"}],
         level_zero=NO_DRIVER),
)  # fmt: skip


def test_nothing_computes_through_rocm_under_a_wrong_override(tmp_path):
    right, wrong = (
        Machine(**one(110000, value), compute=True).examine(tmp_path / value)
        for value in ("11.0.0", "10.3.0")
    )
    assert [trial.backend for trial in right.trials] == ["hip"] and not wrong.trials


def test_a_wheel_is_judged_by_its_own_targets(tmp_path):
    python = Venv(tmp_path / "venv")
    python.torch("2.9.1+rocm6.4", hip="6.4", targets="gfx1030 gfx90a")
    snapshot = Machine(**one(110000), python=str(python.python)).examine(tmp_path)
    verify(snapshot, NOT_SHIPPED, ["torch 2.9.1+rocm6.4", "gfx1030"])


def test_a_wheels_code_for_a_family_is_read(tmp_path):
    python = Venv(tmp_path / "venv").torch("2.9.1", hip="6.4", targets="gfx90a gfx10-3-generic")
    snapshot = Machine(**one(100301), python=python.python).examine(tmp_path)
    verify(snapshot, {})


def test_a_wheel_needs_kfd_where_the_system_has_no_rocm(tmp_path):
    python = Venv(tmp_path / "venv").torch("2.9.1", hip="6.4", targets="gfx90a gfx1100")
    machine = Machine(files=[radeon(CARD), refused("EACCES", "/dev/kfd")], python=python.python)
    verify(machine.examine(tmp_path), {"render-group-permission": "error"})


@pytest.mark.parametrize("name", ["gfx90a", "gfx942", "gfx1030", "gfx1201"])
def test_a_target_keeps_its_name(name):
    assert Target.named(name).name == name

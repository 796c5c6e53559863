"""The peaks of AMD's, Intel's and Apple's GPUs. The devices and their figures are invented."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from gpudoctor.data import load_table
from gpudoctor.doctor.checks.hardware.measured import gpu_far_below_peak
from gpudoctor.model import vendors
from gpudoctor.model.device import Device, Health, Route
from gpudoctor.model.passport import Measurement, Metric, PassportStatus
from gpudoctor.passport.peaks import with_peaks
from gpudoctor.passport.rated_peaks import RatedPeaks, rated_peaks
from gpudoctor.render.passport.report import _rated, _share
from tests import machines

H100 = machines.load("h100")


def gpu(name, vendor="AMD", clock=None, native=None, **more):
    facts = {"type": "discrete", "vendor_id": vendors.ids_of(vendor)[0], **more}
    routes = (Route(backend="vulkan", status="ready", native=native or {}),)
    health = Health(clock_max_mhz=clock)
    return Device(id="gpu", name=name, vendor=vendor, health=health, routes=routes, **facts)


def measured(device, **medians):
    metrics = {name: Metric(median=median, spread=0) for name, median in medians.items()}
    date = datetime(2026, 1, 1, tzinfo=UTC)
    return Measurement(
        device="gpu", backend="vulkan", date=date, metrics=with_peaks(device, metrics)
    )


XTX = gpu("AMD Radeon RX 7900 XTX (RADV NAVI31)")
M4_MAX = gpu("Apple M4 Max", "Apple", type="integrated")
A770 = gpu("Intel(R) Arc(tm) A770 Graphics (DG2)", "Intel")


@pytest.mark.parametrize(
    ("device", "gbps"),
    [
        (XTX, 960),
        (gpu("Radeon RX 7900 XT"), 800),
        (gpu("AMD Instinct MI250X / MI250"), 1638),
        (A770, 560),
        (M4_MAX, 546),
        (gpu("AMD Radeon RX 7600M XT"), None),
        (gpu("Intel(R) Arc(TM) A770M Graphics", "Intel"), None),
        (gpu("Navi 31 [Radeon RX 7900 XT/7900 XTX]"), None),
        (gpu("AMD Instinct MI300X VF"), None),
        (gpu("AMD Instinct MI300X", parent="card"), None),
        (replace(XTX, type="virtual"), None),
        (gpu("M4", "NVIDIA"), None),
    ],
)
def test_only_a_whole_card_of_the_very_name_has_its_bandwidth(device, gbps):
    assert measured(device, bandwidth_gbps=1).metrics["bandwidth_gbps"].peak == gbps


@pytest.mark.parametrize(
    ("name", "chip", "units", "clock"),
    [
        ("Radeon VII", "gfx906", 60, 1800),
        ("Instinct MI100", "gfx908", 120, 1502),
        ("Instinct MI210", "gfx90a", 104, 1700),
        ("Instinct MI300X", "gfx942", 304, 2100),
        ("Instinct MI355X", "gfx950", 256, 2400),
        ("Radeon RX 6900 XT", "gfx1030", 80, 2250),
        ("Radeon RX 7900 XTX", "gfx1100", 96, 2500),
        ("Radeon RX 9070 XT", "gfx1201", 64, 2970),
    ],
)
def test_amds_units_and_clock_give_the_datasheets_rate(name, chip, units, clock):
    unnamed = gpu("AMD Radeon Graphics", clock=clock, compute_class=chip, compute_units=units)
    worked_out, listed = (rated_peaks(each)["fp32_gflops"] for each in (unnamed, gpu(name)))
    assert worked_out == pytest.approx(listed, rel=0.005)


@pytest.mark.parametrize(
    ("name", "units", "lanes", "clock"), [("Arc A770", 512, 8, 2400), ("Arc B580", 160, 16, 2850)]
)
def test_intels_do_too(name, units, lanes, clock):
    native = {"physicalEUSimdWidth": lanes, "coreClockRate": clock}
    unnamed = gpu("Intel(R) Graphics", "Intel", native=native, compute_units=units)
    worked_out, listed = (
        rated_peaks(each)["fp32_gflops"] for each in (unnamed, gpu(name, "Intel"))
    )
    assert worked_out == pytest.approx(listed, rel=0.005)


def test_every_product_is_found_and_its_range_is_in_order():
    for maker in load_table("rated_peaks", RatedPeaks).makers:
        for name in maker.products:
            found = rated_peaks(gpu(f"{maker.name} {name}", maker.name))
            assert found and all(0.3 < rated.reach <= 1 for rated in found.values()), name


@pytest.mark.parametrize(
    ("device", "figure", "warned"),
    [
        (XTX, {"fp32_gflops": 22_000}, False),  # 36% of its peak, and 72% of single issue's
        (XTX, {"fp32_gflops": 6000}, True),
        (XTX, {"bandwidth_gbps": 300}, True),
        (A770, {"fp32_gflops": 15_000}, False),
        (A770, {"fp32_gflops": 5000}, True),
        (M4_MAX, {"bandwidth_gbps": 200}, False),  # the smaller version, saving power
        (M4_MAX, {"bandwidth_gbps": 60}, True),
        (M4_MAX, {"fp32_gflops": 1}, False),  # Apple gives no rate
    ],
)
def test_a_slow_card_is_named_only_beyond_doubt(device, figure, warned):
    standing = PassportStatus(current=(measured(device, **figure),))
    snapshot = replace(H100, devices=(device,), standing=standing)
    assert len(list(gpu_far_below_peak.find(snapshot))) == warned


def test_a_card_may_boost_past_its_rating():
    figures = measured(XTX, fp32_gflops=72_000, bandwidth_gbps=3000).metrics
    assert [figure.suspect for figure in figures.values()] == [False, True]


def test_a_rated_share_is_shown_as_one():
    run = measured(XTX, fp32_gflops=30_720, bandwidth_gbps=864)
    assert [_share(figure) for figure in run.metrics.values()] == ["~50%", "~90%"]
    ((_, note),) = _rated([run])
    assert note.endswith("may offer only: fp32 50%")

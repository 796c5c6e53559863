"""The tensor figures: their PTX on an interpreter, and what is said of each architecture."""

import shutil
from unittest import mock

import numpy as np
import pytest

from gpudoctor.compute.engines import base, tensor_cores
from gpudoctor.compute.engines.cuda import CudaEngine
from gpudoctor.compute.reference import WrongResult
from gpudoctor.isolation.channel import Failed
from gpudoctor.model.metrics import TENSOR_METRICS
from gpudoctor.passport.bench import operands, tensor
from tests.support.lazy_kernels import spoil
from tests.support.tensor_machine import bench_on, decode


@pytest.fixture(autouse=True)
def short(monkeypatch):
    for name, value in {"FIRST_PASSES": 1, "MOST_PASSES": 1, "PAUSE_SECONDS": 0}.items():
        monkeypatch.setattr(tensor, name, value)


def measured(architecture, kind, folder=base.KERNELS):
    bench = bench_on(architecture)
    measure, kernel = tensor.methods(bench)[TENSOR_METRICS[kind]]
    kernel = kernel._replace(folder=folder)
    bench.engine.compile([kernel], 1)
    return measure(bench, kernel)


@pytest.mark.parametrize(
    ("architecture", "kind"),
    [(70, "f16"), (75, "f16"), (75, "int8"), *((89, kind) for kind in TENSOR_METRICS), (90, "fp8")],
)
def test_each_instruction_gives_the_hosts_totals(architecture, kind):
    figure = measured(architecture, kind)
    assert (figure["method"], figure["floor"]) == (
        "wgmma" if architecture == 90 else "mma.sync",
        None,
    )


@pytest.mark.parametrize("kind", ["fp8", "int8"])
def test_a_kernel_that_skips_work_is_caught(tmp_path, kind):
    folder = shutil.copytree(base.KERNELS, tmp_path / "kernels")
    spoil(folder, "ptx", "mma")
    with pytest.raises(WrongResult, match=f"tensor {kind} computed a wrong result"):
        measured(89, kind, folder)


@pytest.mark.parametrize(
    ("architecture", "kinds"),
    [
        (61, ""),
        (72, "f16"),
        (75, "f16 int8"),
        (86, "f16 bf16 tf32 int8"),
        (90, "f16 bf16 tf32 fp8 int8"),
    ],
)
def test_a_type_that_the_card_lacks_is_omitted_with_the_reason(architecture, kinds):
    bench = bench_on(architecture)
    lacking = tensor.lacking(bench)
    assert set(tensor.methods(bench)) == {TENSOR_METRICS[kind] for kind in kinds.split()}
    assert {*lacking, *tensor.methods(bench)} == set(TENSOR_METRICS.values())
    assert all(why.endswith(f"this GPU is sm_{architecture}") for why in lacking.values())


@pytest.mark.parametrize(
    ("name", "has_them"),
    [
        ("NVIDIA GeForce GTX 1660 Ti", False),
        ("GeForce GTX 1650", False),
        ("NVIDIA GeForce MX450", False),
        ("Quadro T2000 with Max-Q Design", False),
        ("NVIDIA T400 4GB", False),
        ("NVIDIA CMP 30HX", False),
        ("Tesla T4", True),
        ("GRID T4-16Q", True),
        ("Tesla T10", True),
        ("NVIDIA GeForce RTX 2060", True),
    ],
)
def test_a_turing_that_only_imitates_tensor_cores_has_no_figure(name, has_them):
    bench = bench_on(75)
    bench.engine.name = name
    assert bool(tensor.methods(bench)) == has_them
    assert has_them or set(tensor.lacking(bench).values()) == {"this GPU has no tensor cores"}


def test_a_driver_that_is_too_old_for_an_instruction_is_told_which_would_do():
    engine = mock.Mock(architecture=89)
    engine.load.side_effect = Failed("cuModuleLoadData gave UNSUPPORTED_PTX_VERSION", 222)
    with pytest.raises(Failed, match=r"needs a driver of CUDA 12\.4 or later"):
        CudaEngine.compile(engine, [base.Kernel("mma", 256, "fp8")], 1)


@pytest.mark.parametrize("wait", [1e-5, 0.001, 0.004, 0.02, 0.1])
@pytest.mark.parametrize("turn", [4e-6, 1e-4])
def test_a_slow_launch_is_not_counted_as_work_and_no_launch_is_long(monkeypatch, wait, turn):
    """As through a vGPU or a remote driver. The clocks are worked out, and nothing is run."""
    bench, launches = bench_on(80), []
    measure, kernel = tensor.methods(bench)["tensor_f16_gflops"]
    for name, value in {"FIRST_PASSES": 128, "MOST_PASSES": 32768, "expect": mock.Mock()}.items():
        monkeypatch.setattr(tensor, name, value)
    bench.spoil, bench.results = mock.Mock(), lambda places: np.zeros(len(places), np.uint32)
    bench.bind = lambda job, _: launches.append(job.params.total * turn) or launches[-1]
    bench.clock = lambda work: (work, work + wait)
    true = 2 * operands.operations("f16", tensor_cores.instruction("f16", 80)) / turn / 1e9
    assert measure(bench, kernel)["median"] == pytest.approx(true, rel=0.01)
    assert max(launches) < 0.05


def test_a_figure_is_a_floor_where_a_newer_instruction_is_not_used():
    assert measured(100, "bf16")["floor"] == "tcgen05.mma"
    floors = [kind for kind in TENSOR_METRICS if tensor_cores.faster_instruction(kind, 120)]
    assert floors == ["fp8"]
    assert not tensor_cores.faster_instruction("int8", 103)  # ptxas refuses .kind::i8 there
    assert all(tensor_cores.faster_instruction(kind, 130) for kind in TENSOR_METRICS)


@pytest.mark.parametrize("architecture", [70, 75, 89, 90])
def test_the_operations_that_are_counted_are_those_of_the_instructions(architecture):
    for kind in TENSOR_METRICS:
        if one := tensor_cores.instruction(kind, architecture):
            m, n, k = map(int, one.shape[1:].replace("n", " ").replace("k", " ").split())
            count = tensor_cores.template_values(kind, one)["PRODUCTS"].count(one.shape)
            teams = 2 if one.file == "wgmma" else 8 * 4 if architecture == 70 else 8
            assert operands.operations(kind, one) == 2 * m * n * k * count * teams * one.passes


@pytest.mark.parametrize("kind", TENSOR_METRICS)
def test_operands_are_stored_as_their_values_and_use_every_bit(kind):
    stored, values = operands.numbers(kind, np.random.default_rng(1), (4096,))
    words = stored.view(np.uint32)
    assert (decode(words, tensor_cores.TYPES[kind][0]).ravel() == values).all()
    assert np.bitwise_or.reduce(words) == (0xFFFFE000 if kind == "tf32" else 0xFFFFFFFF)

"""The tensor figures: their PTX on an interpreter, and what is said of each architecture."""

import shutil

import numpy as np
import pytest

from gpudoctor.compute.engines import base, tensor_cores
from gpudoctor.compute.reference import WrongResult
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


def test_a_figure_is_a_floor_where_a_newer_instruction_is_not_used():
    assert measured(100, "bf16")["floor"] == "tcgen05.mma"
    floors = [kind for kind in TENSOR_METRICS if tensor_cores.faster_instruction(kind, 120)]
    assert floors == ["fp8"]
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

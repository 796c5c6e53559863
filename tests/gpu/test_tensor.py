"""Every instruction for the tensor cores that this card can run, its elders' too."""

import sys

import pytest

from gpudoctor.compute.engines import tensor_cores
from gpudoctor.compute.engines.cuda import CudaEngine
from gpudoctor.isolation.call import call
from gpudoctor.isolation.runner import Child
from gpudoctor.passport.bench import tensor
from gpudoctor.passport.bench.harness import Bench
from tests.support.command import by

pytestmark = pytest.mark.gpu


def methods_that_pass_their_checks():
    """The driver compiles an older architecture's PTX for a newer card."""
    bench = Bench(CudaEngine(0), 32 << 20, samples=3)
    bench.engine.compile([bench.kernel("fill"), bench.kernel("gather")], 8)
    bench.allocate()
    own, passed = bench.engine.architecture, []
    for architecture in {own, *(older for older in (70, 75, 89) if older < own)}:
        bench.engine.architecture = architecture
        for measure, kernel in tensor.methods(bench).values():
            bench.engine.compile([kernel], 8)
            measure(bench, kernel)
            passed.append(
                (kernel.scalar, tensor_cores.instruction(kernel.scalar, architecture).shape)
            )
    return passed


def test_the_kernels_of_older_architectures_compute_rightly(real_cli, pytestconfig):
    path = f"{pytestconfig.rootpath}:{real_cli.env.get('PYTHONPATH', '')}"
    env = real_cli.environment({"PYTHONPATH": path})
    with Child(call(methods_that_pass_their_checks), env, python=sys.executable) as child:
        result = child.result(120)
    assert result.outcome == "ok", result
    if not result.value:
        pytest.skip("this GPU has no tensor cores")
    assert ["f16", "m8n8k4"] in result.value


def test_each_type_has_a_figure_within_its_peak_or_a_reason(real_cli):
    passport = real_cli.json("passport", "--refresh", "--device", "0", "--backend", "cuda")
    cuda = by("backend", passport["measurements"])["cuda"]
    figures = {name: one for name, one in cuda["metrics"].items() if name.startswith("tensor")}
    assert len(figures) + sum("this GPU" in why for why in cuda["omitted"].values()) == 5
    for one in figures.values():
        assert one["method"] and one["timer"] == "device" and not one["suspect"], one

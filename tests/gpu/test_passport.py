"""The passport on a real NVIDIA GPU. Its speed is the business of benchmarks/passport.py."""

import os
import subprocess
import sys

import pytest

from tests.support.command import Cli, by
from tests.support.lazy_kernels import assert_all_are_caught

pytestmark = pytest.mark.gpu

BUSY = """import torch
x = torch.randn(8192, 8192, device="cuda")
for turn in range(100_000):
    (x @ x).sum().item()
    if turn == 30:
        print(flush=True)
"""
FULL = """import sys, torch
held = torch.empty(torch.cuda.mem_get_info()[0] - (100 << 20), dtype=torch.uint8, device="cuda")
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    cli = Cli({**os.environ, "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))})
    return cli, cli.json("passport", "--device", "0", "--tune")


def test_each_route_is_measured_within_its_peaks(measured):
    passport = measured[1]
    routes = by("backend", passport["measurements"])
    assert passport["pin"]["device"] == routes["cuda"]["device"]
    for one in (routes["cuda"], routes["vulkan"]):
        assert (one["error"], one["disturbed"]) == (None, None), one
        assert all(name.startswith("tensor_") for name in one["omitted"]), one
        assert one["under_load"]["clock_mhz"] and len(one["workgroup_sizes"]) == 3
        for name in ("bandwidth_gbps", "gemv_gbps", "fp32_gflops", "fp64_gflops"):
            metric = one["metrics"][name]
            assert metric["timer"] == "device" and not metric["suspect"], (name, metric)
    if "H100" in routes["cuda"]["name"] and "gl" in routes:
        assert "Parent device is lost" in routes["gl"]["error"]


@pytest.mark.parametrize("backend", ["cuda", "vulkan"])
def test_a_kernel_that_skips_work_fails_its_check(real_cli, tmp_path, backend):
    assert_all_are_caught(real_cli, tmp_path, backend, "ptx" if backend == "cuda" else "wgsl")


@pytest.mark.parametrize(
    ("program", "words"), [(BUSY, "busy"), (FULL, "full")], ids=["busy", "full"]
)
def test_a_gpu_in_use_keeps_its_clean_figures(measured, program, words):
    pytest.importorskip("torch")
    cli, before = measured
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as other:
        try:
            assert other.stdout.readline()
            after = cli.json(
                "passport", "--refresh", "--quick", "--device", "0", "--backend", "cuda"
            )
        finally:
            other.kill()
    assert words in after["warnings"][0]
    # Beside a full card GL is not listed, since that takes a context.
    kept = [
        figures
        for figures in before["measurements"]
        if figures["backend"] != "gl" or words == "busy"
    ]
    assert after["measurements"] == kept

"""The PTX of `stress` and the tensor figures, assembled by ptxas for each architecture."""

import re
import subprocess
import sys

import pytest

from gpudoctor.compute.engines.base import Kernel
from gpudoctor.compute.engines.cuda import module_text
from gpudoctor.compute.engines.tensor_cores import TYPES, instruction
from gpudoctor.stress import arithmetic, memory
from tests.support.stress_faults import with_wrong_products

pytestmark = pytest.mark.heavy
ARCHITECTURES = (50, 52, 53, 60, 61, 70, 75, 80, 86, 87, 89, 90, 100, 103, 120, 121)


@pytest.fixture(scope="module")
def ptxas(tmp_path_factory):
    """CUDA 12.9's is the one release that reaches from Maxwell to Blackwell."""
    folder = tmp_path_factory.mktemp("nvcc")
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder]
    subprocess.run([*install, "nvidia-cuda-nvcc-cu12==12.9.*"], check=True)

    def assemble(kernels, architecture):
        (folder / "in.ptx").write_text(module_text(kernels, architecture, 1))
        target = "90a" if architecture == 90 else architecture
        words = ["nvidia/cuda_nvcc/bin/ptxas", "-v", f"-arch=sm_{target}", "in.ptx"]
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr

    return assemble


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_kernel_assembles_and_stays_in_registers(ptxas, architecture):
    kinds = ["fp32", "tensor"] if architecture >= 80 else ["fp32"]
    kernels = [memory.WRITE, memory.CHECK, *(arithmetic.METHODS[kind].kernel for kind in kinds)]
    spills = re.findall(r"(\d+) bytes spill stores", ptxas(kernels, architecture))
    assert spills == ["0"] * len(kernels)


@pytest.mark.parametrize("architecture", [number for number in ARCHITECTURES if number >= 70])
def test_the_tensor_figures_assemble_and_their_products_overlap(ptxas, architecture):
    for kind in TYPES:
        if one := instruction(kind, architecture):
            said = ptxas([Kernel(one.file, 256, kind)], architecture)
            assert " 0 bytes spill stores" in said and "serialized" not in said


def test_those_with_a_planted_mistake_assemble(ptxas, tmp_path):
    folder = with_wrong_products(tmp_path)
    ptxas([method.kernel._replace(folder=folder) for method in arithmetic.METHODS.values()], 90)

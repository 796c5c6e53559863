"""The problems that frameworks are set, and the settings under which they are solved."""

import os
import random
from types import SimpleNamespace

import numpy as np
import pytest

from gpudoctor.doctor.collect import scratch
from gpudoctor.doctor.collect.exercises.frameworks import WORKLOADS
from gpudoctor.doctor.queries.frameworks import wheels
from gpudoctor.isolation.channel import Absent, Failed
from gpudoctor.probes.python import workloads
from gpudoctor.probes.python.workloads import nccl, problems


def by_numpy(name, *inputs):
    if name == "linear_system":
        return (np.linalg.solve(*inputs),)
    if name == "fourier_transform":
        return (np.fft.fft(*inputs),)
    if name == "attention":
        queries, keys, values = inputs
        weights = np.exp(queries @ keys.T / 8)
        return (weights / weights.sum(axis=1, keepdims=True) @ values,)
    image, filters = inputs
    windows = np.lib.stride_tricks.sliding_window_view(image[0], (3, 3), axis=(1, 2))
    by_image = np.zeros_like(image[0])
    for y, x in np.ndindex(6, 6):
        by_image[:, y : y + 3, x : x + 3] += filters.sum(axis=0)
    by_filters = np.broadcast_to(windows.sum(axis=(1, 2)), filters.shape)
    return np.einsum("cyxij,ocij->oyx", windows, filters), by_image, by_filters


@pytest.mark.parametrize("name", ["convolution", "attention", "linear_system", "fourier_transform"])
def test_rounding_is_accepted_and_one_wrong_number_is_not(name):
    random.seed(0)
    problem = getattr(problems, name)()
    *others, last = by_numpy(name, *map(np.array, problem.inputs))
    problem.check(*others, last * 1.002)
    for wrong in (np.nan, 2 * abs(last).max()):
        spoiled = last.copy()
        spoiled.flat[-1] = wrong
        with pytest.raises(Failed):
            problem.check(*others, spoiled)
    with pytest.raises(Failed):
        problem.check(*others, last.ravel()[:-1])


@pytest.mark.parametrize("program", WORKLOADS)
def test_each_planned_step_has_its_code(program):
    file = __import__(f"{workloads.__name__}.{program}", fromlist=["UNSUPPORTED"])
    assert all(callable(getattr(file, row.function)) for row in WORKLOADS[program])


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (NotImplementedError("'aten::x' is not currently implemented for the MPS device"), Absent),
        (RuntimeError("cusolver error: CUSOLVER_STATUS_INTERNAL_ERROR"), RuntimeError),
        (AttributeError("module 'numpy' has no attribute 'bool'"), AttributeError),
    ],
)
def test_only_what_a_healthy_build_refuses_is_not_tested(error, outcome):
    def refuse(*_, **__):
        raise error

    torch = SimpleNamespace(__name__="torch", linalg=SimpleNamespace(solve=max), tensor=refuse)
    with pytest.raises(outcome):
        workloads.run(torch, "mps", "solver")
    with pytest.raises(Absent, match=r"this torch has no fft\.fft"):
        workloads.run(torch, "mps", "fft")


@pytest.mark.parametrize(
    ("env", "settings", "interface"),
    [
        ({}, "", "lo"),
        ({"NCCL_SOCKET_IFNAME": "ib9"}, "", "ib9"),
        ({}, "NCCL_SOCKET_IFNAME=ib9\n", None),
        ({}, "# NCCL_SOCKET_IFNAME=ib9\n", "lo"),
    ],
)
def test_nccl_keeps_the_users_interface_and_no_address(
    monkeypatch, tmp_path, env, settings, interface
):
    (tmp_path / "nccl.conf").write_text(settings)
    own = {"NCCL_CONF_FILE": str(tmp_path / "nccl.conf"), "NCCL_COMM_ID": "node7:1234"}
    monkeypatch.setattr(os, "environ", own | env)
    nccl.keep_local()
    assert os.environ.get("NCCL_SOCKET_IFNAME") == interface
    assert "NCCL_COMM_ID" not in os.environ


def test_an_exercise_has_the_users_settings_and_none_of_their_files():
    kept = {"CC": "/opt/gone/gcc", "PYTHONPATH": "/srv/code", "NCCL_P2P_DISABLE": "1"}
    files = {"TRITON_CACHE_DIR": "/home/u/warm", "NCCL_DEBUG_FILE": "/home/u/nccl.log"}
    flags = {"XLA_FLAGS": "--xla_dump_to=/home/u/dump --xla_gpu_cuda_data_dir=/opt/cuda"}
    env = scratch.environment(kept | files | flags, "/scratch")
    assert env.items() >= kept.items()
    assert env["XLA_FLAGS"] == "--xla_gpu_cuda_data_dir=/opt/cuda"
    assert "/home/u" not in str(env)


@pytest.mark.parametrize(
    ("targets", "cuda", "lacks"),
    [
        ("sm_80 sm_86 sm_90 compute_90", "12.6", True),
        ("sm_87", "12.6", False),
        ("sm_80 compute_80", "12.6", False),
        ("sm_80", "13.2", False),
        ("", "12.6", False),
    ],
)
def test_a_jetson_needs_its_own_code_or_ptx(targets, cuda, lacks):
    assert wheels.lacks_tegra_code("sm_87", targets.split(), cuda) == lacks
    assert not wheels.lacks_tegra_code("sm_89", targets.split(), cuda)

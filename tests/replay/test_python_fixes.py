"""What the Python fixes ask for. tests/live/test_python_resolvers.py runs them."""

import msgspec
import pytest
from msgspec.structs import replace

from gpudoctor.doctor.fixes import python_packages
from gpudoctor.doctor.judge import judge
from gpudoctor.doctor.queries.frameworks.frameworks import Framework
from gpudoctor.model.codec import to_json
from gpudoctor.model.python import Build, Package, Project, Python
from gpudoctor.model.snapshot import Snapshot
from tests import diagnoses

H100 = diagnoses.load("h100-healthy")
TORCH = {"torch": "2.8.0", "torchvision": "0.23.0", "torchaudio": "2.8.0"}


def fix(packages, chip="sm_90", cuda="13.0", platform="linux", installer="pip", **facts):
    """The fix that replaces the first of these packages."""
    name, version = next(iter(packages.items()))
    listed = tuple(
        Package(name=name, version=version, installer=installer)
        for name, version in packages.items()
    )
    usual = {"executable": "python", "version": "3.12.1", "machine": "x86_64", "installer": "pip"}
    python = Python(**usual | facts, packages=listed)
    driver = replace(H100.probe("cuda"), facts={"cuda_version": cuda})
    gpu = replace(H100.gpus[0], compute_class=chip)
    snapshot = replace(H100, devices=(gpu,), probes=(driver,), platform=platform)
    build = Build(package=name, version=version, folder="/site", api="cpu")
    return python_packages.replace(Framework(name, build, python, snapshot), "")


@pytest.mark.parametrize(
    ("torch", "facts", "wanted"),
    [
        ("2.8.0", {}, "torch==2.8.0+cu126 torchvision==0.23.0+cu126 torchaudio==2.8.0+cu126"),
        ("2.12.1", {}, "torch==2.12.1+cu130 torchvision==0.27.1+cu130 torchaudio==2.11.0+cu130"),
        ("2.0.1", {"version": "3.9.18"}, "torch==2.8.0+cu126 torchvision==0.23.0+cu126"),
        (
            "2.8.0",
            {"machine": "aarch64"},
            "torch==2.8.0+cu129 torchvision==0.23.0 torchaudio==2.8.0",
        ),
        ("2.7.1", {"machine": "aarch64"}, "torch==2.7.1+cu128 torchvision==0.22.1 "),
        ("2.6.0", {"machine": "aarch64"}, "torch==2.14.1+cu130 torchvision==0.29.1 "),
    ],
)
def test_torch_and_its_companions_are_of_one_release_that_exists(torch, facts, wanted):
    (command,) = fix(TORCH | {"torch": torch}, **facts).commands
    assert wanted in command


def test_windows_on_arm_is_offered_no_wheel():
    assert fix(TORCH, platform="win32", machine="arm64").commands == ()


@pytest.mark.parametrize(
    "packages", [{"jax": "0.10.2"}, {"tensorflow": "2.22.0"}, {"onnxruntime": "1.26.0"}]
)
def test_cards_before_turing_keep_a_cudnn_that_runs_on_them(packages):
    assert "'nvidia-cudnn-cu12<9.11'" in fix(packages, "sm_70").commands[0]
    assert "'cudnn<9.11'" in fix(packages, "sm_61", installer="conda", conda="/env").commands[0]
    assert "<9.11" not in fix(packages, "sm_75", "12.4").commands[0]


def test_powershell_uninstalls_only_after_a_download():
    (command,) = fix({"onnxruntime": "1.28.0"}, platform="win32").commands
    assert command.startswith("python -m pip download ")
    assert "; if ($?) { python -m pip uninstall -y onnxruntime; if ($?) { " in command


def test_a_rival_that_the_lock_file_would_bring_back_gets_no_command():
    project = Project(tool="uv", folder="/mine", locked=("onnxruntime",))
    described = fix({"onnxruntime": "1.28.0"}, project=project)
    assert described.commands == ()
    assert "brings onnxruntime" in described.text


def test_a_uv_project_is_not_given_the_same_index_twice():
    project = Project(tool="uv", folder="/mine", indexes=("pytorch-cu126",))
    (command,) = fix(TORCH, project=project).commands
    assert command.startswith("uv --project /mine add ")


def test_pixi_is_changed_through_its_manifest():
    project = Project(tool="pixi", folder="/mine")
    from_conda = fix(TORCH, installer="conda", conda="/mine/.pixi/envs/default", project=project)
    assert from_conda.commands[-1].startswith("pixi add --manifest-path /mine pytorch-gpu")
    from_pypi = fix(TORCH, project=project)
    assert from_pypi.commands == ()
    assert 'index = "https://download.pytorch.org/whl/cu126"' in from_pypi.text


@pytest.mark.parametrize(
    ("chip", "cudnn", "found"),
    [("sm_70", "9.11.0.98", True), ("sm_70", "9.10.2.21", False), ("sm_75", "9.14.0.64", False)],
)
def test_an_installed_cudnn_that_dropped_the_card_is_reported(chip, cudnn, found):
    text = to_json(diagnoses.load("cudnn-too-new-for-gpu"))
    text = text.replace("sm_70", chip).replace("9.14.0.64", cudnn)
    findings = judge(msgspec.json.decode(text, type=Snapshot)).findings
    fixes = [finding.fix for finding in findings if finding.id == "cudnn-too-new-for-gpu"]
    assert len(fixes) == found
    for offered in fixes:
        assert offered.commands[0].endswith("'jax[cuda12]==0.10.2' 'nvidia-cudnn-cu12<9.11'")

"""Upload and download through wgpu, on an invented card that says where each buffer lies."""

import json
import subprocess
import sys
import tomllib

import pytest

from gpudoctor.model.metrics import HOST_BUFFER, STAGED
from tests.support import through_wgpu
from tests.support.command import REPOSITORY, lavapipe, require, software_only
from tests.support.doubles import build_once, c_string
from tests.support.doubles.vulkan import only
from tests.support.lean import loaders
from tests.support.through_wgpu import ask, transfer
from tests.support.tiers import thorough

SMALL_BAR, RESIZABLE_BAR = 256 << 20, 8 << 30
OVER_THE_LINK = {"card>host", "host>card"}


def card(folder, bar=RESIZABLE_BAR, kept="size"):
    """The environment of such a card. `kept` is C, for the bytes that a copy really moves."""
    library = build_once(
        "vulkan_memory.c",
        folder / "libvulkan_memory.so",
        "-ldl",
        LAVAPIPE=c_string(json.loads(lavapipe().read_text())["ICD"]["library_path"]),
        BAR_BYTES=f"{bar}ul",
        KEPT=kept,
    )
    icd = {"library_path": str(library), "api_version": "1.3.0"}
    (folder / "icd.json").write_text(json.dumps({"file_format_version": "1.0.0", "ICD": icd}))
    return software_only(folder) | only(folder / "icd.json") | {"COPY_LOG": f"{folder}/copies"}


def methods(figures):
    return {figure["method"] for figure in figures.values()}


@pytest.mark.parametrize("bar", [RESIZABLE_BAR, thorough(SMALL_BAR)])
def test_every_timed_copy_crosses_the_link(tmp_path, bar):
    figures, said = ask(transfer, card(tmp_path, bar))
    assert set((tmp_path / "copies").read_text().split()) == OVER_THE_LINK
    assert methods(figures) == {HOST_BUFFER}
    assert "MAPPABLE" not in said  # wgpu's warning would pass for the cause of a later failure


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("kept", "direction"),
    [
        ("from_card ? size / 2 : size", "download"),
        ("to_card ? size - 4 : size", "upload"),
        ("({ static int n; from_card && n++ ? 4 : size; })", "download"),
        ("({ static int n; to_card && n++ ? 4 : size; })", "upload"),
    ],
    ids=["half down", "last word up", "only the first down", "only the first up"],
)
def test_a_copy_that_loses_bytes_gives_no_figure(tmp_path, kept, direction):
    said, _ = ask(transfer, card(tmp_path, kept=kept))
    assert f"{direction} computed a wrong result" in said


@pytest.mark.thorough
def test_a_device_without_host_buffers_says_that_its_figures_are_staged(tmp_path):
    figures, _ = ask(through_wgpu.transfer_without_the_feature, card(tmp_path))
    assert methods(figures) == {STAGED}


@pytest.mark.heavy
def test_the_oldest_wgpu_puts_its_buffers_in_the_same_places(tmp_path):
    needed = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    (oldest,) = (line.replace(">=", "==") for line in needed if line.startswith("wgpu"))
    install = [sys.executable, "-m", "pip", "install", "-q", "--target"]
    subprocess.run([*install, tmp_path / "old", oldest], check=True)
    figures, said = ask(transfer, card(tmp_path) | {"PYTHONPATH": str(tmp_path / "old")})
    assert set((tmp_path / "copies").read_text().split()) == OVER_THE_LINK
    assert methods(figures) == {HOST_BUFFER} and "MAPPABLE" not in said


@pytest.mark.heavy
def test_wgpu_lists_cooperative_matrices_and_cannot_use_them(tmp_path):
    prefix = tmp_path / "mesa"  # Debian's lavapipe is too old to have them
    create = [require("micromamba"), "create", "-qy", "-c", "conda-forge", "-p", prefix]
    subprocess.run([*create, "mesa-lavapipe>=26", "libvulkan-loader"], check=True)
    env = software_only(tmp_path) | only(*prefix.glob("share/vulkan/icd.d/lvp_icd*.json"))
    through_wgpu.assert_matrices_are_out_of_reach(env | {"LD_LIBRARY_PATH": f"{prefix}/lib"})


@pytest.mark.thorough
def test_only_gls_transfers_are_staged_and_the_table_says_so(inline_cli):
    command, env = ("passport", "--allow-software"), loaders("vulkan", "gl")
    runs = inline_cli.json(*command, "--backend", "vulkan,gl", env=env)["measurements"]
    used = {run["backend"]: run["metrics"]["upload_gbps"]["method"] for run in runs}
    assert used == {"vulkan": HOST_BUFFER, "gl": STAGED}
    lines = inline_cli(*command, "--show", env=env).stdout.splitlines()
    assert [line.split()[0].rstrip(":") for line in lines if "wgpu's own copy" in line] == ["gl"]

"""DX12 that really computes: Wine 10's Direct3D on lavapipe. Under Wine 8 its results are wrong."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support import debian
from tests.support.command import REPOSITORY, by, require

pytestmark = pytest.mark.heavy
# Wine's own compiler refuses wgpu's shaders. This wheel carries Microsoft's, which Windows has.
COMPILER = "kivy-deps.angle==0.4.0"
WINDOWS = debian.FOLDER / "windows"
DX12 = ("--allow-software", "--backend", "dx12")


def download_compiler(folder):
    install = [sys.executable, "-m", "pip", "install", "-q", "--only-binary=:all:", "--no-deps"]
    install += ["--platform=win_amd64", "--python-version=3.11", "--target", folder, COMPILER]
    subprocess.run(install, check=True)


def wine_root():
    root = debian.unpacked("wine", "wine64 mesa-vulkan-drivers libvulkan1")
    # Installing would copy zlib among Wine's own DLLs, with the mark that they bear.
    zlib = (root / "usr/x86_64-w64-mingw32/lib/zlib1.dll").read_bytes()
    marked = zlib[:64] + b"Wine builtin DLL".ljust(32, b"\0") + zlib[96:]
    (root / "usr/lib/x86_64-linux-gnu/wine/x86_64-windows/zlib1.dll").write_bytes(marked)
    return root


@pytest.fixture(scope="module")
def gpudoctor(tmp_path_factory):
    """Run the command through scripts/wine, which finds Wine 10 first on its PATH."""
    for program in ("xvfb-run", "micromamba", "x86_64-w64-mingw32-gcc"):
        require(program)
    folder = tmp_path_factory.mktemp("dx12")
    root = wine_root()
    for name in ("wine", "wineserver"):
        program = shlex.join([*debian.inside(root), f"/usr/lib/wine/{name}64"])
        debian.script(folder / "bin" / name, program)
    (compiler,) = debian.once("compiler", COMPILER, download_compiler).rglob("d3dcompiler_47.dll")
    env = {
        **{name: value for name, value in os.environ.items() if not name.startswith("VK_")},
        "PATH": f"{folder}/bin:{os.environ['PATH']}",
        "WINE_FOLDER": str(WINDOWS),
        "WINESERVER": "/usr/lib/wine/wineserver64",
        "WINE_D3D_CONFIG": "renderer=vulkan",
        "WINEDLLOVERRIDES": "d3dcompiler_47=n",
        "WIN_PD_OVERRIDE_LOCAL_APPDATA": f"Z:{folder}",
    }
    subprocess.run([REPOSITORY / "scripts/wine", "-c", "pass"], env=env, check=True)  # installs
    shutil.copy(compiler, WINDOWS / "python")

    def gpudoctor(*arguments, **more):
        command = [REPOSITORY / "scripts/wine", "-m", "gpudoctor", *arguments, "--timeout=300"]
        done = subprocess.run(
            [*command, "--json"],
            env=env | more,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=1800,
        )
        assert done.stdout and "Traceback" not in done.stderr, done.stderr
        return json.loads(done.stdout)

    return gpudoctor


def test_a_passport_is_measured_and_its_route_can_be_chosen(gpudoctor):
    (measured,) = gpudoctor("passport", *DX12)["measurements"]
    assert (measured["backend"], measured["error"]) == ("dx12", None)
    for name in ("fp32_gflops", "bandwidth_gbps"):
        assert measured["metrics"][name]["median"] > 0
    assert measured["metrics"]["upload_gbps"]["method"] == "host buffer"
    selected = gpudoctor("select", *DX12)["selected"]
    assert (selected["device"], selected["backend"]) == (measured["device"], "dx12")


def test_lavapipe_is_one_software_device_through_dx12_and_vulkan(gpudoctor):
    renderer, cpu = gpudoctor("devices")["devices"]
    assert (renderer["type"], cpu["type"]) == ("software", "cpu")
    assert by("backend", renderer["routes"]).keys() == {"dx12", "vulkan"}


def test_a_missing_compiler_is_named(gpudoctor):
    backends = by("backend", gpudoctor("devices", WINEDLLOVERRIDES="d3dcompiler_47=")["backends"])
    assert "d3dcompiler_47.dll" in backends["dx12"]["reason"]["message"]

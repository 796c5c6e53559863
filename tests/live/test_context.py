"""Device nodes, containers, Slurm and WSL. Every machine is invented."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from subprocess import PIPE

import pytest
from msgspec.structs import replace

from gpudoctor.doctor.fixes.containers import pass_in
from gpudoctor.doctor.judge import judge
from gpudoctor.model.context import Context
from gpudoctor.model.experiment import Listed
from gpudoctor.model.snapshot import Snapshot
from tests.support.command import REPOSITORY
from tests.support.doctoring import Clinic, uninstalled
from tests.support.doubles.nvidia import GIB, address, card, mig_id, mig_slice
from tests.support.doubles.python import Venv
from tests.support.doubles.sysroot import AMD, INTEL, NVIDIA, Link, nvidia_files, pci_card, radeon
from tests.support.installations import dpkg_status
from tests.support.staging import (
    DOCKER,
    LIB,
    Machine,
    case,
    cases,
    logged,
    nvidia_libraries,
    refused,
    verify,
    without,
)

RADEON, KFD, RENDER = radeon("0000:03:00.0"), "/dev/kfd", "/dev/dri/renderD128"
IGPU = pci_card("0000:00:02.0", INTEL, 0xA7A0, "i915", render=129)
NVIDIA_NODES = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia0")
HOSTS_CARD = {**nvidia_files([card()]), **without(*NVIDIA_NODES)}
PODMAN, APPTAINER = {"/run/.containerenv": ""}, {"/.singularity.d/env": ""}
POD, JOB = {"KUBERNETES_SERVICE_HOST": "set"}, {"SLURM_JOB_ID": "77"}
NO_HIP_GPU = {"cards": [], "status": 100}
NO_CUDA_GPU = {"cards": [], "cuda_init": 100}
COMPUTE_ONLY = without(f"{LIB}/libGLX_nvidia.so.0", f"{LIB}/libEGL_nvidia.so.0")
LEFT_OUT, LACKS = {"container-started-without-gpu": "error"}, "container-lacks-kfd-or-dri"
GRAPHICS, SLURM = {"nvidia-graphics-libraries-absent": "info"}, "slurm-job-requested-no-gpu"
CAPABILITIES = "NVIDIA_DRIVER_CAPABILITIES"

test_containers = cases(
    case("docker", LEFT_OUT, "--gpus all", "sudo", files=[HOSTS_CARD, IGPU, DOCKER,
                                                          without("/dev/dri/renderD129")]),
    case("docker, with the real loaders", LEFT_OUT, never="Mesa", graphics=True,
         files=[HOSTS_CARD, IGPU, DOCKER, without("/dev/dri/renderD129")]),
    case("kubernetes", LEFT_OUT, "nvidia.com/gpu: 1", "--gpus", files=[HOSTS_CARD], env=POD),
    case("apptainer shows the nodes", LEFT_OUT, ["--nv", "libcuda"],
         files=[nvidia_files([card()]), APPTAINER]),
    case("visible devices none", LEFT_OUT, "node of any GPU", cards=[card()], nvidia=NO_CUDA_GPU,
         files=[DOCKER, without("/dev/nvidia0")]),
    case("one of the host's two", {}, cards=[card(), card()], nvidia={"cards": [card()]},
         files=[DOCKER, IGPU, without("/dev/nvidia1", "/dev/dri/renderD129")]),
    case("headless, with no /dev/dri or toolkit", {}, cards=[card()], files=[DOCKER]),
    case("a host with no gpu", {}, files=[DOCKER]),
    case("no graphics capability", GRAPHICS, f"--env={CAPABILITIES}=compute,utility,graphics",
         likely=True, cards=[card()], files=[DOCKER, COMPUTE_ONLY]),
    case("a headless host", GRAPHICS, "On the host", CAPABILITIES, cards=[card()],
         files=[DOCKER, COMPUTE_ONLY], env={CAPABILITIES: "all"}),
    case("a headless package", GRAPHICS, "libnvidia-gl-580=580.178.04-1", cards=[card()],
         files=[COMPUTE_ONLY, dpkg_status({"libnvidia-compute-580": "580.178.04-1"})]),
    case("no compute capability", {"nvidia-compute-libraries-absent": "error"}, "utility,compute",
         cards=[card()], nvidia={"libraries": ["nvml"]}, files=[DOCKER],
         env={CAPABILITIES: "utility"}),
    case("daemon reload", {"container-loses-gpu-on-daemon-reload": "error"}, "nvidia-ctk",
         cards=[card()], nvidia={"nvml_init": 999, "cuda_init": 100},
         files=[DOCKER, refused("EPERM", *NVIDIA_NODES)]),
    case("its mode forbids it", {"container-render-gid-mismatch": "error"}, cards=[card()],
         nvidia={"nvml_init": 4, "cuda_init": 100},
         files=[DOCKER, refused("EACCES", *NVIDIA_NODES)]),
    case("no amd nodes", {LACKS: "error"}, "--device /dev/kfd --device /dev/dri", hip=NO_HIP_GPU,
         files=[RADEON, DOCKER, without(KFD, RENDER)]),
    case("no kfd", {LACKS: "error"}, never=RENDER, hip=NO_HIP_GPU,
         files=[RADEON, DOCKER, without(KFD)]),
    case("no intel node", {LACKS: "error"}, "--device /dev/dri", "kfd",
         files=[IGPU, PODMAN, without("/dev/dri/renderD129")]),
    case("one of two radeons", {}, hip={"cards": [{}]},
         files=[RADEON, radeon("0000:04:00.0", 2), DOCKER, without("/dev/dri/renderD129")]),
    case("mounted and not passed", {"device-cgroup-denies-gpu": "error"}, "--device /dev/kfd",
         hip=NO_HIP_GPU, files=[RADEON, DOCKER, refused("EPERM", KFD, RENDER)]),
    case("kfd refuses", {"compute-node-refuses": "error"}, "EINVAL", "group", hip=NO_HIP_GPU,
         files=[RADEON, refused("EINVAL", KFD)]),
    case("a kernel without kfd", {"device-node-missing": "error"}, "CONFIG_HSA_AMD",
         hip=NO_HIP_GPU, files=[RADEON, without(KFD)]),
)  # fmt: skip

FIRST = {**JOB, "SLURM_JOB_GPUS": "0", "CUDA_VISIBLE_DEVICES": "0"}
DENIED = refused("EPERM", "/dev/nvidia0")
MAC = {
    "/proc/cpuinfo": "processor\t: 0\nFeatures\t: fp asimd\nCPU implementer\t: 0x61",
    "/proc/sys/kernel/osrelease": "6.10.14-linuxkit",
}

test_jobs_and_macs = cases(
    case("no gpu asked for", {SLURM: "error"}, "--gpus=1", "unset", cards=[card()],
         nvidia=NO_CUDA_GPU, files=[DENIED], env=JOB),
    case("NoDevFiles", {SLURM: "error"}, never="unset", cards=[card()],
         env={**JOB, "CUDA_VISIBLE_DEVICES": "NoDevFiles"}),
    case("in apptainer in a job", {SLURM: "error"}, cards=[card()], nvidia=NO_CUDA_GPU,
         files=[DENIED, APPTAINER], env=JOB),
    case("given one of two", {}, cards=[card(), card()], nvidia={"cards": [card()]},
         files=[refused("EPERM", "/dev/nvidia1")],
         env=FIRST),
    case("a step without the job's gpu", {"device-cgroup-denies-gpu": "error"}, "this step",
         cards=[card()], nvidia=NO_CUDA_GPU, files=[DENIED], env={**JOB, "SLURM_JOB_GPUS": "0"}),
    case("a cluster that schedules no gpus", {"cuda-stub-library": "error"}, cards=[card()],
         nvidia={"cuda_init": 34}, env=JOB),
    case("only the processor's graphics", {SLURM: "error"}, cards=[card()], nvidia=NO_CUDA_GPU,
         files=[DENIED, IGPU], env=JOB),
    case("another job's card is lost", {"gpu-fell-off-bus": "info"}, "administrator",
         cards=[card(), card(lost=True)], nvidia={"cards": [card()]},
         files=[refused("EPERM", "/dev/nvidia1")], env=FIRST),
    case("and takes cuda with it", {"gpu-fell-off-bus": "error"}, cards=[card(), card(lost=True)],
         nvidia={"cards": [card()], "cuda_init": 999}, files=[refused("EPERM", "/dev/nvidia1")],
         env=FIRST),
    case("another job's card is sick and hot", {"uncorrectable-ecc": "info"},
         cards=[card(), card(ecc_uncorrected=1, throttles=0x40)], env=FIRST),
    case("this job's is", {"uncorrectable-ecc": "error"}, never="sudo",
         cards=[card(ecc_uncorrected=1), card()], env=FIRST),
    case("a job's own slice", {"mig-mode-surprises": None},
         cards=[card(mig=[mig_slice(), mig_slice()]), card()],
         env={**FIRST, "CUDA_VISIBLE_DEVICES": mig_id(0, 0)}),
    case("a job's user may not open it", {"render-group-permission": "error"}, "administrator",
         "sudo", hip=NO_HIP_GPU, files=[RADEON, refused("EACCES", KFD, RENDER)], env=FIRST),
    case("a cpu job on a cpu node", {SLURM: None}, env=JOB),
    case("docker on a mac", {"docker-on-mac-has-no-metal": "warning"}, likely=True,
         files=[MAC, DOCKER]),
    case("docker on an intel mac", {}, files=[{**MAC, "/proc/cpuinfo": "flags\t: sse2"}, DOCKER]),
    case("docker under asahi", {},
         files=[{**MAC, "/proc/sys/kernel/osrelease": "6.11.0-400.asahi.fc40.aarch64"}, DOCKER]),
)  # fmt: skip

WSL_KERNEL = {"/proc/sys/kernel/osrelease": "5.15.167.4-microsoft-standard-WSL2"}
WSL = {
    **WSL_KERNEL,
    "/dev/dxg": "",
    "/usr/lib/wsl/lib/libcuda.so.1": "",
    "/usr/lib/wsl/lib/libd3d12.so": "",
}
LINUX_DRIVER = nvidia_libraries("535.183.01", ["cuda"])
SHADOWS = "wsl-linux-driver-shadows-host"

test_wsl = cases(
    case("healthy, with no /dev/nvidia*", {SHADOWS: None}, nvidia={"cards": [card()]},
         files=[WSL, {f"{LIB}/libcuda.so.1": Link("/usr/lib/wsl/lib/libcuda.so.1")}]),
    case("linux driver", {SHADOWS: "error"}, ["535.183.01", "LD_LIBRARY_PATH=/usr/lib/wsl/lib:"],
         nvidia={"cards": [card()], "cuda_init": 100}, files=[WSL, LINUX_DRIVER]),
    case("only its link name", {SHADOWS: "warning"}, "Numba", nvidia={"cards": [card()]},
         files=[WSL, LINUX_DRIVER, {f"{LIB}/libcuda.so": Link(f"{LIB}/libcuda.so.535.183.01"),
                                    f"{LIB}/libcuda.so.1": Link("/usr/lib/wsl/lib/libcuda.so.1")}]),
    case("llvmpipe", {"wsl-falls-back-to-llvmpipe": "warning"}, "dzn", files=[WSL], graphics=True,
         compute=True),
    case("windows offers no direct3d", {"wsl-falls-back-to-llvmpipe": None}, graphics=True,
         files=[WSL, without("/usr/lib/wsl/lib/libd3d12.so")], compute=True),
    case("its nvidia-smi changes nothing", {"uncorrectable-ecc": "error"}, "reboot", "nvidia-smi",
         nvidia={"cards": [card(ecc_uncorrected=1)]}, files=[WSL]),
    case("windows' driver spills", {"vram-full-spills-to-ram": "warning"}, "sysmem",
         nvidia={"cards": [card(memory_free=2 * GIB)]}, files=[WSL]),
    case("wsl 1", {"wsl-has-no-gpu": "error"}, "--set-version", program="wgpu",
         files=[{"/proc/sys/kernel/osrelease": "4.4.0-19041-Microsoft"}]),
    case("docker desktop", {"wsl-has-no-gpu": "info"}, "--gpus all", files=[WSL_KERNEL, DOCKER]),
)  # fmt: skip


@pytest.mark.parametrize(
    ("container", "vendor", "words"),
    [
        ("podman", NVIDIA, "--device nvidia.com/gpu=all"),
        ("apptainer", AMD, "--rocm"),
        ("kubernetes", AMD, "amd.com/gpu"),
        ("enroot", NVIDIA, "NVIDIA_VISIBLE_DEVICES=all"),
        ("flatpak", INTEL, "--device=dri"),
        ("lxc", AMD, "device nodes"),
    ],
)
def test_each_runtime_has_its_own_flag(container, vendor, words):
    snapshot = Snapshot(devices=(), backends=(), probes=(), context=Context(container=container))
    assert words in pass_in(snapshot, vendor).text


def test_a_wheel_suits_the_hosts_driver_before_the_container_has_it(tmp_path):
    python = Venv(tmp_path / "venv").torch("2.13.0+cpu").python
    files = [nvidia_files([card()], "550.54.15"), without(*NVIDIA_NODES), DOCKER]
    snapshot = Machine(files=files, python=python).examine(tmp_path)
    verify(snapshot, {**LEFT_OUT, "framework-cpu-only": "warning"}, ["whl/cu126"])


NOBODY, HOSTS_GID = 65534, 60993


@pytest.fixture
def public():
    """A folder that another user can enter."""
    if os.geteuid():
        pytest.skip("only root can become another user")
    folder = Path(tempfile.mkdtemp(prefix="gpudoctor-test-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def findings(public):
    """Runs the real command as another user, to get the kernel's own verdict on a node's mode."""
    # This interpreter may lie in root's home, so the system's stands in, with our packages.
    system = f"/usr/bin/python3.{sys.version_info.minor}"
    base = system if os.path.exists(system) else sys.executable
    subprocess.run([base, "-m", "venv", "--without-pip", public / "venv"], check=True)
    (site,) = public.glob("venv/lib/*/site-packages")
    (site / "ours.pth").write_text(f"{REPOSITORY}\n{sysconfig.get_path('purelib')}\n")

    def findings(env, *links, user=NOBODY, groups=()):
        env = {**env, **uninstalled(public, *Clinic.LOADERS.values())}  # they would cost seconds
        python = [public / "venv/bin/python", "-B"]
        options = {"user": user, "group": user, "extra_groups": groups, "cwd": "/", "env": env}
        try:
            subprocess.run([*python, "-c", "import gpudoctor, msgspec"], check=True, **options)
        except (PermissionError, subprocess.CalledProcessError):
            pytest.skip("another user may not read this checkout or its interpreter")
        flags = ["--passive", "--json", "--timeout=120", f"--only={','.join(links)}"]
        done = subprocess.run(
            [*python, "-m", "gpudoctor", "doctor", *flags], stdout=PIPE, **options
        )
        return [one for one in json.loads(done.stdout)["findings"] if one["severity"] != "info"]

    return findings


def own(folder, gid, mode):
    for node in (KFD, RENDER):
        os.chown(f"{folder}/root{node}", 0, gid)
        os.chmod(f"{folder}/root{node}", mode)


@pytest.mark.parametrize(
    ("files", "gid", "mode", "id", "words"),
    [
        ([], 44, 0o660, "render-group-permission", "usermod -aG video"),
        ([], 0, 0o600, "render-group-permission", "udev/rules.d"),
        ([DOCKER], HOSTS_GID, 0o660, "container-render-gid-mismatch", f"--group-add {HOSTS_GID}"),
    ],
)
def test_a_user_outside_the_nodes_group(public, findings, files, gid, mode, id, words):
    env = Machine(files=[RADEON, *files]).stage(public)
    own(public, gid, mode)
    (finding,) = findings(env, "permissions")
    assert (finding["id"], finding["severity"]) == (id, "error")
    assert words in json.dumps(finding["fix"])


def test_a_member_whose_session_is_older_need_only_log_in_again(tmp_path):
    machine = Machine(files=[RADEON, refused("EACCES", KFD, RENDER)])
    snapshot = machine.examine(tmp_path)
    owner = {"mode": 0o660, "gid": 110, "group": "render", "in_group": False, "joined": True}
    for node in snapshot.probe("nodes").facts["nodes"]:
        node |= owner
    snapshot = replace(snapshot, probes=tuple(map(replace, snapshot.probes)))  # each is read anew
    verify(snapshot, {"render-group-permission": "error"}, ["Log out and in"], ["usermod"])


def test_joining_the_group_is_the_cure(public, findings):
    env = Machine(files=[RADEON, DOCKER]).stage(public)
    own(public, HOSTS_GID, 0o660)
    assert findings(env, "permissions", groups=[HOSTS_GID]) == []


def test_root_and_another_user_get_the_same_diagnoses(public, findings):
    cards = [card(ecc_uncorrected=1), card(lost=True), card(link_width=4)]
    unbound = pci_card(address(5), AMD, 0x744C)
    log = logged("NVRM: Xid (PCI:0000:20:00): 79, GPU has fallen off the bus.")
    env = Machine(cards=cards, files=[unbound, log]).stage(public)
    for node in public.glob("root/dev/*"):
        node.chmod(0o600 if node.name == "kmsg" else 0o666)
    links = ("hardware", "kernel", "permissions", "context", "speed")
    root, other = (
        [(one["id"], one["severity"], one["summary"]) for one in findings(env, *links, user=user)]
        for user in (0, NOBODY)
    )
    assert root == other and len(root) == 4


@pytest.mark.parametrize(
    ("kind", "id", "machine"),
    [
        ("d3d12", "wsl-falls-back-to-llvmpipe", Machine(files=[WSL], graphics=True, compute=True)),
        ("wsl-first", SHADOWS, Machine(files=[WSL, LINUX_DRIVER], nvidia=NO_CUDA_GPU)),
    ],
)
def test_a_change_that_brings_windows_gpu_back_is_proof(tmp_path, kind, id, machine):
    """The experiment really runs. With no Windows here it restores nothing, so that is invented."""
    snapshot = machine.examine(tmp_path)
    (tried,) = [one for one in snapshot.experiments if one.change.kind == kind]
    cure = replace(tried, restored=(Listed(device="gpu", name="RTX 4060", gpu=True),))
    cured = replace(snapshot, experiments=(cure,))
    (finding,) = [one for one in judge(cured).findings if one.id == id]
    assert (finding.confidence, finding.fix.env) == ("proven", tried.change.env)

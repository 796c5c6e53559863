"""A fix names only what exists on the machine, and removes nothing that works.

Each machine is invented: one of tests/diagnoses, with facts that the real probes read in a tree.
"""

import pytest
from msgspec.structs import replace

from gpudoctor.doctor.fixes import driver_packages, nvidia
from gpudoctor.doctor.fixes.hardware import raise_power_limit
from gpudoctor.doctor.fixes.permissions import grant_access
from gpudoctor.doctor.judge import judge
from gpudoctor.doctor.queries.system.device_nodes import Obstacle, impact
from gpudoctor.model.loaders import Driver
from gpudoctor.model.probe import Probe
from gpudoctor.model.snapshot import Goal
from gpudoctor.model.system import Node
from tests import diagnoses
from tests.diagnoses.edited import answering
from tests.support.installations import dpkg_status, finding_of, programs, restaged, with_facts
from tests.support.staging import DOCKER, RELEASE

GRAPHICS, COMPUTE = "nvidia-graphics-libraries-absent", "nvidia-compute-libraries-absent"
NOUVEAU, SWITCHER = "nouveau-or-nova-holds-gpu", "dgpu-disabled-by-switcher"
SECURE_BOOT, NOT_BUILT = "secure-boot-rejects-module", "module-not-built-for-kernel"
NO_GPU_ASKED, OUTSIDE_STEP = "slurm-job-requested-no-gpu", "slurm-shell-outside-step"
VERSION = "580.178.04-0ubuntu0.24.04.1"
MINT = {"/etc/os-release": 'ID=linuxmint\nID_LIKE="ubuntu debian"'}
POP = {"/etc/os-release": 'ID=pop\nID_LIKE="ubuntu debian"'}
JETSON = {"/sys/devices/soc0/family": "Tegra"}
JOB = {"SLURM_JOB_ID": "77"}


@pytest.fixture
def fix(tmp_path):
    def fix(name, *files, **env):
        return finding_of(restaged(name, tmp_path, *files, **env), name).fix

    return fix


def with_module(snapshot, **fields):
    kernel = snapshot.probe("system").facts["kernel"]
    module = kernel["modules"]["nvidia"] | fields
    return with_facts(snapshot, kernel=kernel | {"modules": {"nvidia": module}})


def commands_for_a_bare_card(folder, id, *files, **module):
    """Give the commands for an NVIDIA card that no driver holds."""
    snapshot = with_module(restaged(NOUVEAU, folder, *files), **module)
    devices = tuple(replace(gpu, kernel_driver=None) for gpu in snapshot.gpus)
    return finding_of(replace(snapshot, devices=devices), id).fix.commands


@pytest.mark.parametrize("branch", ["580", "580-server"])
@pytest.mark.parametrize("distribution", [{}, MINT])
def test_the_graphics_package_is_that_of_the_installed_driver(fix, branch, distribution):
    transitional = {"libnvidia-compute-570": "570.211.01-0ubuntu1"}
    status = dpkg_status({**transitional, f"libnvidia-compute-{branch}": VERSION})
    names = f"libnvidia-gl-{branch}={VERSION} libnvidia-common-{branch}={VERSION}"
    assert fix(GRAPHICS, status, distribution).commands == (
        f"sudo apt-get install {names} --no-remove",
    )


@pytest.mark.parametrize(
    "status",
    [
        {},
        dpkg_status({"libnvidia-compute-580": VERSION}, status="deinstall ok config-files"),
        dpkg_status({"libnvidia-compute-580": VERSION}, architecture="i386"),
        dpkg_status({"libnvidia-compute-580": "580.65.06-0ubuntu1"}),
    ],
    ids=["no package", "removed", "32-bit", "not the loaded version"],
)
def test_a_driver_that_no_package_brought_gets_no_command(fix, status):
    advice = fix(GRAPHICS, status)
    assert not advice.commands
    assert "580.178.04" in advice.text


def test_the_compute_package_is_that_of_the_kernels_half(fix):
    (command,) = fix(COMPUTE, dpkg_status({"nvidia-kernel-common-580-server": VERSION})).commands
    assert f" libnvidia-compute-580-server={VERSION} " in command


def test_a_package_whose_files_are_gone_is_installed_again(fix):
    status = dpkg_status({"libnvidia-compute-580": VERSION, "libnvidia-gl-580": VERSION})
    assert "--reinstall" in fix(GRAPHICS, status).commands[0]


def test_a_prebuilt_module_keeps_its_branch_and_flavour(tmp_path):
    def commands(packages):
        files = (dpkg_status(packages), programs("ubuntu-drivers"))
        return commands_for_a_bare_card(tmp_path, NOT_BUILT, *files, other_kernels=["6.8.0-40"])

    kernel = {f"linux-image-{RELEASE}": "6.8.0-45.45"}
    older = {"linux-modules-nvidia-580-server-open-6.8.0-40-generic": "6.8.0-40.40"}
    assert commands(kernel | older) == (
        f"sudo apt-get install linux-modules-nvidia-580-server-open-{RELEASE} --no-remove",
    )
    assert commands(kernel) == commands(older) == ()


def test_a_kernel_from_elsewhere_has_no_package_of_headers(tmp_path):
    status = dpkg_status({"linux-image-6.8.0-40-generic": "6.8.0-40.40"})
    commands = commands_for_a_bare_card(tmp_path, NOT_BUILT, status, dkms=True)
    assert commands == ("sudo dkms autoinstall",)


@pytest.mark.parametrize(
    ("files", "commands"),
    [
        (JETSON, []),
        (programs(), ["sudo apt-get install ubuntu-drivers-common && sudo ubuntu-drivers install"]),
        (programs("ubuntu-drivers"), ["sudo ubuntu-drivers install"]),
    ],
)
def test_ubuntu_drivers_is_installed_first_and_never_on_a_jetson(tmp_path, files, commands):
    assert [*commands_for_a_bare_card(tmp_path, "kernel-driver-not-installed", files)] == commands


@pytest.mark.parametrize("packaged", [False, True])
def test_only_a_packaged_driver_is_replaced_with_packages(tmp_path, packaged):
    name = "nv-wrong-branch-or-flavour"
    status = dpkg_status({"libnvidia-compute-580": VERSION} if packaged else {})
    snapshot = with_facts(restaged(name, tmp_path, status), kernel={"nvidia_version": "580.178.04"})
    assert bool(finding_of(snapshot, name).fix.commands) is packaged


@pytest.mark.parametrize(("release", "offered"), [("22.04", False), ("24.04", True)])
def test_a_runtime_is_named_only_on_a_release_that_has_it(fix, release, offered):
    ubuntu = {"/etc/os-release": f"ID=ubuntu\nVERSION_ID={release}"}
    assert bool(fix("rocm-runtime-missing", ubuntu).commands) is offered


@pytest.mark.parametrize("stale_initramfs", [None, True])
def test_nouveau_stays_where_only_a_libcuda_is_left(stale_initramfs):
    leftover = Probe(name="cuda", outcome="failed", code=100, message="no device")
    snapshot = answering(diagnoses.load(NOUVEAU), leftover)
    kernel = snapshot.probe("system").facts["kernel"] | {"stale_initramfs": stale_initramfs}
    advice = finding_of(with_facts(snapshot, kernel=kernel), NOUVEAU).fix
    assert "install NVIDIA's driver" in advice.text
    assert not [line for line in advice.commands if "blacklist" in line or "initramfs" in line]


def test_nouveau_stays_while_an_older_card_needs_it():
    snapshot = with_module(diagnoses.load(NOUVEAU), path="/nvidia.ko", version="580.178.04")
    assert "blacklist nouveau" in finding_of(snapshot, NOUVEAU).fix.commands[0]
    bus = snapshot.probe("pci")
    kepler = replace(bus.sightings[0], device_id=0x128B, pci_address="0000:20:00.0")
    both = answering(snapshot, replace(bus, sightings=(*bus.sightings, kepler)))
    assert finding_of(both, NOUVEAU).fix.commands == ()


@pytest.mark.parametrize(
    ("files", "env"),
    [(DOCKER, {"NVIDIA_VISIBLE_DEVICES": "void"}), ({"/run/.containerenv": ""}, {})],
)
def test_cdi_ignores_the_capabilities(tmp_path, files, env):
    finding = finding_of(restaged(GRAPHICS, tmp_path, files, **env), GRAPHICS)
    assert "NVIDIA_DRIVER_CAPABILITIES" not in repr(finding)
    assert "nvidia-ctk cdi generate" in finding.fix.text


@pytest.mark.parametrize("sign", [JETSON, {"/proc/sys/kernel/osrelease": "5.15.148-tegra"}])
def test_a_jetson_needs_nvidias_runtime(fix, sign):
    text = fix("container-started-without-gpu", DOCKER, sign).text
    assert "--runtime nvidia" in text
    assert "--gpus" not in text


def test_pop_os_has_its_own_switcher(fix):
    assert fix(SWITCHER, POP).commands == ("sudo system76-power graphics hybrid",)


def test_system76s_compute_mode_leaves_the_card_on(tmp_path):
    def switcher(rules):
        files = {"/etc/prime-discrete": "off", "/etc/modprobe.d/system76-power.conf": rules}
        snapshot = restaged(SWITCHER, tmp_path, files, whole=True)
        return snapshot.probe("system").facts["kernel"]["switcher"]

    assert switcher("blacklist nvidia\nblacklist nvidia-drm") == "system76-power"
    assert switcher("blacklist nvidia-drm\nblacklist nvidia-modeset") is None


@pytest.mark.parametrize(
    ("files", "key"),
    [
        ({"/var/lib/shim-signed/mok/MOK.der": ""}, "/var/lib/shim-signed/mok/MOK.der"),
        ({"/var/lib/dkms/mok.pub": ""}, "/var/lib/dkms/mok.pub"),
        ({"/etc/dkms/framework.conf": 'mok_certificate="/a.der"', "/a.der": ""}, "/a.der"),
        ({}, None),
    ],
)
def test_the_key_to_enrol_is_one_that_exists(tmp_path, files, key):
    snapshot = with_module(restaged(SECURE_BOOT, tmp_path, MINT, files), signed=True, dkms=True)
    commands = finding_of(snapshot, SECURE_BOOT).fix.commands
    assert commands == ((f"sudo mokutil --import {key}",) if key else ())


@pytest.mark.parametrize("installed", [False, True])
@pytest.mark.parametrize("unit", ["nvidia-powerd", "nvidia-fabricmanager"])
def test_only_an_installed_unit_is_enabled(tmp_path, unit, installed):
    folder = "/usr/lib/systemd/system" if installed else "/usr/share/doc/nvidia-kernel-common-580"
    name = "fabric-manager-not-running"
    snapshot = restaged(name, tmp_path, {f"{folder}/{unit}.service": ""})
    advice = finding_of(snapshot, name).fix
    if unit == "nvidia-powerd":
        laptop = with_facts(snapshot, laptop=True, services=[])
        advice = raise_power_limit(laptop, laptop.gpus[0], 140)
    assert advice.commands == ((f"sudo systemctl enable --now {unit}",) if installed else ())
    assert unit in advice.text


@pytest.mark.parametrize(
    ("card", "virtual", "expected"),
    [
        ("NVIDIA B200", False, "fabric-manager-not-running"),
        ("NVIDIA B300 SXM6 AC", False, "fabric-manager-not-running"),
        ("NVIDIA B200", True, "fabric-not-ready"),  # a guest with a part of the board
        ("NVIDIA GB200", False, "fabric-not-ready"),
    ],
)
def test_an_hgx_b200_manages_its_own_fabric(card, virtual, expected):
    snapshot = with_facts(diagnoses.load("fabric-not-ready"), virtual=virtual)
    devices = tuple(replace(gpu, name=card) for gpu in snapshot.gpus)
    (finding,) = judge(replace(snapshot, devices=devices)).findings
    assert finding.id == expected
    assert ("nvlsm" in finding.fix.text) is (expected == "fabric-manager-not-running")


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"SLURM_GPUS": "1"}, OUTSIDE_STEP),
        ({"SLURM_GPUS_PER_NODE": "h100:2", "SLURMD_NODENAME": "n1"}, OUTSIDE_STEP),
        ({"SLURM_JOB_NODELIST": "n1"}, OUTSIDE_STEP),  # salloc --gres=gpu:1 leaves no other sign
        ({"SLURM_JOB_NODELIST": "n1", "SLURMD_NODENAME": "n1"}, NO_GPU_ASKED),
        ({"SLURM_GPUS": "0", "SLURMD_NODENAME": "n1"}, NO_GPU_ASKED),
    ],
)
def test_the_shell_of_salloc_is_told_to_use_srun(tmp_path, env, expected):
    (finding,) = judge(restaged(NO_GPU_ASKED, tmp_path, **JOB, **env)).findings
    assert finding.id == expected
    assert ("srun" in finding.fix.text) is (expected == OUTSIDE_STEP)


@pytest.mark.parametrize("place", [{"scheduler": "pbs"}, {"container": "docker"}])
def test_no_machine_is_offered_sudo_in_a_job_or_a_container(place):
    for name in diagnoses.NAMES:
        snapshot = diagnoses.load(name)
        snapshot = replace(snapshot, context=replace(snapshot.context, **place))
        for finding in judge(snapshot).findings:
            assert "sudo" not in " ".join([finding.fix.text, *finding.fix.commands]), name


def test_a_job_installs_a_loader_with_conda_or_asks_the_administrator():
    def advice(**context):
        snapshot = diagnoses.load("h100-no-libegl")
        place = replace(snapshot.context, **{"container": None, "conda": None, **context})
        return finding_of(replace(snapshot, context=place), "nvidia-vulkan-needs-libraries").fix

    assert advice(scheduler="pbs", conda="/c").commands[0].startswith("conda install")
    assert "administrator" in advice(scheduler="pbs").text
    assert advice(container="apptainer").commands == ()


def test_a_command_whose_program_is_absent_is_left_out(fix):
    name = "nvidia-uvm-broken-after-suspend"
    advice = fix(name, programs("rmmod"))
    assert advice.commands == ("sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm",)
    assert "fuser is not installed" in advice.text
    assert len(fix(name, programs("rmmod", "fuser")).commands) == 2


@pytest.mark.parametrize("tools", [[], ["nvidia-modprobe"]])
def test_nvidia_modprobe_is_run_only_where_it_is_installed(tmp_path, tools):
    snapshot = restaged("device-node-missing", tmp_path, programs(*tools))
    assert len(nvidia.create_nodes(snapshot).commands) == len(tools)


@pytest.mark.parametrize(("architectures", "offered"), [("amd64", False), ("amd64\ni386", True)])
def test_a_32_bit_package_needs_its_architecture(tmp_path, architectures, offered):
    snapshot = restaged(GRAPHICS, tmp_path, {"/var/lib/dpkg/arch": architectures})
    driver = Driver(backend="vulkan", path="/usr/share/vulkan/icd.d/radeon_icd.x86_64.json")
    assert bool(driver_packages.install_32_bit_driver(snapshot, driver).commands) is offered


def test_a_udev_rule_changes_only_the_nodes_that_are_shut():
    snapshot = diagnoses.load("render-group-permission")
    obstacle = Obstacle(list(snapshot.gpus), [Node(path="/dev/kfd", mode=0o600, gid=0)])
    (rule,) = [line for line in grant_access(snapshot, obstacle).commands if "KERNEL" in line]
    assert 'KERNEL=="kfd"' in rule
    assert "tee -a" in rule


@pytest.mark.parametrize(("program", "is_error"), [(None, True), ("torch", True), ("wgpu", False)])
def test_kfd_is_no_error_for_a_program_that_needs_no_rocm(program, is_error):
    snapshot = replace(diagnoses.load("compute-node-refuses"), goal=Goal(program=program))
    obstacle = Obstacle(list(snapshot.gpus), [Node(path="/dev/kfd", error="ENOENT")])
    assert (impact(snapshot, obstacle)[0] == "error") is is_error

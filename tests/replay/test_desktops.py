"""Windows and macOS. The checks run on invented answers of the probes, joined as on that system."""

from types import SimpleNamespace

import msgspec
import pytest

from gpudoctor.discovery.discover import assemble
from gpudoctor.doctor import catalogue
from gpudoctor.doctor.checks.system import desktops
from gpudoctor.doctor.judge import judge
from gpudoctor.model.probe import Probe
from gpudoctor.probes.system import executable, windows

GIB = 1 << 30
IRIS = {"name": "Intel Iris Xe", "vendor_id": 0x8086, "device_id": 0x9A49, "type": "integrated"}
RTX = {"name": "NVIDIA RTX 4060", "vendor_id": 0x10DE, "device_id": 0x28E0, "type": "discrete"}
BASIC = {"name": "Microsoft Basic Render Driver", "vendor_id": 0x1414, "device_id": 0x8C}
BASIC["type"] = "software"
PYTHON = r"C:\Python312\python.exe"
OURS = [one for one in vars(desktops).values() if isinstance(one, catalogue.Check)]


def findings(platform="win32", checks=OURS, **answers):
    """A list is what a wgpu backend lists, and a dict a probe's facts."""
    cpu = {"name": "CPU", "type": "cpu", "access": {}}
    probes = [msgspec.convert({"name": "cpu", "outcome": "ok", "sightings": [cpu]}, Probe)]
    for name, answer in answers.items():
        fields = {"name": name, "facts": answer}
        if isinstance(answer, list):
            seen = [{**one, "access": {"adapter": one["name"]}} for one in answer]
            fields = {"name": f"wgpu-{name}", "sightings": seen}
        probes.append(msgspec.convert({**fields, "outcome": "ok"}, Probe))
    return [
        (one.id, one.severity) for one in judge(assemble(probes, {}, platform), checks).findings
    ]


def session(*cards, remote=False, problem=0):
    ids = [{key: card[key] for key in ("vendor_id", "device_id")} for card in cards]
    return {"remote": remote, "adapters": [{**one, "problem": problem} for one in ids]}


def python(preference):
    return {"path": PYTHON, "gpu_preference": preference}


BASIC_CHOSEN, REMOTE = "basic-render-driver-chosen", "remote-desktop-hides-gpu"
BOTH = [IRIS, RTX, BASIC]


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ({"dx12": [RTX, BASIC], "gl": [RTX], "windows": session(RTX)}, []),
        ({"dx12": [BASIC], "gl": [], "windows": session()}, []),
        ({"dx12": [BASIC], "windows": session({"vendor_id": 0x1A03, "device_id": 0x2000})}, []),
        ({"dx12": [BASIC], "windows": session(RTX)}, [(BASIC_CHOSEN, "error")]),
        ({"dx12": [BASIC], "gl": [IRIS], "windows": session(IRIS)}, [(BASIC_CHOSEN, "warning")]),
        (
            {"dx12": [BASIC], "windows": session(RTX, problem=43)},
            [("windows-device-problem", "error")],
        ),
        ({"dx12": [RTX], "gl": [], "windows": session(RTX, remote=True)}, [(REMOTE, "info")]),
        ({"dx12": [RTX], "gl": [RTX], "windows": session(RTX, remote=True)}, []),
        ({"dx12": [RTX], "gl": [], "windows": session(RTX)}, []),
        (
            {"dx12": BOTH, "gl": [IRIS], "executable": python(0)},
            [("windows-prefers-integrated-gpu", "info")],
        ),
        (
            {"dx12": BOTH, "gl": [IRIS], "executable": python(1)},
            [("windows-prefers-integrated-gpu", "warning")],
        ),
        ({"dx12": BOTH, "gl": [IRIS], "executable": python(2)}, []),
        ({"dx12": BOTH, "gl": [RTX], "executable": python(0)}, []),
        ({"dx12": [IRIS], "gl": [IRIS], "executable": python(0)}, []),
    ],
)
def test_windows(answers, expected):
    assert findings(**answers) == expected


@pytest.mark.parametrize("platform", ["win32", "linux"])
def test_only_windows_lets_cuda_spill(platform):
    full = {**RTX, "memory_total_bytes": 8 * GIB, "memory_free_bytes": GIB // 3}
    found = findings(platform, catalogue.choose(["vram-*"]), vulkan=[full], cards={})
    assert found == [("vram-full-spills-to-ram", "warning")] * (platform == "win32")


@pytest.mark.parametrize("translated", [True, False])
def test_rosetta(translated):
    def sysctlbyname(name, value, size, new, new_size):
        assert (name, size._obj.value) == (b"sysctl.proc_translated", 4)
        value._obj.value = translated

    facts = {"path": "/usr/local/bin/python3"}
    facts["translated"] = executable.translated(SimpleNamespace(sysctlbyname=sysctlbyname))
    assert (
        findings("darwin", executable=facts) == [("python-under-rosetta", "warning")] * translated
    )


@pytest.mark.parametrize(
    ("setting", "preference"),
    [("", 0), ("GpuPreference=2;", 2), ("AutoHDREnable=2097;GpuPreference=1;", 1)],
)
def test_the_registrys_setting(setting, preference):
    assert executable.preference(setting) == preference


def test_device_managers_list():
    problems = {r"ROOT\BasicDisplay\0000": 0, r"PCI\VEN_10DE&DEV_28E0&SUBSYS_0\4&1&0&0008": 43}

    def list_ids(kind, buffer, room, flags):
        text = "\0".join(problems)
        buffer[: len(text)] = text

    def locate(node, id, flags):
        node._obj.value = list(problems).index(id.value)

    def status(status, problem, node, flags):
        problem._obj.value = list(problems.values())[node.value]

    manager = SimpleNamespace(
        CM_Get_Device_ID_ListW=list_ids, CM_Locate_DevNodeW=locate, CM_Get_DevNode_Status=status
    )
    assert windows.adapters(manager) == session(RTX, problem=43)["adapters"]

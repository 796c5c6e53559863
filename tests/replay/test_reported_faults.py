"""Kinds of fault from public bug reports. The logs and machines are invented."""

import msgspec
import pytest
from msgspec.structs import replace

from gpudoctor.doctor.checks.drivers import intel
from gpudoctor.doctor.judge import judge
from gpudoctor.messages import catalogue, numbers
from gpudoctor.messages.listening import listen
from gpudoctor.model.loaders import Driver, Library, Loaders
from gpudoctor.model.probe import Probe
from gpudoctor.model.python import Build, Package, Python
from tests import diagnoses
from tests.machines.invented import MACHINES

H100 = diagnoses.load("h100-healthy")
MAC, WINDOWS, ARC = (MACHINES[name]() for name in ("apple-silicon", "windows", "arc"))


def with_probes(snapshot, *probes):
    others = (probe for probe in snapshot.probes if probe.name not in {new.name for new in probes})
    return replace(snapshot, probes=(*others, *probes))


def answer(facts):
    return Probe(name=facts.probe, outcome="ok", facts=msgspec.to_builtins(facts))


def named(snapshot, name):
    gpu, *others = snapshot.devices
    return replace(snapshot, devices=(replace(gpu, name=name), *others))


def words(finding):
    return " ".join([finding.summary, *finding.evidence, finding.fix.text, *finding.fix.commands])


def verdict(machine, text):
    findings = judge(replace(machine, pasted=listen(text))).findings
    return words(next(finding for finding in findings if "log" in finding.explains))


REFUSED = "NVENC Error: start: nvEncInitializeEncoder failed: 8 (NV_ENC_ERR_INVALID_PARAM)"
CHECKPOINT = "RuntimeError: Attempting to deserialize object on a CUDA device but \
torch.cuda.is_available() is False."
NO_DRI = "libGL error: failed to load driver: iris"
LOW_POWER = """\
[hevc_qsv @ 0x55d0] Low power mode is unsupported
[hevc_qsv @ 0x55d0] some encoding parameters are not supported by the QSV runtime.
"""
METAL_4 = """\
RuntimeError: Failed to load the default metallib.
This library is using language version 4.0 which is not supported on this OS
"""
RUNNERS = 'level=INFO msg="Dynamic LLM libraries" runners="[{}]"'


@pytest.mark.parametrize(
    ("machine", "text", "says", "never"),
    [
        (named(WINDOWS, "NVIDIA GeForce GTX 680"), REFUSED, "Kepler", "defaults"),
        (WINDOWS, REFUSED, "refuses one of the encoder's settings", "Kepler"),
        (WINDOWS, "WGL: The driver does not appear to support OpenGL", "OpenGL 1.1", "macOS"),
        (H100, r'Error loading "D:\e\site-packages\torch\lib\fbgemm.dll"', "libomp140", "driver"),
        (MAC, CHECKPOINT, "map_location", "--for torch"),
        (H100, CHECKPOINT, "torch sees none", "Mac"),
        (MAC, "OSError: CUDA_HOME environment variable is not set.", "no Mac has", "Docker"),
        (MAC, METAL_4, "Metal 4.0, which this macOS is too old for", "beside it"),
        (ARC, LOW_POWER, "does not encode that codec in low-power mode", "nv12"),
        (ARC, NO_DRI, "older copies of the system's graphics libraries", "Install Mesa"),
        (H100, NO_DRI, "NVIDIA", "older copies"),
        (ARC, "./a: libOpenGL.so.0: cannot open shared object file", "libopengl0", "libgl1"),
        (H100, "RuntimeError: Expected is_sm80 to be true, but got false.", "generation", "older"),
        (H100, RUNNERS.format("cpu_avx cpu"), "runners for the CPU only", "no known"),
        (H100, RUNNERS.format("cpu_avx cuda_v12 cpu"), "no known cause", "CPU only"),
        (WINDOWS, "vkWaitForFences failed -4\nvkAllocateMemory failed -2", "(TDR)", "out of"),
        (H100, "main.cu:9: CUDA error 209", "has no code for", "a call to CUDA"),
        (H100, "solver: not compiled with CUDA support", "built without support", "Mac"),
        (MAC, "Error: not compiled with CUDA support", "no Mac has", "toolkit"),
        (ARC, "ValueError: CUDA is not available", "built for NVIDIA's CUDA", "nvidia-smi"),
        (H100, "ModuleNotFoundError: No module named 'ops._ext'", "compiled part", "nothing to"),
        (H100, "ModuleNotFoundError: No module named 'ops.extra'", "nothing to", "compiled part"),
        (MAC, "ERROR: No matching distribution found for mlx", "Rosetta", "Triton"),
    ],
)
def test_a_log(machine, text, says, never):
    said = verdict(machine, text)
    assert says in said
    assert never not in said


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("vkCreateInstance() returned -9.", "VK_ERROR_INCOMPATIBLE_DRIVER"),
        ("OpenCL error: clEnqueueWriteBuffer (-4)", "CL_MEM_OBJECT_ALLOCATION_FAILURE"),
        ("cudaGetDeviceCount failed with error code 100", "cudaErrorNoDevice"),
        ("cuInit failed: 2", None),
        ("vkQueueSubmit failed -40", None),
        ("vkQueueSubmit failed on worker-4", None),
        ("vkCmdSetDepthBias -4", None),
        ("CUDA error: 2.5e-7 against the CPU", None),
    ],
)
def test_a_status_is_named_by_its_number(line, status):
    assert numbers.status_in(line) == status


def test_every_numbered_status_has_a_message():
    names = [name for api in numbers.apis() for name in api.names.values()]
    assert [name for name in names if not catalogue.look_up(name)] == []


def test_a_missing_theme_is_not_what_crashed_the_program():
    log = listen('Gtk-Message: Failed to load module "atk-bridge"\nSegmentation fault')
    assert log.error == "Segmentation fault"


@pytest.mark.parametrize("text", ["Muxer Error: no tracks", "open_stream(1) failed: 8"])
def test_last_words_of_a_failure_are_an_error(text):
    assert listen(text).error == text
    assert not listen("\n".join([text, *"ABCDEFGHIJ"])).failed


@pytest.mark.parametrize("text", ["Test Error: 0.31", "tests passed: 9, failed: 0", "0 failed: 9"])
def test_a_figure_is_no_error(text):
    assert not listen(text).failed


@pytest.mark.parametrize(
    ("text", "platform"),
    [
        ("[h264_qsv @ 000001d4a0b1c2d0] Error", "win32"),
        ("[h264_qsv @ 0x55d0a0b1c2d0] Error", None),
        (METAL_4, "darwin"),
    ],
)
def test_a_librarys_own_words_name_the_system(text, platform):
    assert listen(text).platform == platform


@pytest.mark.parametrize(
    ("tensorflow", "python", "wanted"),
    [
        ("2.15.0", "3.11.9", "install tensorflow==2.15.0 'tensorflow-metal==1.1.*'"),
        ("2.20.0", "3.12.4", "'tensorflow==2.18.*' 'tensorflow-metal>=1.2'"),
        ("2.20.0", "3.13.1", "knows no build"),
    ],
)
def test_tensorflow_on_a_mac_gets_the_plugin_that_goes_with_it(tensorflow, python, wanted):
    facts = Python(
        executable="python", version=python, machine="arm64", installer="pip",
        packages=(Package(name="tensorflow", version=tensorflow),),
        builds={"tensorflow": Build(package="tensorflow", version=tensorflow, api="cpu")},
    )  # fmt: skip
    (finding,) = (
        found
        for found in judge(with_probes(MAC, answer(facts))).findings
        if found.id == "framework-cpu-only"
    )
    assert wanted in words(finding)
    assert "uninstall" not in words(finding)


@pytest.mark.parametrize(
    ("driver", "summary", "tried"),
    [("loads", "does not suit", ["opencl"]), ("missing", "is not installed", [])],
)
def test_intels_opencl_driver_counts_without_level_zero(driver, summary, tried):
    loaders = Loaders(
        drivers=(Driver(path="intel.icd", library="libigdrcl.so", backend="opencl"),),
        libraries={"libOpenCL.so.1": Library(state="loads"), "libigdrcl.so": Library(state=driver)},
    )
    machine = replace(diagnoses.load("intel-compute-runtime-missing-or-old"), experiments=())
    machine = with_probes(machine, Probe(name="level-zero", outcome="absent"), answer(loaders))
    (finding,) = (found for found in judge(machine).findings if found.id.startswith("intel-"))
    assert summary in finding.summary
    assert [change.backend for change in intel.narrower_address_space.propose(machine)] == tried

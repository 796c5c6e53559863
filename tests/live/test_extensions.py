"""Extensions with real compiled files, under the real loader. The GPU and torch are invented."""

import subprocess
import sys
import sysconfig

import pytest

from gpudoctor.doctor import catalogue
from gpudoctor.doctor.collect import exercising
from gpudoctor.doctor.collect.examine import examine
from gpudoctor.doctor.collect.question import Question, with_command
from gpudoctor.doctor.judge import judge
from gpudoctor.doctor.queries.frameworks import extensions
from gpudoctor.model.snapshot import Goal
from tests.support.doubles.nvidia import card, nvidia
from tests.support.doubles.python import Venv, library
from tests.support.doubles.sysroot import nvidia_files, sysroot
from tests.support.probing import QuickProbing, host
from tests.support.staging import GRAPHICS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="ELF files and glibc's loader")

OLD = "_ZN3c105ErrorC2ENS_14SourceLocationESs"
NEW = OLD.removesuffix("Ss") + "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
LOAD = "import ctypes, os\nctypes.CDLL(os.path.dirname(__file__) + '/{}', os.RTLD_GLOBAL)\n"
OWN = LOAD.format("_C.so")
HIDE = "import contextlib\nwith contextlib.suppress(OSError):\n    exec({!r})\n"
MINE = "extension-*,library-does-not-load,llama-cpp-python-*,system-cuda-shadows-*"


@pytest.fixture(scope="module")
def h100(tmp_path_factory):
    folder = tmp_path_factory.mktemp("h100")
    return nvidia(folder, [card()]) | sysroot(folder / "root", nvidia_files([card()]))


@pytest.fixture
def venv(tmp_path):
    venv = Venv(tmp_path / "my env")
    venv.torch("2.11.0+cu130", "13.0", code="\n" + LOAD.format("lib/libc10.so"))
    (venv.site / "torch/lib/libc10.so").write_bytes(library("libc10.so", defines=OLD))
    with open(next(venv.site.glob("torch-*/RECORD")), "a") as record:
        record.write("torch/lib/libc10.so,,\n")
    return venv


def add(venv, name, code=OWN, requires=("torch",), **compiled):
    files = {f"{name}/__init__.py": code, f"{name}/_C.so": library("_C.so", **compiled)}
    venv.install(name, "1.0", files, requires)


def examined(venv, env, program="torch", argv=None, **options):
    question = Question(Goal(program=program), venv.python, timeout=60, **options)
    if argv:
        question = with_command(question, host(env), argv, "stderr")
    with QuickProbing(host(env), ("hip", "level-zero", *GRAPHICS)) as probing:
        snapshot = examine(probing, question)
    findings = judge(snapshot, catalogue.choose(only=[MINE])).findings
    steps = {step.name: step.outcome for step in snapshot.steps if step.name.startswith("import")}
    return snapshot, steps, {finding.summary: finding for finding in findings}


@pytest.mark.thorough
def test_with_cores_to_spare_torch_is_imported_for_an_extension_early(venv, h100, monkeypatch):
    monkeypatch.setattr(exercising, "children_at_once", lambda _: 16)
    early = "import sys; assert sys.modules['torch'].importer == 'torch'\n"
    with open(venv.site / "torch/__init__.py", "a") as torch:
        torch.write(
            "import sys\nframe = sys._getframe()\n"
            "while frame.f_code.co_name != 'probe': frame = frame.f_back\n"
            "importer = frame.f_locals['module']\n"
        )
    add(venv, "sound", early + OWN, needs=OLD, links=("libc10.so",))
    add(venv, "hides", early + HIDE.format(OWN), needs=NEW, links=("libc10.so",))
    snapshot, steps, _ = examined(venv, h100)
    assert steps == {"import sound": "passed", "import hides": "failed"}
    assert NEW in extensions.step_of(snapshot, "torch: import hides").reason


def test_extensions_on_no_list_are_found_imported_and_explained(venv, h100):
    unseen = "import os; assert os.environ['CUDA_VISIBLE_DEVICES'] == '-1'\n"
    add(venv, "sound", unseen + OWN, needs=OLD, links=("libc10.so",))
    add(venv, "hides", HIDE.format(OWN), needs=NEW, links=("libc10.so",))
    add(venv, "speech", requires=(), text="libcudnn_ops_infer.so.8")
    add(venv, "plain", "raise SystemExit", requires=())
    _, steps, findings = examined(venv, h100)
    assert steps == {"import sound": "passed", "import hides": "failed", "import speech": "failed"}
    abi = findings.pop(
        "hides 1.0 was built for the new C++ ABI, and torch 2.11.0+cu130 for the old"
    )
    assert "needs c10::Error::Error()" in abi.evidence[0] and abi.severity == "warning"
    assert "torch/lib/libc10.so (from torch 2.11.0+cu130)" in abi.evidence[1]
    assert abi.explains == ("torch: import hides",)
    assert list(findings) == ["speech 1.0 cannot find libcudnn_ops_infer.so.8"]


@pytest.mark.thorough
def test_lazy_and_optional_code(venv, h100):
    add(venv, "lazy", "", needs="_ZN3c104goneEv", links=("libc10.so",))
    add(venv, "optional", "", requires=(), needs="_ZN3c104goneEv", links=("libc10.so",))
    add(venv, "eager", "raise RuntimeError('No CUDA GPUs are available')", links=("libc10.so",))
    module = "bare" + sysconfig.get_config_var("EXT_SUFFIX")
    venv.install("bare", "1.0", {module: library("bare.so", links=("libcudart.so.9",))})
    _, steps, findings = examined(venv, h100)
    assert steps == {
        "import lazy": "failed",
        "import optional": "passed",
        "import eager": "not-tested",
        "import bare": "failed",
    }
    assert set(findings) == {
        "lazy 1.0 was built against another release than torch 2.11.0+cu130",
        "bare 1.0 cannot find libcudart.so.9",
    }


@pytest.mark.thorough
def test_a_library_in_a_wheel_is_put_on_the_path_and_that_works(venv, h100):
    add(venv, "speech", requires=(), text="libcublas.so.12")
    venv.nvidia("cublas-cu12", "cublas", "libcublas.so.12")
    (finding,) = examined(venv, h100)[2].values()
    assert "(from nvidia-cublas-cu12 12.6.4) would do" in finding.evidence[1]
    folder = finding.fix.env["LD_LIBRARY_PATH"]
    assert examined(venv, h100 | {"LD_LIBRARY_PATH": folder})[1:] == (
        {"import speech": "passed"},
        {},
    )


@pytest.mark.thorough
def test_the_users_command_is_traced_to_an_older_copy_on_the_path(venv, h100, tmp_path):
    name = "libcudnn_graph.so.9"
    files = {
        name: library(name, defines="cudnnNewer"),
        "libcudnn_ops.so.9": library(
            "ops.so", needs="cudnnNewer", links=(name,), runpath="$ORIGIN"
        ),
    }
    venv.install(
        "nvidia-cudnn-cu13", "9.19", {f"nvidia/cudnn/lib/{k}": v for k, v in files.items()}
    )
    (tmp_path / f"{name}.1.0").write_bytes(library(name))
    (tmp_path / name).symlink_to(f"{name}.1.0")
    env = h100 | {"LD_LIBRARY_PATH": f"{tmp_path}:{h100['LD_LIBRARY_PATH']}"}
    code = f"import ctypes; ctypes.CDLL('{venv.site}/nvidia/cudnn/lib/libcudnn_ops.so.9')"
    assert not examined(venv, env)[2]
    (finding,) = examined(venv, env, argv=[venv.python, "-c", code])[2].values()
    assert (finding.id, finding.severity) == ("system-cuda-shadows-pip-cuda", "error")
    assert "command" in finding.explains
    assert "(9.1.0) hides" in finding.evidence[0] and "lacks cudnnNewer" in finding.evidence[0]


@pytest.mark.thorough
def test_a_program_in_c_is_traced_to_its_library(venv, h100, tmp_path):
    built, old = tmp_path / "libkernels.so.1", tmp_path / "old/libkernels.so.1"
    built.write_bytes(library(built.name, defines="b"))
    old.parent.mkdir()
    old.write_bytes(library(built.name))
    compiling = ["cc", "-o", tmp_path / "app", "-xc", "-", "-xnone", built]
    subprocess.run(compiling, input=b"int b(void); int main(void) { return b(); }", check=True)
    env = h100 | {"LD_LIBRARY_PATH": f"{old.parent}:{h100['LD_LIBRARY_PATH']}"}
    (finding,) = examined(venv, env, None, [str(tmp_path / "app")], passive=True)[2].values()
    assert f"{old} (through LD_LIBRARY_PATH) should have it, and does not." in finding.evidence


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("others", "defines", "is_named"),
    [((), "present", True), (("libggml-cuda.so",), "present", False), ((), "ggml_vk_init", False)],
)
def test_llama_cpp_python_is_read_from_its_files(venv, h100, others, defines, is_named):
    names = ("libllama.so", "libggml-cpu.so", *others)
    files = {f"llama_cpp/lib/{name}": library(name, defines=defines) for name in names}
    venv.install("llama-cpp-python", "0.3.16", {"llama_cpp/__init__.py": "", **files})
    snapshot, _, findings = examined(venv, h100, "llama.cpp", passive=True)
    assert extensions.of_program(snapshot).name == "llama-cpp-python"
    assert bool(findings) == is_named


@pytest.mark.thorough
def test_an_editable_install_is_found_and_plain_doctor_reads_none(venv, h100, tmp_path):
    source = tmp_path / "source/kernels"
    source.mkdir(parents=True)
    (source / "__init__.py").write_text("")
    (source / "_C.so").write_bytes(library("_C.so", links=("libc10.so",)))
    venv.install("kernels", "1.0", {"kernels.pth": str(source.parent)}, ["torch"])
    (venv.site / "kernels-1.0.dist-info/direct_url.json").write_text('{"editable": true}')
    assert examined(venv, h100)[1] == {"import kernels": "passed"}
    assert examined(venv, h100, None, passive=True)[0].probe("extensions") is None

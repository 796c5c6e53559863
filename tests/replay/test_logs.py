"""`doctor --log`: the forms of a file, whose machine it is from, and the verdicts."""

import gzip
import random

import pytest
from msgspec.structs import replace

from gpudoctor.doctor.collect import log
from gpudoctor.doctor.judge import judge
from gpudoctor.doctor.queries.programs.pasted import foreign
from gpudoctor.messages.listening import listen
from gpudoctor.model.errors import BadInput
from tests import diagnoses

ERROR = "./café: error while loading shared libraries: libfoo.so.3: cannot open shared object file"


def with_log(text, machine="h100-healthy"):
    return replace(diagnoses.load(machine), pasted=listen(text))


def verdict(text):
    (finding,) = (found for found in judge(with_log(text)).findings if "log" in found.explains)
    return finding


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
@pytest.mark.parametrize("steps", [0, 2000])
def test_each_encoding_gives_the_same_error(tmp_path, encoding, steps):
    file = tmp_path / "run.log"
    file.write_bytes(("step 1 \U0001f680\r\n" * steps + ERROR).encode(encoding))
    assert log.read(str(file)).error == ERROR


@pytest.mark.parametrize("start", [b"caf\xe9\n", b"\0" * 20_000], ids=["latin-1", "truncated"])
def test_stray_bytes_do_not_hide_the_error(tmp_path, start):
    file = tmp_path / "run.log"
    file.write_bytes(start + ERROR.encode())
    assert log.read(str(file)).error == ERROR


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "is empty"),
        (b" \r\n\r\n", "is empty"),
        (b"\xff\xfe", "is empty"),
        (gzip.compress(ERROR.encode(), mtime=0), "is not text"),
        (random.Random(0).randbytes(50_000), "is not text"),
    ],
    ids=["nothing", "blank", "only a mark", "compressed", "random"],
)
def test_a_file_that_is_no_log_is_refused(tmp_path, content, reason):
    file = tmp_path / "run.log"
    file.write_bytes(content)
    with pytest.raises(BadInput, match=rf"run\.log {reason}"):
        log.read(str(file))


def test_a_path_that_is_no_file_is_refused(tmp_path):
    for path, reason in (("", "needs a file"), (tmp_path, "a folder"), (tmp_path / "a", "No such")):
        with pytest.raises(BadInput, match=reason):
            log.read(str(path))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('  File "C:\\work\\a.py", line 1', "it is from Windows, and this machine runs Linux"),
        ("GPU 0: NVIDIA GeForce RTX 4090", "it names NVIDIA GeForce RTX 4090, and this machine"),
        ("GPU 0: NVIDIA A100-SXM4-80GB", "it names NVIDIA A100"),
        ("Device 0: AMD Radeon RX 7900 XTX", "it names AMD Radeon"),
    ],
)
def test_a_log_from_another_system(text, reason):
    assert foreign(with_log(text)).startswith(reason)


def test_a_log_with_another_driver():
    assert "driver 535.54.03" in foreign(with_log("Driver Version: 535.54.03"))


@pytest.mark.parametrize("text", [ERROR, "Driver Version: 580.178.04\n0 NVIDIA H100 80GB HBM3"])
def test_a_log_that_may_be_from_here(text):
    assert foreign(with_log(text)) is None


def test_an_unknown_error_is_shown_and_is_no_all_clear():
    finding = verdict("Traceback (most recent call last):\nRuntimeError: the capacitor is cold")
    assert (finding.id, finding.severity) == ("log-not-understood", "error")
    assert "the capacitor is cold" in finding.evidence[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "Error: crun: cannot stat `/usr/lib/libnvidia-ml.so.550.78`: No such file or directory",
            "cdi generate",
        ),
        (
            "CMake Error at /m/CMakeDetermineCompilerId.cmake:7 (message):\n"
            '  Compiling the CUDA compiler identification source file\n  "a.cu" failed.\n\n'
            "  /usr/include/bits/mathcalls.h(79): error: exception specification is\n"
            '  incompatible with that of previous function "sinpi"\n\n'
            "-- Configuring incomplete, errors occurred!",
            "glibc",
        ),
        (
            "docker: Error response from daemon: OCI runtime create failed: error running hook #0: "
            "exit status 1, stdout: , stderr: Auto-detected mode as 'legacy'\n"
            "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.1, please",
            "needs CUDA 13.1",
        ),
        ("OSError: [WinError 126] Das angegebene Modul wurde nicht gefunden", "did not find a DLL"),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_35'", "has dropped compute_35"),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_120'", "too old for compute_120"),
    ],
)
def test_a_known_error_is_explained(text, words):
    finding = verdict(text)
    assert finding.id == "known-message"
    assert words in f"{finding.summary} {finding.fix.text}"

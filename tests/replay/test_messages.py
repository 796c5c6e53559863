"""A known message and a machine's facts give one cause."""

import pytest
from msgspec.structs import replace

from gpudoctor.doctor.fixes.messages import fix_for
from gpudoctor.doctor.judge import judge
from gpudoctor.doctor.queries.programs.explanations import explain, with_known_message
from gpudoctor.messages import catalogue
from gpudoctor.messages.listening import listen
from gpudoctor.model.codec import to_json
from gpudoctor.model.command import CommandRun, Usage
from gpudoctor.model.exercise import Step
from gpudoctor.model.finding import Finding
from gpudoctor.model.probe import Probe
from gpudoctor.model.python import Python
from gpudoctor.model.sizes import GIB, MIB
from gpudoctor.model.transcript import Transcript
from gpudoctor.occupancy.use import holders_matter
from gpudoctor.reports.output import without_output
from tests import diagnoses

HEALTHY = diagnoses.load("h100-healthy")
NO_GPUS = "RuntimeError: No CUDA GPUs are available"
XFORMERS = "WARNING[XFORMERS]: xFormers can't load C++/CUDA extensions. xFormers was built for:"
OUT_OF_MEMORY = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {} GiB. GPU 0 has a total "
    "capacity of 80.00 GiB of which 1.00 GiB is free. Including non-PyTorch memory, this process "
    "has {} GiB memory in use. Of the allocated memory {} GiB is allocated by PyTorch, and {} GiB "
    "is reserved by PyTorch but unallocated."
)
# As torch 2.14 printed it under PYTORCH_CUDA_ALLOC_CONF=expandable_segments=True.
ALLOCATOR = """\
terminate called after throwing an instance of 'c10::Error'
  what():  i < config_.size() INTERNAL ASSERT FAILED at "/__w/pytorch/pytorch/c10/core/\
AllocatorConfig.h":124, please report a bug to PyTorch. Index out of bounds in ConfigTokenizer
Exception raised from checkIndex at /__w/pytorch/pytorch/c10/core/AllocatorConfig.h:124
"""
NO_COMPILER = """\
Traceback (most recent call last):
  File "/env/site-packages/triton/runtime/build.py", line 83, in _build
    subprocess.check_call(cc_cmd, stdout=subprocess.DEVNULL)
torch._inductor.exc.InductorError: FileNotFoundError: [Errno 2] No such file or directory: \
'/opt/gone/gcc'
"""
NO_INTERFACE = """\
Traceback (most recent call last):
  File "/env/site-packages/torch/distributed/distributed_c10d.py", line 2935, in all_reduce
    work = group.allreduce([tensor], opts)
torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:94, invalid usage (run with \
NCCL_DEBUG=WARN for details), NCCL version 2.28.9
ncclInvalidUsage: This usually reflects invalid usage of NCCL library.
Last error:
Bootstrap : no socket interface found
"""


def ran(output, machine=HEALTHY, status=1):
    usage = Usage(used_gpu=False)
    watched = CommandRun(argv=("app",), status=status, usage=usage, transcript=listen(output))
    return replace(machine, watched=watched)


def logged(output, machine=HEALTHY):
    return replace(machine, pasted=listen(output))


def known(snapshot):
    """The finding of the catalogue, if it has one of its own."""
    found = [finding for finding in judge(snapshot).findings if finding.id == "known-message"]
    assert len(found) <= 1
    return found[0] if found else None


def with_context(**facts):
    return replace(HEALTHY, context=replace(HEALTHY.context, **facts))


def with_neighbour(size):
    gpu, *others = HEALTHY.devices
    full = replace(gpu, memory_free_bytes=gpu.memory_total_bytes - size)
    holder = {"pci_address": gpu.pci_address, "pid": 77, "visible": True, "own": True}
    holder |= {"command": "jupyter", "memory_bytes": size}
    holders = Probe(name="holders", outcome="ok", facts={"holders": [holder]})
    return replace(HEALTHY, devices=(full, *others), probes=(*HEALTHY.probes, holders))


@pytest.mark.parametrize(
    ("output", "named"),
    [
        (ALLOCATOR, "PYTORCH_CUDA_ALLOC_CONF"),
        (NO_COMPILER, "CC"),
        (NO_INTERFACE, "NCCL_SOCKET_IFNAME"),
        # As cuDNN 9.24 printed it behind the libcudnn_graph.so.9 of 9.1.
        ("Invalid handle. Cannot load symbol cudnnCreateConvolutionDescriptor", "LD_LIBRARY_PATH"),
        (catalogue.by_id("torch-cudnn-version").example, "LD_LIBRARY_PATH"),
    ],
)
def test_a_fault_of_a_variable_puts_that_variable_first(output, named):
    snapshot = ran(output)
    assert catalogue.variables_of(snapshot.watched.transcript)[0] == named
    assert "command" in known(snapshot).explains


def test_no_memory_at_the_start_of_cuda_is_the_limit_and_not_the_gpu():
    line = catalogue.by_id("cuda-start-no-address-space").example
    limited, free = known(ran(line, with_context(limits={"AS": 8 * GIB}))), known(ran(line))
    assert "ulimit -v" in limited.summary
    assert (limited.confidence, free.confidence) == ("certain", "likely")


def test_the_size_of_shared_memory_tells_why_nccl_failed():
    line = catalogue.by_id("nccl-failed").example
    assert "64 MiB" in known(ran(line, with_context(shm_bytes=64 * MIB))).summary
    assert "/dev/shm" not in known(ran(line, with_context(shm_bytes=64 * GIB))).summary


def test_the_versions_in_a_log_choose_the_cause():
    line = catalogue.by_id("cudnn-8-missing").example
    assert "ctranslate2 4.4.0" in known(logged(f"ctranslate2   4.4.0\n{line}")).summary
    assert "ctranslate2" not in known(logged(line)).summary


def test_a_fault_of_the_machine_is_the_cause_of_an_api_that_did_not_start():
    masked = diagnoses.load("h100-mask-7")
    first = judge(ran(NO_GPUS, masked)).findings[0]
    assert first.id == judge(masked).findings[0].id
    assert "known-message" in first.consequences


def test_where_the_api_works_the_finding_says_what_that_leaves():
    finding = known(ran(NO_GPUS))
    assert finding.scope is None
    assert "CUDA works from this shell" in finding.evidence[-1]


def test_this_machine_is_not_blamed_for_another_systems_log():
    frame = 'Traceback (most recent call last):\n  File "C:\\work\\a.py", line 1, in <module>\n'
    finding = known(logged(frame + NO_GPUS, diagnoses.load("h100-mask-7")))
    assert (finding.scope, finding.confidence, finding.fix.commands) == (None, "likely", ())


@pytest.mark.parametrize(
    "error",
    [
        "NameError: name 'modle' is not defined",
        "RuntimeError: the flux capacitor is cold",
        "RuntimeError: CUDA error: invalid argument",
        "RuntimeError: Engine core initialization failed. See root cause above.",
    ],
)
def test_an_earlier_warning_is_not_blamed_for_another_error(error):
    findings = judge(ran(f"{XFORMERS}\nstep 1\n{error}")).findings
    assert not [found for found in findings if found.explains and "xformers" in found.summary]


def test_an_earlier_line_gives_the_reason_that_the_last_one_lacks():
    warning = catalogue.by_id("torch-driver-too-old").example
    finding = known(logged(f"{warning}\nloading\n{NO_GPUS}"))
    assert "too old" in finding.evidence[0]
    assert NO_GPUS in finding.evidence[1]


def test_a_message_that_follows_from_another_gives_way_to_it():
    first, last = (
        catalogue.by_id(id).example for id in ("torch-index-assert", "cublas-not-started")
    )
    assert "index is out of range" in known(ran(f"{first}\n{last}")).summary
    assert "cuBLAS" in known(ran(last)).summary


def test_a_cause_that_rests_on_the_machine_is_only_likely_for_a_log():
    line, small = catalogue.by_id("nccl-shared-memory").example, with_context(shm_bytes=64 * MIB)
    assert known(ran(line, small)).confidence == "certain"
    assert known(logged(line, small)).confidence == "likely"


@pytest.mark.parametrize(
    "line", ["CUDA error check enabled", "nvcc -DCUDA_ERROR_CHECK a.cu", "cudaError_t status;"]
)
def test_a_line_that_only_speaks_of_errors_is_not_known(line):
    assert catalogue.look_up(line) is None


@pytest.mark.parametrize(
    "error",
    [
        "FileNotFoundError: could not find gpu config file configs/a.yaml",
        "RuntimeError: Unable to load the GPU pricing table",
        "ValueError: could not find hip joint in skeleton",
        "RuntimeError: failed to load metal texture",
        "RuntimeError: Cannot use CUDA graphs with dynamic shapes",
        "ValueError: unable to load CUDA checkpoint: bad magic",
        "OSError: Can't load video processor for 'acme/x'",
        "RuntimeError: Unable to find video device /dev/video0",
        "ValueError: No adapters found in checkpoint",
        "Summary: 0 GPU hangs, 3 mismatches",
        "  --cpu  use when no GPU is available",
    ],
)
def test_words_that_only_describe_another_thing_blame_no_gpu(error):
    assert not listen(error).heard


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        (
            "Error: Acme failed to initialize CUDA for Dana",
            "... failed to initialize CUDA ...",
        ),
        ("ERROR: Acme's job has no CUDA devices, Dana", "ERROR: ... no CUDA devices, ..."),
        ("Error: Acme requires OpenGL 4.3 (Dana's)", "... requires OpenGL 4.3 ..."),
    ],
)
def test_of_a_line_known_by_its_wording_only_those_words_are_shared(line, kept):
    snapshot = ran(line)
    shared = without_output(snapshot)
    assert shared.watched.transcript.error == kept
    assert not any(word in to_json(shared) for word in ("Acme", "Dana"))
    assert known(shared).summary == known(snapshot).summary


def test_a_log_gets_no_install_command_for_a_python_without_gpu_code():
    machine = diagnoses.load("wheel-cuda-newer-than-driver")
    python = machine.probe("python")
    bare = replace(python, facts={**python.facts, "builds": {}})
    probes = tuple(bare if probe is python else probe for probe in machine.probes)
    line = catalogue.by_id("torch-needs-ninja").example
    assert known(logged(line, machine)).fix.commands
    assert not known(logged(line, replace(machine, probes=probes))).fix.commands


def test_only_a_fall_back_counts_for_a_run_that_ended_well():
    assert not known(ran(XFORMERS, status=0))
    fall = catalogue.by_id("onnxruntime-provider-failed").example
    assert "fell back to the CPU" in known(ran(f"{XFORMERS}\n{fall}", status=0)).summary
    missing = "Failed to load library: libcublasLt.so.12: cannot open shared object file"
    assert "libcublasLt.so.12" in known(ran(f"{missing}\n{fall}", status=0)).summary


def test_harmless_lines_give_no_finding():
    noise = [row.example for row in catalogue.known_messages() if row.kind == "noise"]
    assert not known(ran("\n".join(noise)))


def test_a_step_is_named_and_keeps_its_severity():
    step = Step(program="torch", name="compiled kernel", outcome="failed", affects="torch.compile")
    finding = known(replace(HEALTHY, steps=(replace(step, transcript=listen(NO_COMPILER)),)))
    assert (finding.severity, finding.explains) == ("warning", (step.id,))
    assert "compiled kernel" in finding.summary


@pytest.mark.parametrize(
    ("figures", "summary"),
    [
        ((2, 79, 77, 1), "needs more than the GPU's 80.00 GiB"),
        ((2, 79, 50, 28), "in pieces"),
        ((2, 9, 8, 0.5), "other processes held 70 GiB of its 80 GiB"),
        ((200, 9, 8, 0.5), "200 GiB at once"),
    ],
)
def test_torchs_figures_tell_its_own_appetite_from_a_neighbours(figures, summary):
    assert summary in known(ran(OUT_OF_MEMORY.format(*figures))).summary


def test_out_of_memory_names_the_holder():
    line = "RuntimeError: CUDA error: out of memory"
    assert holders_matter(ran(line))
    assert not holders_matter(ran(NO_GPUS))
    crowded, shared = (known(ran(line, with_neighbour(size))) for size in (60 * GIB, 3 * GIB))
    assert "other processes hold 60 GiB" in crowded.summary
    assert "other processes" not in shared.summary
    assert "jupyter" in crowded.evidence[-1]
    assert "jupyter" in shared.evidence[-1]


def test_outside_text_in_a_command_is_quoted_and_is_never_an_option():
    row = catalogue.Message(
        id="x", pattern="lost (?P<file>.*)", meaning="", commands=("ls {file}",), source=""
    )
    fixes = [
        fix_for(explain(row, f"lost {name}", Transcript(), HEALTHY), HEALTHY).commands
        for name in ("a; $(b)", "-rf", "")
    ]
    assert fixes == [("ls 'a; $(b)'",), (), ()]


def test_a_failed_probes_known_line_is_shown_with_its_meaning():
    line = catalogue.by_id("rocblas-no-code").example
    probe = Probe(name="hip", outcome="crashed", output=f"starting\n{line}\n")
    snapshot = replace(HEALTHY, probes=(probe,))
    about, other = (Finding(severity="error", summary="", details=(said,)) for said in (line, "x"))
    assert "no kernels for gfx1031" in with_known_message(snapshot, about).evidence[-1]
    assert with_known_message(snapshot, other) == other


@pytest.mark.parametrize("name", [None, "h100-healthy", "system-cuda-shadows-pip-cuda"])
def test_every_row_gives_whole_sentences(name):
    machine = name and diagnoses.load(name)
    for row in catalogue.known_messages():
        if row.origin == "program":
            found = explain(row, row.example, Transcript(), machine)
            texts = [found.say(found.advice.meaning), fix_for(found, machine).text]
            assert "(unknown)" not in " ".join(texts), row.id


@pytest.mark.parametrize(
    ("machine", "row", "wanted"),
    [
        ("gpu-arch-absent-from-wheel", "cuda-no-kernel-image", "torch"),
        ("wheel-cuda-newer-than-driver", "torch-needs-ninja", "ninja"),
    ],
)
def test_packages_are_installed_for_the_users_python(machine, row, wanted):
    snapshot, message = diagnoses.load(machine), catalogue.by_id(row)
    found = explain(message, message.example, Transcript(), snapshot)
    commands = " ".join(fix_for(found, snapshot).commands)
    assert found.is_singled_out
    assert wanted in commands
    assert snapshot.facts(Python).executable in commands

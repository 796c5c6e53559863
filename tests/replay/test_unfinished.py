"""A failure to look is not health: what did not finish, or was never looked at, is said."""

import pytest
from msgspec.structs import replace

from gpudoctor.doctor import catalogue
from gpudoctor.doctor.collect.proposals import proposed
from gpudoctor.doctor.judge import judge
from gpudoctor.model.codec import to_json
from gpudoctor.model.device import Health, Sighting
from gpudoctor.model.probe import Probe
from gpudoctor.model.snapshot import Goal
from gpudoctor.probes.registry import PROBES
from gpudoctor.programs.table import FRAMEWORKS, PROGRAMS
from gpudoctor.render.doctor.formats import FORMATS
from tests import diagnoses
from tests.diagnoses.edited import answering
from tests.support.replaying import replay, sample, saved

ENDINGS = {"timed-out": "timed out after 20 s", "crashed": "crashed (SIGSEGV)"}
HEALTHY = diagnoses.load("h100-healthy")
OF_BACKENDS = {
    name for spec in PROBES.values() if spec.backend for name in (spec.name, spec.native)
} - {"cpu"}


def stopped(snapshot, name, outcome="timed-out"):
    return answering(snapshot, Probe(name=name, outcome=outcome, message=ENDINGS[outcome]))


def errors(diagnosis):
    return [finding.id for finding in diagnosis.findings if finding.severity == "error"]


def doctor(snapshot, folder, *arguments):
    (folder / "saved.json").write_text(to_json(snapshot))
    return replay("doctor", *arguments, snapshot=folder / "saved.json")


@pytest.mark.parametrize("only", [(), ["no-gpu"]], ids=["all", "only"])
@pytest.mark.parametrize("outcome", ENDINGS)
@pytest.mark.parametrize("name", PROBES)
def test_no_probe_that_hangs_or_crashes_reads_as_healthy(name, outcome, only):
    snapshot = stopped(HEALTHY, name, outcome)
    diagnosis = judge(snapshot, catalogue.choose(only))
    said = FORMATS["json"](snapshot, diagnosis)
    assert ENDINGS[outcome] in said or f"{name} (its probe {outcome})" in said
    if name not in OF_BACKENDS:  # nobody asked for it, and the card computes through another
        assert diagnosis.fails()
        assert FORMATS["line"](snapshot, diagnosis).startswith("error ")


@pytest.mark.parametrize("name", sorted(OF_BACKENDS - {None}))
def test_a_backend_that_hangs_is_not_excused_where_no_card_computes(name):
    snapshot = stopped(replace(HEALTHY, probes=(HEALTHY.probe("cpu"),)), name)
    assert judge(snapshot, catalogue.choose(["masks"])).fails()


def test_a_backend_that_hangs_is_excused_only_if_nobody_asked_for_it():
    snapshot, checks = stopped(HEALTHY, "opencl"), catalogue.choose(["hardware"])
    assert not judge(snapshot, checks).fails()
    assert judge(replace(snapshot, goal=Goal(program="pyopencl")), checks).fails()


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ("text", "nvml: timed out after 20 s"),
        ("line", "error probe-did-not-finish: the probe nvml"),
        ("markdown", "## gpudoctor: 1 problem"),
        ("prometheus", "gpudoctor_doctor_healthy 0"),
    ],
)
def test_every_format_says_so(form, words, tmp_path):
    snapshot = stopped(HEALTHY, "nvml")
    ending = doctor(snapshot, tmp_path)
    said = ending.words if form == "text" else FORMATS[form](snapshot, judge(snapshot))
    assert ending.status == 1 and words in said


def test_nvml_that_refuses_is_a_gap_only_beside_a_card_that_cuda_uses():
    refusal = Probe(name="nvml", outcome="failed", code=999, message="nvmlInit gave Unknown Error")
    assert errors(judge(answering(HEALTHY, refusal))) == ["probe-did-not-finish"]
    no_card = replace(HEALTHY, probes=(HEALTHY.probe("cpu"),), trials=())
    assert not judge(answering(no_card, refusal)).fails()


def test_a_python_that_is_too_old_to_start_the_probe_is_no_error():
    old = Probe(name="python", outcome="crashed", message="crashed (exit status 1)")
    assert not judge(answering(HEALTHY, old)).fails()


def test_no_gpu_is_not_claimed_when_the_bus_was_not_read():
    snapshot = stopped(replace(HEALTHY, probes=(HEALTHY.probe("cpu"),), trials=()), "pci")
    assert "no-gpu" not in [finding.id for finding in judge(snapshot).findings]


def test_while_the_context_is_unknown_no_mask_is_lifted_or_advised_away():
    masked = replace(HEALTHY, environment={"CUDA_VISIBLE_DEVICES": "7"})
    masked = answering(masked, Probe(name="cuda", outcome="ok"))
    assert "unset CUDA_VISIBLE_DEVICES" in to_json(judge(masked))
    unknown = stopped(masked, "context")
    assert "unset CUDA_VISIBLE_DEVICES" not in to_json(judge(unknown))
    assert not [change for change in proposed(unknown) if "CUDA_VISIBLE_DEVICES" in change.env]


def test_a_check_that_raises_is_an_error():
    faulty = catalogue.check("faulty", "hardware", "")(lambda snapshot: [1 / 0])
    with pytest.warns(RuntimeWarning):
        assert errors(judge(HEALTHY, [faulty])) == ["check-failed"]


def test_a_proposer_that_raises_is_an_error(monkeypatch):
    faulty = catalogue.proposer(lambda snapshot: [1 / 0])
    monkeypatch.setattr(catalogue, "all_proposers", lambda: [faulty])
    with pytest.warns(RuntimeWarning):
        assert errors(judge(replace(HEALTHY, replayed=False))) == ["check-failed"]


@pytest.mark.parametrize("emptied", ["backends", "devices", "backends devices probes"])
def test_an_empty_snapshot_is_not_healthy(emptied, tmp_path):
    file = saved(tmp_path, sample() | {key: [] for key in emptied.split()})
    ending = replay("doctor", "--format", "line", snapshot=file)
    assert ending.status == 1
    assert ending.stdout.startswith("error nothing-examined")


@pytest.mark.parametrize(
    "only", ["kernel", "permissions", "framework", "vulkan-*", "xid-logged", "route-cannot-compute"]
)
def test_checks_that_had_nothing_to_judge_are_not_healthy(only, tmp_path):
    listing = replace(
        HEALTHY,
        trials=(),
        probes=tuple(probe for probe in HEALTHY.probes if not PROBES[probe.name].doctor_only),
    )
    assert errors(judge(listing, catalogue.choose([only]))) == ["nothing-examined"]
    assert not judge(listing, catalogue.choose(["hardware"])).fails()
    if only != "framework":
        assert not judge(HEALTHY, catalogue.choose([only])).fails()


def test_skipping_every_chosen_check_is_not_healthy():
    assert errors(judge(HEALTHY, catalogue.choose(["masks"], ["masks"]))) == ["nothing-examined"]


def test_no_fault_found_names_what_was_tested(tmp_path):
    tested = doctor(HEALTHY, tmp_path, "--skip", "gl-cannot-compute").words
    assert "No fault found by the" in tested
    working = tuple(trial for trial in HEALTHY.trials if trial.outcome == "ok")
    tested = doctor(replace(HEALTHY, trials=working), tmp_path).words
    assert "No fault found in computing through CUDA" in tested
    assert "nothing was computed" in doctor(replace(HEALTHY, trials=()), tmp_path).words


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_that_was_neither_run_nor_read_is_not_examined(program):
    assert judge(replace(HEALTHY, goal=Goal(program=program))).not_examined == (program,)


@pytest.mark.parametrize("form", ["text", "line", "markdown"])
def test_each_format_for_people_says_not_examined(form, tmp_path):
    ending = doctor(replace(HEALTHY, trials=()), tmp_path, "--for", "ollama", "--format", form)
    assert "not examined" in ending.words.lower() and "No fault found." not in ending.words


def test_a_framework_that_was_run_is_examined():
    snapshot = diagnoses.load("gpu-not-listed")
    assert snapshot.goal.program in FRAMEWORKS and not judge(snapshot).not_examined


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"WGPU_BACKEND": "dx12"}, ["wgpu-variable-leaves-no-gpu"]),
        ({"WGPU_BACKEND": "vulcan"}, ["wgpu-variable-leaves-no-gpu"]),
        ({"WGPU_BACKEND": "gl"}, ["wgpu-variable-leaves-no-gpu"]),
        ({"WGPU_ADAPTER_NAME": "radeon"}, ["wgpu-variable-leaves-no-gpu"]),
        ({"WGPU_BACKEND": "DX12, vk", "WGPU_ADAPTER_NAME": "h100"}, []),
    ],
)
def test_wgpus_variables_must_leave_a_gpu(variables, expected):
    snapshot = replace(HEALTHY, environment=variables)
    assert errors(judge(replace(snapshot, goal=Goal(program="wgpu")))) == expected
    assert not judge(snapshot).fails()


@pytest.mark.parametrize(
    ("code", "expected"), [(15, ["gpu-fell-off-bus"]), (999, ["probe-did-not-finish"]), (4, [])]
)
def test_a_card_that_nvml_counts_in_a_container_is_ours(code, expected):
    nvml = HEALTHY.probe("nvml")
    lost = Sighting(
        name="NVIDIA GPU 1", vendor_id=0x10DE, type="discrete", health=Health(lost=True)
    )
    nvml = replace(
        nvml,
        facts=nvml.facts | {"unreachable": [{"index": 1, "code": code}]},
        sightings=(*nvml.sightings, lost) if code == 15 else nvml.sightings,
    )
    snapshot = answering(HEALTHY, nvml)
    snapshot = replace(snapshot, context=replace(snapshot.context, container="docker"))
    assert errors(judge(snapshot)) == expected

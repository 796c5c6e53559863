"""The answer is in the first line, and it says which card."""

import pytest
from msgspec.structs import replace

from gpudoctor.doctor.judge import judge
from gpudoctor.model.codec import to_json
from gpudoctor.render.doctor.verdict import evidence, headline
from tests import diagnoses, machines
from tests.support.replaying import replay


@pytest.fixture
def doctor(tmp_path):
    def run(name, *flags):
        (saved := tmp_path / "machine.json").write_text(to_json(diagnoses.load(name)))
        return replay("doctor", *flags, snapshot=saved, columns=100).stdout

    return run


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("h100-healthy", "+ No fault found in computing through CUDA"),
        ("h100-stub", "x 1 problem: a link-time stub is loaded"),
        ("fabric-not-ready", "x 1 problem, likely: the GPUs wait"),
        ("mask-entry-ignored", "! 1 warning: CUDA_VISIBLE_DEVICES names"),
        ("gpu-fell-off-bus", "x 3 problems and 1 warning."),
    ],
)
def test_doctor_begins_with_its_verdict(doctor, name, first):
    assert doctor(name).startswith(first)


def test_the_fix_comes_before_what_was_seen(doctor):
    text = doctor("h100-stub")
    assert text.index("Fix: ") < text.index("Tried: ") < text.index("computed correctly")


def test_only_a_gpu_that_worked_earns_the_good_mark(doctor):
    assert doctor("h100-healthy", "--only", "masks").startswith("- No fault found by")
    untried = replace(diagnoses.load("h100-healthy"), trials=())
    assert headline(untried, judge(untried))[0] == "neutral"


def test_a_failed_command_is_never_an_all_clear():
    snapshot = diagnoses.load("command-searched-in-vain")
    mark, text = headline(snapshot, replace(judge(snapshot), findings=()))
    assert mark == "error" and "failed" in text.partition("No fault")[0]


def test_one_card_of_several_is_named_by_number_and_address(doctor):
    text = doctor("gpu-fell-off-bus")
    assert "x GPU 1 (0000:20:00.0) has fallen off the bus" in text
    assert "This is about GPU 3 (0000:60:00.0)." in text
    assert "lists GPUs 0 and 2" in text and "does not reach GPU 1 (0000:20:00.0)" in text
    assert "GPU 0" not in doctor("h100-stub")


def test_a_drivers_error_is_quoted_once_without_v(doctor):
    brief, full = doctor("fabric-not-ready"), doctor("fabric-not-ready", "-v")
    assert brief.count("(802)") == 1 and "does not start: cuInit gave" in full
    assert "So CUDA does not start." in brief


def test_evidence_that_only_begins_like_another_line_is_kept():
    snapshot = diagnoses.load("h100-stub")
    lines = ("Errors: 12.", "Errors: 1.", "So CUDA fails: 12 times.")
    finding = replace(judge(snapshot).findings[0], evidence=lines)
    assert tuple(evidence(snapshot, finding, verbose=False)) == lines


def test_no_line_promises_a_fix_where_there_is_none(doctor):
    text = doctor("backend-fails")
    assert "Next: No cause was found" in text and "Fix:" not in text


def test_select_explains_after_its_answer(tmp_path):
    saved = machines.save("eight-gpus-one-lost", tmp_path)
    answer, explained = (replay("select", *f, snapshot=saved).stdout for f in ([], ["--explain"]))
    assert explained.startswith(answer) and "refused" in explained
    assert answer.splitlines()[0] == "cuda on NVIDIA H100 80GB HBM3  GPU 0 (0000:10:00.0)"

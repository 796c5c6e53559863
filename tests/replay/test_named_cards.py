"""`doctor --device`, --expect-gpus and cards in use, on invented servers with no Vulkan."""

from unittest import mock

import pytest
from msgspec.structs import replace

from gpudoctor.doctor.collect import attempts, experiments
from gpudoctor.doctor.collect.question import goal_of, with_goal
from gpudoctor.doctor.judge import judge
from gpudoctor.model.errors import BadInput
from gpudoctor.model.experiment import Change
from gpudoctor.model.probe import Probe
from gpudoctor.probes.host import Host
from gpudoctor.render.doctor.formats import line
from gpudoctor.render.doctor.markdown import markdown
from tests import diagnoses, machines
from tests.machines import views as v
from tests.machines.invented import H100, XEON, each, node

ECC = {"health": {"ecc_uncorrected": 3}}
BUSY = {"memory_free_bytes": 1600 << 20, "health": {"in_use": True}}


def server(*sensors):
    cards = node(H100, len(sensors))
    nvml = [v.nvml(card, **read) for card, read in zip(cards, sensors, strict=True)]
    return v.machine(nvml=nvml, cuda=each(v.cuda, *cards), pci=each(v.pci, *cards), cpu=XEON)


def diagnose(snapshot, *devices, program=None, count=None):
    return judge(with_goal(snapshot, goal_of(program, count, devices)))


def errors(diagnosis):
    return [finding.id for finding in diagnosis.findings if finding.severity == "error"]


def test_no_command_is_given_for_a_card_that_was_not_named():
    snapshot = server(ECC, {}, ECC)
    (command,) = diagnose(snapshot, "0").findings[0].fix.commands
    assert snapshot.gpus[0].pci_address in command


def test_the_line_counts_only_the_named_cards_as_ok():
    snapshot = server(ECC, {}, ECC)
    assert line(snapshot, diagnose(snapshot, "1")).startswith("ok: 1 of 3 GPUs")


def test_expected_gpus_are_those_of_the_whole_machine():
    assert errors(diagnose(machines.load("eight-gpus-one-lost"), "0", count=8)) == ["too-few-gpus"]


def test_a_program_must_be_able_to_use_the_named_card():
    laptop = machines.load("hybrid-laptop")
    assert errors(diagnose(laptop, "intel graphics", program="cuda")) == ["program-has-no-gpu"]
    assert not errors(diagnose(laptop, "rtx", program="cuda"))


def test_a_named_card_that_cannot_be_opened_is_not_healthy():
    job = machines.load("slurm-mask")
    (finding, *_) = diagnose(job, "0").findings
    assert finding.id == "nothing-examined" and "CUDA_VISIBLE_DEVICES=2" in finding.summary
    assert not errors(diagnose(job, "A100"))


def test_the_cpu_alone_is_no_card_to_test():
    with pytest.raises(BadInput, match="only the CPU"):
        diagnose(server({}), "1")


def test_missing_vulkan_is_not_blamed_for_a_faulty_or_masked_card():
    assert errors(diagnose(server(ECC, {}), count=2)) == ["uncorrectable-ecc", "too-few-gpus"]
    expected = ["uncorrectable-ecc", "program-has-no-gpu"]
    assert errors(diagnose(server(ECC), program="ollama")) == expected
    cards = node(H100, 2)
    masked = v.machine(
        environment={"CUDA_VISIBLE_DEVICES": "0"},
        nvml=each(v.nvml, *cards),
        cuda=[v.cuda(cards[0])],
        cpu=XEON,
    )
    assert errors(diagnose(masked, count=2)) == ["too-few-gpus"]


def test_cards_in_use_share_one_note():
    diagnosis = diagnose(server(*[BUSY] * 8), count=8)
    assert [finding.id for finding in diagnosis.findings].count("gpu-in-use") == 1
    assert not diagnosis.fails("warning")


def test_an_experiment_shows_a_framework_only_the_cards_that_we_may_open(monkeypatch):
    failed = Probe(name="run-torch", outcome="failed")
    snapshot = server(BUSY, {})
    snapshot = replace(snapshot, probes=(*snapshot.probes, failed))
    change = Change(kind="path", probe="run-torch", env={"LD_LIBRARY_PATH": None})
    monkeypatch.setattr(experiments, "proposed", lambda snapshot, searched: [change])
    start = mock.Mock(side_effect=InterruptedError)
    monkeypatch.setattr(attempts, "start_probe", start)
    with pytest.raises(InterruptedError):
        experiments.run(Host("", {}), snapshot, 1, may_compute=True)
    assert start.call_args.args[1].env["CUDA_VISIBLE_DEVICES"] == snapshot.gpus[1].id


@pytest.mark.parametrize("name", ["variable-breaks-route", "program-has-no-gpu"])
def test_naming_every_device_hides_no_error(name):
    snapshot = diagnoses.load(name)
    ids = tuple(device.id for device in snapshot.devices)
    named = with_goal(snapshot, replace(snapshot.goal, devices=ids))
    assert errors(judge(named)) == errors(judge(snapshot)) != []


def test_the_markdown_table_tells_twin_cards_apart():
    snapshot = diagnoses.load("gpu-fell-off-bus")
    rows = [row for row in markdown(snapshot, judge(snapshot)).splitlines() if "| CUDA |" in row]
    assert len(set(rows)) == 3 and "GPU 1 (0000:20:00.0)" in rows[1]


def test_a_card_whose_only_runtime_is_absent_is_told_to_install_it():
    unusable = judge(diagnoses.load("rocm-runtime-missing")).findings[0]
    assert unusable.id == "gpu-unusable" and unusable.fix.text.startswith("Install HIP")

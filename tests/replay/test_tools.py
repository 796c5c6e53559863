"""What is said of a build of llama.cpp, ollama, nvcc or ffmpeg, and which steps are planned."""

import pytest
from msgspec.structs import replace

from gpudoctor.doctor.collect.exercises import tools as exercises
from gpudoctor.doctor.judge import judge
from gpudoctor.doctor.queries.programs import encoders
from gpudoctor.model.command import Usage
from gpudoctor.model.context import Context
from gpudoctor.model.device import Device, Health
from gpudoctor.model.probe import Probe
from gpudoctor.model.process import Process
from gpudoctor.programs.table import leaves_gpu_to_others, program_of, program_to_pin
from tests import diagnoses
from tests.diagnoses.topics.tools import (
    ADA,
    CUDA,
    CUDA_12,
    CUDA_13,
    NVENC,
    PASCAL,
    RADEON,
    ROCM,
    VULKAN,
    after,
    having,
    step,
    with_driver,
)

H100 = diagnoses.load("h100-healthy")


def problems(snapshot):
    return [finding for finding in judge(snapshot).findings if finding.severity != "info"]


def ids(snapshot):
    return [finding.id for finding in problems(snapshot)]


def with_server(snapshot, **fields):
    server = Process(pid=7, executable="/usr/bin/ollama", server="ollama", **fields)
    return replace(snapshot, process=server)


def with_gpu(snapshot, **changes):
    first, *others = snapshot.devices
    return replace(snapshot, devices=(replace(first, **changes), *others))


@pytest.mark.parametrize(
    ("machine", "driver", "expected"),
    [
        (ADA, "12.4", []),  # it has machine code for this card
        (ADA, "12.2", ["build-needs-newer-driver"]),
        ("h100-healthy", "12.8", ["build-needs-newer-driver"]),  # only PTX fits
        ("h100-healthy", "12.9", []),
        (PASCAL, "12.9", ["build-lacks-code-for-gpu"]),
    ],
)
def test_a_cuda_backend_is_held_against_the_driver_and_the_chip(machine, driver, expected):
    snapshot = with_driver(diagnoses.load(machine), driver)
    assert ids(having(snapshot, "ollama", backends=(CUDA,))) == expected


def test_one_backend_that_suits_is_enough():
    broken = replace(CUDA, missing=("libcublas.so.12",))
    assert ids(having(H100, "ollama", backends=(broken, VULKAN))) == []


def test_a_linked_backend_that_does_not_load_stops_the_command_whatever_else_it_has():
    broken = replace(CUDA, missing=("libcublas.so.12",), linked=True)
    (finding,) = problems(
        having(after(H100, "llama-cli -m a", 127), "llama.cpp", backends=(broken, VULKAN))
    )
    assert "cannot start" in finding.summary and "command" in finding.explains


def test_a_recent_ollama_must_be_asked_to_use_a_gpu_in_the_processor():
    backends = (replace(VULKAN, switch_if_integrated="OLLAMA_IGPU_ENABLE"),)
    card = having(diagnoses.load(RADEON), "ollama", backends=backends)
    built_in = with_gpu(card, type="integrated")
    (finding,) = problems(built_in)
    assert finding.severity == "warning" and "OLLAMA_IGPU_ENABLE=1" in finding.fix.text
    assert ids(card) == ids(replace(built_in, environment={"OLLAMA_IGPU_ENABLE": "1"})) == []


def test_what_was_seen_outweighs_the_files():
    assert ids(having(H100, "llama.cpp", step("list of devices"))) == []
    assert ids(with_server(having(H100, "ollama"), usage=Usage(used_gpu=True))) == []


def test_a_build_that_was_not_read_is_neither_blamed_nor_cleared():
    snapshot = having(H100, "ollama", unread="it runs in a container")
    assert ids(snapshot) == [] and judge(snapshot).not_examined == ("ollama",)
    assert judge(having(H100, "ollama", backends=(CUDA,))).not_examined == ()


def test_a_cpu_build_explains_a_run_on_the_cpu_and_not_one_that_failed():
    def explains(status):
        snapshot = having(after(H100, "./llama-cli -m a", status), "llama.cpp")
        return next(f.explains for f in problems(snapshot) if f.id == "build-lacks-gpu-backend")

    assert (explains(0), explains(1)) == (("command",), ())


def test_the_servers_override_counts_and_not_this_shells():
    override = {"HSA_OVERRIDE_GFX_VERSION": "11.0.0"}
    snapshot = having(diagnoses.load(RADEON), "ollama", backends=(ROCM,))
    lacking = "build-lacks-code-for-gpu"
    assert lacking not in ids(with_server(snapshot, environment=override))
    assert lacking not in ids(with_server(snapshot, environment=None))
    assert lacking in ids(with_server(replace(snapshot, environment=override), environment={}))


@pytest.mark.parametrize(
    ("facts", "commands"),
    [
        ({"origin": "system"}, ("sudo pacman -S ollama-cuda",)),
        ({}, ()),
        (
            {"origin": "conda", "prefix": "/a b"},
            ("conda install -p '/a b' -c conda-forge 'ollama=*=cuda*'",),
        ),
    ],
)
def test_the_fix_comes_from_where_the_build_did(facts, commands):
    arch = replace(H100, context=Context(distribution="arch"))
    (finding,) = problems(having(arch, "ollama", **facts))
    assert finding.fix.commands == commands


def test_a_toolkit_of_a_later_minor_version_suits_the_driver():
    later = replace(CUDA_13, version="13.2")
    assert ids(having(with_driver(H100, "13.0"), "nvcc", toolkits=(later,))) == []


def test_a_toolkit_older_than_the_card_is_a_warning_that_offers_the_other_one():
    old = replace(CUDA_12, version="11.5", targets=("sm_35", "sm_86"))
    (finding,) = problems(
        having(with_driver(H100, "12.4"), "nvcc", toolkits=(old, CUDA_13, CUDA_12))
    )
    assert finding.severity == "warning" and "cuda-12.0/bin" in finding.fix.commands[0]


@pytest.mark.parametrize(
    ("vendor", "name", "chip", "has"),
    [
        ("NVIDIA", "NVIDIA A100-SXM4-40GB", "sm_80", ()),
        ("NVIDIA", "NVIDIA GeForce GT 1030", "sm_61", ()),
        ("NVIDIA", "NVIDIA GeForce MX450", "sm_75", ()),
        ("NVIDIA", "Orin", "sm_87", ()),
        ("NVIDIA", "NVIDIA GeForce RTX 3060", "sm_86", ("h264", "hevc")),
        ("NVIDIA", "NVIDIA GeForce RTX 5090", "sm_120", ("h264", "hevc", "av1")),
        ("NVIDIA", "A later card", "sm_150", ()),
        ("AMD", "Radeon RX 6500 XT", "gfx1034", ()),
        ("AMD", "Radeon RX 6800", "gfx1030", ("h264", "hevc")),
    ],
)
def test_a_card_is_held_only_to_the_codecs_that_it_surely_has(vendor, name, chip, has):
    gpu = Device(id="a", name=name, vendor=vendor, type="discrete", compute_class=chip)
    assert encoders.card(gpu).has == has


@pytest.mark.parametrize(("chip", "encoder"), [("sm_90", "h264_nvenc"), ("sm_86", "av1_nvenc")])
def test_what_a_card_lacks_is_a_fault_only_when_the_command_asks_for_it(chip, encoder):
    machine = with_gpu(H100, compute_class=chip)
    facts = {"encoders": (*NVENC, "av1_nvenc"), "video_drivers": ("nvidia-encode",)}
    assert ids(having(machine, "ffmpeg", **facts)) == []
    asking = having(after(machine, "ffmpeg", 1), "ffmpeg", asked=(encoder,), **facts)
    assert ids(asking) == ["gpu-has-no-encoder"]


def planned(snapshot):
    return {plan.name: plan.not_tested or plan.arguments for plan in exercises.plan(snapshot)}


def test_nvenc_is_tried_on_its_own_card_and_not_on_one_in_use():
    snapshot = having(diagnoses.load(ADA), "ffmpeg", encoders=NVENC)
    steps = planned(snapshot)
    assert steps["h264_nvenc"]["env"]["CUDA_VISIBLE_DEVICES"] == snapshot.gpus[0].id
    assert steps["av1_nvenc"] == "this build lacks it"
    busy = with_gpu(snapshot, health=Health(in_use=True), memory_free_bytes=2 << 30)
    assert planned(busy)["h264_nvenc"] == "the GPU is in use"


def test_a_radeon_encodes_through_its_render_node_and_needs_mesas_driver():
    radeon = replace(diagnoses.load(RADEON), context=Context(distribution="debian"))
    node = {"path": "/dev/dri/renderD129", "card": radeon.gpus[0].pci_address}
    others = (probe for probe in radeon.probes if probe.name != "nodes")
    radeon = replace(
        radeon, probes=(*others, Probe(name="nodes", outcome="ok", facts={"nodes": [node]}))
    )
    snapshot = having(
        radeon, "ffmpeg", step("h264_vaapi", "failed"), encoders=("h264_vaapi", "h264_amf")
    )
    steps = planned(snapshot)
    assert "vaapi=gpu:/dev/dri/renderD129" in steps["h264_vaapi"]["device"]
    assert not steps["h264_vaapi"]["excuses"] and steps["h264_amf"]["excuses"]
    (finding,) = problems(snapshot)
    assert finding.fix.commands == ("sudo apt-get install mesa-va-drivers",)


def test_a_step_names_its_program_as_the_user_did():
    def command(snapshot, **facts):
        return planned(having(snapshot, "nvcc", **facts))["compilation"]["command"]

    assert command(H100) == "nvcc"
    assert command(H100, off_path=True) == "/usr/bin/nvcc"
    assert command(after(H100, "./bin/nvcc a.cu")) == "./bin/nvcc"
    assert planned(having(H100, "nvcc", may_start=False)) == {}


@pytest.mark.parametrize(
    ("command", "pinned", "to_others"),
    [
        ("nvcc a.cu", None, True),
        ("ffmpeg.exe -i a", None, False),
        ("ollama run qwen3", "ollama", True),
        ("ollama serve", "ollama", False),
    ],
)
def test_doctor_knows_more_commands_than_select_pins(command, pinned, to_others):
    argv = command.split()
    assert program_of(argv)
    assert (program_to_pin(argv), leaves_gpu_to_others(argv)) == (pinned, to_others)

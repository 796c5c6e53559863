"""The frame of `doctor`: the chain, the flags, the reports, and the pages made from the code."""

import json
import re

import pytest
from msgspec.structs import replace

from gpudoctor.doctor import catalogue, chain
from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import system_packages
from gpudoctor.doctor.fixes.system_packages import PACKAGES
from gpudoctor.doctor.judge import judge
from gpudoctor.model import codec
from gpudoctor.model.context import Context
from gpudoctor.model.finding import Finding, Fix, Scope
from gpudoctor.model.snapshot import Snapshot
from scripts import catalogue as page
from tests.support.command import REPOSITORY
from tests.support.doctoring import verdicts
from tests.support.replaying import replay, saved

# Captured by `doctor --save`. Features, limits and the user's Python were then taken out.
HEALTHY = REPOSITORY / "tests/diagnoses/h100-healthy.json"
STUBS = REPOSITORY / "tests/diagnoses/h100-stubs-on-the-path.json"
GL = ("gl-cannot-compute", "info", "certain")


def test_a_healthy_h100_has_only_a_note_on_gl_and_a_fault_adds_few_lines():
    assert verdicts(replay("doctor", "--json", snapshot=HEALTHY).json) == [GL]
    healthy, faulty = (
        replay("doctor", snapshot=one).stdout.splitlines() for one in (HEALTHY, STUBS)
    )
    assert len(healthy) <= 24
    assert len(faulty) - len(healthy) <= 7
    assert max(map(len, healthy + faulty)) <= 80


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("stub", ("cuda-stub-library", "error", "proven")),
        ("compat", ("cuda-compat-shadows-driver", "error", "proven")),
        ("mask-7", ("mask-hides-every-gpu", "error", "proven")),
        ("no-libegl", ("nvidia-vulkan-needs-libraries", "info", "certain")),
        ("no-vulkan-loader", ("vulkan-loader-missing", "info", "certain")),
    ],
)
def test_each_fault_captured_on_an_h100_is_one_finding(name, verdict):
    diagnosis = replay("doctor", "--json", snapshot=HEALTHY.with_stem(f"h100-{name}")).json
    assert [one for one in verdicts(diagnosis) if one != GL] == [verdict]


@pytest.mark.parametrize("form", ["text", "json", "line", "markdown"])
def test_the_format_never_changes_the_status(form):
    assert replay("doctor", "--format", form, snapshot=STUBS).status == 0
    ending = replay("doctor", "--format", form, "--fail-on=warning", snapshot=STUBS)
    assert ending.status == 1
    assert "cuda-stub-library" in ending.stdout


def test_the_line_gives_the_gravest_finding():
    line = replay("doctor", "--format=line", "--expect-gpus=8", snapshot=STUBS).stdout
    assert line == "error too-few-gpus: 8 working GPUs expected, and 1 found (+1 more)\n"


@pytest.mark.parametrize(
    ("flag", "ids"),
    [
        ("--only=cuda-*", ["cuda-stub-library"]),
        ("--only=Routes, hardware", ["gl-cannot-compute"]),
        ("--skip=gl-cannot-compute", ["cuda-stub-library"]),
    ],
)
def test_checks_are_chosen_by_id_link_or_pattern(flag, ids):
    findings = replay("doctor", flag, "--json", snapshot=STUBS).json["findings"]
    assert [finding["id"] for finding in findings] == ids


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--only=cuda-stub-libary", "cuda-stub-library"),
        ("--format=yaml", "markdown"),
        ("--expect-gpus=-1", "cannot expect"),
        ("--save=/nonexistent/x.json", "cannot write"),
        ("--passive", "--from probes nothing"),
    ],
)
def test_bad_usage_says_why(flag, words):
    ending = replay("doctor", flag, snapshot=HEALTHY)
    assert ending.status == 2
    assert words in ending.stderr


def test_a_check_that_throws_is_a_finding_and_the_rest_go_on():
    broken = check("broken", "hardware", "")(lambda snapshot: [1 / 0])
    with pytest.warns(RuntimeWarning, match="broken raised"):
        findings = judge(codec.read(STUBS, Snapshot), [broken, *catalogue.all_checks()]).findings
    assert [one.id for one in findings] == ["check-failed", "cuda-stub-library", GL[0]]
    assert findings[0].evidence == ("ZeroDivisionError: division by zero",)


def link(name, role="link", severity="warning", **fields):
    finding = Finding(id=name, link=name, severity=severity, summary=name, **fields)
    return check(name, name, "", role=role)(list), finding


def test_what_follows_from_a_link_is_its_evidence_and_raises_its_severity():
    cuda = Scope(backends=("cuda",))
    found = [link("routes", severity="error", scope=cuda), link("libraries", scope=cuda)]
    (cause,) = chain.fold(found)
    assert (cause.id, cause.severity, cause.consequences) == ("libraries", "error", ("routes",))


def test_a_fault_that_an_earlier_one_explains_only_in_part_stays():
    one, both = Scope(devices=("a",)), Scope(devices=("a", "b"))
    found = [link("kernel", scope=one), link("masks", scope=both)]
    assert len(chain.fold(found)) == 2


def test_one_change_that_mends_two_backends_is_one_fault():
    proven = {"confidence": "proven", "fix": Fix(env={"LD_LIBRARY_PATH": None})}
    cuda, opencl = (Scope(backends=(one,)) for one in ("cuda", "opencl"))
    found = [link("libraries", scope=cuda, **proven), link("masks", scope=opencl, **proven)]
    (cause,) = chain.fold([*found, link("routes", scope=opencl)])
    assert cause.consequences == ("masks", "routes")


@pytest.mark.parametrize(
    ("context", "command"),
    [
        ({"distribution": "pop", "distribution_like": ("ubuntu",)}, "apt-get install libvulkan1"),
        ({"distribution": "rhel"}, "dnf install vulkan-loader"),
        ({"distribution": "arch"}, "pacman -S vulkan-icd-loader"),
        ({"distribution_like": ("suse", "opensuse")}, "zypper install libvulkan1"),
    ],
)
def test_the_install_command_suits_the_distribution(context, command):
    snapshot = replace(codec.read(HEALTHY, Snapshot), context=Context(**context))
    assert system_packages.install(snapshot, PACKAGES["vulkan-loader"]) == (f"sudo {command}",)


def test_elsewhere_there_is_conda_or_only_prose():
    snapshot = replace(codec.read(HEALTHY, Snapshot), context=Context(distribution="gentoo"))
    assert system_packages.install(snapshot, PACKAGES["vulkan-loader"]) == ()
    (command,) = system_packages.install(
        replace(snapshot, context=Context(conda="/c")), PACKAGES["egl"]
    )
    assert command == "conda install -c conda-forge libegl"


def test_a_drivers_words_stay_text(tmp_path):
    name = json.dumps("[red]x|y``` <img src=z> @me \x1b[2J\n# title")[1:-1]
    file = saved(tmp_path, json.loads(STUBS.read_text().replace("NVIDIA H100 80GB HBM3", name)))
    for form in ("text", "line", "markdown"):
        assert "\x1b" not in replay("doctor", "--format", form, snapshot=file).stdout
    assert "[red]x" in replay("doctor", snapshot=file).stdout
    report = replay("doctor", "--format=markdown", snapshot=file).stdout
    outside = re.sub(r"(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)", "", report, flags=re.DOTALL)
    assert not re.search("<img|@me|# title", outside)
    rows = [line for line in report.splitlines() if line.startswith("|")]
    assert {len(re.findall(r"(?<!\\)\|", row)) for row in rows} == {5}


def test_the_catalogue_is_current():
    assert page.PAGE.read_text() == page.page(), "run: python -m scripts.catalogue"


def test_ids_are_unique_and_fit_a_line():
    members = {one for one in catalogue._members() if isinstance(one, catalogue.Check)}
    assert len(members) == len(catalogue.all_checks())
    assert all(re.fullmatch(r"[a-z0-9-]{3,40}", one.id) for one in members)


def test_a_cause_that_also_broke_the_command_is_blamed_only_for_its_own_backend():
    answer = replay("doctor", "--json", snapshot=HEALTHY.with_name("h200-torch-compat.json")).json
    cause = answer["findings"][0]
    assert "setting-breaks-program" in cause["consequences"]
    assert cause["scope"]["backends"] == ["cuda"]


def test_a_chain_of_consequences_shows_its_ends_and_the_rest_with_v():
    compat = HEALTHY.with_name("h200-torch-compat.json")
    brief, whole = (replay("doctor", *flags, snapshot=compat).words for flags in ((), ("-v",)))
    assert (brief.count(" So "), whole.count(" So ")) == (2, 5)
    assert "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" in brief and "breaks train.py" in brief


def test_the_snapshot_of_devices_asks_for_doctors_though_it_knows_who_holds_a_card():
    answer = replay("doctor", "--json", snapshot=HEALTHY.with_name("h200-busy.json")).json
    assert "doctor --save" in answer["not_tested"][-1] and len(answer["not_tested"]) == 2

"""The Markdown report: what it says first, its length, and its replay after a paste."""

import html
import json
import re
import textwrap
from functools import cache

import pytest
from msgspec.structs import replace

from gpudoctor.doctor.judge import judge
from gpudoctor.model import codec, pasted
from gpudoctor.model.capabilities import TextureFormats
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.transcript import Transcript
from gpudoctor.render.doctor.markdown import markdown
from gpudoctor.reports.compact import compact, shorter_and_shorter
from gpudoctor.reports.reading import read_snapshot
from tests import diagnoses, machines
from tests.support.replaying import SAMPLE, replay

GITHUB = 65_536


def report_of(snapshot):
    return markdown(snapshot, judge(snapshot))


def read_back(text):
    return codec.convert(pasted.parse(text), Snapshot, SAMPLE)


@cache
def h100():
    """All that the captured H100's drivers listed, with what `doctor` and `passport` recorded."""
    listed, examined = machines.load("h100"), diagnoses.load("h100-healthy")
    probes = {probe.name: probe for probe in (*examined.probes, *listed.probes)}
    return replace(
        examined,
        devices=listed.devices,
        environment=listed.environment,
        probes=tuple(probes.values()),
    )


@cache
def desktop():
    """Invented: that card, beside a built-in GPU with lists as long, llvmpipe and PoCL."""
    card = h100().gpus[0]
    routes = [route for route in card.routes if route.backend in ("vulkan", "gl")]
    adapter = "Intel(R) UHD Graphics 770 (IntegratedGPU) via Vulkan"
    routes = [replace(route, adapter=adapter, adapter_index=0) for route in routes]
    built_in = replace(card, id="intel", name="UHD 770", type="integrated", routes=tuple(routes))
    card = replace(card, routes=tuple(replace(route, adapter_index=1) for route in card.routes))
    return replace(h100(), devices=(card, built_in, *read_snapshot(SAMPLE).devices[3:]))


@cache
def stubs():
    return report_of(diagnoses.load("h100-stubs-on-the-path"))


def test_it_opens_with_what_a_maintainer_asks_first():
    machine = replace(desktop(), context=replace(desktop().context, session="xwayland"))
    opening = report_of(machine).partition("| Device")[0]
    assert "vendor 0x10de, device 0x2330, driver 580." in opening
    assert "- Display: `Wayland, with XWayland`" in opening
    assert re.search(r"- wgpu: `wgpu-py \d", opening)
    assert "default adapter: `Intel(R) UHD Graphics 770 (IntegratedGPU) via Vulkan`" in opening
    assert "HighPerformance: `NVIDIA H100 80GB HBM3 (DiscreteGPU) via Vulkan`" in opening


def test_features_and_limits_are_folded_away():
    folded = report_of(h100()).partition("<summary>wgpu's features")[2].partition("</details>")[0]
    assert "\nshader-f16: yes / no\n" in folded
    assert "\nmax-bind-groups: 8\n" in folded


def test_the_h100_fits_a_comment_with_all_its_lists():
    report = report_of(h100())
    assert len(report.replace("\n", "\r\n")) < GITHUB
    assert read_back(report).devices == h100().devices


def test_a_desktop_fits_and_says_what_it_left_out(tmp_path):
    (file := tmp_path / "report.md").write_text(report := report_of(desktop()))
    assert len(report.replace("\n", "\r\n")) < GITHUB
    assert re.search("it leaves out .*the GPUs' Vulkan extensions", report)
    assert judge(read_back(report)).findings == judge(desktop()).findings
    # What was left out is unknown, and never said to be lacking.
    (whole := tmp_path / "whole.json").write_text(codec.to_json(desktop()))
    short, full = (replay("caps", "--json", snapshot=one).json["routes"] for one in (file, whole))
    for some, every in zip(short, full, strict=True):
        assert some["features"] == every["features"]
        for name, value in some["capabilities"].items():
            assert value in (None, every["capabilities"][name]), name


def test_a_desktop_fits_with_the_texture_formats_of_for_wgpu():
    uses = {f"astc-{number}x10-unorm-srgb": "sampled filter copy render" for number in range(115)}
    asked = [
        TextureFormats(device=gpu.id, backend=backend, uses=uses)
        for gpu in desktop().gpus
        for backend in ("vulkan", "gl")
    ]
    assert read_back(report_of(replace(desktop(), texture_formats=tuple(asked)))).gpus


def test_nothing_is_left_out_that_a_finding_rests_on():
    machine = diagnoses.load("gpu-slower-than-before")
    *_, (shortest, _) = shorter_and_shorter(machine, lambda one: judge(one).findings)
    assert shortest.standing == machine.standing


def test_a_report_that_is_too_long_asks_for_the_saved_file(tmp_path):
    cards = [replace(h100().gpus[0], id=f"GPU-{number}") for number in range(8)]
    log = Transcript(tail=("x" * 1000,) * 70)
    report = report_of(replace(h100(), devices=tuple(cards), pasted=log))
    assert len(report) < GITHUB
    assert "attach the file from `gpudoctor doctor --save" in report[:400]
    assert "shader-f16" in report
    (file := tmp_path / "report.md").write_text(report)
    ending = replay("doctor", snapshot=file)
    assert (ending.status, "a report without its snapshot" in ending.stderr) == (2, True)


@pytest.mark.parametrize(
    "name",
    [
        name if place % 60 == 0 else pytest.param(name, marks=pytest.mark.thorough)
        for place, name in enumerate(diagnoses.NAMES)
    ],
)
def test_every_machine_replays_to_the_same_diagnosis(name):
    machine = diagnoses.load(name)
    assert judge(read_back(compact(machine))) == judge(machine)


def test_the_command_replays_its_own_report(tmp_path):
    saved = diagnoses.FILES["h100-stubs-on-the-path"]
    (file := tmp_path / "report.md").write_text(
        replay("doctor", "--format=markdown", snapshot=saved).stdout
    )
    first, again = (replay("doctor", "--json", snapshot=one).json for one in (saved, file))
    assert [f["summary"] for f in again["findings"]] == [f["summary"] for f in first["findings"]]
    assert again["findings"][0]["id"] == "cuda-stub-library"


def each_line(change):
    return lambda text: "\n".join(change(n, line) for n, line in enumerate(text.splitlines()))


def cut_at(width):
    return each_line(lambda _, line: "\n".join(re.findall(f".{{1,{width}}}", line)))


def typeset(text):
    return (
        re.sub(r'"([^"]*)"', "\u201c\\1\u201d", text).replace(" ", "\xa0").replace("--", "\u2014")
    )


def highlighted(text):
    spans = re.sub(r'"\w+"', r"<span class='k'>\g<0></span>", html.escape(text, quote=False))
    return f"<pre>{spans.replace(chr(34), '&quot;')}</pre>"


replied = each_line(lambda _, line: f"> {line}".rstrip())
mailed = each_line(
    lambda _, line: textwrap.fill(line, 72, break_long_words=False, break_on_hyphens=False)
)
MANGLED = {
    "among other words": lambda text: f'It says {{"a": 1}} and\nschema = 3\n\n{text}\n\nThanks!',
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CRLF twice": lambda text: text.replace("\n", "\r\r\n"),
    "copied from the page": lambda text: re.sub(r"```\w*|</?(details|summary)>|`", "", text),
    "quoted": replied,
    "quoted twice": lambda text: replied(replied(text)),
    "quoted under itself": lambda text: f"{text}\n\n{replied(text)}",
    "quoted in part under itself": lambda text: f"{text}\n\n{replied(text[:-3000])}",
    "in a list": each_line(lambda _, line: f"    {line}"),
    "in a CI log": each_line(lambda n, line: f"2026-01-02T03:04:{n % 60:02}.{n:07}Z {line}"),
    "numbered": each_line(lambda n, line: f"{n + 600:6}\t{line}"),
    "from pdsh": each_line(lambda _, line: f"node07: {line}"),
    "on one line": lambda text: text.replace("\n", " "),
    "double spaced": lambda text: text.replace("\n", "\n\n"),
    "with spaces at the ends": each_line(lambda _, line: line.ljust(100)),
    "cut by a terminal": cut_at(80),
    "cut by a narrow terminal": cut_at(50),
    "wrapped by mail": mailed,
    "wrapped and quoted": lambda text: replied(mailed(text)),
    "typeset": typeset,
    "a page's source": highlighted,
    "an API's answer": lambda text: json.dumps({"comments": [{"body": text}, {"body": "Hm."}]}),
}


@pytest.mark.parametrize("how", MANGLED)
def test_a_mangled_paste_reads_back_the_same(how):
    assert pasted.parse(MANGLED[how](stubs())) == pasted.parse(stubs())


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig", "cp1252"])
def test_an_editors_encoding_is_read(tmp_path, encoding):
    (file := tmp_path / "report.txt").write_text(f"Voil\xe0:\n{stubs()}", encoding=encoding)
    assert read_snapshot(file).devices == read_back(stubs()).devices


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (lambda: stubs()[:-3000], "cut short"),
        (lambda: f"{stubs()}\n{report_of(h100())}", "holds 2 documents"),
        (lambda: f"{stubs()}\n{SAMPLE.read_text()}", "holds 2 documents"),
        (lambda: stubs().partition("<details>")[0], "unfold that before you copy"),
    ],
)
def test_a_paste_that_cannot_be_read_says_why(tmp_path, text, words):
    (file := tmp_path / "report.md").write_text(text())
    ending = replay("doctor", snapshot=file)
    assert (ending.status, words in ending.stderr) == (2, True), ending.stderr


def test_a_drivers_words_cannot_close_the_fence_or_pass_for_a_snapshot():
    words = 'a\n```\n</details> &amp; <b> {"schema":1,"kind":"snapshot","devices":[]}'
    machine = diagnoses.load("h100-stub")
    machine = replace(machine, pasted=Transcript(tail=(words,)))
    assert read_back(report_of(machine)).pasted == machine.pasted

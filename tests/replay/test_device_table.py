"""The table of `devices`, its CSV and the frames of `--watch`, on invented servers."""

import csv
import io
import re
import sys
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace
from rich.cells import cell_len
from rich.console import Console, Group

from gpudoctor.model import codec
from gpudoctor.model.device import Claim
from gpudoctor.model.probe import Probe
from gpudoctor.model.vendors import NVIDIA
from gpudoctor.render.devices import query as gpu_query
from gpudoctor.render.devices import watch as gpu_watch
from gpudoctor.render.devices.gpu_words import short_fault
from tests import machines
from tests.machines import invented
from tests.machines import views as v
from tests.support.command import REPOSITORY
from tests.support.replaying import in_process, replay

GIB, MIB = 1 << 30, 1 << 20
NOW = datetime(2026, 5, 4, 12, tzinfo=UTC)
H100 = "NVIDIA H100 80GB HBM3"
LONG = "NVIDIA RTX PRO 6000 Blackwell Server Edition"


def server(count=8, name=H100, order=1):
    model = v.Card(name, NVIDIA, 0x2330, 80, compute_class="sm_90", units=132)
    cards = [model._replace(bus=16 * (number + 1)) for number in range(count)]
    snapshot = v.machine(
        context=invented.UBUNTU,
        nvml=[v.nvml(card, memory_free_bytes=80 * GIB - 512 * MIB) for card in cards[::order]],
        cuda=[v.cuda(card) for card in cards],
        opencl=[v.opencl(card) for card in cards],
        **invented.through_vulkan(*cards, invented.LLVMPIPE),
        pci=[*map(v.pci, cards), invented.ASPEED],
        cpu=invented.XEON,
    )
    return replace(snapshot, date=NOW)


def changed(snapshot, number, health=None, **facts):
    devices = list(snapshot.devices)
    device = devices[number]
    devices[number] = replace(device, health=replace(device.health, **health or {}), **facts)
    return replace(snapshot, devices=tuple(devices))


def held(snapshot, *holders):
    facts = {"holders": [{"pci_address": "0000:10:00.0", **holder} for holder in holders]}
    probe = Probe(name="holders", outcome="ok", facts=facts)
    return replace(snapshot, probes=(*snapshot.probes, probe))


def job(pid, size, **facts):
    known = {"visible": True, "command": "python", "user": "ada"}
    return {"pid": pid, "memory_bytes": size, **known, **facts}


def busy_server(name=H100):
    started = int(NOW.timestamp()) - 3 * 3600
    claim = Claim(pid=4711, user="ada", command="python", started=started)
    working = {"load_percent": 98, "temperature_celsius": 61, "in_use": True}
    snapshot = changed(server(3, name), 0, working, memory_free_bytes=19 * GIB, claims=(claim,))
    snapshot = held(snapshot, job(4711, 60 * GIB, script="train.py", started=started))
    return changed(snapshot, 2, {"ecc_uncorrected": 3})


@pytest.fixture
def devices(tmp_path, monkeypatch):
    """Give the lines of `devices` for a snapshot, on a console of this width and encoding."""

    def run(snapshot, *flags, columns=80, encoding="utf-8"):
        (tmp_path / "saved.json").write_text(codec.to_json(snapshot))
        monkeypatch.setattr(io, "StringIO", type("Console", (STRING_IO,), {"encoding": encoding}))
        done = replay("devices", *flags, snapshot=tmp_path / "saved.json", columns=columns)
        assert done.status == 0, done.stderr
        return done.stdout.splitlines()

    return run


STRING_IO = io.StringIO


def under(lines, number):
    """The lines between a GPU's row and the next."""
    rest = lines[next(n for n, line in enumerate(lines) if line.startswith(f"{number} ")) + 1 :]
    return [line.strip() for line in rest[: next(n for n, x in enumerate(rest) if x[:1] != " ")]]


@pytest.mark.parametrize("name", [H100, LONG])
def test_eight_idle_gpus_and_the_backends_fit_thirty_lines(devices, name):
    desktop = [job(900, 4 * MIB, command="Xorg"), job(901, None, command="nvitop")]
    lines = devices(held(server(8, name), *desktop))
    assert len(lines) <= 30 and max(map(cell_len, lines)) <= 80
    assert [line[0] for line in lines if "0.5/80 GiB" in line] == list("01234567")
    assert name.split()[-1] in "".join(lines)
    assert sum("llvmpipe" in line for line in lines) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
@pytest.mark.parametrize("columns", [40, 66, 80, 200])
def test_it_holds_at_any_width_with_wide_characters(devices, columns, encoding):
    snapshot = changed(busy_server(), 1, name="摩尔线程 MTT S80 显卡")
    lines = devices(snapshot, columns=columns, encoding=encoding)
    assert max(map(cell_len, lines)) <= columns
    assert all(line == line.rstrip() and line.encode(encoding) for line in lines if line)
    words = " ".join(" ".join(lines).split())
    assert all(fact in words for fact in ("61/80 GiB", "98%", "train.py", "errors", "S80"))
    if columns >= 80:
        assert len({cell_len(line.partition("%")[0]) for line in lines if "%" in line}) == 1


def test_a_job_and_its_claim_share_a_line_under_their_gpu(devices):
    lines = devices(busy_server())
    assert under(lines, 0) == ["ada: python train.py (pid 4711, 60 GiB, for 3 h), claimed"]
    assert under(lines, 1) == []
    assert next(line for line in lines if line.startswith("2 ")).endswith("✗ 3 memory errors")


def test_claims_show_before_their_jobs_take_memory(devices):
    claims = (Claim(pid=7, user="ada", command="sh", exclusive=True), Claim(user="bo"))
    assert under(devices(changed(server(2), 1, claims=claims)), 1) == [
        "ada: sh (pid 7), exclusive claim",
        "bo: a job in another container, claimed",
    ]


def test_a_card_in_use_never_looks_free_of_jobs(devices):
    snapshot = changed(server(2), 0, {"in_use": True})
    assert "cannot be seen" in under(devices(snapshot), 0)[0]
    hosts = held(snapshot, {"pid": 88, "memory_bytes": GIB})
    assert under(devices(hosts), 0) == ["a process (the host's pid 88, 1 GiB)"]


def test_many_processes_are_cut_to_the_largest_but_for_verbose(devices):
    snapshot = held(server(2), *(job(pid, pid * GIB) for pid in range(1, 8)))
    *jobs, rest = under(devices(snapshot), 0)
    assert re.findall(r"pid (\d)", "".join(jobs)) == ["7", "6", "5"] and "4 more" in rest
    assert len(under(devices(snapshot, "-v"), 0)) == 7


def test_outside_text_stays_text(devices):
    name = "[red]x[/] \x1b[2J\u202e"
    snapshot = held(changed(server(1), 0, name=name), job(1, GIB, command=name, user=name))
    text = "\n".join(devices(snapshot, columns=200))
    assert text.count(r"[red]x[/] \x1b[2J\u202e") == 3 and "\x1b" not in text


def test_nvidia_smis_number_shows_only_where_it_differs(devices):
    assert "nvidia-smi" not in "".join(devices(server(3)))
    lines = devices(server(3, order=-1))
    assert [line.split("  ")[0] for line in lines if H100 in line] == ["0 (2)", "1", "2 (0)"]


@pytest.mark.parametrize(
    "health",
    [
        {"lost": True},
        {"uncorrected_by_block": {"gfx": 1}},
        {"remap_failed": True},
        {"remap_pending": True},
        {"recovery": "reboot"},
        {"recovery": "drain", "ecc_uncorrected": 0},
    ],
)
def test_a_row_has_a_fault_exactly_when_the_card_has(health):
    state = changed(server(1), 0, health).devices[0].health
    assert bool(short_fault(state)) == bool(state.fault)
    assert len(short_fault(state) or "") <= 16


def test_a_gl_context_without_compute_shaders_is_not_called_ready(devices):
    h100, laptop = machines.load("h100"), machines.load("hybrid-laptop")
    assert "gl listed a GL 3.3 context" in " ".join(" ".join(devices(h100)).split())
    assert not [line for line in devices(h100, "-v") if line.split()[:2] == ["gl", "ready"]]
    assert devices(h100, "--query", "backends") == ["cuda vulkan opencl"]
    assert devices(laptop, "--query", "backends")[1] == "vulkan gl"


def test_the_invented_server_in_the_docs_is_what_it_prints(devices):
    picture = "\n".join(devices(busy_server())[1:7])
    assert picture in (REPOSITORY / "docs" / "devices.md").read_text("utf-8"), picture


def test_an_idle_card_uses_no_memory_once_its_drivers_share_is_known(devices):
    assert " 0/140 GiB" in devices(machines.load("h200"))[3]


def test_a_query_has_a_row_for_each_gpu_of_any_vendor(devices):
    fields = "index, Name ,memory.free,pci.bus_id,utilization.gpu,compute_cap"
    assert devices(machines.load("hybrid-laptop"), "--query", fields) == [
        "0,NVIDIA GeForce RTX 4070 Laptop GPU,7680,00000000:01:00.0,0,8.9",
        "1,Intel(R) Graphics (RPL-P),23040,00000000:00:02.0,,",
    ]


@pytest.mark.parametrize(
    ("form", "lines"),
    [
        ("csv", ["memory.total [MiB]", "81920 MiB"]),
        ("csv,noheader", ["81920 MiB"]),
        ("csv,noheader,nounits", ["81920"]),
    ],
)
def test_nvidia_smis_flags_work(devices, form, lines):
    assert devices(server(1), "--query-gpu=memory.total", f"--format={form}") == lines


@pytest.mark.parametrize("name", ['=HYPERLINK("a","b")', "@x", " +1", "-1", "a;=1", "\t=1\n=2"])
def test_a_name_stays_text_in_a_spreadsheet(devices, name):
    (line,) = devices(changed(server(1), 0, name=name), "--query", "name,index")
    for delimiter in ",;\t":
        cells = next(csv.reader([line], delimiter=delimiter))
        assert not [cell for cell in cells if re.match(r"\s*[-=+@]", cell)]
    assert next(csv.reader([line]))[1:] == ["0"]


def test_every_field_answers_on_every_machine_and_is_documented():
    page = (REPOSITORY / "docs" / "devices.md").read_text("utf-8")
    assert [name for name in gpu_query.FIELDS if f"`{name}`" not in page] == []
    for snapshot in map(machines.load, machines.NAMES):
        text = gpu_query.to_csv(snapshot, list(gpu_query.FIELDS), gpu_query.Layout())
        sizes = [len(row) for row in csv.reader(text.splitlines())]
        assert sizes == [len(gpu_query.FIELDS)] * len(snapshot.gpus)
        assert "None" not in text


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--query memory.fre", "did you mean memory.free?"),
        ("--query=", "names no field"),
        ("--query name --json", "--query does not go with --json"),
        ("--query name --format xml", "unknown format 'xml'"),
        ("--watch --from x", "--watch does not go with --from"),
        ("--interval 2", "--interval goes with --watch"),
        ("--watch --interval nan", "--interval takes from"),
        ("--output x", "--output goes with --json or --query"),
    ],
)
def test_mistakes_are_named_before_any_probe(flags, words):
    done = in_process("devices", *flags.split())
    assert done.status == 2 and words in done.stderr


def test_json_lists_the_real_gpus_and_goes_to_a_file(devices, tmp_path):
    snapshot, file = server(2), tmp_path / "out.json"
    assert devices(snapshot, "--json", "--output", file) == []
    listed = replay("devices", "--json", snapshot=file).json
    assert listed["gpus"] == [device.id for device in snapshot.devices[:2]]
    assert len(listed["devices"]) == 5


def test_a_frame_draws_the_past_with_the_newest_last(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "utf-8"))
    history, out = gpu_watch.History(), Console(file=io.StringIO(), width=80)
    for load, free in ((0, 80), (50, 40), (None, None), (100, 0)):
        size = free and free * GIB
        snapshot = changed(server(), 0, {"load_percent": load}, memory_free_bytes=size)
        frame = Group(*gpu_watch.frame(snapshot, history, 80, 1))
    out.print(frame)
    lines = out.file.getvalue().splitlines()
    assert lines[3].split()[-2:] == ["▁▅?█", "▁▅?█"]


def test_a_report_made_from_the_json_names_no_card_and_no_user(devices, tmp_path):
    snapshot, listed, saved = busy_server(), tmp_path / "listed.json", tmp_path / "report.json"
    devices(snapshot, "--json", "--output", listed)
    replay("doctor", "--save", saved, snapshot=listed)
    private = ['"ada"', *(gpu.uuid for gpu in snapshot.gpus)]
    assert [word for word in private if word in listed.read_text()] == private
    assert [word for word in private if word in saved.read_text()] == []

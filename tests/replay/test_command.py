"""`doctor` on the snapshot of a user's command: its answer, its status and what it saves."""

import pytest
from msgspec.structs import replace

from gpudoctor.doctor.judge import judge
from gpudoctor.doctor.queries.programs.failures import steps_like_command
from gpudoctor.messages.listening import listen
from gpudoctor.model.codec import to_json
from gpudoctor.model.command import GpuUse, Usage
from gpudoctor.model.exercise import Step
from gpudoctor.model.search import Search, Setting
from gpudoctor.model.snapshot import Goal
from tests import diagnoses
from tests.diagnoses.topics.command import TYPO, ran
from tests.support.replaying import in_process, replay

HEALTHY = diagnoses.load("h100-healthy")
OUT_OF_MEMORY = "RuntimeError: CUDA error: out of memory"
SECRET = "correct-horse"


@pytest.fixture
def doctor(tmp_path):
    def run(snapshot, *flags):
        (tmp_path / "in.json").write_text(to_json(snapshot))
        return replay("doctor", *flags, snapshot=tmp_path / "in.json")

    return run


def faults(snapshot):
    return [finding for finding in judge(snapshot).findings if finding.severity != "info"]


def on_the_gpu(snapshot):
    use = GpuUse(device=snapshot.gpus[0].id, peak_memory_bytes=3 << 30)
    usage = Usage(used_gpu=True, gpus=(use,))
    return replace(snapshot, watched=replace(snapshot.watched, usage=usage))


def with_failed_step(snapshot, error):
    step = Step(
        program="torch",
        name="compiled kernel",
        outcome="failed",
        affects="torch.compile",
        transcript=listen(f"Traceback (most recent call last):\n{error}"),
    )
    snapshot = replace(snapshot, steps=(step,))
    return replace(snapshot, steps_like_command=steps_like_command(snapshot))


def test_a_command_that_used_the_gpu_is_told_which_and_how_much(doctor):
    snapshot = on_the_gpu(ran(HEALTHY, status=0))
    shown, document = doctor(snapshot), doctor(snapshot, "--json").json
    assert shown.status == 0
    assert "train.py succeeded; it used NVIDIA H100 80GB HBM3 (up to 3 GiB)" in shown.words
    assert (
        document["command"].items()
        >= {
            "argv": ["python", "train.py"],
            "status": 0,
            "used_gpu": True,
            "devices": [HEALTHY.gpus[0].id],
            "runs": 1,
        }.items()
    )


def test_a_use_that_was_not_seen_is_not_called_a_run_on_the_cpu(doctor):
    snapshot = ran(HEALTHY, status=0, used_gpu=None)
    assert not faults(snapshot)
    assert "whether it used a GPU is not known" in doctor(snapshot).words


def test_a_typo_comes_first_and_is_not_blamed_on_a_broken_driver():
    typo, *others = faults(ran(diagnoses.load("h100-stub"), TYPO))
    assert typo.id == "command-has-own-error"
    assert others
    assert not any(finding.explains for finding in others)


def test_a_broken_driver_is_the_reason_for_a_run_on_the_cpu():
    broken = replace(diagnoses.load("h100-stub"), goal=Goal(program="cuda"))
    cause, *_ = faults(ran(broken, status=0))
    assert "command-ran-on-cpu" in cause.consequences
    assert cause.fix.tried


@pytest.mark.parametrize("flags", [(), ("--only", "gpu-*"), ("--skip", "command-*")])
def test_a_failed_command_exits_1_whatever_checks_are_chosen(doctor, flags):
    assert doctor(ran(HEALTHY, TYPO, status=3), *flags).status == 1


def test_an_interrupted_server_is_diagnosed_and_not_said_to_have_failed():
    stopped = ran(HEALTHY, "KeyboardInterrupt", status=130, signal="SIGINT", interrupted=True)
    assert [finding.id for finding in faults(stopped)] == ["command-ran-on-cpu"]
    assert not faults(on_the_gpu(stopped))


def test_a_step_that_fails_as_the_command_did_gives_one_error():
    error = "ValueError: the flux of kernel 17 is out of phase"
    said = f"Traceback (most recent call last):\nWrappedError: {error.replace('17', '4')}"
    (finding,) = faults(with_failed_step(ran(HEALTHY, said), error))
    assert finding.severity == "error"
    assert set(finding.explains) == {"command", "torch: compiled kernel"}


def test_a_step_that_fails_in_another_way_is_not_blamed():
    first, second = faults(with_failed_step(ran(HEALTHY, TYPO), "ValueError: out of phase"))
    assert (first.id, second.severity) == ("command-has-own-error", "warning")


@pytest.mark.parametrize("ending", [TYPO, OUT_OF_MEMORY, f"{OUT_OF_MEMORY} for {SECRET}", ""])
def test_what_is_shared_holds_no_argument_or_output_and_replays_alike(doctor, tmp_path, ending):
    argv = ("python", "train.py", "--run", SECRET)
    snapshot = ran(HEALTHY, f"logged in as dana{SECRET}\n{ending}", argv=argv)
    saved = tmp_path / "saved.json"
    first = doctor(snapshot, "--json", "--save", saved).json["findings"]
    shared = [doctor(snapshot, "--format", form).stdout for form in ("markdown", "line")]
    assert SECRET not in "".join([saved.read_text(), *shared])
    assert "--run withheld" in shared[0]
    again = replay("doctor", "--json", snapshot=saved).json["findings"]
    assert [finding["id"] for finding in again] == [finding["id"] for finding in first]


@pytest.mark.parametrize(
    "words",
    [
        "hf_hunterTwoAbcdefghijklmnopqrstuvwxyz",
        "sk-proj-hunter2Abcdefghijklmnop",
        "token=hunter22",
        "{'api_key': 'hunter22'}",
        "Authorization: Bearer hunter22",
        "as hunter-of-db",
    ],
)
def test_a_known_line_loses_the_credentials_that_it_quotes(doctor, tmp_path, monkeypatch, words):
    monkeypatch.setenv("DB_PASSWORD", "hunter-of-db")
    harmless = "max_token=131072 _ZN3c104cuda9SetDeviceEi hf_hub_download_with_retries"
    snapshot, saved = ran(HEALTHY, f"{OUT_OF_MEMORY} {words} {harmless}"), tmp_path / "saved.json"
    texts = [doctor(snapshot, "--json", "--save", saved).stdout, saved.read_text()]
    assert all("hunter" not in text and harmless in text for text in texts)


def test_a_software_driver_is_the_reason_for_a_run_on_the_cpu():
    snapshot = ran(HEALTHY, status=0)
    run = replace(snapshot.watched, usage=Usage(used_gpu=False, software=("llvmpipe",)))
    (finding,) = faults(replace(snapshot, watched=run))
    assert "through llvmpipe" in finding.evidence[0]


def test_a_setting_that_breaks_a_step_is_said_to_break_the_command_that_failed_alike():
    error = "ValueError: Adapter with name 'RTX' not found."
    snapshot = with_failed_step(ran(HEALTHY, f"Traceback (most recent call last):\n{error}"), error)
    cure = (Setting(kind="variable", name="WGPUPY_WGPU_ADAPTER_NAME"),)
    search = Search(failure="torch: compiled kernel", runs=4, outcome="cured", cure=cure)
    (finding,) = faults(replace(snapshot, searches=(search,)))
    assert finding.summary == "WGPUPY_WGPU_ADAPTER_NAME breaks train.py"
    assert finding.fix.tried == "torch's compiled kernel then works"
    assert sum("not on this machine" in line for line in finding.evidence) == 1


def test_include_output_adds_the_rest(doctor):
    snapshot = ran(HEALTHY, f"epoch 1\n{TYPO}", argv=("python", "train.py", "--run", "first"))
    report = doctor(snapshot, "--format", "markdown", "--include-output").stdout
    assert all(text in report for text in ("--run first", "epoch 1", "pritn"))


def test_the_users_own_json_keeps_arguments_but_no_key(doctor):
    argv = ("app", "--data", "cats", "--api-key", SECRET, "--password=hunter22")
    shown = doctor(ran(HEALTHY, TYPO, argv=argv), "--json")
    assert shown.json["command"]["argv"][:4] == list(argv[:4])
    assert SECRET not in shown.stdout
    assert "hunter22" not in shown.stdout


def test_a_log_from_another_system_says_nothing_of_this_machine(doctor, tmp_path):
    log = tmp_path / "log"
    log.write_text(TYPO.replace("/srv/train.py", r"C:\Users\me\train.py"))
    document = doctor(diagnoses.load("h100-stub"), "--log", log, "--json").json
    assert [finding["id"] for finding in document["findings"]] == ["log-has-own-error"]
    assert not document["routes"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("train.py", "a command goes after --"),
        ("--", "no command follows --"),
        ("--rerun", "--rerun needs a command"),
        ("--keep A -- app", "--keep goes with --rerun"),
        ("--rerun --keep A=1 -- app", "without its value"),
        ("--rerun-all --passive -- app", "does not apply"),
        ("--pid 1 -- app", "only one of"),
        ("--from x.json --pid 1", "--pid does not apply"),
        ("--from - --log -", "cannot both"),
        ("--log x.log --save x.log", "name the same file"),
    ],
)
def test_flags_that_do_not_go_together_are_refused_before_anything_runs(flags, message):
    ending = in_process("doctor", *flags.split())
    assert ending.status == 2
    assert message in ending.stderr

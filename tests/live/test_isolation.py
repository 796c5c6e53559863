"""The child runner, on every platform, and under interpreters that have none of our packages."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from gpudoctor.discovery.probing import start_probe
from gpudoctor.isolation.call import Call
from gpudoctor.isolation.runner import Child
from gpudoctor.probes.registry import DISCOVERY_PROBES, DOCTOR_PROBES
from tests.support.command import REPOSITORY
from tests.support.tiers import thorough

TARGETS = """
import ctypes, importlib, os, sys, time
from gpudoctor.isolation.channel import Absent, Failed, note, wait_for_turn

def echo(**arguments): return arguments
def speak(words): print(words); note(step=words); return os.getpid()
def absent(): raise Absent("no such library")
def refused(): raise Failed("it said no", 34)
def loaded(module): return module in sys.modules
def bug(): return 1 / 0
def crash(): note(step="reading null"); ctypes.string_at(1)
def sleep(): note(step="sleeping"); wait_for_turn(); time.sleep(600)
def turns():
    for turn in range(2):
        wait_for_turn()
        time.sleep(0.2)
        note(progress=turn)
def refusals(modules):
    refused = {}
    for module in modules:
        try:
            importlib.import_module(module)
        except Exception as error:
            refused[module] = f"{type(error).__name__}: {error}"
    return refused
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's software drivers")

NO_ARGUMENTS = {}


def named(function, arguments=NO_ARGUMENTS):
    return Call(f"targets:{function}", arguments, function)


@pytest.fixture
def start(tmp_path):
    (tmp_path / "targets.py").write_text(TARGETS)
    env = {**os.environ, "PYTHONPATH": str(tmp_path)}

    def start(function, arguments=NO_ARGUMENTS, **options):
        return Child(named(function, arguments), env, python=sys.executable, **options)

    return start


def test_a_value_larger_than_a_pipe_travels_both_ways(start):
    arguments = {"text": "né\n" * 100_000, "numbers": [1, 2.5, None]}
    with start("echo", arguments) as child:
        assert child.result(120)[:2] == ("ok", arguments)


@pytest.mark.parametrize(
    ("function", "outcome", "message", "code"),
    [
        ("absent", "absent", "no such library", None),
        ("refused", "failed", "it said no", 34),
        ("bug", "failed", "ZeroDivisionError: division by zero", None),
        ("crash", "crashed", "crashed in reading null (", None),
    ],
)
def test_each_ending_has_its_outcome(start, function, outcome, message, code):
    with start(function) as child:
        result = child.result(120)
    assert (result.outcome, result.notes.get("code")) == (outcome, code)
    assert result.message.startswith(message)


def test_a_timeout_stays_a_timeout_when_asked_again(start):
    with start("sleep") as child:
        child.wait_until_resting(120)
        child.proceed()
        first = child.result(0.1)
    assert (first.outcome, first.message) == ("timed-out", "timed out in sleeping after 0.1 s")
    assert child.result(0.1) == first


def test_a_child_takes_one_turn_at_a_time(start):
    notes = []
    with start("turns", on_note=notes.append) as child:
        child.wait_until_resting(120)
        assert notes == [{"waiting": True}]
        child.proceed()
        child.wait_until_resting(120)
        assert notes[1:] == [{"progress": 0}, {"waiting": True}]
        child.proceed()
        assert child.result(120).notes["progress"] == 1


def test_a_turn_can_be_given_before_the_child_asks(start):
    with start("echo") as child:
        child.proceed()
        assert child.result(120).outcome == "ok"


def test_a_child_that_stays_takes_another_call_in_the_same_process(start):
    with start("speak", {"words": "first"}, stay=True) as child:
        first = child.result(120)
        assert child.idle and first.output == "first"
        child.begin(named("speak", {"words": "second"}))
        second = child.result(120)
        assert not child.idle
    assert second.value == first.value
    assert (second.notes["step"], second.output.split()) == ("second", ["first", "second"])


@pytest.mark.parametrize(("module", "loaded"), [("colorsys", True), ("no_such_module", False)])
def test_a_child_that_stays_imports_ahead_after_it_has_answered(start, module, loaded):
    asking = named("loaded", {"module": module})
    with start("echo", stay=True) as child:
        child.result(120)
        child.begin(asking._replace(then_import=module), stay=True)
        assert child.result(120).value is False
        child.begin(asking)
        assert child.result(120).value is loaded


@pytest.mark.parametrize("function", ["refused", "crash"])
def test_a_child_whose_call_went_wrong_does_not_stay(start, function):
    with start(function, stay=True) as child:
        assert child.result(120).outcome != "ok"
        assert not child.idle


def test_a_missing_interpreter_raises(tmp_path):
    with pytest.raises(FileNotFoundError):
        Child(named("echo"), os.environ, python=str(tmp_path / "python"))


def python_39():
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for path in [*pyenv.glob("versions/3.9*/bin/python"), shutil.which("python3.9")]:
        if path and subprocess.run([path, "-V"], capture_output=True).returncode == 0:
            return path
    pytest.skip("no Python 3.9 on PATH or in pyenv")


@pytest.fixture(params=["this version", "3.9"])
def bare_python(request, tmp_path):
    folder = tmp_path / "bare"
    if request.param == "3.9":
        subprocess.run([python_39(), "-m", "venv", "--without-pip", folder], check=True)
    else:
        venv.create(folder, symlinks=True)
    return str(folder / "bin" / "python")


@linux
def test_what_may_run_under_the_users_python_can_be_imported_there(bare_python, tmp_path):
    folders = ("probes", "probes/gpu", "probes/python/**")
    paths = [path for name in folders for path in REPOSITORY.glob(f"gpudoctor/{name}/[!_]*.py")]
    modules = [".".join(path.relative_to(REPOSITORY).with_suffix("").parts) for path in paths]
    specs = [*DISCOVERY_PROBES, *(spec for spec in DOCTOR_PROBES if spec.users_python)]
    modules += [f"gpudoctor.probes.{spec.module}" for spec in specs]
    (tmp_path / "targets.py").write_text(TARGETS)
    env = {"PYTHONPATH": str(tmp_path)}
    with Child(named("refusals", {"modules": modules}), env, python=bare_python) as child:
        refusals = child.result(120).value
    ours_only = ("gpudoctor.probes.system.cpu", "gpudoctor.probes.gpu.holders")
    assert refusals.pop("gpudoctor.probes.registry")  # the parent's list, which no child imports
    assert refusals == dict.fromkeys(ours_only, "ModuleNotFoundError: No module named 'psutil'")


@linux
@pytest.mark.parametrize("bare_python", ["this version", thorough("3.9")], indirect=True)
def test_the_ctypes_probes_need_none_of_our_packages(cli, bare_python):

    from gpudoctor.probes.host import Host

    def ask(source, python):
        with start_probe(source, Host("", cli.environment({"PYTHONPATH": None})), python) as child:
            result = child.result(120)
        names = [one.get("name") for one in (result.value or {}).get("sightings", ())]
        return result.outcome, result.message, names

    for source in DISCOVERY_PROBES:
        if source.module.removeprefix("gpu.") in (
            "cuda",
            "hip",
            "level_zero",
            "opencl",
            "vulkan",
            "pci",
            "dxgi",
        ):
            assert ask(source, bare_python) == ask(source, None), source.name
        if source.name == "vulkan":
            assert "llvmpipe" in ask(source, bare_python)[2][0]
        if source.name == "wgpu-vulkan":  # which shows that the interpreter really is bare
            assert "No module named 'wgpu'" in ask(source, bare_python)[1]

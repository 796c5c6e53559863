"""Nothing that is stored is lost, wherever the passport is kept and whoever wrote it."""

import os
import shutil
import socket
import threading
import tomllib
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpudoctor.model import codec
from gpudoctor.model.errors import BadInput
from gpudoctor.model.passport import PassportOptions
from gpudoctor.passport import update
from gpudoctor.records import store, turns
from tests.support.passports import desk, h100
from tests.support.replaying import replay
from tests.unit.test_passport_format import SAMPLE, assert_holds

__all__ = ["desk"]

# Written by release 0.1.0 on lavapipe, llvmpipe, PoCL and the CPU; never edit it.
RELEASED = SAMPLE.with_name("passport-0.1.0.toml")
OF_ANOTHER = 'schema = 1\nmachine = "another"\n'
CUDA, VULKAN = ({"backends": (name,)} for name in ("cuda", "vulkan"))


def stored(path):
    return tomllib.loads(path.read_text())


def backends(path):
    return [run["backend"] for run in stored(path)["measurements"]]


@pytest.mark.parametrize("sample", [SAMPLE, RELEASED])
def test_an_old_passport_opens_whole_and_survives_a_rewrite(desk, sample):
    old = stored(sample)
    path = store.path_for(old["machine"])
    path.parent.mkdir()
    shutil.copy(sample, path)
    passport, problem = store.load(old["machine"])
    assert problem is None
    assert_holds(tomllib.loads(codec.to_toml(passport)), old)
    gpu, *rest = h100().devices
    desk.snapshot = replace(h100(old["machine"]), devices=(replace(gpu, id="GPU-new"), *rest))
    desk.measure(**CUDA)
    assert_holds(stored(path)["measurements"][:-1], old["measurements"])


def test_a_later_releases_keys_and_backends_survive_a_rewrite(desk):
    desk.measure(**CUDA)
    later = stored(desk.path) | {"links": [{"from": 0, "to": 1}]}
    (cuda,) = later["measurements"]
    cuda["joules"], cuda["metrics"]["gemv_gbps"]["worst"] = 5, 7.5
    later["listings"][0]["probe"]["asked_by"] = "someone"
    later["measurements"].append(cuda | {"backend": "webnn"})
    desk.path.write_text(codec.to_toml(later))
    assert desk.measure(**VULKAN).warnings == ()
    now = stored(desk.path)
    assert now["links"] == later["links"] and now["listings"] == later["listings"]
    assert [now["measurements"][place] for place in (0, 2)] == later["measurements"]
    desk.measure(refresh=True, **CUDA)  # those keys were of the run that this one replaces
    assert ["joules" in run for run in stored(desk.path)["measurements"]] == [False, False, True]


def test_a_measurement_says_which_card_it_is_of(desk):
    cards = {measured.backend: measured.card for measured in desk.measure().measurements}
    assert (cards["cuda"], cards["cpu"]) == ("GPU 0 (0000:00:06.0)", None)


def test_each_file_that_is_set_aside_is_kept(desk):
    desk.path.parent.mkdir()
    texts = {f"schema = 2\nwritten = {turn}\n" for turn in range(3)}
    for text in texts:
        desk.path.write_text(text)
        desk.measure(**CUDA)
    assert {file.read_text() for file in desk.path.parent.glob("*.unused*")} == texts


def test_a_run_with_no_use_of_the_lock_file_keeps_anothers_figures(desk, monkeypatch):
    desk.path.parent.mkdir()
    desk.path.with_suffix(".lock").symlink_to("nowhere/at/all")

    def meanwhile(run, targets, progress):
        monkeypatch.setattr(update, "measure_routes", desk._measure)
        desk.measure(**VULKAN)
        return desk._measure(run, targets, progress)

    monkeypatch.setattr(update, "measure_routes", meanwhile)
    desk.measure(**CUDA)
    assert backends(desk.path) == ["vulkan", "cuda"]


def test_runs_take_turns_at_a_lock_file_that_they_cannot_write(desk):
    desk.path.with_suffix(".lock").mkdir(parents=True)  # not even root can write to that
    waiting, waits = threading.Event(), []

    def second():
        with turns.locked("m", waiting.set) as waited:
            waits.append(waited)
            waiting.set()

    with turns.locked("m", lambda: None):
        (thread := threading.Thread(target=second)).start()
        assert waiting.wait(30) and not waits
    thread.join()
    assert waits == [True]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's home")
def test_under_sudo_all_that_is_made_in_a_home_is_its_users(desk, monkeypatch, tmp_path):
    os.chown(tmp_path, 4321, 8765)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    for _ in range(2):
        desk.measure(refresh=True)
        assert {(p.stat().st_uid, p.stat().st_gid) for p in tmp_path.rglob("*")} == {(4321, 8765)}


@pytest.mark.parametrize("name", ["kept.toml", "kept.json", "new/folder/"])
def test_the_variable_moves_the_passport(desk, monkeypatch, tmp_path, name):
    monkeypatch.setenv("GPUDOCTOR_PASSPORT", f"{tmp_path}/{name}")
    assert "does not exist" in desk.select().warnings[0]
    path = Path(desk.measure({"vulkan": 9000}).path)
    assert path.is_file() and path.is_relative_to(tmp_path / name) and not desk.path.exists()
    assert desk.select().selected.backend == "vulkan"


def test_a_copy_serves_as_the_passport_and_the_flag_beats_the_variable(desk, monkeypatch, tmp_path):
    (copy := tmp_path / "copy.json").write_text(codec.to_json(desk.measure({"vulkan": 9000})))
    monkeypatch.setenv("GPUDOCTOR_PASSPORT", str(tmp_path / "other"))
    with store.kept_at(copy):
        assert desk.select().selected.backend == "vulkan"
    assert desk.select().selected.backend == "cuda"


@pytest.mark.parametrize("text", ["[package]\nname = 'mine'\n", "schema = 2\n", OF_ANOTHER])
def test_a_named_file_that_is_not_this_machines_passport_is_left_alone(desk, tmp_path, text):
    (file := tmp_path / "Cargo.toml").write_text(text)
    with store.kept_at(file):
        with pytest.raises(BadInput, match="left as it is"):
            desk.measure()
        with pytest.raises(BadInput, match="left as it is"):
            update.clear_passport(PassportOptions(), desk.snapshot)
        assert "not used" in desk.select().warnings[0]
    assert desk.measured == [] and list(tmp_path.iterdir()) == [file] and file.read_text() == text


def test_another_hosts_passport_in_a_shared_home_is_not_called_stale(desk, monkeypatch):
    desk.measure()
    monkeypatch.setattr(socket, "gethostname", lambda: "another node")
    desk.snapshot = h100("theirs")
    assert desk.select().warnings == ()


@pytest.mark.parametrize("command", ["devices", "doctor"])
def test_a_replay_refuses_a_passport(command):
    answer = replay(command, "--passport", "kept.toml")
    assert answer.status == 2 and "does not go with --passport" in answer.stderr

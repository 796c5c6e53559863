"""Which Python is the user's. The interpreters are empty files, since none may be started."""

import os
import sys

import pytest

from gpudoctor.doctor.collect.interpreter import choose
from gpudoctor.probes.host import Host

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX modes and #! lines")


def write(path, text="", mode=0o755):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return str(path)


def environment(folder, **packages):
    write(folder / "pyvenv.cfg", mode=0o644)
    for name, requires in packages.items():
        metadata = folder / f"lib/python3.12/site-packages/{name}-1.0.dist-info/METADATA"
        write(metadata, "".join(f"Requires-Dist: {line}\n" for line in requires))
    return write(folder / "bin/python")


@pytest.fixture
def project(tmp_path, monkeypatch):
    write(tmp_path / "system/python3")
    write(tmp_path / "project/pyproject.toml")
    (tmp_path / "project/src").mkdir()
    monkeypatch.chdir(tmp_path / "project/src")
    return tmp_path / "project"


@pytest.fixture
def chosen(project):
    def chosen(*argv, seen=None, may_use_project=True, first=None, **env):
        path = os.pathsep.join(map(str, filter(None, [first, project.parent / "system"])))
        env = {"PATH": path, "HOME": project.parent / "home", **env}
        host = Host("", {name: str(value) for name, value in env.items()})
        return choose(host, None, seen=seen, argv=argv, may_use_project=may_use_project)

    return chosen


def test_the_order(chosen, project, tmp_path):
    assert choose(Host("", {}), None, seen=None, may_use_project=True) is None
    assert chosen().source == "the first on PATH"
    own, active, named = map(environment, (project / ".venv", tmp_path / "a", tmp_path / "b"))
    assert (chosen().path, chosen().source) == (own, "the project's")
    for how in ({"VIRTUAL_ENV": "a"}, {"CONDA_PREFIX": "a"}, {"first": "a/bin"}):
        how = {name: tmp_path / folder for name, folder in how.items()}
        assert (chosen(**how).path, chosen(**how).source) == (active, "the active environment")
        assert chosen(named, "train.py", **how).path == named
        assert chosen(named, seen="/seen/python", **how).path == "/seen/python"
    assert chosen(VIRTUAL_ENV="/deleted").path == own


def test_the_project_needs_leave(chosen, project):
    environment(project / ".venv")
    answer = chosen(may_use_project=False)
    assert answer.source == "the first on PATH"
    assert "takes --for" in answer.passed_over[0]
    assert chosen(may_use_project=False, first="../.venv/bin").source == "the first on PATH"


@pytest.mark.parametrize(
    "part",
    [".", ".venv", ".venv/bin", ".venv/bin/python", ".venv/lib/python3.12/site-packages"],
)
def test_what_others_may_write_is_not_started(chosen, project, part):
    environment(project / ".venv", torch=[])
    (project / part).chmod(0o757)
    assert chosen().source == chosen("uv", "run", "x.py").source == "the first on PATH"
    assert "others may write" in chosen().passed_over[0]


def test_another_users_is_not_started(chosen, project, monkeypatch):
    environment(project / ".venv")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert "belongs to another user" in chosen().passed_over[0]


def test_nothing_above_the_root_counts_but_a_workspace(chosen, project, tmp_path):
    above = environment(tmp_path / ".venv")
    assert chosen().source == "the first on PATH"
    write(tmp_path / "pyproject.toml", "[tool.uv.workspace]")
    assert chosen().path == above
    (project / ".git").mkdir()
    assert chosen().source == "the first on PATH"


def test_pixi_and_conda_projects(chosen, project, tmp_path):
    conda = environment(tmp_path / "home/.conda/envs/lab")
    write(project / "environment.yml", "name: lab  # ours\ndependencies:\n")
    assert chosen().path == conda
    pixi = environment(project / ".pixi/envs/default")
    assert chosen().path == pixi


def test_an_environment_of_gpudoctor_alone_is_not_the_users(chosen, tmp_path):
    tool = tmp_path / "tool"
    requires = ["Nvidia_ML.py>=12", "torch; extra == 'test'"]
    python = environment(tool, gpudoctor=requires, nvidia_ml_py=["cffi"], cffi=[], pip=[])
    answer = chosen(VIRTUAL_ENV=tool, first=tool / "bin")
    assert answer.source == "the first on PATH" and answer.path != python
    assert answer.passed_over == (f"{tool} was not examined: it holds only gpudoctor.",)
    environment(tool, torch=[])
    assert chosen(VIRTUAL_ENV=tool).path == python


@pytest.mark.parametrize(
    ("line", "folder"),
    [
        ("python train.py", "lab"),
        ("torchrun --nproc-per-node 2 train.py", "other"),
        ("long", "other"),
        ("./script", "lab"),
        ("env A=1 timeout 5 torchrun", "other"),
        ("uv run train.py --isolated", "project/.venv"),
        ("uv run --no-sync python -m train --project x", "project/.venv"),
        ("uv run --with rich train.py", None),
        ("uv sync", None),
        ("pixi run -e gpu train", "project/.pixi/envs/gpu"),
        ("conda run --no-capture-output -n named python train.py -n 3", "conda/envs/named"),
        ("micromamba run --prefix=../../other python", "other"),
        ("./loop", None),
        ("./shell", None),
        ("absent", None),
    ],
)
def test_a_command_line_names_its_python(chosen, project, tmp_path, line, folder):
    for name in ("lab", "other", "project/.venv", "project/.pixi/envs/gpu", "conda/envs/named"):
        environment(tmp_path / name)
    other, tools = tmp_path / "other/bin/python", tmp_path / "lab/bin"
    write(tools / "torchrun", f"#!{other}\n")
    write(tools / "long", f'#!/bin/sh\n\'\'\'exec\' "{other}" "$0" "$@"\n')
    write(tools / "timeout")
    write(project / "src/script", "#!/usr/bin/env -S python -u\n")
    write(project / "src/loop", "#!./loop\n")
    write(project / "src/shell", "#!/bin/sh\npython train.py\n")
    answer = chosen(*line.split(), first=tools, CONDA_EXE=tmp_path / "conda/bin/conda")
    found = answer.path if answer.source == "the command's" else None
    assert found == (folder and str(tmp_path / folder / "bin/python"))

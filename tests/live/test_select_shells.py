"""A pin read by real shells. Whatever a name holds, it stays text."""

import json
import shlex
import shutil
import subprocess
import sys

import pytest

from gpudoctor import Error
from gpudoctor.programs.table import VARIABLES
from gpudoctor.render.select import shells
from tests.support.command import COMMAND, require, software_only
from tests.support.doubles.vulkan import only, vulkan_driver
from tests.support.lean import InlineCli, loaders
from tests.support.selecting import HOSTILE

DUMP = f"{sys.executable} -c 'import json, os; print(json.dumps(dict(os.environ)))'"
SELECT = shlex.join([*COMMAND, "select"])
# As the manual gives them.
RECIPES = {
    "bash": 'pin=$({} --env) && eval "$pin"',
    "zsh": 'pin=$({} --env) && eval "$pin"',
    "fish": "set pin ({} --shell fish); and eval $pin",
}
VALUES = [
    HOSTILE,
    "'; touch marker; '",
    "\\'; touch marker #\\",
    "`touch marker` ${HOME} !! * ~ {a,b} (touch marker)",
    "\u2019; touch marker; \u2018 \u201d",
    "  显卡 \U0001f680  ",
    "-n",
]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """A machine whose GPU has that name, with a passport."""
    folder = tmp_path_factory.mktemp("hostile")
    cli = InlineCli(
        software_only(folder) | only(vulkan_driver(folder, HOSTILE)) | loaders("vulkan")
    )
    cli.table = cli("passport", "--quick", "--backend", "vulkan").stdout
    return cli


def run(shell, script, env, folder):
    done = subprocess.run(
        [require(shell), "-c", script], env=env, cwd=folder, capture_output=True, text=True
    )
    assert not (folder / "marker").exists()
    return done


@pytest.mark.parametrize("shell", RECIPES)
def test_a_hostile_name_stays_text_in_a_shell(hostile, tmp_path, shell):
    script = f"{DUMP}; {RECIPES[shell].format(SELECT)} && {DUMP}"
    done = run(shell, script, hostile.environment(), tmp_path)
    before, after = map(json.loads, done.stdout.splitlines())
    assert after["WGPU_ADAPTER_NAME"] == HOSTILE
    assert {name for name in after if after[name] != before.get(name)} - {"SHLVL"} <= VARIABLES


@pytest.mark.parametrize("shell", RECIPES)
def test_the_recipe_fails_when_nothing_matches(hostile, tmp_path, shell):
    script = RECIPES[shell].format(f"{SELECT} --min-memory 1T")
    done = run(shell, script, hostile.environment(), tmp_path)
    assert (done.returncode, done.stdout) == (1, "")


def test_a_hostile_name_stays_text_in_the_tables(hostile):
    assert HOSTILE in hostile.table
    for command in ("devices", "caps"):
        assert HOSTILE in hostile(command).stdout
    assert hostile("select", "--explain").stdout.count(HOSTILE) == 4


def test_a_tampered_passport_sets_no_other_variable(hostile, tmp_path):
    shutil.copytree(hostile.env["XDG_CACHE_HOME"], tmp_path / "cache")
    (file,) = (tmp_path / "cache").glob("gpudoctor/*.toml")
    file.write_text(file.read_text().replace("[red]", r"\u001b[2J\nLD_PRELOAD=evil.so\nend"))
    done = hostile("select", "--shell", "dotenv", env={"XDG_CACHE_HOME": tmp_path / "cache"})
    assert {line.partition("=")[0] for line in done.stdout.splitlines()} <= VARIABLES
    assert "WGPU_ADAPTER_NAME=end\n" in done.stdout and "\x1b" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("shell", "syntax", "reads"),
    [
        ("dash", "sh", 'eval "$(cat pin)"'),
        ("bash", "sh", 'eval "$(cat pin)"'),
        ("zsh", "sh", 'eval "$(cat pin)"'),
        ("fish", "fish", "eval (cat pin)"),
        ("fish", "fish", "cat pin | source"),
        pytest.param(
            "pwsh",
            "powershell",
            "cat pin | Out-String | Invoke-Expression",
            marks=pytest.mark.skipif(not shutil.which("pwsh"), reason="it is not in Debian"),
        ),
    ],
)
def test_values_survive_quoting(cli, tmp_path, shell, syntax, reads):
    pin = {"GONE": None, "NEVER_SET": None} | {f"V{i}": value for i, value in enumerate(VALUES)}
    (tmp_path / "pin").write_text(shells.script(pin, syntax), "utf-8")
    done = run(shell, f"{reads}; {DUMP}", cli.environment({"GONE": "1"}), tmp_path)
    after = json.loads(done.stdout)
    assert ({name: after.get(name) for name in pin}, done.stderr) == (pin, "")


def test_dotenv_writes_what_source_reads_back_or_refuses(cli, tmp_path):
    pin = {"A": HOSTILE, "B": "it's (new)", "C": "GPU-1,GPU-2"}
    (tmp_path / ".env").write_text(shells.script(pin, "dotenv"))
    done = run("bash", f"set -a; . ./.env; {DUMP}", cli.environment(), tmp_path)
    assert pin.items() <= json.loads(done.stdout).items()
    with pytest.raises(Error, match="dotenv has no safe way"):
        shells.script({"A": "'$(id)"}, "dotenv")


def test_a_shell_may_be_named_by_its_path():
    names = ("/bin/zsh", "/usr/bin/fish", "PowerShell", "pwsh")
    assert list(map(shells.parse_shell, names)) == ["sh", "fish", "powershell", "powershell"]

"""Live runs that cost little: few loaders, small buffers, and the command in this process."""

import io
import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

from msgspec.structs import replace

from gpudoctor.cli.dispatch import run
from gpudoctor.discovery.probing import Probing
from gpudoctor.isolation.runner import Child
from gpudoctor.passport import measure, neighbours
from gpudoctor.probes.host import Host
from gpudoctor.probes.registry import DISCOVERY_PROBES
from tests.support.command import DRIVER_CACHES_VARIABLE, Cli, driver_caches
from tests.support.doubles import values
from tests.support.doubles.sysroot import sysroot

MIB = 1 << 20
BUFFER_BYTES = 16 * MIB  # the least that holds the matrix which the kernels multiply
LOADERS = {
    "vulkan": "libvulkan.so.1",
    "gl": "libEGL.so",
    "opencl": "libOpenCL.so",
    "hip": "libamdhip64.so",
    "level-zero": "libze_loader.so",
}
SOFTWARE_PROBES = ("vulkan", "wgpu-vulkan", "wgpu-gl", "opencl")

_listings = {}
_cpu_results = []


def loaders(*backends):
    """The environment in which only these backends' loaders, and NVIDIA's libraries, are found."""
    audit = Path(os.environ[DRIVER_CACHES_VARIABLE], f"hide-{os.getpid()}.so")
    if not audit.exists():
        values.install("hide_libraries.c", audit)
    hidden = [library for backend, library in LOADERS.items() if backend not in backends]
    return {"LD_AUDIT": str(audit), "HIDDEN_LIBRARIES": ":".join(hidden)}


def small_machine(folder):
    """The environment of a cgroup with one core, in which a passport takes its smallest buffers."""
    limits = {"memory.max": 600 * MIB, "cpu.max": "100000 100000"}
    files = {f"/sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    return sysroot(folder / "small", files, {"/proc/self/cgroup": "0::/"})


class InlineCli(Cli):
    """Like `Cli`, but in this process. The children are real, and the buffers are small.

    A software driver lists its devices once for each environment. The result's `calls` names
    the work that was given to children. It cannot run `select -- COMMAND`, which replaces the
    process.
    """

    def __call__(self, *arguments, env=None, status=0):
        arguments, env = list(map(str, arguments)), self.environment(env)
        encoding = env.get("PYTHONIOENCODING", "utf-8")
        streams = [io.TextIOWrapper(io.BytesIO(), encoding, write_through=True) for _ in range(2)]
        path = [*filter(None, env.get("PYTHONPATH", "").split(os.pathsep)), *sys.path]
        with (
            mock.patch.dict(os.environ, env, clear=True),
            mock.patch.object(sys, "path", path),
            mock.patch.object(Child, "begin", autospec=True, side_effect=Child.begin) as begin,
            redirect_stdout(streams[0]),
            redirect_stderr(streams[1]),
            economical(),
            Probing(Host.local()) as probing,
        ):
            ending = run(arguments, probing, as_json="--json" in arguments)
        output = [stream.buffer.getvalue().decode() for stream in streams]
        done = subprocess.CompletedProcess(arguments, ending, *output)
        done.calls = [given.args[1].label for given in begin.call_args_list]
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done


@contextmanager
def economical():
    """Measure on small buffers, never pause for a load to fade, and remember slow listings."""
    sizes = ("BUFFER_BYTES", "SHARED_BUFFER_BYTES", "SMALLEST_BUFFER_BYTES")
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(measure, **dict.fromkeys(sizes, BUFFER_BYTES)))
        stack.enter_context(mock.patch.multiple(neighbours, FADE_SECONDS=0, WATCH_SECONDS=0))
        stack.enter_context(mock.patch.object(measure, "_measurement", _on_quiet_cores))
        stack.enter_context(mock.patch.multiple(Probing, start=_start, collect=_collect))
        yield


def _on_quiet_cores(*arguments, measurement=measure._measurement):
    """Other tests share the cores, and would have each figure measured again."""
    made = measurement(*arguments)
    return replace(made, disturbed=None) if "of the CPU" in (made.disturbed or "") else made


def cpu_measured_once():
    """Within this block, a passport made in this process gets the figures of the first such run."""

    def start(run, target, *rest, start=measure._start):
        if target[1].backend != "cpu":
            return start(run, target, *rest)
        if not _cpu_results:
            child = start(run, target, *rest)
            child.proceed()
            _cpu_results.append(child.result(120))
        return mock.Mock(Child, result=lambda _: _cpu_results[0])

    return mock.patch.object(measure, "_start", start)


def _key(probing, spec):
    """A probe, and what could change its answer: its loader's absence, or else the variables."""
    env, backend = probing.host.env, spec.name.removeprefix("wgpu-")
    if "LD_AUDIT" in env and LOADERS.get(backend) in env.get("HIDDEN_LIBRARIES", "").split(":"):
        return spec.name, "hidden"
    ignored = [r"PYTEST_\w+", "XDG_CACHE_HOME", "COLUMNS", *driver_caches()]
    if backend != "vulkan":
        ignored += [r"VK_\w+", "NODEVICE_SELECT"]
    pattern = re.compile("|".join(ignored))
    variables = {name: value for name, value in env.items() if not pattern.fullmatch(name)}
    if variables.get("HIDDEN_LIBRARIES"):
        variables["HIDDEN_LIBRARIES"] = "others"
    return spec.name, frozenset(variables.items())


def _start(probing, specs=DISCOVERY_PROBES, python=None, start=Probing.start):
    start(probing, [spec for spec in specs if _key(probing, spec) not in _listings], python)


def _collect(probing, timeout, specs=DISCOVERY_PROBES, python=None, collect=Probing.collect):
    specs = {spec.name: spec for spec in specs}
    fresh = {probe.name: probe for probe in collect(probing, timeout, specs.values(), python)}
    for name, probe in fresh.items():
        listed = probe.outcome == "ok" and name in SOFTWARE_PROBES
        if listed or (probe.outcome == "absent" and not specs[name].reads_files):
            _listings[_key(probing, specs[name])] = probe
    answers = (fresh.get(name) or _listings.get(_key(probing, specs[name])) for name in specs)
    return [probe for probe in answers if probe]

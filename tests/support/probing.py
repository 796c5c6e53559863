"""Running only the probes that a test is about, which is much quicker than the whole command."""

import json
import os
import re
import sys
from importlib import import_module
from pathlib import Path
from unittest import mock

import msgspec

from gpudoctor.discovery.discover import snapshot_of
from gpudoctor.discovery.probing import Probing, to_probe
from gpudoctor.discovery.variables import GPU_VARIABLES
from gpudoctor.doctor.collect.search import settings
from gpudoctor.isolation import runner
from gpudoctor.isolation.channel import Absent
from gpudoctor.isolation.runner import Result
from gpudoctor.model.probe import Probe
from gpudoctor.probes.host import Host
from gpudoctor.probes.registry import DISCOVERY_PROBES, PROBES
from tests.support.command import driver_caches
from tests.support.doubles.sysroot import AMD, NVIDIA

FILE_READERS = {"nodes", *(name for name in PROBES if PROBES[name].reads_files)}

_answers = {}


class QuickProbing(Probing):
    """The real probes, in fewer children: those that only read files run in this process.

    `left_out` names probes that do not run. `inputs` gives, by a probe's name, all that its answer
    depends on, and tests with equal inputs share one answer. Its paths move to each one's `folder`.
    With `caches`, the software drivers keep their compiled kernels for the whole run.
    """

    def __init__(self, host, left_out=(), inputs=None, folder="", caches=True):
        super().__init__(host)
        self.left_out, self.folder = left_out, str(folder)
        self.keys = {name: repr((name, value)) for name, value in (inputs or {}).items()}
        # It stands for what is installed, so the search must not take it away.
        staging = re.compile(f"{settings.MINIMAL.pattern}|HIDDEN_LIBRARIES")
        self.enter_context(mock.patch.object(settings, "MINIMAL", staging))
        if caches:
            self.enter_context(mock.patch.object(runner, "_start", _start_with_caches))

    def start(self, specs=DISCOVERY_PROBES, python=None):
        unknown = [spec for spec in self._kept(specs) if self.keys.get(spec.name) not in _answers]
        super().start([spec for spec in unknown if not self._runs_here(spec)], python)

    def collect(self, timeout, specs=DISCOVERY_PROBES, python=None):
        specs = self._kept(specs)
        heard = {probe.name: probe for probe in super().collect(timeout, specs, python)}
        answers = (self._settle(spec, heard.get(spec.name)) for spec in specs)
        return [probe for probe in answers if probe]

    def _kept(self, specs):
        return [s for s in specs if s.name not in self.left_out and sys.platform in s.platforms]

    def _runs_here(self, spec):
        # A preloaded library stands in for the kernel's refusals, and only a child has it.
        return spec.name in FILE_READERS and "LD_PRELOAD" not in self.host.env

    def _settle(self, spec, heard):
        key = self.keys.get(spec.name)
        if self._runs_here(spec):
            return ask_here(spec, self.host)
        if heard is None and key not in _answers:
            return None  # it was refused its context, beside a job
        if heard is None:
            folder, text = _answers[key]
            return msgspec.json.decode(text.replace(folder, self.folder), type=Probe)
        if key and heard.outcome != "timed-out":
            _answers[key] = self.folder, msgspec.json.encode(heard).decode()
        return heard


def _start_with_caches(call, env, python, start=runner._start):
    """The caches' variables come last, or else doctor would suspect them and try without each."""
    return start(call, {**env, **driver_caches()}, python)


def ask_here(spec, host):
    try:
        value = import_module(f"gpudoctor.probes.{spec.module}").probe(host, **spec.arguments())
    except Absent as error:
        return to_probe(spec.name, Result("absent", None, str(error), {}, "", 0))
    sent = json.dumps(value, ensure_ascii=False).encode(errors="replace")  # as a child sends it
    return to_probe(spec.name, Result("ok", json.loads(sent), None, {}, "", 0))


def host(*environments):
    """With no GPU variable but these. Library paths add up."""
    env = {k: v for k, v in os.environ.items() if not GPU_VARIABLES.fullmatch(k)}
    for more in environments:
        env |= more
    paths = [more["LD_LIBRARY_PATH"] for more in environments if "LD_LIBRARY_PATH" in more]
    env |= {"LD_LIBRARY_PATH": ":".join(paths)} if paths else {}
    return Host(env.get("GPUDOCTOR_SYSROOT", ""), env)


def ask(names, *environments, timeout=None):
    """The snapshot of the probes `names`: `ask("nvml cuda", env)`.

    With a `timeout` every probe runs in a child, since only a child can be ended when it hangs.
    """
    with (Probing if timeout else QuickProbing)(host(*environments)) as probing:
        sources = [PROBES[name] for name in names.split()]
        return snapshot_of(probing.host, probing.collect(timeout or 60, sources))


def gpu_vendors():
    """The PCI vendors of this machine's own GPUs, by the kernel's word and not by gpudoctor's."""
    cards = Path("/sys/class/drm").glob("renderD*/device")
    vendors = {int((c / "vendor").read_text(), 0) if (c / "vendor").exists() else 0 for c in cards}
    nodes = {"/dev/nvidiactl": NVIDIA, "/dev/kfd": AMD, "/dev/dxg": 0}  # 0 is an unknown vendor
    return vendors | {vendor for node, vendor in nodes.items() if os.path.exists(node)}


def states(device):
    """Each route's kind of reason, or "ready"."""
    return {r.backend: r.reason.kind if r.reason else "ready" for r in device.routes}

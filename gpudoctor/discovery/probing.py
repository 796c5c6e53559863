"""Starting probes and hearing their answers. Light to import, so they start before typer loads."""

import sys
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import msgspec
from msgspec.structs import replace

from gpudoctor.discovery.work_variables import for_work
from gpudoctor.isolation import limits
from gpudoctor.isolation.call import call
from gpudoctor.isolation.runner import Child, Result
from gpudoctor.model.backends import Backend
from gpudoctor.model.probe import Probe, ProbeName
from gpudoctor.model.value import convert_exactly
from gpudoctor.occupancy.use import GL_CONTEXT_BYTES, has_room
from gpudoctor.probes.ask import ask
from gpudoctor.probes.host import Host
from gpudoctor.probes.registry import DISCOVERY_PROBES, PROBES, ProbeSpec

# cuInit alone can take over 10 s on a node of eight cards with no persistence daemon.
DEFAULT_TIMEOUT = 20.0
LONGEST_TIMEOUT = 86_400
TURN_SECONDS = 2.0  # under a low `ulimit -u` or `-n`, how long a probe runs alone
SENSORS: tuple[ProbeName, ...] = ("nvml", "amdgpu")  # they say who uses a card, and open nothing
MOST_PROBES_IMPORT = ("gpudoctor.probes.gpu.pci", "gpudoctor.drivers.library")


class Probing(ExitStack):
    """The running probes of one host. Leaving the `with` block ends them.

    Without `stay`, no child waits for more work: each gives its driver back once it has answered.
    """

    def __init__(self, host: Host, stay: bool = True) -> None:
        super().__init__()
        self.host, self._stay = host, stay
        self.children: dict[str, Child] = {}
        self.early_trial: Child | None = None  # see compute/pocl.py
        self.then_import: str | None = None  # a module that the children who stay will need
        self._unstarted: dict[str, Probe] = {}
        self._held: set[str] = set()  # they wait for permission to open a context

    def __exit__(self, *details: Any) -> None:
        for child in self.children.values():  # drivers are slow to close, so they close together
            child.kill()
        super().__exit__(*details)

    def start(
        self, specs: Iterable[ProbeSpec] = DISCOVERY_PROBES, python: str | None = None
    ) -> None:
        """Start those that belong on this platform and are not yet running.

        The slowest go first, except those that keep the fork server busy with imports.
        """
        started = {*self.children, *self._unstarted}
        wanted = [
            spec for spec in specs if sys.platform in spec.platforms and spec.name not in started
        ]
        in_turn = "-u" in limits.low() or limits.has_few_files()
        for spec in sorted(wanted, key=lambda spec: (bool(spec.shared), not spec.stays)):
            stays = spec.stays and self._stay and not in_turn
            self._start_one(spec._replace(stays=stays), python)
            if in_turn and spec.name in self.children:
                self.children[spec.name].give_time(TURN_SECONDS)
                for child in self.children.values():
                    child.close_if_ended()

    def collect(
        self,
        timeout: float,
        specs: Iterable[ProbeSpec] = DISCOVERY_PROBES,
        python: str | None = None,
    ) -> list[Probe]:
        """Start those that are not yet running, and wait for their answers."""
        specs = list(specs)
        self.start(specs, python)
        for spec in specs:
            if spec.name in self._held:
                self._permit(spec, timeout)
        answers = [self._answer(spec, timeout) for spec in specs if spec.name in self.children]
        return answers + [
            self._unstarted[spec.name] for spec in specs if spec.name in self._unstarted
        ]

    def idle_children(self) -> dict[Backend, Child]:
        """The children that have listed a backend's devices, and stayed for more work on it."""
        pairs = ((PROBES[name].backend, child) for name, child in self.children.items())
        return {backend: child for backend, child in pairs if backend and child.idle}

    def _permit(self, spec: ProbeSpec, timeout: float) -> None:
        """Let a probe open its context, unless the sensors show a job that could not spare it."""
        self._held.remove(spec.name)
        sensors = (PROBES[name] for name in SENSORS if name in self.children)
        cards = (card for sensor in sensors for card in self._answer(sensor, timeout).sightings)
        if all(has_room(card, GL_CONTEXT_BYTES) for card in cards):
            self.children[spec.name].proceed()
        else:
            self.children.pop(spec.name).kill()

    def _start_one(self, spec: ProbeSpec, python: str | None) -> None:
        if spec.opens_context and not spec.doctor_only:
            arguments = {**spec.arguments(), "on_permission": True}
            spec = spec._replace(arguments=lambda: arguments)
            self._held.add(spec.name)
        env = for_work(self.host.env, spec.backend, self) if spec.stays else self.host.env
        try:
            host = self.host._replace(env=env)
            interpreter = python if spec.users_python else None
            child = start_probe(spec, host, interpreter, spec.stays, self.then_import)
        except OSError as error:
            if not spec.doctor_only:
                raise
            # The user's interpreter may be anything.
            self._unstarted[spec.name] = Probe(name=spec.name, outcome="failed", message=str(error))
        else:
            self.children[spec.name] = self.enter_context(child)

    def _answer(self, spec: ProbeSpec, timeout: float) -> Probe:
        result = self.children[spec.name].result(timeout * spec.timeout_factor)
        probe = to_probe(spec.name, result)
        if spec.name == "context" and probe.broken:
            from gpudoctor.probes.system.context import scheduler

            # It decides whose GPUs a mask hides, and takes only the variables, which cannot stall.
            return replace(probe, facts=probe.facts | {"scheduler": scheduler(self.host)})
        return probe


def is_never_remembered(spec: ProbeSpec, host: Host) -> bool:
    """Tell whether no passport can answer for this probe: it is live, or will find no GPU."""
    finds_nothing = sys.platform == "linux" and spec.nodes and not any(map(host.exists, spec.nodes))
    return spec.live or bool(finds_nothing)


def start_probe(
    spec: ProbeSpec,
    host: Host,
    python: str | None = None,
    stay: bool = False,
    then_import: str | None = None,
) -> Child:
    """Ask one probe in a child of its own, under `python` or else our own interpreter."""
    asking = call(ask, host.root, spec.module, spec.arguments(), spec.reads_files)
    shared = (*MOST_PROBES_IMPORT, *spec.shared)
    named = asking._replace(label=spec.module, shared=shared, then_import=then_import)
    return Child(named, host.env, python=python, limits=host.limits, stay=stay)


def to_probe(name: ProbeName, result: Result) -> Probe:
    """How a probe's child ended, as a value. An answer that does not fit its type is a failure."""
    notes = result.notes
    answer = notes.get("partial") if result.outcome == "timed-out" else result.value
    fields = {
        "code": notes.get("code"),
        "step": notes.get("step"),
        "library": notes.get("library"),
        "facts": notes.get("facts", {}),
        **(answer or {}),
        "name": name,
        "outcome": result.outcome,
        "message": result.message,
        "output": result.output,
        "seconds": round(result.seconds, 3),
    }
    try:
        probe = convert_exactly(fields, Probe)
        if probe.outcome == "ok":
            convert_exactly(probe.facts, PROBES[name].facts)
    except msgspec.ValidationError as error:
        return Probe.invalid(name, error)
    return probe

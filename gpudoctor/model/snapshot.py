"""Everything that the probes learned, as one value."""

from collections.abc import Iterator
from datetime import datetime
from typing import ClassVar, Literal, TypeVar

from msgspec import UNSET, UnsetType, field

from gpudoctor.model.backends import Backend, SavedBackend
from gpudoctor.model.capabilities import TextureFormats
from gpudoctor.model.command import CommandRun
from gpudoctor.model.context import Context
from gpudoctor.model.device import Device, Reason, Route, Status
from gpudoctor.model.exercise import Step
from gpudoctor.model.experiment import Experiment
from gpudoctor.model.passport import PassportStatus
from gpudoctor.model.probe import Probe, ProbeFacts, ProbeName, Stamp
from gpudoctor.model.process import Process
from gpudoctor.model.python import ChosenPython, LoadFault
from gpudoctor.model.search import Search
from gpudoctor.model.topology import NvLinks, PeerCopy, PeerLink, Slot, Topology
from gpudoctor.model.transcript import Transcript
from gpudoctor.model.trial import Trial
from gpudoctor.model.value import SCHEMA, Value
from gpudoctor.model.window import Presentation, Validation

Facts = TypeVar("Facts", bound=ProbeFacts)


class BackendStatus(Value, frozen=True, kw_only=True):
    backend: Backend
    status: Status
    reason: Reason | None = None
    library: str | None = None


class Stamps(ProbeFacts, frozen=True, kw_only=True):
    """Fingerprints of the hardware, and of each backend's drivers."""

    probe: ClassVar[ProbeName] = "stamps"
    machine: str
    backends: dict[SavedBackend, Stamp] = {}
    nodes: tuple[str, ...] = ()  # the GPUs' device files that this process may open


class Goal(Value, frozen=True, kw_only=True):
    """What the user needs of this machine."""

    program: str | None = None  # --for
    inferred: bool = False  # the program is what a command or a process was seen to be
    gpu_count: int | None = None  # --expect-gpus
    devices: tuple[str, ...] | None = None  # --device: as typed, and then as ids
    window: bool | None = None  # --window

    def covers(self, device: str) -> bool:
        """Whether the user asks about the device with this id, as about all if none is named."""
        return not self.devices or device in self.devices


class Snapshot(Value, frozen=True, kw_only=True):
    schema: int = SCHEMA
    kind: Literal["snapshot"] = "snapshot"
    version: str | None = None  # of the gpudoctor that took it
    date: datetime | None = None
    platform: str = "linux"
    replayed: bool = False
    environment: dict[str, str] = {}  # only the variables of the GPU stacks
    context: Context = Context()
    # Only `devices --json` lists them, for scripts. gpudoctor itself reads `devices`.
    gpu_ids: tuple[str, ...] | UnsetType = field(default=UNSET, name="gpus")
    devices: tuple[Device, ...]
    backends: tuple[BackendStatus, ...]
    unattributed: tuple[Route, ...] = ()  # adapters that could be any of several like cards
    stamps: Stamps | None = None
    probes: tuple[Probe, ...]
    texture_formats: tuple[TextureFormats, ...] = ()  # `caps --all`, and `doctor` for graphics
    # Only `doctor` fills these.
    goal: Goal = Goal()
    passive: bool = False  # nothing was allowed to compute
    python: str | None = None  # the user's interpreter
    python_choice: ChosenPython | None = None  # why it was that one
    trials: tuple[Trial, ...] = ()
    peer_copies: tuple[PeerCopy, ...] = ()
    experiments: tuple[Experiment, ...] = ()
    standing: PassportStatus | None = None
    steps: tuple[Step, ...] = ()  # what was tried on the program's behalf
    steps_like_command: tuple[str, ...] = ()  # the ids of those that failed as the command did
    load_faults: tuple[LoadFault, ...] = ()
    searches: tuple[Search, ...] = ()
    watched: CommandRun | None = None  # -- COMMAND
    process: Process | None = None  # --pid, or the server of the program that --for names
    pasted: Transcript | None = None  # --log
    presentation: Presentation | None = None  # --window
    validation: tuple[Validation, ...] = ()  # --for wgpu: the first try, and any retry

    @property
    def gpus(self) -> list[Device]:
        return [device for device in self.devices if device.is_gpu]

    @property
    def may_be_job(self) -> bool:
        """Whether a scheduler may have set the masks, so that what they hide is other people's."""
        context = self.probe("context")
        return bool(self.context.scheduler or (context and context.broken))

    def routes(self) -> Iterator[tuple[Device, Route]]:
        return ((device, route) for device in self.devices for route in device.routes)

    def probe(self, name: ProbeName) -> Probe | None:
        return next((probe for probe in self.probes if probe.name == name), None)

    def backend(self, backend: Backend) -> BackendStatus | None:
        return next((status for status in self.backends if status.backend == backend), None)

    def device(self, id: str) -> Device | None:
        return next((device for device in self.devices if device.id == id), None)

    def trial(self, device: str, backend: Backend) -> Trial | None:
        return next(
            (trial for trial in self.trials if (trial.device, trial.backend) == (device, backend)),
            None,
        )

    def formats(self, device: str, backend: Backend) -> TextureFormats | None:
        asked = {(known.device, known.backend): known for known in self.texture_formats}
        return asked.get((device, backend))

    def slot(self, card: Device) -> Slot:
        """Where the card sits. If the topology was not read, every field is unknown."""
        return (self.facts(Topology) or Topology()).slots.get(card.pci_address or "", Slot())

    def nvlinks(self, card: Device) -> tuple[PeerLink, ...]:
        """The card's NVLinks, as far as their probe came: a bad link can stall it."""
        probe = self.probe(NvLinks.probe)
        return ((probe and probe.read(NvLinks)) or NvLinks()).cards.get(card.pci_address or "", ())

    def facts(self, kind: type[Facts]) -> Facts | None:
        """What the probe that gives this kind of facts learned, or None if it did not answer."""
        probe = self.probe(kind.probe)
        return probe.read(kind) if probe and probe.outcome == "ok" else None

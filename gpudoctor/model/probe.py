"""What one probe answered."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NewType, TypeVar, cast

import msgspec

from gpudoctor.model.device import Sighting
from gpudoctor.model.trial import Outcome
from gpudoctor.model.value import Value

Stamp = dict[str, str]
FrameworkProbeName = NewType("FrameworkProbeName", str)
ProbeName = FrameworkProbeName | Literal[
    "nvml", "cuda", "amdgpu", "hip", "level-zero", "metal", "vulkan", "dxgi", "wgpu-vulkan",
    "wgpu-metal", "wgpu-dx12", "opencl", "intel", "wgpu-gl", "pci", "cpu", "context", "stamps",
    "nvml-health", "system", "cards", "nodes", "windows", "executable", "python", "libstdc++",
    "loaders", "holders", "extensions", "tool", "sandboxes", "calls", "engines", "limits",
    "topology", "nvlinks",
]  # fmt: skip
# A later release may save names that this one lacks, so only mypy holds them to the list.
if TYPE_CHECKING:
    SavedProbeName = ProbeName
else:
    SavedProbeName = str
V = TypeVar("V", bound=Value)


def framework_probe(program: str) -> FrameworkProbeName:
    """The name of the probe that has this framework compute."""
    return FrameworkProbeName(f"run-{program}")


class ProbeFacts(Value, frozen=True, kw_only=True):
    """What one probe learns besides devices. `Snapshot.facts` finds the probe by this type."""

    probe: ClassVar[ProbeName]


class Probe(Value, frozen=True, kw_only=True, dict=True):
    """How one probe ended, and what it said."""

    name: SavedProbeName
    outcome: Outcome
    message: str | None = None
    code: int | None = None  # the API's own status
    step: str | None = None  # the last thing that it began
    library: str | None = None
    output: str = ""  # the end of what the drivers printed
    seconds: float | None = None
    facts: dict[str, Any] = {}
    sightings: tuple[Sighting, ...] = ()

    @classmethod
    def invalid(cls, name: ProbeName, error: msgspec.ValidationError) -> "Probe":
        """A failed probe, in place of one whose answer does not fit its type."""
        return cls(name=name, outcome="failed", message=f"its answer is not valid: {error}")

    @property
    def broken(self) -> bool:
        """Something is installed, and does not answer."""
        return self.outcome not in ("ok", "absent")

    def read(self, kind: type[V]) -> V | None:
        """Its facts, even if it went on to fail. None if an edited snapshot has spoiled them."""
        if kind not in self._read:
            try:
                self._read[kind] = msgspec.convert(self.facts, kind)
            except msgspec.ValidationError:
                return None
        return cast(V, self._read[kind])

    @cached_property
    def _read(self) -> dict[type, Value]:
        """The checks read the facts of all cards again for each card, or for each pair."""
        return {}


Probes = Mapping[ProbeName, Probe]

"""Which chips ROCm has code for, and which of them can run each other's."""

import re
from typing import NamedTuple

from gpudoctor.doctor.queries.hardware import quirks
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.model.device import Device
from gpudoctor.model.drivers import AmdgpuFacts
from gpudoctor.model.python import Python
from gpudoctor.model.snapshot import Snapshot

OVERRIDE, MASK = "HSA_OVERRIDE_GFX_VERSION", "ROCR_VISIBLE_DEVICES"


class Target(NamedTuple):
    """A chip's instruction set, such as gfx1030, which the override writes as 10.3.0."""

    major: int
    minor: int
    stepping: int

    @classmethod
    def named(cls, name: str | None) -> "Target | None":
        found = re.fullmatch(r"gfx(\d{1,2})([0-9a-f])([0-9a-f])", name or "")
        return cls(int(found[1]), int(found[2], 16), int(found[3], 16)) if found else None

    @property
    def name(self) -> str:
        return f"gfx{self.major}{self.minor:x}{self.stepping:x}"

    def runs(self, code: "Target") -> bool:
        """Tell whether this chip runs code that was built for another."""
        generation = quirks.gfx_generation(self.major)
        if generation and generation.alike is not None:
            return self == code or {self.name, code.name} <= set(generation.alike)
        return (self.major, self.minor) == (code.major, code.minor)

    def nearly_runs(self, code: "Target") -> bool:
        generation = quirks.gfx_generation(self.major)
        return self.major == code.major and generation is not None and generation.nearly_alike


class ShippedCode(NamedTuple):
    owner: str
    targets: tuple[str, ...]

    def lacks(self, target: Target) -> bool:
        """Tell whether the chip is surely left out. A name such as gfx11-generic may include it."""
        generic = any(name.startswith(f"gfx{target.major}-") for name in self.targets)
        return bool(self.targets) and not generic and target.name not in self.targets

    def best_for(self, target: Target) -> Target | None:
        """Choose the chip's own code, or else the oldest that it can run."""
        known = sorted(filter(None, map(Target.named, self.targets)))
        return target if target in known else next(filter(target.runs, known), None)


def radeons(snapshot: Snapshot) -> list[tuple[Device, Target]]:
    """List AMD's GPUs, each with the target that the kernel gives, which no override changes."""
    gpus = [gpu for gpu in system_facts.wanted_cards(snapshot) if gpu.kernel_driver == "amdgpu"]
    pairs = ((gpu, Target.named(gpu.compute_class)) for gpu in gpus if not gpu.masked_by)
    return [(gpu, target) for gpu, target in pairs if target]


def override(snapshot: Snapshot) -> Target | None:
    value = snapshot.environment.get(OVERRIDE, "")
    numbers = re.fullmatch(r"(\d{1,3})\.(\d{1,3})\.(\d{1,3})", value)
    return Target(*map(int, numbers.groups())) if numbers else None


def shipped_code(snapshot: Snapshot) -> ShippedCode:
    """Find the kernels that will be used. A wheel brings its own rocBLAS, so it comes first."""
    python = snapshot.facts(Python)
    for build in python.builds.values() if python else ():
        if build.api == "hip" and build.targets:
            return ShippedCode(f"{build.package} {build.version}", build.targets)
    libraries = system_facts.system(snapshot).libraries
    return ShippedCode(f"rocBLAS in {libraries.rocblas_folder}", libraries.rocblas_targets)


def hip_is_broken(snapshot: Snapshot) -> bool:
    hip = snapshot.probe("hip")
    return hip is not None and hip.broken


def discrete_cards(snapshot: Snapshot) -> list[Device]:
    return [gpu for gpu, _ in radeons(snapshot) if gpu.type == "discrete"]


def integrated_in_the_way(snapshot: Snapshot) -> list[Device]:
    """List the integrated GPUs that ROCm cannot use, beside a card of another chip."""
    card_targets = {card.compute_class for card in discrete_cards(snapshot)}
    if not card_targets or override(snapshot):
        return []
    shipped = shipped_code(snapshot)
    return [
        gpu
        for gpu, target in radeons(snapshot)
        if gpu.type == "integrated" and target.name not in card_targets
        if shipped.lacks(target) or hip_is_broken(snapshot)
    ]


def mask_for(snapshot: Snapshot, cards: list[Device]) -> dict[str, str | None]:
    """Make the mask that shows ROCm only these cards: by UUID, or else by their place."""
    amdgpu = snapshot.probe("amdgpu")
    facts = amdgpu.read(AmdgpuFacts) if amdgpu else None
    if not facts or snapshot.may_be_job:
        return {}
    addresses = {card.pci_address for card in cards}
    visible = enumerate(node for node in facts.nodes if node.render_node)
    # A card's partitions may share its UUID, which ROCm then refuses.
    chosen = [
        node.uuid if node.uuid and node.partition is None else str(place)
        for place, node in visible
        if node.pci_address in addresses
    ]
    return {MASK: ",".join(chosen)} if chosen else {}

"""What quirks.toml knows of particular cards."""

import re

from gpudoctor.data import load_table
from gpudoctor.model.device import Device
from gpudoctor.model.value import Value


class WiredLanes(Value, frozen=True, kw_only=True):
    name: str  # a pattern that is searched for in the card's name
    lanes: int
    source: str


class NoGraphics(Value, frozen=True, kw_only=True):
    target: str  # a pattern for the whole gfx target
    source: str


class GfxGeneration(Value, frozen=True, kw_only=True):
    major: int
    alike: tuple[str, ...] | None = None  # the only chips that run each other's code
    nearly_alike: bool = False  # each of its chips runs most code of the others
    source: str


class Quirks(Value, frozen=True, kw_only=True):
    wired_lanes: tuple[WiredLanes, ...]
    no_graphics: tuple[NoGraphics, ...]
    gfx_generations: tuple[GfxGeneration, ...]


QUIRKS = load_table("quirks", Quirks)


def wired_lanes(gpu: Device) -> int | None:
    """Give the card's PCIe lanes, where it may have fewer than its chip reports."""
    return next((row.lanes for row in QUIRKS.wired_lanes if re.search(row.name, gpu.name)), None)


def has_no_graphics(gpu: Device) -> bool:
    return any(re.fullmatch(row.target, gpu.compute_class or "") for row in QUIRKS.no_graphics)


def gfx_generation(major: int) -> GfxGeneration | None:
    return next((row for row in QUIRKS.gfx_generations if row.major == major), None)

"""Which of ffmpeg's hardware encoders each card should have, by encoders.toml."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

from gpudoctor.data import load_table
from gpudoctor.doctor.queries.drivers import route_status
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.model.device import Device
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.value import Value

Codec = Literal["h264", "hevc", "av1"]
CODECS: tuple[Codec, ...] = get_args(Codec)


class Api(Value, frozen=True, kw_only=True):
    title: str
    vendors: tuple[str, ...]
    usual: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    device: tuple[str, ...] = ()
    upload: str | None = None
    absent: str | None = None
    extension: str | None = None  # Vulkan's, less the codec


class Card(Value, frozen=True, kw_only=True):
    vendor: str
    chip: str = ".*"
    name: str = ""
    has: tuple[Codec, ...] = ()
    may: tuple[Codec, ...] = ()
    source: str


class Table(Value, frozen=True, kw_only=True):
    source: str
    no_such_codec: str
    apis: dict[str, Api]
    cards: tuple[Card, ...]


class Encoder(NamedTuple):
    gpu: Device
    codec: Codec
    api: str
    step: str  # the name of the step that tries it
    usual: bool  # its API comes with the vendor's driver
    sure: bool  # the chip is known to have the codec

    @property
    def name(self) -> str:
        return f"{self.codec}_{self.api}"


TABLE = load_table("encoders", Table)
UNKNOWN_CARD = Card(vendor="", may=CODECS, source="")


def card(gpu: Device) -> Card:
    rows = (
        row for row in TABLE.cards if row.vendor == gpu.vendor and re.search(row.name, gpu.name)
    )
    return next(
        (row for row in rows if re.fullmatch(row.chip, gpu.compute_class or "")), UNKNOWN_CARD
    )


def gpus(snapshot: Snapshot) -> list[Device]:
    """List one GPU of each model, and of several the emptiest. One in a processor encodes too."""
    wanted = [gpu for gpu in route_status.expected(snapshot) if snapshot.goal.covers(gpu.id)]
    by_room = sorted(wanted, key=lambda gpu: gpu.memory_free_bytes or 0)
    models = {gpu.name: gpu for gpu in by_room}
    return [gpu for gpu in wanted if gpu is models[gpu.name]]


def render_node(snapshot: Snapshot, gpu: Device) -> str | None:
    nodes = (node for node in system_facts.nodes(snapshot) if node.card == gpu.pci_address)
    return next((node.path for node in nodes if "renderD" in node.path), None)


def expected(snapshot: Snapshot) -> Iterator[Encoder]:
    """Yield the encoders that the cards have or may have, whether or not the build has them."""
    models = gpus(snapshot)
    for gpu in models:
        row = card(gpu)
        for name, api in TABLE.apis.items():
            usual = snapshot.platform in api.usual
            if gpu.vendor not in api.vendors or not (usual or snapshot.platform in api.optional):
                continue
            for codec in (*row.has, *row.may):
                if not api.extension or _vulkan_offers(gpu, api.extension, codec):
                    step = f"{codec}_{name}" + (f" on {gpu.name}" if models[1:] else "")
                    yield Encoder(gpu, codec, name, step, usual, codec in row.has)


def _vulkan_offers(gpu: Device, extension: str, codec: Codec) -> bool:
    route = gpu.route("vulkan")
    name = extension + ("h265" if codec == "hevc" else codec)
    return route is not None and route.index is not None and name in route.extensions


def options(snapshot: Snapshot, encoder: Encoder) -> tuple[list[str], str | None] | None:
    """Give ffmpeg's options that open the card, and its filter that sends frames there.

    There are none for an API that needs a render node, if the card has none.
    """
    api, route = TABLE.apis[encoder.api], encoder.gpu.route("vulkan")
    node = render_node(snapshot, encoder.gpu)
    if not node and any("{node}" in word for word in api.device):
        return (
            ([], None) if snapshot.platform == "win32" else None
        )  # there it finds the card itself
    return [word.format(node=node, index=route and route.index) for word in api.device], api.upload


def excuses(encoder: Encoder) -> list[str]:
    """List the refusals of this encoder that a healthy machine may give."""
    absent = TABLE.apis[encoder.api].absent
    if encoder.usual:
        return [] if encoder.sure else [TABLE.no_such_codec]
    return [TABLE.no_such_codec, *([absent] if absent else [])]

"""Whether a pasted log can be from the machine that was examined."""

import re

from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.doctor.queries.words import listing, names
from gpudoctor.messages.clues import gpus_of
from gpudoctor.messages.kernel import look_up
from gpudoctor.model import kernel_lines, vendors
from gpudoctor.model.backends import PLATFORM_TITLES
from gpudoctor.model.device import Device
from gpudoctor.model.kernel_log import KernelLog
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.transcript import Transcript

MODEL = re.compile(r"(?:\b[A-Z])?\d+")
MAKERS = {
    vendors.NVIDIA: "NVIDIA|GeForce|Quadro|Tesla",
    vendors.AMD: "AMD|Radeon|Instinct",
    vendors.INTEL: "Intel",
    vendors.APPLE: "Apple",
}


def foreign(snapshot: Snapshot) -> str | None:
    """Say, in a clause, why the log is plainly from another system. In doubt it is from here."""
    log = snapshot.pasted
    if not log:
        return None
    if log.platform and log.platform != snapshot.platform:
        theirs, ours = (
            PLATFORM_TITLES.get(name, name) for name in (log.platform, snapshot.platform)
        )
        return f"it is from {theirs}, and this machine runs {ours}"
    return _other_gpu(snapshot, log) or _other_driver(snapshot, log) or _other_kernel(snapshot, log)


def _other_kernel(snapshot: Snapshot, log: Transcript) -> str | None:
    """Compare the kernel's lines with this machine. A card that has left the bus is no proof."""
    if not log.kernel:
        return None
    if snapshot.platform != "linux":
        system = PLATFORM_TITLES.get(snapshot.platform)
        return f"it is from Linux, and this machine runs {system}"
    lines = [logged.line for logged in log.kernel.lines]
    loaded = system_facts.system(snapshot).kernel.nvidia_version
    versions = re.findall(r"NVRM: loading NVIDIA .*? (\d+\.[\d.]+) ", "\n".join(lines))
    if loaded and versions and loaded not in versions:
        return f"it names NVIDIA's driver {versions[-1]}, and this machine has {loaded}"
    named = {*log.kernel.cards.values(), *map(kernel_lines.driver_of, lines)}
    drivers = [name for name in kernel_lines.VENDORS if name in named]
    ours = {gpu.vendor_id for gpu in snapshot.gpus} | ({vendors.NVIDIA} if loaded else set())
    if not drivers or any(kernel_lines.VENDORS[name] in ours for name in drivers):
        return _other_addresses(snapshot, log.kernel)
    return (
        f"it speaks of {listing(drivers)}, and this machine has {names(snapshot.gpus) or 'no GPU'}"
    )


def _other_addresses(snapshot: Snapshot, log: KernelLog) -> str | None:
    ours = {system_facts.slot(gpu) for gpu in snapshot.gpus}
    rows = filter(None, (look_up(logged.line) for logged in log.lines))
    if not log.cards or not ours or "" in ours or ours & log.cards.keys():
        return None
    if any(row.topic == "lost" for row in rows):
        return None
    return f"this machine has no GPU at {listing(log.cards, 'or')}"


def _other_gpu(snapshot: Snapshot, log: Transcript) -> str | None:
    # A card whose driver is broken is still on the bus, so it need not work to count.
    cards = [device for device in snapshot.devices if device.type not in ("cpu", "software")]
    if not log.gpus or any(_may_be(card, name) for card in cards for name in log.gpus):
        return None
    return f"it names {listing(log.gpus)}, and this machine has {names(cards) or 'no GPU'}"


def _may_be(card: Device, name: str) -> bool:
    """Compare the maker and the model's number. A name such as gfx1100 could be any model's."""
    maker = MAKERS.get(card.vendor_id or 0)
    if card.vendor_id and not (maker and re.match(maker, name)):
        return False
    theirs = MODEL.findall(name)
    ours = MODEL.findall(" ".join(gpus_of([card.name])))
    return not (theirs and ours) or theirs[0] in ours


def _other_driver(snapshot: Snapshot, log: Transcript) -> str | None:
    theirs = log.versions.get("driver")
    # Windows numbers one driver in two ways, and WSL shows the number of the host's.
    ours = system_facts.system(snapshot).kernel.nvidia_version
    if theirs and ours and theirs != ours:
        return f"it names NVIDIA's driver {theirs}, and this machine has {ours}"
    return None

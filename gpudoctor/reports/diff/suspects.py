"""Pick, among the differences that may be causes, those that bear on what broke or was mended."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpudoctor.backends.descriptor import Descriptor
from gpudoctor.backends.table import DESCRIPTORS
from gpudoctor.model.device import Device
from gpudoctor.model.differences import TOPICS, Difference
from gpudoctor.model.finding import Finding

LINKER = ("LD_LIBRARY_PATH", "LD_PRELOAD")
# How closely a difference bears on an effect.
FAULT, FIXED_BY, NAMED, CHOOSES, READ, LINKS, UNRELATED = range(7)


def suspects_first(
    differences: Sequence[Difference], findings: Sequence[Finding], cards: Sequence[Device]
) -> tuple[Difference, ...]:
    """Lead with the closest, and say what each may explain. Only one side has these `findings`.

    `cards` are the GPUs of both sides.
    """
    changed = {one.backend for one in differences if one.topic in ("backend", "driver")}
    apis = [api for name, api in DESCRIPTORS.items() if name in changed]
    ties = [
        dict(sorted(_ties(one, findings, apis, cards), key=lambda tie: -tie[1]))
        for one in differences
    ]
    distances = [min(own.values(), default=UNRELATED) for own in ties]
    closest = min([*distances, LINKS])
    ranked = sorted(
        zip(distances, ties, differences, strict=True),
        key=lambda row: (row[0] > closest, TOPICS.index(row[2].topic), row[0]),
    )
    return tuple(
        replace(difference, may_explain=tuple(own) if distance == closest else ())
        for distance, own, difference in ranked
    )


def _ties(
    difference: Difference,
    findings: Sequence[Finding],
    apis: Sequence[Descriptor],
    cards: Sequence[Device],
) -> Iterator[tuple[str, int]]:
    """Give the ids of the findings and the backends that it bears on, each with how closely."""
    name, topic, values = difference.name, difference.topic, (difference.before, difference.after)
    named = re.compile(rf"(?<![\w/.-]){re.escape(name)}(?![\w/-])")
    faulty = {card.id for card in cards if card.health.fault and card.health.fault in values}
    for finding in findings:
        if (topic, name, finding.link) == ("hardware", "Fault", "hardware"):
            about = finding.scope and finding.scope.devices
            if not about or faulty.intersection(about):
                yield finding.id, FAULT
        elif topic == "variable" and name in finding.fix.env:
            yield finding.id, FIXED_BY
        elif topic in ("variable", "package", "library") and named.search(finding.summary):
            yield finding.id, NAMED if topic == "variable" else READ
    for api in apis:
        if topic == "library" and name in api.libraries and "not found" in values:
            yield api.name, LINKS
        elif topic == "variable" and _chooses_devices(name, api):
            yield api.name, CHOOSES
        elif topic == "variable" and re.fullmatch(api.driver_variables, name):
            yield api.name, READ
        elif topic == "variable" and name in LINKER:
            yield api.name, LINKS


def _chooses_devices(name: str, api: Descriptor) -> bool:
    """Tell whether it is one of the API's masks, or names the drivers for its loader."""
    loader = api.loader and re.fullmatch(api.loader.variables, name) and not name.startswith("XDG")
    return bool(loader or (api.masks and name in api.masks.variables))

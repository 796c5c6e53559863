"""A wgpu program that works when built for release, and not when built for debugging."""

import re
from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import remedies
from gpudoctor.doctor.queries.words import sentence
from gpudoctor.model.finding import Finding
from gpudoctor.model.snapshot import Snapshot

LOADERS_PREFIX = re.compile(r"^(\[Vulkan Loader\] )?ERROR[ |A-Z]*:\s+")


@check(
    "validation-layer-fails", "libraries", "Vulkan's validation layer breaks wgpu's debug builds."
)
def validation_layer_fails(snapshot: Snapshot) -> Iterator[Finding]:
    """Give it no scope, since the route works for every program that does not ask for the layer."""
    if not snapshot.validation or snapshot.validation[0].outcome in ("ok", "absent"):
        return
    first, *retries = snapshot.validation
    cure = next((retry for retry in retries if retry.outcome == "ok"), None)
    device = snapshot.device(first.device)
    name = device.name if device else first.device
    printed = dict.fromkeys(map(str.strip, first.output.splitlines()))
    lines = [LOADERS_PREFIX.sub("", line) for line in printed]
    about_it = [line for line in lines if "khronos_validation" in line.lower()]
    text = "Update or remove the package of VK_LAYER_KHRONOS_validation, or build with --release."
    yield Finding(
        severity="error",
        confidence="proven" if cure else "certain",
        summary=f"Vulkan's validation layer is broken, so debug builds of wgpu cannot use {name}",
        evidence=(
            f"{name} computes without the layer. With it: {sentence(first.message or 'it fails')}",
            *map(sentence, about_it[:1]),
        ),
        details=tuple(lines[-3:]),
        fix=remedies.fix(
            snapshot,
            f"{text} Until then, switch it off.",
            env=cure.env if cure else {"WGPU_VALIDATION": "0"},
            tried=f"wgpu with a debug build's flags then computes on {name}" if cure else None,
        ),
    )

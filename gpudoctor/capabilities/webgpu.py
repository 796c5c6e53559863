"""What is the same on wgpu's four backends. The rules are those of WebGPU and WGSL."""

from gpudoctor.backends.facts import (
    WORKGROUP_COUNTS,
    Facts,
    driver,
    per_axis,
    rule,
)
from gpudoctor.capabilities.vocabulary import LIMITS, RENAMED_WGPU_FEATURES, WGPU_FEATURE
from gpudoctor.model.capabilities import Fact, FactName
from gpudoctor.model.device import Route

NEVER: dict[FactName, str] = {
    "bfloat16": "WGSL has no such type",
    "dynamic_shared_memory": "WGSL sizes workgroup memory when the pipeline is made",
    "cooperative_groups": "WGSL has no barrier between workgroups",
    "persistent_kernels": "WebGPU does not promise that workgroups run together",
    "managed_memory": "a WebGPU buffer is either mapped or in use",
    "peer_to_peer": "a WebGPU buffer belongs to one device",
    "concurrent_kernels": "a WebGPU device has one queue",
    "async_copy": "WGSL has no such function",
    "printf": "WGSL has no such function",
    "fast_math": "WebGPU has no such switch",
}
ARRAYS = "texture-binding-array"
FREE_INDEXING = "sampled-texture-and-storage-buffer-array-non-uniform-indexing"


def offered(route: Route) -> bool:
    """Whether wgpu has an adapter for this route."""
    return route.adapter_index is not None or bool(route.features or route.limits)


def has(route: Route, feature: str) -> bool | None:
    """Whether wgpu offers a feature. It says "subgroup" where the standard says "subgroups".

    Each of wgpu's backends has some feature on any adapter, so an empty list was not recorded.
    """
    if not route.features:
        return None
    former = (old for old, new in RENAMED_WGPU_FEATURES.items() if new == feature)
    names = {feature, *former, *(["subgroups"] if feature == "subgroup" else [])}
    return not names.isdisjoint(route.features)


def over(native: Facts, route: Route) -> Facts:
    """Lay wgpu's facts over the driver's, since a program gets only what wgpu passes on."""
    if not offered(route):
        return native
    merged = dict(native)
    for name, fact in _facts(route).items():
        below = native.get(name)
        if fact.value is False and below and below.value:
            basis = f"wgpu does not offer it, though the driver has {below.basis}"
            merged[name] = Fact(False, fact.source, basis, withheld=True)
        elif fact.value is not None or not below:
            merged[name] = fact
    return merged


def _facts(route: Route) -> Facts:
    def feature(name: str) -> Fact:
        return driver(has(route, name), f"wgpu's {name}")

    def limit(name: str) -> Fact:
        return driver(route.limits.get(name), "wgpu's limits")

    def above_zero(name: str) -> bool | None:
        return route.limits[name] > 0 if name in route.limits else None

    # GL before 4.3 has no compute shaders, and wgpu then gives limits of 0.
    computes = above_zero("max-compute-invocations-per-workgroup")
    bindless = has(route, ARRAYS) and has(route, FREE_INDEXING)
    storage = "max-compute-workgroup-storage-size"
    return {
        **{name: rule(False, why) for name, why in NEVER.items()},
        **{name: feature(theirs) for name, theirs in WGPU_FEATURE.items()},
        "subgroup_shuffle": feature("subgroup"),
        "subgroup_vote": feature("subgroup"),
        "subgroup_reduce": feature("subgroup"),
        "atomics": rule(computes, "WGSL's compute shaders have atomic<u32>"),
        "shared_memory": driver(above_zero(storage), "wgpu's limits"),
        "bindless_textures": driver(bindless, "wgpu's binding arrays, indexed non-uniformly"),
        "indirect_commands": rule(computes, "dispatchWorkgroupsIndirect"),
        "images": rule(True, "textures are part of WebGPU"),
        **{name: limit(name) for name in LIMITS if name in route.limits},
        **per_axis(WORKGROUP_COUNTS, lambda *_: limit("max-compute-workgroups-per-dimension")),
    }

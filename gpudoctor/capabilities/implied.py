"""Features that programs ask for by name, and that today's wgpu no longer lists.

Each is answered as wgpu's own source answered it while it was listed. None is unknown.
"""

from collections.abc import Callable

from gpudoctor.backends.facts import flag
from gpudoctor.capabilities import webgpu
from gpudoctor.model.device import Route


def _multi_draw_indirect(route: Route) -> int | None:
    """wgpu now takes the call everywhere, and loops over single draws where the API lacks it."""
    if route.backend == "dx12" or webgpu.has(route, "multi-draw-indirect-count"):
        return True
    if route.backend == "vulkan":
        return flag(route, "multiDrawIndirect").value
    return route.backend == "metal" and webgpu.has(route, "indirect-first-instance")


def _unsized_binding_array(route: Route) -> int | None:
    if route.backend == "vulkan":
        return flag(route, "runtimeDescriptorArray").value
    return _only_with(route, webgpu.ARRAYS)


def _only_with(route: Route, feature: str) -> int | None:
    """Answer no where wgpu lacks a feature that this one needs. Having it decides nothing."""
    return False if webgpu.has(route, feature) is False else None


IMPLIED_FEATURES: dict[str, Callable[[Route], int | None]] = {
    "multi-draw-indirect": _multi_draw_indirect,
    "multisampling": lambda _: True,  # every WebGPU adapter renders with four samples
    "unsized-binding-array": _unsized_binding_array,
    "spirv-shader-passthrough": lambda route: route.backend == "vulkan",
    # Ray queries took this one in. The next was split, and wgpu lists only half of it.
    "ray-tracing-acceleration-structure": lambda route: webgpu.has(route, "ray-query"),
    "uniform-buffer-and-storage-texture-array-non-uniform-indexing": lambda route: _only_with(
        route, "storage-texture-array-non-uniform-indexing"
    ),
}

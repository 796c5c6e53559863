"""Start wgpu as a debug build does, with Vulkan's validation layer. It runs in a child."""

from ctypes import c_char, c_uint32

from gpudoctor.compute import smoke
from gpudoctor.compute.engines import RouteAddress
from gpudoctor.compute.engines.webgpu import WgpuEngine, find_adapter
from gpudoctor.drivers import library, webgpu
from gpudoctor.drivers.vulkan import Vulkan
from gpudoctor.isolation.channel import Absent, Failed, note

LAYER = "VK_LAYER_KHRONOS_validation"
LayerProperties = library.struct(
    "VkLayerProperties",
    (c_char * 256, "layerName"),
    (c_uint32, "specVersion implementationVersion"),
    (c_char * 256, "description"),
)


def compute_as_debug_build(route: RouteAddress, only_with_layer: bool) -> None:
    """wgpu asks for the layer whenever the loader lists it, and has no Vulkan if that fails."""
    layers = Vulkan().listing(LayerProperties, "vkEnumerateInstanceLayerProperties")
    if only_with_layer and LAYER not in [library.text(layer.layerName) for layer in layers]:
        raise Absent(f"{LAYER} is not installed")
    webgpu.import_quickly()
    import wgpu
    from wgpu.backends.wgpu_native.extras import set_instance_extras

    note(step="starting Vulkan with the layer")
    set_instance_extras(backends=["Vulkan"], flags=["Debug", "Validation"])
    if not (adapters := wgpu.gpu.enumerate_adapters_sync()):
        raise Failed("Vulkan does not start, so wgpu finds no adapter there")
    smoke.compute_on(WgpuEngine(find_adapter(route, adapters)))

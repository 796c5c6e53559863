"""The parts of wgpu's surfaces that wgpu-py hides, through its C library."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from packaging.version import Version

from gpudoctor.drivers import library, webgpu
from gpudoctor.isolation.channel import Absent, Failed, note
from gpudoctor.model import steps

OLDEST = "0.32"  # the first whose instance takes a display


def require() -> None:
    if Version(installed := version("wgpu")) < Version(OLDEST):
        raise Absent(f"wgpu {installed} is too old to open one")


def adapters(backend: str, handles: Mapping[str, Any]) -> list[Any]:
    """List one backend's adapters for a display. EGL chooses its device by the display."""
    name, system_library = webgpu.BACKENDS[backend]
    library.load(system_library)
    note(step=steps.IMPORTING_WGPU)
    webgpu.import_quickly()
    import wgpu
    from wgpu.backends.wgpu_native._ffi import ffi, lib
    from wgpu.backends.wgpu_native._helpers import get_wgpu_instance
    from wgpu.backends.wgpu_native._mappings import native_flags

    extras = ffi.new("WGPUInstanceExtras *")
    extras.chain.sType = lib.WGPUSType_InstanceExtras
    extras.backends = native_flags[f"InstanceBackend.{name}"]
    if "display" in handles:
        system = "Wayland" if handles["platform"] == "wayland" else "Xlib"
        extras.displayHandle.type = getattr(lib, f"WGPUNativeDisplayHandleType_{system}")
        connection = getattr(extras.displayHandle.data, system.lower())
        connection.display = ffi.cast("void *", handles["display"])
    note(step="listing wgpu's adapters")
    get_wgpu_instance(extras)
    return list(wgpu.gpu.enumerate_adapters_sync())


def capabilities(context: Any, adapter: Any) -> dict[str, Any] | None:
    """Ask what an adapter offers on a surface. None if it cannot present there.

    wgpu-py makes up the usual formats for such an adapter, and wgpu then aborts on their use.
    """
    from wgpu.backends.wgpu_native._ffi import ffi, lib

    note(step="asking for the surface's formats")
    answer = ffi.new("WGPUSurfaceCapabilities *")
    status = lib.wgpuSurfaceGetCapabilities(context._surface_id, adapter._internal, answer)
    if status != lib.WGPUStatus_Success or not answer.formatCount:
        return None
    return dict(context._get_capabilities(adapter))


def present(context: Any) -> None:
    """Present the current texture. wgpu-py only logs a refusal."""
    from wgpu.backends.wgpu_native._api import libf
    from wgpu.backends.wgpu_native._ffi import lib

    if libf.wgpuSurfacePresent(context._surface_id) != lib.WGPUStatus_Success:
        raise Failed("the driver refused to present the frame")
    context._drop_texture()

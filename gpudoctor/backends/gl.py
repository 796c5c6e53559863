"""OpenGL, whose capabilities are known only through wgpu."""

import re

from gpudoctor.backends.descriptor import GRAPHICS_PREFIXES, Descriptor, Loader
from gpudoctor.model.device import Route


def old_gl(route: Route) -> str | None:
    """Name a GL route's version, if it predates the compute shaders of GL 4.3 and GL ES 3.1.

    wgpu asks for GL 3.3. Mesa then gives its newest version, and NVIDIA's driver just that.
    """
    found = re.search(r"(ES )?(\d+)\.(\d+)", route.detail or route.driver or "")
    if route.backend != "gl" or not found:
        return None
    needed = (3, 1) if found[1] else (4, 3)
    return f"GL {found[0]}" if (int(found[2]), int(found[3])) < needed else None


DESCRIPTOR = Descriptor(
    name="gl",
    title="GL",
    aliases=("opengl", "gles"),
    platforms=("linux", "win32"),
    probes=("wgpu-gl",),
    engine="webgpu",
    libraries=("libEGL.so.1", "opengl32.dll"),  # Mesa's drivers are upgraded with libEGL_mesa
    driver_variables=r"__EGL_\w+|EGL_PLATFORM|GALLIUM_DRIVER|LIBGL_(?!DEBUG)\w+"
    r"|MESA_(LOADER|GL)\w+|LP_\w+|DRI_PRIME|WGPU_LIB_PATH",
    package="wgpu",
    loader=Loader("libEGL.so.1", "EGL", r"__EGL_VENDOR_LIBRARY_\w+"),
    variable_prefixes=("EGL", "__GLX?", "ZINK", *GRAPHICS_PREFIXES),
)

"""wgpu, held to one backend so that another's driver cannot take the process down."""

from __future__ import annotations

import logging
import os
from typing import Any

from gpudoctor.drivers import library, vulkan
from gpudoctor.isolation.channel import note, wait_for_turn
from gpudoctor.model import steps

# wgpu's name for each backend, and the system library that it opens.
BACKENDS = {
    "vulkan": ("Vulkan", vulkan.LIBRARY),
    "gl": ("GL", {"linux": ["libEGL.so.1", "libEGL.so"], "win32": ["opengl32.dll"]}),
    "dx12": ("DX12", {"win32": ["d3d12.dll"]}),
    "metal": ("Metal", {"darwin": ["/System/Library/Frameworks/Metal.framework/Metal"]}),
}


class _Log(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(record.getMessage().strip())


_listed: dict[str, tuple[list[Any], list[str]]] = {}  # wgpu allows one instance in a process


def import_quickly() -> None:
    """Import wgpu's native backend without the wait for cffi to parse its header."""
    import wgpu

    if os.environ.get("WGPU_LIB_PATH"):  # cffi's own class has more ways to find a library
        return
    import cffi

    from gpudoctor.drivers.wgpu_header import QuickFFI

    usual, cffi.FFI = cffi.FFI, QuickFFI
    try:
        import wgpu.backends.wgpu_native  # noqa: F401
    finally:
        cffi.FFI = usual


def adapters(backend: str, on_permission: bool = False) -> tuple[list[Any], list[str]]:
    """One backend's adapters, and wgpu's log: the only place where it says why there are none.

    With `on_permission`, it imports wgpu and then waits for the parent before it opens anything.
    """
    if backend in _listed:
        return _listed[backend]
    name, system_library = BACKENDS[backend]
    library.load(system_library)  # wgpu is silent about a missing one, and slow to import
    note(step=steps.IMPORTING_WGPU)
    import_quickly()
    import wgpu
    from wgpu.backends.wgpu_native.extras import set_instance_extras

    if on_permission:
        wait_for_turn()
    log, level = _Log(), wgpu.logger.level
    wgpu.logger.addHandler(log)
    wgpu.logger.setLevel(logging.DEBUG)
    note(step="listing wgpu's adapters")
    set_instance_extras(backends=[name])
    found = wgpu.gpu.enumerate_adapters_sync()
    wgpu.logger.setLevel(level)
    wgpu.logger.removeHandler(log)
    _listed[backend] = found, log.lines
    return _listed[backend]

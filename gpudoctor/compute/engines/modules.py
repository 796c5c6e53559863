"""Launching and timing a module's kernels, which HIP does as CUDA does, under other names."""

from collections.abc import Collection, Sequence
from ctypes import addressof, c_float, c_size_t, c_uint32, c_void_p
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from gpudoctor.compute.engines.base import Buffer, Kernel, Launch, Params, view

if TYPE_CHECKING:
    from gpudoctor.drivers.cuda import Cuda
    from gpudoctor.drivers.hip import Hip


class Names(NamedTuple):
    """One API's functions. Those in a tuple come with their last arguments."""

    prefix: str  # of those that are otherwise named alike
    allocate_on_host: str
    launch: str
    wait: tuple[Any, ...]
    create_event: tuple[Any, ...]


class ModuleEngine:
    def __init__(self, api: "Cuda | Hip", names: Names) -> None:
        self.api, self.names = api, names
        self.functions: dict[Kernel, c_void_p] = {}

    @cached_property
    def events(self) -> list[c_void_p]:
        return [self.api.get(c_void_p, *self.names.create_event) for _ in range(2)]

    def load(self, code: bytes, kernels: Collection[Kernel]) -> None:
        """Add a module's kernels to those that can be bound."""
        get, prefix = self.api.get, self.names.prefix
        module = get(c_void_p, f"{prefix}ModuleLoadData", code)
        self.functions |= {
            kernel: get(c_void_p, f"{prefix}ModuleGetFunction", module, kernel.name.encode())
            for kernel in kernels
        }

    def host_memory(self, size: int) -> memoryview:
        pointer = self.api.get(c_void_p, self.names.allocate_on_host, c_size_t(size), 0)
        return view(pointer.value, size)

    def bind(
        self, kernel: Kernel, groups: int, buffers: Sequence[Buffer], params: Params
    ) -> Launch:
        values: list[Any] = [*buffers, *map(c_uint32, params[:2]), *map(c_float, params[2:])]
        pointers = (c_void_p * len(values))(*map(addressof, values))
        shape = (groups, 1, 1, kernel.group, 1, 1)
        return (self.names.launch, self.functions[kernel], *shape, 0, None, pointers, None), values

    def run(self, launch: Launch) -> None:
        self.api.call(*launch[0])
        self.api.call(*self.names.wait)

    def run_timed(self, launch: Launch, repeats: int) -> None:
        (start, end), record = self.events, f"{self.names.prefix}EventRecord"
        self.api.call(record, start, None)
        for _ in range(repeats):
            self.api.call(*launch[0])
        self.api.call(record, end, None)
        self.api.call(f"{self.names.prefix}EventSynchronize", end)

    def elapsed(self) -> float | None:
        span = self.api.get(c_float, f"{self.names.prefix}EventElapsedTime", *self.events)
        return float(span.value) / 1e3

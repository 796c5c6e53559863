"""WGSL through wgpu, on one backend."""

import logging
import struct
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gpudoctor.compute import identity
from gpudoctor.compute.engines import RouteAddress
from gpudoctor.compute.engines.base import (
    Buffer,
    Engine,
    Kernel,
    Launch,
    Params,
    Scalar,
    lane_offsets,
    source,
)
from gpudoctor.drivers import webgpu
from gpudoctor.isolation.channel import Failed, note
from gpudoctor.model import steps

ROW = 32768  # workgroups; a dimension may hold as few as 65,535
STAGED_BYTES = 64 << 20  # wgpu copies through staging memory of its own, at a few GB/s
FEATURES: dict[Scalar, str] = {"f16": "shader-f16", "f64": "shader-f64"}
MAPPABLE = "mappable-primary-buffers"  # Vulkan, Metal and DX12 have it, and GL has not
BINDINGS = ("read-only-storage", "read-only-storage", "storage", "uniform")


def open_device(route: RouteAddress) -> Engine:
    return WgpuEngine(find_adapter(route, webgpu.adapters(route["backend"])[0]))


def find_adapter(route: RouteAddress, adapters: Sequence[Any]) -> Any:
    """Find the route's adapter. wgpu gives it no identity, but keeps the native API's order."""
    places = [
        place for place, adapter in enumerate(adapters) if adapter.summary == route["adapter"]
    ]
    if places and route["index"] is not None:
        sightings = identity.list_again(route)
        index, name = identity.locate(route, sightings), adapters[places[0]].info["device"]
        native = [seen.access.index for seen in sightings if seen.access and seen.name == name]
        named = [adapter for adapter in adapters if adapter.info["device"] == name]
        if len(native) == len(named) and index in native:
            return named[native.index(index)]
        if index != route["index"]:
            raise identity.gone(route)
    if route["adapter_index"] in places:
        return adapters[route["adapter_index"] or 0]
    raise identity.gone(route)


def _is_news(record: logging.LogRecord) -> bool:
    """wgpu warns that MAPPABLE is slow on a discrete card, but no kernel uses such a buffer."""
    return "MAPPABLE_PRIMARY_BUFFERS enabled" not in record.getMessage()


class WgpuEngine:
    copy_words = 4
    has_tensor_cores = False

    def __init__(self, adapter: Any) -> None:
        import wgpu
        from wgpu.backends.wgpu_native import lib

        self.usage = wgpu.BufferUsage
        # Before 0.31 wgpu does not say how long a tick is, so the wall clock times the kernels.
        timer = {"timestamp-query"} if hasattr(lib, "wgpuQueueGetTimestampPeriod") else set()
        wanted = sorted({*timer, *FEATURES.values(), MAPPABLE} & adapter.features)
        self.adapter, self.has_host_buffers = adapter, MAPPABLE in wanted
        wgpu.logger.addFilter(_is_news)
        note(step=steps.REQUEST_DEVICE)
        self.device = device = adapter.request_device_sync(required_features=wanted)
        limits = device.limits
        self.max_buffer_bytes = min(
            limits["max-buffer-size"], limits["max-storage-buffer-binding-size"]
        )
        self.max_group = min(
            limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"]
        )
        offered = [scalar for scalar, feature in FEATURES.items() if feature in wanted]
        self.lanes: dict[Scalar, int] = {"f32": 1}
        self.lanes |= {scalar: 2 if scalar == "f16" else 1 for scalar in offered}
        entries = [
            {"binding": number, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": kind}}
            for number, kind in enumerate(BINDINGS)
        ]
        self.layout = device.create_bind_group_layout(entries=entries)
        self.pipelines: dict[Kernel, Any] = {}
        self.readbacks: dict[int, Any] = {}
        self.timestamps = None
        if "timestamp-query" in wanted:
            self.timestamps = device.create_query_set(type="timestamp", count=2)
            usage = self.usage.QUERY_RESOLVE | self.usage.COPY_SRC
            self.ticks = device.create_buffer(size=16, usage=usage)

    def compile(self, kernels: Collection[Kernel], unroll: int) -> None:
        from wgpu import GPUError

        device = self.device
        layout = device.create_pipeline_layout(bind_group_layouts=[self.layout])
        for kernel in kernels:
            note(step=f"compiling {kernel.file}")
            try:
                module = device.create_shader_module(code=self._text(kernel, unroll))
                stage = {"module": module, "entry_point": "main"}
                pipeline = device.create_compute_pipeline(layout=layout, compute=stage)
            except GPUError as error:
                raise Failed(str(error)) from None
            self.pipelines[kernel] = pipeline

    def _text(self, kernel: Kernel, unroll: int) -> str:
        pair = self.lanes[kernel.scalar] == 2
        values = {
            "ROW": ROW,
            "UNROLL": unroll,
            "SCALAR": kernel.scalar,
            "TYPE": f"vec2<{kernel.scalar}>" if pair else kernel.scalar,
            "FACTOR": "vec2(params.x, params.y)" if pair else "params.x",
            "TOTAL": "f32(x.x) + f32(x.y)" if pair else "f32(x)",
            "LANE_OFFSETS": lane_offsets(self.lanes[kernel.scalar]),
        }
        prelude = source("wgsl", "prelude", kernel, **values)
        body = source("wgsl", kernel.file, kernel, **values)
        return "\n".join(["enable f16;" if kernel.scalar == "f16" else "", prelude, body])

    def buffer(self, size: int) -> Buffer:
        usage = self.usage.STORAGE | self.usage.COPY_SRC | self.usage.COPY_DST
        return self.device.create_buffer(size=size, usage=usage)

    def host_memory(self, size: int) -> memoryview:
        return memoryview(bytearray(min(size, STAGED_BYTES)))

    def host_buffer(self, size: int) -> Buffer:
        """A buffer in the host's memory that the device copies to and from, with no staging.

        It must not be MAP_WRITE, which wgpu puts in the card's own memory wherever the host can
        reach that: a copy from there never crosses the link. So only a download can fill it.
        """
        usage = self.usage.MAP_READ | self.usage.COPY_SRC | self.usage.COPY_DST
        return self.device.create_buffer(size=size, usage=usage)

    def copy(self, source: Buffer, target: Buffer, size: int, times: int = 1) -> None:
        encoder = self.device.create_command_encoder()
        for _ in range(times):
            encoder.copy_buffer_to_buffer(source, 0, target, 0, size)
        self._finish(encoder)

    def clear(self, buffer: Buffer) -> None:
        encoder = self.device.create_command_encoder()
        encoder.clear_buffer(buffer)
        self._finish(encoder)

    @contextmanager
    def mapped(self, buffer: Buffer) -> Iterator[memoryview]:
        """Give the bytes of a MAP_READ buffer, which are gone once the block ends."""
        buffer.map_sync("READ")
        try:
            yield buffer.read_mapped(copy=False)
        finally:
            buffer.unmap()

    def write(self, buffer: Buffer, data: memoryview) -> None:
        self.device.queue.write_buffer(buffer, 0, data)
        self._finish(self.device.create_command_encoder())

    def read(self, buffer: Buffer, data: memoryview) -> None:
        size = data.nbytes
        if size not in self.readbacks:
            usage = self.usage.MAP_READ | self.usage.COPY_DST
            self.readbacks[size] = self.device.create_buffer(size=size, usage=usage)
        self.copy(buffer, self.readbacks[size], size)
        with self.mapped(self.readbacks[size]) as mapped:
            data[:] = mapped

    def bind(
        self, kernel: Kernel, groups: int, buffers: Sequence[Buffer], params: Params
    ) -> Launch:
        packed = struct.pack("IIff", *params)
        uniform = self.device.create_buffer_with_data(data=packed, usage=self.usage.UNIFORM)
        entries = [
            {"binding": number, "resource": {"buffer": buffer}}
            for number, buffer in enumerate([*buffers, uniform])
        ]
        group = self.device.create_bind_group(layout=self.layout, entries=entries)
        return self.pipelines[kernel], group, (min(groups, ROW), max(1, groups // ROW))

    def run(self, launch: Launch) -> None:
        self._finish(self._encode(launch, 1))

    def run_timed(self, launch: Launch, repeats: int) -> None:
        if self.timestamps is None:
            self._finish(self._encode(launch, repeats))
            return
        writes = {
            "query_set": self.timestamps,
            "beginning_of_pass_write_index": 0,
            "end_of_pass_write_index": 1,
        }
        encoder = self._encode(launch, repeats, writes)
        encoder.resolve_query_set(self.timestamps, 0, 2, self.ticks, 0)
        self._finish(encoder)

    def elapsed(self) -> float | None:
        from wgpu.backends.wgpu_native import lib

        if self.timestamps is None:
            return None
        ticks = memoryview(bytearray(16))
        self.read(self.ticks, ticks)
        start, end = ticks.cast("Q")
        nanoseconds_per_tick = lib.wgpuQueueGetTimestampPeriod(self.device.queue._internal)
        return float((end - start) * nanoseconds_per_tick / 1e9)

    def _encode(self, launch: Launch, repeats: int, timestamps: object = None) -> Any:
        pipeline, group, grid = launch
        encoder = self.device.create_command_encoder()
        compute = encoder.begin_compute_pass(timestamp_writes=timestamps)
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, group)
        for _ in range(repeats):
            compute.dispatch_workgroups(*grid)
        compute.end()
        return encoder

    def _finish(self, encoder: Any) -> None:
        self.device.queue.submit([encoder.finish()])
        self.device._poll_wait()  # the public wait goes through a thread, and would time that too

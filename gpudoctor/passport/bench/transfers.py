"""Upload and download: checked copies between the host's memory and the device's."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from gpudoctor.compute.engines.base import Buffer, Engine
from gpudoctor.compute.engines.webgpu import WgpuEngine
from gpudoctor.compute.reference import Words, expect, filled
from gpudoctor.model.metrics import HOST_BUFFER, STAGED, MetricName
from gpudoctor.passport.bench.answer import Figure
from gpudoctor.passport.bench.harness import MOST_REPEATS, Bench, Places
from gpudoctor.passport.bench.samples import rate, turns, wall_time

BYTES = 128 << 20
# Copies are repeated up to this. wgpu takes 0.3 ms to submit and wait, and a copy may take 2.4.
SAMPLE_SECONDS, WGPU_SAMPLE_SECONDS = 0.004, 0.016


class HostEnd(Protocol):
    """The memory on the host that is copied to and from."""

    size: int
    method: str | None

    def download(self, source: Buffer, times: int) -> None: ...

    def upload(self, target: Buffer, times: int) -> None: ...

    def clear(self) -> None: ...

    def words(self, places: Places) -> Words: ...


class HostMemory:
    """Memory that the engine's `read` and `write` are given."""

    def __init__(self, engine: Engine, size: int, method: str | None = None) -> None:
        self.engine, self.data, self.method = engine, engine.host_memory(size), method
        self.size = self.data.nbytes

    def download(self, source: Buffer, times: int) -> None:
        for _ in range(times):
            self.engine.read(source, self.data)

    def upload(self, target: Buffer, times: int) -> None:
        for _ in range(times):
            self.engine.write(target, self.data)

    def clear(self) -> None:
        np.frombuffer(self.data, np.uint32).fill(0)

    def words(self, places: Places) -> Words:
        return np.frombuffer(self.data, np.uint32)[places]


class HostBuffer:
    """One of wgpu's buffers on the host. Its `read` and `write` would add a copy by the CPU."""

    method: str | None = HOST_BUFFER

    def __init__(self, engine: WgpuEngine, size: int) -> None:
        self.engine, self.size, self.buffer = engine, size, engine.host_buffer(size)

    def download(self, source: Buffer, times: int) -> None:
        self.engine.copy(source, self.buffer, self.size, times)

    def upload(self, target: Buffer, times: int) -> None:
        self.engine.copy(self.buffer, target, self.size, times)

    def clear(self) -> None:
        self.engine.clear(self.buffer)

    def words(self, places: Places) -> Words:
        with self.engine.mapped(self.buffer) as data:
            return np.frombuffer(data, np.uint32)[places]


def allocate(bench: Bench) -> HostEnd:
    """Take the host memory that the device reaches fastest."""
    engine, size = bench.engine, min(bench.size, BYTES)
    if not isinstance(engine, WgpuEngine):
        return HostMemory(engine, size)
    return HostBuffer(engine, size) if engine.has_host_buffers else HostMemory(engine, size, STAGED)


def measure(bench: Bench, host: HostEnd) -> dict[MetricName, Figure]:
    """`source` comes down to the host, and goes up again into `target`."""
    places = bench.places(host.size // 4)
    wanted = filled(places, bench.seed)
    sample = WGPU_SAMPLE_SECONDS if host.method == HOST_BUFFER else SAMPLE_SECONDS

    def timed(copy: Callable[[int], None], spoil: Callable[[], None]) -> Figure:
        copy(1)  # the first copy also pays for the pages
        times = min(MOST_REPEATS, int(sample / wall_time(partial(copy, 1))) + 1)
        spoil()
        seconds = [wall_time(partial(copy, times)) / times for _ in turns(bench.samples)]
        figure = rate(host.size, seconds, working_set=host.size)
        if host.method:
            figure["method"] = host.method
        return figure

    down = timed(partial(host.download, bench.source), host.clear)
    expect("download", host.words(places), wanted)
    up = timed(partial(host.upload, bench.target), partial(bench.spoil, host.size))
    expect("upload", bench.results(places), wanted)
    return {"upload_gbps": up, "download_gbps": down}

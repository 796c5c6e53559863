"""Measure routes, one at a time, each in a child."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec.structs import replace

from gpudoctor.backends.table import DESCRIPTORS
from gpudoctor.compute.engines.compiler import why_not_compiled
from gpudoctor.compute.identity import GONE
from gpudoctor.compute.trial import IdleChildren, address_of, start_on_route, to_trial
from gpudoctor.isolation.call import call
from gpudoctor.isolation.channel import Notes
from gpudoctor.isolation.runner import Child, Result
from gpudoctor.model.device import Device, Route
from gpudoctor.model.passport import Measurement, PassportOptions
from gpudoctor.model.sizes import GIB, MIB, format_size
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.value import convert_exactly
from gpudoctor.passport import neighbours
from gpudoctor.passport.bench import calls
from gpudoctor.passport.peaks import with_peaks
from gpudoctor.probes.host import Host
from gpudoctor.records import staleness

if TYPE_CHECKING:
    from gpudoctor.compute.sensors import DeviceIdentity

# Each of two buffers: far beyond the last cache. Smaller where they come from the host's memory.
BUFFER_BYTES, SHARED_BUFFER_BYTES, SMALLEST_BUFFER_BYTES = GIB, 256 * MIB, 32 * MIB
# Children get ready side by side, but each holds its buffers and a context as it waits.
BATCH_SIZE, CONTEXT_BYTES = 5, 512 * MIB
# An M1 needs up to 440 ms of work to reach its full clocks.
WARM_UP_SECONDS = {"integrated": 0.45, "software": 0}
# Compiling and measuring may each take this many times a probe's timeout.
TIMEOUT_FACTOR = 4
# These say nothing against a route: a signal from outside, as when the host's memory runs out, a
# limit of the host's, or a list of devices that changed under us.
PASSING = re.compile(
    rf"\(SIG(KILL|TERM|INT|HUP|XCPU)\)|MemoryError|Cannot allocate memory|start new thread|{GONE}"
)


Target = tuple[Device, Route]
Progress = Callable[[float, str], None]  # the share that is done, and what is happening


class RunSettings(NamedTuple):
    """What all the measurements of one run share."""

    host: Host
    snapshot: Snapshot
    options: PassportOptions
    timeout: float
    idle: IdleChildren


def measure_routes(
    run: RunSettings, targets: Sequence[Target], progress: Progress
) -> list[Measurement]:
    """Measure the targets, in order. One that fails gives a measurement with an error."""
    done: list[Measurement] = []

    def report(target: Target, note: Notes) -> None:
        if "progress" in note:
            share = (len(done) + note["progress"]) / len(targets)
            progress(share, f"{target[1].backend} on {target[0].name}")

    for unwanted in run.idle.keys() - {route.backend for _, route in targets}:
        run.idle.pop(unwanted).kill()  # it may hold a context on the GPU
    for batch in _batches(targets, run.snapshot):
        progress(len(done) / len(targets), "compiling kernels")
        first = len(done)
        done.extend(_measure_batch(run, batch, report))
        for place, target in enumerate(batch, first):
            # Our other children may have held the GPU's only context, or the host's memory.
            lasting = done[place].hung or done[place].no_compiler
            if len(batch) > 1 and done[place].transient and not lasting:
                (done[place],) = _measure_batch(run, [target], lambda *_: None)
    return done


def buffer_bytes(device: Device, snapshot: Snapshot) -> int:
    """The size of each of two buffers: a power of two.

    Together they take an eighth of free memory at most, which leaves as much for a context.
    """
    most = SHARED_BUFFER_BYTES if _shares_memory(device) else BUFFER_BYTES
    return 1 << max(1, min(most, _free_bytes(device, snapshot) // 16)).bit_length() - 1


def _shares_memory(device: Device) -> bool:
    return bool(device.unified_memory) or device.type in ("integrated", "software", "cpu")


def _free_bytes(device: Device, snapshot: Snapshot) -> int:
    pools = filter(None, [device, snapshot.device("cpu") if _shares_memory(device) else None])
    known = [(pool.memory_free_bytes, pool.memory_total_bytes, 4 * GIB) for pool in pools]
    return min(next(size for size in sizes if size is not None) for sizes in known)


def _batches(targets: Sequence[Target], snapshot: Snapshot) -> Iterator[list[Target]]:
    """Split the targets into batches whose children get ready together.

    Waiting children hold memory, so a batch takes a quarter of what is free at most.
    """

    def pool(device: Device) -> str:
        return "cpu" if _shares_memory(device) else device.id

    batch: list[Target] = []
    for device, route in targets:
        sharing = [device, *(other for other, _ in batch if pool(other) == pool(device))]
        held = sum(2 * buffer_bytes(other, snapshot) + CONTEXT_BYTES for other in sharing)
        if len(batch) == BATCH_SIZE or (
            len(sharing) > 1 and held > _free_bytes(device, snapshot) / 4
        ):
            yield batch
            batch = []
        batch.append((device, route))
    if batch:
        yield batch


def _measure_batch(
    run: RunSettings, batch: Sequence[Target], report: Callable[[Target, Notes], None]
) -> Iterator[Measurement]:
    """Let the children compile side by side, then let each measure alone."""
    with ExitStack() as stack:
        children = [_start(run, target, report, stack) for target in batch]
        for started in filter(None, children):
            stack.callback(started.kill)  # before any is waited for, so that they close together
        for started in filter(None, children):
            started.wait_until_resting(TIMEOUT_FACTOR * run.timeout)
        for (device, route), child in zip(batch, children, strict=True):
            if child:
                child.proceed()
                yield _measurement(run, device, route, child.result(TIMEOUT_FACTOR * run.timeout))
            else:
                room = format_size(_free_bytes(device, run.snapshot))
                error = f"skipped, since its memory is full ({room} free)"
                yield replace(_empty_measurement(run, device, route), error=error, transient=True)


def _start(
    run: RunSettings, target: Target, report: Callable[[Target, Notes], None], stack: ExitStack
) -> Child | None:
    """Start the child that measures a target, unless its memory is too full for the buffers."""
    device, route = target
    size = buffer_bytes(device, run.snapshot)
    if size < SMALLEST_BUFFER_BYTES:
        return None
    identity: DeviceIdentity = {
        "type": device.type,
        "vendor_id": device.vendor_id,
        "uuid": device.uuid,
        "pci_address": device.pci_address,
        "parent": device.parent,
    }
    if route.backend == "cpu":
        cores = device.compute_units or 1
        work = call(calls.measure_cpu, run.host.root, identity, size, cores, main=os.getpid())
    else:
        work = call(
            calls.measure_route,
            run.host.root,
            address_of(device, route),
            identity,
            size,
            warm_up_seconds=WARM_UP_SECONDS.get(device.type, 0.03),
            quick=run.options.quick,
            tune=run.options.tune,
            main=os.getpid(),
        )
    # It stays, since a driver that closes would hold up the next measurement.
    on_note = partial(report, target)
    return start_on_route(work, route, run.host.env, stack, run.idle, on_note, stay=True)


def _empty_measurement(run: RunSettings, device: Device, route: Route) -> Measurement:
    cpu = run.snapshot.device("cpu")
    return Measurement(
        device=device.id,
        backend=route.backend,
        name=device.name,
        type=device.type,
        driver=device.driver or route.driver,
        cores=cpu.compute_units if cpu and not device.is_gpu else None,
        date=datetime.now(UTC).replace(microsecond=0),
        quick=run.options.quick and route.backend != "cpu",
        stamp=staleness.stamp(run.snapshot, route),
    )


def _measurement(run: RunSettings, device: Device, route: Route, result: Result) -> Measurement:
    empty = _empty_measurement(run, device, route)
    if why := why_not_compiled(result):
        return replace(empty, error=why, transient=True, no_compiler=True)
    if result.outcome != "ok":
        trial = to_trial(device, route, result)
        passing = result.outcome == "timed-out" or bool(PASSING.search(trial.message or ""))
        failure = replace(empty, error=trial.message, transient=trial.transient or passing)
        # A trial begins by opening the same engine, unless it is a round trip.
        opened = route.backend == "cpu" or result.notes.get("partial") == calls.OPENED
        would_fail = failure.failed and not (opened or DESCRIPTORS[route.backend].round_trip)
        return replace(failure, passed_trial=False) if would_fail else failure
    measured = convert_exactly(msgspec.to_builtins(empty) | result.value, Measurement)
    return replace(
        measured,
        metrics=with_peaks(device, measured.metrics),
        disturbed=_disturbance(device, run.snapshot) or measured.disturbed,
    )


def _disturbance(device: Device, snapshot: Snapshot) -> str | None:
    """Say why other work may have spoiled the figures, by what the probes saw before the run."""
    if neighbour := neighbours.seen_before(device):
        return neighbour
    free, total = device.memory_free_bytes, device.memory_total_bytes
    cramped = buffer_bytes(device, snapshot) < SHARED_BUFFER_BYTES
    if cramped and free is not None and total and free < total / 4:
        return f"only {format_size(free)} were free, so the buffers may have fitted a cache"
    return None

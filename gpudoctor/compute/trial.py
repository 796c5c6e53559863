"""Try routes: a small computation on each, in a child, with its result checked."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack

from msgspec.structs import replace

from gpudoctor.backends.table import DESCRIPTORS
from gpudoctor.compute import identity, smoke
from gpudoctor.compute.engines import RouteAddress, opencl_identity
from gpudoctor.compute.engines.compiler import why_not_compiled
from gpudoctor.compute.pocl import is_pocl
from gpudoctor.discovery.work_variables import for_pocl, for_work
from gpudoctor.isolation.call import Call, call
from gpudoctor.isolation.channel import Notes
from gpudoctor.isolation.runner import Child, Result
from gpudoctor.messages.catalogue import is_transient
from gpudoctor.model.backends import Backend
from gpudoctor.model.device import Device, Route
from gpudoctor.model.trial import Trial
from gpudoctor.occupancy.use import is_in_use
from gpudoctor.probes.host import Host
from gpudoctor.probes.registry import PROBES

# Each context takes some hundreds of MiB on the host, so a large node is tried in batches.
BATCH_SIZE = 16

IdleChildren = dict[Backend, Child]  # they have listed that backend's devices, and can go on


def try_routes(
    host: Host,
    routes: Iterable[tuple[Device, Route]],
    timeout: float,
    idle: IdleChildren | None = None,
    early: Child | None = None,
) -> list[Trial]:
    """One trial for each route, in order. The caller leaves out the cards that have no room.

    A card that someone else uses gets one context at a time. The CPU needs no child.
    `early` is what `pocl.begin_trial` gave.
    """
    routes = list(routes)
    on_pocl = (place for place, (device, route) in enumerate(routes) if _is_early(device, route))
    begun = next(on_pocl, None) if early else None
    done: dict[int, Trial] = {}
    for batch in _batches(routes, begun):
        results = _try_batch(host, [routes[place] for place in batch], timeout, idle)
        done |= dict(zip(batch, results, strict=True))
    if early and begun is not None:
        done[begun] = _early_trial(host, *routes[begun], early.result(timeout), timeout)
    trials = [done[place] for place in range(len(routes))]
    for place, (device, route) in enumerate(routes):
        # A GPU that admits one context, or is nearly full, may have been taken by our other trial.
        if trials[place].transient and sum(other is device for other, _ in routes) > 1:
            trials[place] = _try_batch(host, [(device, route)], timeout)[0]
    return trials


def _is_early(device: Device, route: Route) -> bool:
    return is_pocl(route.native) and not device.is_gpu


def _early_trial(host: Host, device: Device, route: Route, result: Result, timeout: float) -> Trial:
    """Take the result of the trial that began with the probes, if it was of this very route."""
    if result.notes.get("partial") == opencl_identity(route.native):
        return to_trial(device, route, result)
    return _try_batch(host, [(device, route)], timeout)[0]


def _batches(routes: list[tuple[Device, Route]], begun: int | None = None) -> Iterator[list[int]]:
    """The places of the routes that may be tried together. One may have `begun` already."""
    places = (place for place in range(len(routes)) if place != begun)
    # GL goes first, since the child that listed it already holds a context.
    waiting = sorted(places, key=lambda place: routes[place][1].backend != "gl")
    while waiting:
        batch: dict[object, int] = {}
        for place in waiting:
            device = routes[place][0]
            batch.setdefault(device.id if is_in_use(device) else place, place)
        chosen = list(batch.values())[:BATCH_SIZE]
        yield sorted(chosen)
        waiting = [place for place in waiting if place not in chosen]


def _try_batch(
    host: Host, routes: list[tuple[Device, Route]], timeout: float, idle: IdleChildren | None = None
) -> list[Trial]:
    with ExitStack() as stack:
        children = [
            None if route.backend == "cpu" else start_trial(host, device, route, stack, idle)
            for device, route in routes
        ]
        return [
            to_trial(device, route, child.result(timeout))
            if child
            else Trial(device=device.id, backend=route.backend, outcome="ok")
            for (device, route), child in zip(routes, children, strict=True)
        ]


def start_trial(
    host: Host, device: Device, route: Route, stack: ExitStack, idle: IdleChildren | None = None
) -> Child:
    """Begin one route's trial, in a child that ends with `stack`."""
    address = address_of(device, route)
    if binding := DESCRIPTORS[route.backend].round_trip:
        copying = call(smoke.copy_then_compute, binding, address)
        return stack.enter_context(Child(copying, host.env, limits=host.limits))
    work = call(smoke.compute, address)
    return start_on_route(work, route, host.env, stack, idle, limits=host.limits)


def start_on_route(
    work: Call,
    route: Route,
    env: Mapping[str, str],
    stack: ExitStack,
    idle: IdleChildren | None = None,
    on_note: Callable[[Notes], None] | None = None,
    limits: Mapping[str, int] | None = None,
    stay: bool = False,
) -> Child:
    """Begin a computation in the child that listed the route, if that is idle, or in a new one."""
    if is_pocl(route.native):  # it needs other variables than its listing had
        env = for_pocl(env, stack)
    elif idle and (child := idle.pop(route.backend, None)) and child.idle:
        child.begin(work, stay=stay, on_note=on_note)
        return stack.enter_context(child)
    else:
        env = for_work(env, route.backend, stack)
    return stack.enter_context(Child(work, env, limits=limits, stay=stay, on_note=on_note))


def to_trial(device: Device, route: Route, result: Result) -> Trial:
    copied = result.notes.get("partial") == smoke.COPIED
    if copied and (why := why_not_compiled(result)):
        return Trial(
            device=device.id, backend=route.backend, method="round-trip", outcome="ok", message=why
        )
    failed = result.outcome != "ok"
    return Trial(
        device=device.id,
        backend=route.backend,
        method="round-trip" if DESCRIPTORS[route.backend].round_trip and not copied else "kernel",
        outcome=result.outcome,
        message=result.message and " ".join(result.message.split()),
        code=result.notes.get("code"),
        step=result.notes.get("step") if failed else None,
        transient=failed and is_transient(result.message),
        output=result.output if failed else "",
    )


def as_retried(before: Trial | None, trial: Trial) -> Trial:
    """A change that only takes the compiler away has not cured a kernel that failed."""
    kernel_failed = before and before.method == "kernel" and before.outcome != "ok"
    unproven = kernel_failed and trial.method == "round-trip" and trial.outcome == "ok"
    return replace(trial, outcome="absent") if unproven else trial


def address_of(device: Device, route: Route) -> RouteAddress:
    """How a child finds this route's device again. Only a listed route has an address."""
    api = DESCRIPTORS[route.backend]
    known = {key: getattr(device, key) for key in identity.KEYS} | {"driver": route.driver}
    keys = {key: value for key, value in known.items() if value}
    return RouteAddress(
        backend=route.backend,
        engine=api.engine,
        probe=PROBES[api.probes[0]].module,
        index=route.index,
        identity=opencl_identity(route.native) if api.engine == "opencl" else keys,
        adapter=route.adapter,
        adapter_index=route.adapter_index,
    )

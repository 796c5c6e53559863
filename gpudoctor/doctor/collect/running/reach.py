"""Try a process's variables and limits in a child of ours, and find those that lose the GPU."""

import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from gpudoctor.backends.table import DESCRIPTORS
from gpudoctor.compute.trial import try_routes
from gpudoctor.discovery import variables
from gpudoctor.discovery.discover import assemble
from gpudoctor.discovery.probing import start_probe, to_probe
from gpudoctor.doctor.collect.search.halving import CURED, Halving
from gpudoctor.doctor.queries.programs import processes
from gpudoctor.model.backends import Backend
from gpudoctor.model.process import Cure, Reach
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.probes.host import Host
from gpudoctor.probes.registry import PROBES

TIMEOUTS_IN_ALL = 4  # the whole search may take so many times as long as one probe
LIMIT = "="  # before a limit's name, since no variable's name holds it
Env = Mapping[str, str | None]


def examine(
    ours: Host, theirs: Host, snapshot: Snapshot, backend: Backend, timeout: float
) -> Reach | None:
    """Try the process's settings. If they fail twice and this shell's work, find the difference."""
    first = _attempt(theirs, snapshot, backend, timeout, compute=True)
    if not first or first.devices:
        return first
    deadline = time.monotonic() + TIMEOUTS_IN_ALL * timeout

    def attempt(host: Host) -> Reach:
        if time.monotonic() > deadline:
            raise TimeoutError
        return _attempt(host, snapshot, backend, timeout, first.computed) or first

    if not snapshot.may_be_job and not (snapshot.process and snapshot.process.scheduler):
        hiding = {gpu.masked_by for gpu in snapshot.gpus}
        if all(gpu.masked_by for gpu in processes.cards(snapshot)):  # so it only lists them
            ours = ours._replace(env={k: v for k, v in ours.env.items() if k not in hiding})
    with suppress(TimeoutError):
        if (control := attempt(theirs)).devices:
            return control
        if attempt(ours).devices:
            cure = _cure(ours, theirs, snapshot, lambda host: bool(attempt(host).devices))
            return replace(first, cure=cure if cure != Cure() else None)
    return first


def _attempt(
    host: Host, snapshot: Snapshot, backend: Backend, timeout: float, compute: bool
) -> Reach | None:
    """List the backend's GPUs, and compute on one only if this shell has already done so.

    None if the settings stop our own Python before it reaches the driver, which proves nothing.
    """
    api = DESCRIPTORS[backend]
    with start_probe(PROBES[api.probes[0]], host) as child:
        answer = to_probe(api.probes[0], child.result(timeout))
    if answer.broken and not answer.step and not answer.library:
        return None
    others = [probe for probe in snapshot.probes if probe.name not in api.probes]
    env = variables.recorded(host.env) if api.obeys_masks else {}
    wanted = {gpu.id for gpu in processes.cards(snapshot)}
    listed = [
        (gpu, route)
        for gpu, route in assemble([*others, answer], env, snapshot.platform).routes()
        if route.backend == backend and route.index is not None and not gpu.masked_by
        if {gpu.id, gpu.parent} & wanted
    ]
    found = Reach(backend=backend, devices=tuple(gpu.id for gpu, _ in listed))
    if not listed:
        return replace(found, message=answer.message)
    tried = [
        (gpu, route)
        for gpu, route in listed
        if route.usable() and (trial := snapshot.trial(gpu.id, backend)) and trial.outcome == "ok"
    ]
    if not compute or not tried:
        return found
    (trial,) = try_routes(host, tried[:1], timeout)
    if trial.outcome == "ok":
        return replace(found, devices=(trial.device,), computed=True)
    return Reach(backend=backend, computed=True, message=trial.message)


def _cure(ours: Host, theirs: Host, snapshot: Snapshot, works: Callable[[Host], bool]) -> Cure:
    """Go from the process's settings toward this shell's, as short a way as will do."""

    def changed(env: Env, lifted: Collection[str]) -> Host:
        limits = {name: soft for name, soft in theirs.limits.items() if LIMIT + name not in lifted}
        return theirs.with_env(env)._replace(limits=limits)

    def as_ours(names: Collection[str]) -> dict[str, str | None]:
        return {name: ours.env.get(name) for name in names if not name.startswith(LIMIT)}

    def cures(names: Collection[str]) -> bool:
        return works(changed(as_ours(names), names))

    differing = sorted({name for name, _ in ours.env.items() ^ theirs.env.items()})
    differing += [LIMIT + name for name in theirs.limits]
    likely = [name for name in differing if variables.row_of(name) or name.startswith(LIMIT)]
    needed = _smallest(likely if likely and cures(likely) else differing, cures)
    env = as_ours(needed)
    for name in env:

        def suits(value: str | None, name: str = name) -> bool:
            return works(changed({**env, name: value}, needed))

        env[name] = _least_change(name, theirs.env.get(name), env[name], suits)
    shown = {name: value for name, value in env.items() if value is None or variables.row_of(name)}
    return Cure(
        env=shown,
        copied=tuple(name for name in env if name not in shown),
        limits={
            name: snapshot.context.limits.get(name, -1)
            for name in theirs.limits
            if LIMIT + name in needed
        },
    )


def _least_change(
    name: str, theirs: str | None, ours: str | None, suits: Callable[[str | None], bool]
) -> str | None:
    """Keep the rest of a path, which the process may need. Otherwise, unsetting is the least."""
    row = variables.row_of(name)
    if row and row.paths:
        have = [entry for entry in (theirs or "").split(os.pathsep) if entry]
        known = [entry for entry in (ours or "").split(os.pathsep) if entry]

        def value(moved: Collection[str]) -> str | None:
            added = [entry for entry in known if entry in moved and entry not in have]
            return os.pathsep.join(added + [entry for entry in have if entry not in moved]) or None

        moves = [
            entry for entry in dict.fromkeys(have + known) if (entry in have) != (entry in known)
        ]
        if moves and suits(value(moves)):
            return value(_smallest(moves, lambda moved: suits(value(moved))))
    return None if theirs is not None and ours is not None and suits(None) else ours


def _smallest(items: Sequence[str], cures: Callable[[Collection[str]], bool]) -> list[str]:
    """Cut down items that together cure."""
    halving = Halving[str](lambda tries: [CURED if cures(tried) else "fails" for tried in tries])
    return halving.smallest(items)

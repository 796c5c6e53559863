"""Examine a running process, for --pid and for the server of a program that --for names."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from gpudoctor.backends import masks
from gpudoctor.discovery import variables
from gpudoctor.doctor.collect.running import ollama, reach, reading
from gpudoctor.doctor.queries.programs import processes
from gpudoctor.isolation.call import Call, call
from gpudoctor.isolation.runner import Child, Result
from gpudoctor.model.command import Usage
from gpudoctor.model.device import Device
from gpudoctor.model.errors import BadInput
from gpudoctor.model.process import EVERYTHING, Process
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.probes.host import Host


def read(host: Host, pid: int, devices: Sequence[Device], timeout: float) -> Process:
    """Read a process of this user's. Any other pid raises BadInput."""
    answer = _ask(host, call(reading.own_process, host.root, pid), timeout)
    if answer.outcome != "ok":
        return _unread(Process(pid=pid), answer)
    if isinstance(answer.value, str):
        raise BadInput(answer.value)
    return _completed(host, msgspec.convert(answer.value, Process), devices, timeout)


def server_of(
    host: Host, program: str | None, devices: Sequence[Device], timeout: float
) -> Process | None:
    """Read the server that does a program's work, or the unit that would start it."""
    if program != ollama.NAME:
        return None
    answer = _ask(host, call(reading.server, host.root), timeout)
    if answer.outcome != "ok":
        return _unread(Process(pid=0, name=program, server=program), answer)
    process = msgspec.convert(answer.value, Process | None)
    return _completed(host, process, devices, timeout) if process else None


def compare(host: Host, snapshot: Snapshot, timeout: float) -> Snapshot:
    """Try the process's settings in a child of ours, and find the one that loses the GPU.

    Where either side is a scheduler's job, the masks stay this shell's.
    """
    process, backend = snapshot.process, processes.backend(snapshot)
    if not process or not backend or processes.has_gpu(process):
        return snapshot
    theirs = _host_of(host, process, timeout, snapshot.may_be_job or bool(process.scheduler))
    found = theirs and reach.examine(host, theirs, snapshot, backend, timeout)
    return replace(snapshot, process=replace(process, reach=found or None))


def host_for_steps(host: Host, snapshot: Snapshot, timeout: float) -> Host:
    """Give the host on which a framework is exercised. It computes, so the masks stay ours."""
    process = snapshot.process
    if not process or not processes.is_exercised(process):
        return host
    return _host_of(host, process, timeout, keep_masks=True) or host


def _host_of(host: Host, process: Process, timeout: float, keep_masks: bool) -> Host | None:
    """Give this host with the process's variables and limits, if they mean the same here."""
    if process.environment is None or process.container:
        return None
    if process.ours and process.whole_environment:
        env = _ask(host, call(reading.environment, host.root, process.pid), timeout).value
        if env is None:  # it has ended since
            return None
    else:
        env = {name: value for name, value in host.env.items() if not _is_setting(name)}
        env |= {
            name: value for name, value in process.environment.items() if _is_safe(process, name)
        }
    if keep_masks:
        env = {name: value for name, value in env.items() if name not in masks.VARIABLES_AND_ORDER}
        env |= {name: host.env[name] for name in masks.VARIABLES_AND_ORDER if name in host.env}
    return host._replace(env=env, limits=process.limits)


def _is_setting(name: str) -> bool:
    """Tell whether it is a GPU stack's variable, and names no file."""
    row = variables.row_of(name)
    return bool(row and not row.paths)


def _is_safe(process: Process, name: str) -> bool:
    """Tell whether a child of ours may have this variable of what may be another user's process.

    Anyone can start a server whose LD_PRELOAD would then run as us. Only root writes a unit.
    """
    origin, value = process.origins.get(name), (process.environment or {})[name]
    if origin and not origin.environment_file and variables.row_of(name):
        return True
    return name in masks.VARIABLES or (
        _is_setting(name) and not variables.doubtful_entries(name, value)
    )


def _completed(host: Host, process: Process, devices: Sequence[Device], timeout: float) -> Process:
    """Add its output and its use of the GPUs. Either may hang, and the rest is then kept."""
    answer = _ask(host, call(reading.with_output, host.root, msgspec.to_builtins(process)), timeout)
    if answer.outcome == "ok":
        process = msgspec.convert(answer.value, Process)
    else:
        process = replace(process, unread=(*process.unread, "output"))
    if not process.running:
        return replace(process, usage=Usage(why_unknown="it is not running"))
    looking = call(reading.usage, host.root, process.pid, msgspec.to_builtins(devices))
    answer = _ask(host, looking, timeout)
    if answer.outcome != "ok":
        return replace(process, usage=Usage(why_unknown=f"looking at it failed: {answer.message}"))
    return replace(process, usage=msgspec.convert(answer.value, Usage))


def _unread(process: Process, answer: Result) -> Process:
    usage = Usage(why_unknown=f"reading it failed: {answer.message}")
    return replace(process, usage=usage, unread=(EVERYTHING,))


def _ask(host: Host, work: Call, timeout: float) -> Result:
    with Child(work, host.env) as child:
        return child.result(timeout)

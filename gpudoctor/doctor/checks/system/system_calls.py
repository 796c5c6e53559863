"""A sandbox that lets a driver open its nodes, and refuses something else that it needs."""

from collections.abc import Iterator
from typing import NamedTuple

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import units
from gpudoctor.doctor.queries.drivers import route_status
from gpudoctor.doctor.queries.places import sandboxes
from gpudoctor.doctor.queries.system import sandbox
from gpudoctor.doctor.queries.words import listing, sentence
from gpudoctor.model.backends import Backend
from gpudoctor.model.finding import Finding, Fix, Scope
from gpudoctor.model.places import Call, Calls
from gpudoctor.model.probe import Probe
from gpudoctor.model.snapshot import Snapshot

OPERATING_SYSTEM = 304  # CUDA_ERROR_OPERATING_SYSTEM, which is all that libcuda says of these


class Need(NamedTuple):
    what: str
    setting: str | None = None  # of systemd.exec(5), which refuses it
    line: str = ""  # which allows it again


NEEDS: dict[Call, Need] = {
    "unix-socket": Need("make a Unix socket", "RestrictAddressFamilies", "AF_UNIX"),
    "memory-file": Need("call memfd_create", "SystemCallFilter", "memfd_create"),
    "proc": Need("read /proc beyond its processes", "ProcSubset", "all"),
    "thread-name": Need("name its threads in /proc"),
    "executable-memory": Need("map memory for code that it makes", "MemoryDenyWriteExecute", "no"),
}


@check("sandbox-refuses-call", "permissions", "A sandbox refuses a call that a driver needs.")
def sandbox_refuses_call(snapshot: Snapshot) -> Iterator[Finding]:
    refused = (snapshot.facts(Calls) or Calls()).refused
    stopped = {
        backend: probe
        for backend in route_status.backends(snapshot)
        if (probe := route_status.broken(snapshot, backend)) and _fits(backend, probe, refused)
    }
    if not stopped or not snapshot.gpus:
        return
    unit, needs = sandboxes.facts(snapshot).unit, [NEEDS[call] for call in refused]
    evidence = [f"This process may not {listing((need.what for need in needs), 'or')}."]
    if not needs:
        needs = [Need("", "SystemCallFilter")]  # an empty line lifts the filter
        evidence = ["A seccomp filter killed the driver at a system call."]
    blamed = {
        need: settings[0]
        for need in needs
        if unit and need.setting and (settings := sandbox.named(unit, need.setting))
    }
    evidence += [f"{setting.file} sets {setting.name}." for setting in blamed.values()]
    fix = Fix(text="Allow that in the sandbox's seccomp, Landlock or AppArmor rules.")
    if unit and blamed:
        lines = [f"{need.setting}={need.line}" for need in blamed]
        fix = units.drop_in(unit, "Allow that" if refused else "Lift the filter", lines)
    apis = listing(TITLES[backend] for backend in stopped)
    yield Finding(
        severity="warning",
        confidence="likely",
        summary=f"{unit.service if unit and blamed else 'a sandbox'} keeps {apis} from starting",
        evidence=(*evidence, *(sentence(probe.message or "") for probe in stopped.values())),
        fix=fix,
        scope=Scope(backends=tuple(stopped)),
    )


def _fits(backend: Backend, probe: Probe, refused: tuple[Call, ...]) -> bool:
    """Tell whether it failed as a refused call would make it, and not for a reason of its own."""
    if "SIGSYS" in (probe.message or ""):
        return True
    if backend == "cuda":
        return bool(refused) and probe.code == OPERATING_SYSTEM
    return "executable-memory" in refused and probe.outcome == "crashed"

"""An interpreter that cannot load the system's drivers, whatever is installed in it."""

from collections.abc import Iterator

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.catalogue import check, proposer
from gpudoctor.doctor.fixes import python_environment
from gpudoctor.doctor.queries import proof
from gpudoctor.doctor.queries.drivers import loaders
from gpudoctor.doctor.queries.words import listing
from gpudoctor.model.experiment import Change
from gpudoctor.model.finding import Finding, Scope, Severity
from gpudoctor.model.python import CxxRuntime, Reached
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.programs.table import PROGRAMS


@proposer
def system_libstdcxx(snapshot: Snapshot) -> Iterator[Change]:
    cxx = snapshot.facts(CxxRuntime)
    if cxx and cxx.refused:
        env = loaders.ahead(snapshot, "LD_PRELOAD", cxx.system_path)
        yield Change(kind="preload-cxx", subject=cxx.system_path or "", probe=cxx.probe, env=env)


# It comes before "libraries", whose checks see only that each driver does not load.
@check(
    "python-libstdcxx-too-old",
    "context",
    "The user's Python brings a libstdc++ that is too old for the system's drivers.",
)
def python_libstdcxx_too_old(snapshot: Snapshot) -> Iterator[Finding]:
    cxx = snapshot.facts(CxxRuntime)
    if not cxx or not cxx.refused:
        return
    lost, program = _lost(snapshot, cxx), PROGRAMS.get(snapshot.goal.program or "")
    asked = program is not None and program.loads_drivers_into_python
    regained = listing(f"{device.name} ({TITLES[device.backend]})" for device in lost)
    tried = f"it then lists {regained}" if lost else None
    breaks_routes = lost and (asked or _affects_gpudoctor(snapshot))
    yield Finding(
        severity=_severity(cxx, lost, asked),
        confidence="proven" if lost else "certain",
        summary=f"{snapshot.python} loads a libstdc++ that is too old for some drivers",
        evidence=(
            f"{cxx.path} stops at GLIBCXX_{cxx.version}; the system's has {cxx.system_version}.",
            f"It cannot load {listing(cxx.refused)}.",
        ),
        details=tuple(f"{name}: {message}" for name, message in cxx.refused.items()),
        fix=python_environment.newer_libstdcxx(snapshot, cxx, tried),
        scope=Scope(backends=tuple(loaders.LOADERS)) if breaks_routes else None,
    )


def _lost(snapshot: Snapshot, cxx: CxxRuntime) -> list[Reached]:
    """List the devices that the interpreter lists only with the system's copy."""
    experiments = proof.tried(snapshot, "preload-cxx")
    answers = filter(None, (experiment.probe.read(CxxRuntime) for experiment in experiments))
    return [device for answer in answers for device in answer.devices if device not in cxx.devices]


def _severity(cxx: CxxRuntime, lost: list[Reached], asked: bool) -> Severity:
    """Give only a note unless it loses a GPU, or the only devices that it had."""
    if not lost or (cxx.devices and not any(device.gpu for device in lost)):
        return "info"
    return "error" if asked and not any(device.gpu for device in cxx.devices) else "warning"


def _affects_gpudoctor(snapshot: Snapshot) -> bool:
    """Tell whether our own probes met it too. If not, their routes fail for other reasons."""
    others = (probe for probe in snapshot.probes if probe.name != CxxRuntime.probe)
    return any("GLIBCXX_" in str(probe) for probe in others)

"""What the search found of a program's failure: a setting, a limit, or nothing."""

from collections.abc import Iterator, Sequence

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.queries import proof, searches
from gpudoctor.doctor.queries.drivers import route_status
from gpudoctor.doctor.queries.programs.failures import COMMAND, Failure, failures
from gpudoctor.doctor.queries.system.limits import LIMITS, ulimit
from gpudoctor.doctor.queries.words import counted, listing
from gpudoctor.model.backends import Backend
from gpudoctor.model.finding import SEVERITIES, Finding, Fix, Scope, Severity
from gpudoctor.model.search import Search, Setting
from gpudoctor.model.snapshot import Snapshot

MOST_NAMED = 3


@check(
    "setting-breaks-program",
    "framework",
    "A program works without some variable, an entry of a path or Python's user site.",
    role="symptom",  # a check that knows why comes first, and takes this fix
)
def setting_breaks_program(snapshot: Snapshot) -> Iterator[Finding]:
    for cure, found in searches.by_cure(snapshot).items():
        if all(setting.kind != "limit" for setting in cure):
            yield from _cured(snapshot, cure, found)


@check("limit-breaks-program", "context", "A limit of `ulimit` stops a program or a GPU's driver.")
def limit_breaks_program(snapshot: Snapshot) -> Iterator[Finding]:
    for cure, found in searches.by_cure(snapshot).items():
        if any(setting.kind == "limit" for setting in cure):
            yield from _cured(snapshot, cure, found)
    for limit in dict.fromkeys(limit for search in snapshot.searches for limit in search.untried):
        found = [search for search in snapshot.searches if limit in search.untried]
        failed, backends = _failures(snapshot, found), _backends(snapshot, found)
        text = (
            f"Start a new shell, and take `{ulimit(limit, limit.value)}` out of whatever set it: "
            "a profile, a job's script, a container's options or /etc/security/limits.conf."
        )
        if failed or backends:
            victims = _victims(_as_asked(snapshot, failed), backends)
            yield Finding(
                severity=_severity(failed),
                summary=f"{searches.title(limit)} breaks {victims}",
                evidence=(
                    *_last_words(failed),
                    f"That limits {LIMITS[limit.name].what}, and the error is a lack of it.",
                    "It is a hard limit, which this process may not raise, so no fix was tried.",
                ),
                confidence="likely",
                fix=Fix(text=text),
                scope=Scope(backends=backends) if backends else None,
                explains=tuple(failure.id for failure in failed),
            )


@check(
    "failure-comes-and-goes",
    "framework",
    "A program both failed and worked with nothing changed.",
    role="symptom",
)
def failure_comes_and_goes(snapshot: Snapshot) -> Iterator[Finding]:
    found = [search for search in snapshot.searches if search.outcome == "unsteady"]
    if failed := _failures(snapshot, found):
        yield Finding(
            severity="warning",
            summary=f"the failure of {_victims(failed)} comes and goes",
            evidence=(
                *_last_words(failed),
                "Two runs under the same settings ended differently, so no setting is blamed.",
            ),
            fix=Fix(next="Look for what differs between runs: other jobs, a cache, its input."),
            explains=tuple(failure.id for failure in failed),
        )


@check(
    "search-found-nothing",
    "framework",
    "No change of variables, paths or limits cured a failure.",
    fallback=True,
)
def search_found_nothing(snapshot: Snapshot) -> Iterator[Finding]:
    for search in snapshot.searches:
        failed = _failures(snapshot, [search])
        if failed and search.runs and search.outcome in ("in-vain", "stopped"):
            yield Finding(
                severity="info",
                summary=f"no setting was found that cures {_victims(failed)}",
                evidence=tuple(_in_vain(search)),
                explains=(search.failure,),
            )


def _cured(snapshot: Snapshot, cure: Sequence[Setting], found: list[Search]) -> Iterator[Finding]:
    failed, backends = _failures(snapshot, found), _backends(snapshot, found)
    if not failed and not backends:
        return
    partners = next((search.partners for search in found if search.partners), ())
    blamed = searches.titles((*cure, *partners))
    victims = _victims(_as_asked(snapshot, failed), backends)
    verb = ("keep", "break") if cure[1:] or partners else ("keeps", "breaks")
    harm = f"{verb[1]} {victims}"
    if not backends and all(failure.on_cpu for failure in failed):
        harm = f"{verb[0]} {victims} off the GPU"
    evidence = list(_last_words(failed))
    if partners:
        other = searches.titles(partners)
        evidence.append(f"They do so only together, so it also works without {other} instead.")
    doubts = [search.doubt for search in found if search.doubt]
    proven = len(doubts) < len(found)
    if cure[1:] and proven:
        evidence.append("It still fails if any one of them stays.")
    yield Finding(
        severity=_severity(failed),
        summary=f"{blamed} {harm}",
        evidence=(*evidence, *(() if proven else doubts[:1])),
        confidence="proven" if proven else "likely",
        fix=searches.fix(snapshot, cure, _tried(snapshot, found)),
        scope=Scope(backends=backends) if backends else None,
        explains=tuple(failure.id for failure in failed),
    )


def _tried(snapshot: Snapshot, found: list[Search]) -> str:
    """Say what then worked: "train.py then runs on the GPU"."""
    parts = []
    for on_gpu in (True, False):
        these = [search for search in found if bool(search.used_gpu) is on_gpu]
        if failed := _failures(snapshot, these):
            verb = "runs on the GPU" if on_gpu else "work" if failed[1:] else "works"
            parts.append(f"{_victims(failed)} then {verb}")
    cures = (proof.cure(snapshot, "limit", backend=api) for api in _backends(snapshot, found))
    if experiments := [experiment for experiment in cures if experiment]:
        parts.append(proof.outcome(*experiments))
    return ", and ".join(parts)


def _in_vain(search: Search) -> Iterator[str]:
    runs, settings = counted(search.runs, "run"), counted(search.searched, "setting")
    if search.outcome == "stopped":
        yield f"The search of {settings} was cut short after {runs}."
    else:
        yield f"No cure was found among {settings} (variables, paths and limits) in {runs}."
    if search.ended_on_cpu:
        yield "Some changes let it end well on the CPU, which is no cure."
    if search.spared:
        yield f"--rerun-all would also take away {counted(search.spared, 'other variable')}."


def _failures(snapshot: Snapshot, found: Sequence[Search]) -> list[Failure]:
    ids = {search.failure for search in found}
    return [failure for failure in failures(snapshot) if failure.id in ids]


def _as_asked(snapshot: Snapshot, failed: Sequence[Failure]) -> Sequence[Failure]:
    """Give the user's command in place of the steps that failed as it did."""
    ids = {failure.id for failure in failed}
    if ids.isdisjoint(snapshot.steps_like_command):
        return failed
    named = {COMMAND, *ids}.difference(snapshot.steps_like_command)
    return [failure for failure in failures(snapshot) if failure.id in named]


def _backends(snapshot: Snapshot, found: Sequence[Search]) -> tuple[Backend, ...]:
    ids = {search.failure for search in found}
    return tuple(backend for backend in route_status.backends(snapshot) if backend in ids)


def _victims(failed: Sequence[Failure], backends: Sequence[Backend] = ()) -> str:
    names = [failure.subject for failure in failed]
    if len(names) > MOST_NAMED:
        names[MOST_NAMED - 1 :] = [f"{len(names) - MOST_NAMED + 1} other steps"]
    return listing([*names, *(TITLES[backend] for backend in backends)])


def _severity(failed: Sequence[Failure]) -> Severity:
    severities: list[Severity] = ["warning", *(failure.severity for failure in failed)]
    return min(severities, key=SEVERITIES.index)


def _last_words(failed: Sequence[Failure]) -> list[str]:
    lines = (failure.transcript.telling_line for failure in failed)
    return [f"It said: {line}" for line in lines if line][:1]

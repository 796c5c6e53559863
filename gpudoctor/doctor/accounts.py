"""One account of each failure of a program, though several methods have each found part of it.

A check knows the cause, the catalogue what the message means, and the search a fix that works.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from gpudoctor.doctor.catalogue import Check
from gpudoctor.doctor.queries.programs.failures import COMMAND, LOG, PROCESS
from gpudoctor.doctor.queries.words import sentence
from gpudoctor.model.finding import SEVERITIES, Finding, Fix
from gpudoctor.model.snapshot import Snapshot

SAID = "It said: "
PLAIN_OPENINGS = ("a", "an", "another", "its", "no", "one", "the", "there", "this", "two")


def join(snapshot: Snapshot, findings: Iterable[Finding], checks: Iterable[Check]) -> list[Finding]:
    """Join the findings that explain the same failure, and keep the order of the rest."""
    by_id = {check.id: check for check in checks}
    found = dict(enumerate(_with_command(snapshot, finding) for finding in findings))
    accounts = {place: finding for place, finding in found.items() if not finding.explains}
    rest = [(place, found[place], by_id[found[place].id]) for place in found.keys() - accounts]
    for place, finding, check in sorted(rest, key=lambda row: (_rank(*row[1:]), row[0])):
        lead = next((at for at, other in accounts.items() if _joins(finding, check, other)), None)
        if lead is None:
            accounts[place] = finding
        else:
            accounts[lead] = _joined(accounts[lead], finding, check)
    return [accounts[place] for place in sorted(accounts)]


def answers_the_question(finding: Finding) -> bool:
    """Tell whether it is about the command, the process or the log that the user brought."""
    return bool({COMMAND, LOG, PROCESS} & set(finding.explains))


def _with_command(snapshot: Snapshot, finding: Finding) -> Finding:
    """Let what explains a step explain the command too, if both failed in the same way."""
    if COMMAND in finding.explains or not set(finding.explains) & set(snapshot.steps_like_command):
        return finding
    return replace(finding, severity="error", explains=(*finding.explains, COMMAND))


def _rank(finding: Finding, check: Check) -> tuple[bool, ...]:
    return (
        check.fallback,
        finding.severity == "info",
        check.role == "symptom",
        finding.confidence != "proven",
        finding.confidence == "likely",
        not answers_the_question(finding),
    )


def _joins(finding: Finding, check: Check, lead: Finding) -> bool:
    """Two causes of one failure stay apart, unless they are mended by the same variables."""
    if not set(finding.explains) & set(lead.explains):
        return False
    same_cure = bool(finding.fix.env) and finding.fix.env.keys() == lead.fix.env.keys()
    return check.fallback or check.role == "symptom" or same_cure


def _joined(lead: Finding, other: Finding, check: Check) -> Finding:
    meaning = () if check.fallback or other.fix.tried else (_as_sentence(other.summary),)
    return replace(
        lead,
        severity=min(lead.severity, other.severity, key=SEVERITIES.index),
        evidence=_once_each([*lead.evidence, *meaning, *other.evidence]),
        confidence="proven" if other.fix.tried else lead.confidence,
        fix=_better(lead.fix, other.fix),
        consequences=tuple(dict.fromkeys([*lead.consequences, other.id, *other.consequences])),
        explains=tuple(dict.fromkeys(lead.explains + other.explains)),
        details=tuple(dict.fromkeys(lead.details + other.details)),
    )


def _once_each(lines: Iterable[str]) -> tuple[str, ...]:
    """Drop repeated lines, and every quote of the failure but the first.

    A message's meaning comes once for the command, and again for each step that fails with it.
    """
    by_meaning: dict[str, str] = {}
    for line in lines:
        by_meaning.setdefault(line.rpartition(" fails: ")[2].lower(), line)
    distinct = list(by_meaning.values())
    quotes = [line for line in distinct if line.startswith(SAID)]
    repeats = {*quotes[1:], *(quote.removeprefix(SAID) for quote in quotes)}
    return tuple(line for line in distinct if line not in repeats)


def _better(first: Fix, second: Fix) -> Fix:
    return second if (second.tried and not first.tried) or first == Fix() else first


def _as_sentence(summary: str) -> str:
    """A summary may begin with a name, whose case must stay."""
    first = summary.partition(" ")[0]
    return sentence(summary[0].upper() + summary[1:] if first in PLAIN_OPENINGS else summary)

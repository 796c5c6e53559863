"""Which known line is to blame for a failure, and what it means on this machine."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from gpudoctor.doctor.queries.programs.failures import Failure
from gpudoctor.doctor.queries.programs.message_facts import facts_for
from gpudoctor.messages import catalogue
from gpudoctor.messages.catalogue import Advice, Message
from gpudoctor.messages.conditions import Facts, cause_of, holds
from gpudoctor.messages.listening import listen
from gpudoctor.model.finding import Finding
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.transcript import Heard, Transcript

WARNING = re.compile(r"warn", re.IGNORECASE)


class Known(NamedTuple):
    message: Message
    heard: Heard


class Explanation(NamedTuple):
    message: Message
    line: str
    advice: Advice  # the cause that the facts chose, or else the row itself
    facts: Facts

    def say(self, text: str) -> str:
        return catalogue.fill(text, self.facts)

    @property
    def is_singled_out(self) -> bool:
        """Whether the facts chose a cause, or the message has only one."""
        message = self.message
        platform = self.facts("platform")
        possible = [
            cause
            for cause in message.causes
            if not platform or holds(cause.when.get("platform", True), platform, self.facts)
        ]
        return self.advice is not message or not (possible or message.breadth or message.is_vague)


def explain(message: Message, line: str, text: Transcript, machine: Snapshot | None) -> Explanation:
    facts = facts_for(message, line, text, machine)
    return Explanation(message, line, cause_of(message, facts) or message, facts)


def blamed(failure: Failure) -> tuple[Known, ...]:
    """Give the line to blame, and after it the one that it led to, if there is one."""
    lines = _known(failure.transcript.heard)
    if failure.on_cpu:
        return _why_on_cpu(lines)
    fatal = [line for line in lines if line.heard.fatal]
    outlived = [line for line in lines if not line.heard.fatal]
    if not fatal:
        if failure.transcript.ordinary:
            return ()
        # Beside an error of another kind, a catch-all such as a launcher's "Killed" only misleads.
        failed = failure.transcript.failed
        telling = [line for line in outlived if not (failed and line.message.is_vague)]
        return _why_on_cpu(outlived) or tuple(_best_first(telling)[:1])
    last = _best_first(fatal)[0]
    named = [line for line in lines if line.message.id in last.message.follows]
    earlier = next(iter(named or [line for line in outlived if _leads_to(line, last)]), None)
    return (earlier, last) if earlier else (last,)


def with_known_message(snapshot: Snapshot, finding: Finding) -> Finding:
    """Add what a failed probe or trial printed, and what that means, to the finding about it."""
    if finding.explains or finding.severity == "info":
        return finding
    outputs = [probe.output for probe in snapshot.probes if probe.broken]
    outputs += [trial.output for trial in snapshot.trials if trial.outcome != "ok"]
    for output in outputs:
        if not any(line.strip() and line in finding.details for line in output.splitlines()):
            continue
        text = listen(output)
        for message, heard in _best_first(_known(text.heard))[:1]:
            if message.breadth < 2 and message.kind == "cause":
                found = explain(message, heard.line, text, snapshot)
                meaning = f"That means that {found.say(found.advice.meaning)}."
                evidence = (*finding.evidence, f"It said: {heard.line}", meaning)
                return replace(finding, evidence=evidence)
    return finding


def _known(heard: Iterable[Heard]) -> list[Known]:
    rows = ((catalogue.by_id(line.message), line) for line in heard)
    return [Known(message, line) for message, line in rows if message and message.kind != "noise"]


def _best_first(lines: Iterable[Known]) -> list[Known]:
    """Put the lines that give a reason first, and otherwise keep their order."""
    return sorted(
        lines, key=lambda line: (line.message.is_vague, line.message.kind == "consequence")
    )


def _leads_to(earlier: Known, last: Known) -> bool:
    """Tell whether a line that the program outlived gives the reason that a later one lacks.

    It must be about the same thing: the same API, or a variable that both rows name.
    """
    first, second = earlier.message, last.message
    if first.is_vague or first.kind not in ("cause", "bug"):
        return False
    if first.backend and first.backend == second.backend:
        return first.breadth < second.breadth
    if second.kind == "consequence" and not second.variables:
        return not WARNING.search(earlier.heard.line)
    lacks_reason = second.is_vague or (second.kind == "fallback" and second.breadth > 0)
    return lacks_reason and not set(first.variables).isdisjoint(second.variables)


def _why_on_cpu(lines: list[Known]) -> tuple[Known, ...]:
    """Find the fall back, and before it the fault that led to it."""
    falls = [line for line in lines if line.message.kind == "fallback" or line.message.backend]
    if not falls:
        return ()
    fall = min(falls, key=lambda line: line.message.breadth)
    earlier = next((line for line in lines[: lines.index(fall)] if _leads_to(line, fall)), None)
    return (earlier, fall) if earlier else (fall,)

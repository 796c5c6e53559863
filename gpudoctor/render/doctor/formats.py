"""The formats of `doctor` that are one piece of plain text. Needs no rich."""

from collections.abc import Callable

from gpudoctor.doctor.queries.words import counted
from gpudoctor.model.codec import to_json
from gpudoctor.model.finding import Diagnosis
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.render import prometheus
from gpudoctor.render.doctor.markdown import markdown
from gpudoctor.render.text import plain

LINE_LIMIT = 200


def line(snapshot: Snapshot, diagnosis: Diagnosis) -> str:
    """Give the most severe finding, in a line short enough for a scheduler's drain reason."""
    faults = [finding for finding in diagnosis.findings if finding.severity != "info"]
    if not faults:
        named = sum(diagnosis.goal.covers(gpu.id) for gpu in snapshot.gpus)
        share = f"{named} of " if named < len(snapshot.gpus) else ""
        text = f"ok: {share}{counted(len(snapshot.gpus), 'GPU')}"
        if diagnosis.not_examined:
            text += f"; not examined: {', '.join(diagnosis.not_examined)}"
        if diagnosis.not_tested:
            text += f"; not tested: {', '.join(diagnosis.not_tested)}"
        return plain(text)[:LINE_LIMIT]
    more = f" (+{len(faults) - 1} more)" if faults[1:] else ""
    text = plain(f"{faults[0].severity} {faults[0].id}: {faults[0].summary}")
    room = LINE_LIMIT - len(more)
    return (text if len(text) <= room else f"{text[: room - 3]}...") + more


FORMATS: dict[str, Callable[[Snapshot, Diagnosis], str]] = {
    "json": lambda _, diagnosis: to_json(diagnosis),
    "line": line,
    "markdown": markdown,
    "prometheus": prometheus.of_diagnosis,
}

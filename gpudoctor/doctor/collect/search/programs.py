"""Search for what breaks the steps that failed, and the user's command if it may run again."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from gpudoctor.doctor.collect.search import command, safety, settings, steps
from gpudoctor.doctor.collect.search.command import Rerun as Rerun
from gpudoctor.doctor.queries.programs.failures import COMMAND, failures
from gpudoctor.model.search import NO_USER_SITE, Search, Setting
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.probes.host import Host


def run(host: Host, snapshot: Snapshot, timeout: float, rerun: Rerun | None) -> Snapshot:
    """Give the snapshot with its searches. Ctrl-C ends them, and what they found is kept."""
    rerun = rerun if _is_worth_repeating(snapshot) else None
    if not rerun and all(step.outcome != "failed" for step in snapshot.steps):
        return snapshot
    candidates = safety.sparing_others(snapshot, settings.inherited(host.env))
    if snapshot.python and NO_USER_SITE not in host.env:
        candidates.append(Setting(kind="switch", name=NO_USER_SITE, to="1"))
    searches: list[Search] = []
    with _interruptible(), suppress(KeyboardInterrupt):
        for search in steps.search(host, snapshot, candidates, timeout):
            searches.append(search)
        if rerun:
            parts = [part for search in searches for part in search.cure]
            cures = [replace(part, to=None) if part.kind == "entry" else part for part in parts]
            searches.append(command.search(host, snapshot, candidates, timeout, rerun, cures))
    return replace(snapshot, searches=(*snapshot.searches, *searches))


def _is_worth_repeating(snapshot: Snapshot) -> bool:
    """Tell whether the command failed, or shunned a GPU that works. Not if the user stopped it."""
    failure = next((failure for failure in failures(snapshot) if failure.id == COMMAND), None)
    if not failure or not snapshot.watched or snapshot.watched.interrupted:
        return False
    return not failure.on_cpu or command.has_working_gpu(snapshot)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Have Ctrl-C raise KeyboardInterrupt, and not end gpudoctor."""
    before = signal.getsignal(signal.SIGINT)
    if not callable(before) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)

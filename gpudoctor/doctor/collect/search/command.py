"""Search for what breaks the user's command, by running it again as far as they allow."""

import re
import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpudoctor.doctor.collect.search import safety, settings
from gpudoctor.doctor.collect.search.halving import CURED, Symptom
from gpudoctor.doctor.collect.search.runs import Bounds, Removed, Runs, steady
from gpudoctor.doctor.collect.search.suspects import Clues
from gpudoctor.doctor.queries import harm, proof
from gpudoctor.doctor.queries.drivers import route_status
from gpudoctor.doctor.queries.programs.failures import COMMAND
from gpudoctor.doctor.queries.searches import title
from gpudoctor.doctor.queries.words import listing
from gpudoctor.model.command import CommandRun
from gpudoctor.model.errors import BadInput
from gpudoctor.model.search import Search, Setting
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.probes.host import Host

MOST_RUNS = 60
# A run may take this many times as long as the first, or as --timeout if that is longer.
TIMES_FIRST_RUN = 3
DEADLINES_IN_ALL = 10  # no run starts after this many times as long
MOST_NAMED = 2  # in a line of progress
ON_CPU = "on the CPU"
STILL_RUNNING = "That run was stopped after {:.0f} s on the GPU, so its end was not seen."


class Rerun(NamedTuple):
    """The user's permission to run their command again."""

    everything: bool  # --rerun-all
    keep: tuple[str, ...]  # --keep
    confirm: Callable[[Sequence[str]], bool]  # asked with the names that going wider would remove
    progress: Callable[[str], None]


class Repeater:
    """Runs the command again, one run at a time, and says how each ended."""

    def __init__(
        self, host: Host, snapshot: Snapshot, first: CommandRun, timeout: float, rerun: Rerun
    ) -> None:
        self.host, self.snapshot, self.first, self.progress = host, snapshot, first, rerun.progress
        self.seconds = TIMES_FIRST_RUN * max(first.seconds, timeout)
        self.runs: list[tuple[Removed, CommandRun]] = []
        self.ended_on_cpu = False

    def __call__(self, tries: list[Removed]) -> list[Symptom]:
        return list(map(self._ending, tries))

    def _ending(self, removed: Removed) -> Symptom:
        from gpudoctor.watching.command import watch

        self.progress(f"run {len(self.runs) + 2}, {_described(removed)}")
        try:
            run = watch(
                self.first.argv,
                settings.without(self.host, removed),
                self.snapshot.devices,
                output="hidden",
                interactive=False,
                timeout=self.seconds,
            )
        except BadInput:  # its interpreter is no longer found
            run = CommandRun(argv=self.first.argv, status=127)
        self.runs.append((removed, run))
        # A job that takes days is past its failure if it is still at work on the GPU.
        at_work = run.timed_out and run.usage.used_gpu and not run.transcript.failed
        if run.status and not at_work:
            return self._symptom(run)
        if (self.first.status and not removed) or self._is_on_gpu(run, removed):
            return CURED
        self.ended_on_cpu = bool(self.first.status)
        return ON_CPU

    def _is_on_gpu(self, run: CommandRun, removed: Removed) -> bool:
        """Tell whether it used a GPU, as far as one works and its use can be seen."""
        if run.usage.used_gpu is None and self.first.status:
            return not harm.lost_by(self.snapshot, settings.changes(self.host.env, removed))
        return bool(run.usage.used_gpu) or not has_working_gpu(self.snapshot)

    def _symptom(self, run: CommandRun) -> Symptom:
        """Give its last words. If they differ even with nothing changed, give only their start."""
        first, control, now = map(_last_words, (self.first, self.runs[0][1], run))
        return run.status, now if first == control else re.split(r"[:\s]", now)[0]


def search(
    host: Host,
    snapshot: Snapshot,
    candidates: Sequence[Setting],
    timeout: float,
    rerun: Rerun,
    cures: Collection[Setting],
) -> Search:
    """Search the settings that are safe to change, and then the rest if the user agrees."""
    first = snapshot.watched
    assert first
    widest = safety.for_command(host, candidates, first.argv, rerun.keep)
    line = first.transcript.telling_line or ""
    safe = [setting for setting in widest if safety.is_technical(setting, line)]
    more = list(dict.fromkeys(setting.name for setting in widest if setting not in safe))

    repeater = Repeater(host, snapshot, first, timeout, rerun)
    in_all = DEADLINES_IN_ALL * repeater.seconds
    rerun.progress(
        f"running it again: at most {MOST_RUNS} times, {repeater.seconds:.0f} s each and "
        f"{in_all / 60:.0f} minutes in all; Ctrl-C ends the search"
    )
    clues = Clues(first.transcript, first.signal or "", first.usage.libraries)
    bounds = Bounds(MOST_RUNS, time.monotonic() + in_all)
    runs = Runs(COMMAND, host, snapshot, clues, repeater, bounds)
    runs.search(safe, cures)
    if more and runs.result.outcome == "in-vain" and _may_go_wider(rerun, more, runs):
        runs.search(widest, cures)
        more = []

    result = replace(runs.result, spared=len(more), ended_on_cpu=repeater.ended_on_cpu)
    if cured := runs.cure and dict(repeater.runs)[frozenset(runs.cure)]:
        doubt = STILL_RUNNING.format(repeater.seconds) if cured.timed_out else result.doubt
        return replace(result, used_gpu=cured.usage.used_gpu, doubt=doubt)
    return result


def has_working_gpu(snapshot: Snapshot) -> bool:
    """Tell whether a GPU works, or came back in an experiment."""
    restored = proof.restored(snapshot.experiments).values()
    works = (route_status.works(snapshot, gpu) for gpu in snapshot.gpus)
    return any(works) or any(listed.gpu for listed in restored)


def _may_go_wider(rerun: Rerun, names: Sequence[str], runs: Runs) -> bool:
    """Ask the user, whose time to think is not the search's."""
    asked = time.monotonic()
    try:
        agreed = rerun.everything or rerun.confirm(names)
    except KeyboardInterrupt:
        return False
    runs.bounds = runs.bounds._replace(deadline=runs.bounds.deadline + time.monotonic() - asked)
    return agreed


def _last_words(run: CommandRun) -> str:
    return steady(run.transcript.telling_line or next(reversed(run.transcript.tail), None))


def _described(removed: Removed) -> str:
    if len(removed) > MOST_NAMED:
        return f"without {len(removed)} settings"
    return f"without {listing(sorted(map(title, removed)))}" if removed else "unchanged"

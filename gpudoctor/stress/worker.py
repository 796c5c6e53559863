"""One card's test from start to end. It runs in a child."""

import time
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from gpudoctor.compute import smoke
from gpudoctor.compute.engines.base import Engine
from gpudoctor.isolation.channel import Failed, next_order, note
from gpudoctor.model.sizes import MIB, format_size
from gpudoctor.model.stress import Arithmetic, Phase, WrongWord
from gpudoctor.stress import arithmetic, memory
from gpudoctor.stress.card import Card, Doubt
from gpudoctor.stress.orders import Orders, Progress

REPORT_SECONDS = 0.25
# Windows resets a card after a launch of 2 s. These leave room for a card that throttles hard.
LAUNCH_SECONDS, BRIEF_LAUNCH_SECONDS = 0.12, 0.03
BRIEF_LAUNCH_BYTES = 256 * MIB  # memory that is all wrong takes far longer to check
# The shares of the time at which the first two phases end.
MEMORY_END, ARITHMETIC_END = 0.2, 0.85
LEAST_ARITHMETIC = 0.5
# The tensor cores draw the most power, so they get the most time.
WEIGHTS: dict[Arithmetic, int] = {"fp32": 1, "tensor": 5}
MOST_FOR_PREPARING = 0.1  # of the duration; beyond that, the run takes longer


class Found(Exception):
    """The card made an error, so more load would only put it at risk."""


def _passes_trial(engine: Engine) -> bool:
    """Run the doctor's trial first, so that a card that hangs on any kernel is known as such."""
    try:
        smoke.compute_on(engine)
    except Failed as error:
        if "wrong result" not in str(error):
            raise
        return False
    return True


class Worker:
    def __init__(self, engine: Engine, orders: Orders, began: float) -> None:
        self.card, self.orders, self.began = Card(engine), orders, began
        self.random = np.random.default_rng()
        self.patterns = memory.patterns(self.random)
        self.progress = Progress()
        self.loads: list[arithmetic.Load] = []
        self.reported = self.waited = 0.0
        self.end: float | None = None

    def run(self) -> None:
        try:
            self._prepare()
            try:
                self._test()
            except Doubt:
                self.memory.prove_again()
                raise
        except Found:
            pass
        except Doubt as doubt:
            self.progress = replace(self.progress, doubt=str(doubt))
        except Failed:
            raise
        except Exception as error:
            slip = f"gpudoctor itself failed ({type(error).__name__}: {error})"
            self.progress = replace(self.progress, doubt=slip)
        self._report()

    def _prepare(self) -> None:
        engine, orders = self.card.engine, self.orders
        passed_trial = _passes_trial(engine)
        self._report(stage="compiling")
        kinds: list[Arithmetic] = ["fp32", "tensor"] if engine.has_tensor_cores else ["fp32"]
        kernels = [arithmetic.METHODS[kind].kernel for kind in kinds]
        engine.compile([memory.WRITE, memory.CHECK, *kernels], 1)
        self._report(stage="proving")
        brief = orders["brief"]
        seconds = BRIEF_LAUNCH_SECONDS if brief else LAUNCH_SECONDS
        size = orders["operand_bytes"]
        while size > engine.max_buffer_bytes:
            size //= 2
        self.loads = [arithmetic.Load(self.card, kind, size, self.random) for kind in kinds]
        self.memory = memory.Memory(self.card, self.random, self._tick)
        most = BRIEF_LAUNCH_BYTES if brief else memory.LARGEST_BLOCK
        self._record(self.memory.prepare(orders["memory_bytes"], seconds, most))
        if self.memory.size < 0.9 * orders["memory_bytes"]:
            given, asked = map(format_size, (self.memory.size, orders["memory_bytes"]))
            if self.memory.size < orders["memory_bytes"] / 2:
                raise Doubt(f"the driver gave only {given} of the {asked} to be tested")
            self._report(notes=(f"The driver gave only {given} of the {asked} to be tested.",))
        # The first pass proves the kernels at full size, and pays for the first touch of each page.
        self._pass()
        self.memory.moved_bytes, self.memory.seconds = 0, 0.0
        for load in self.loads:
            load.prepare(seconds, self._tick)
            self._count()
        if not passed_trial:
            raise Doubt("it got only a small first computation wrong; run `gpudoctor doctor`")

    def _test(self) -> None:
        self._report(stage="proven", ready=True)
        start, asked = self._now(), self.orders["seconds"]
        seconds = asked - min(time.monotonic() - self.began, MOST_FOR_PREPARING * asked)
        self.end = start + seconds
        self._enter("memory")
        while (
            self._now() < start + MEMORY_END * seconds
            or self.progress.work.memory_passes < memory.PATTERNS_IN_A_ROUND
        ):
            self._pass()
        # A slow device may need longer for that round, and must still get its arithmetic.
        end = max(start + ARITHMETIC_END * seconds, self._now() + LEAST_ARITHMETIC * seconds)
        self.end = max(self.end, end)
        self._enter("arithmetic")
        while self._now() < end or not self.loads[-1].seconds:
            min(self.loads, key=lambda load: load.seconds / WEIGHTS[load.kind]).step()
            self._count()
        self._enter("hot memory")
        self._check()  # the pattern that it has held while it grew hot
        while self._now() < self.end:
            self._pass()
        self.memory.prove_again()
        self._update(phase="done")

    def _pass(self) -> None:
        self.memory.write(next(self.patterns))
        self._check()

    def _check(self) -> None:
        findings = self.memory.check()
        self._update(
            memory_tested_bytes=self.memory.size,
            memory_passes=self.progress.work.memory_passes + 1,
        )
        if self.progress.ready:
            self._update(memory_gbps=round(self.memory.moved_bytes / self.memory.seconds / 1e9, 1))
        self._record(findings)

    def _record(self, findings: memory.Findings) -> None:
        if not findings:
            return
        words = [
            WrongWord(
                address=block.start + 4 * place,
                expected=right,
                found=found,
                belongs_at=self.memory.origin(block, place, found),
                pattern=self.memory.pattern.name,
                phase=self.progress.work.phase,
            )
            for block, tally in findings
            for place, right, found in tally.words
        ]
        self._update(
            memory_errors=sum(tally.wrong for _, tally in findings),
            wrong_bits=int(np.bitwise_or.reduce([tally.bits for _, tally in findings])),
            wrong_words=tuple(words[: 2 * memory.KEPT]),
        )
        raise Found

    def _count(self) -> None:
        timed = [load for load in self.loads if load.seconds]
        self._update(
            results_checked=sum(load.checked for load in self.loads),
            wrong_results={load.kind: load.wrong for load in self.loads if load.checked},
            gflops={load.kind: round(2 * load.products / load.seconds / 1e9, 1) for load in timed},
        )
        if any(load.wrong for load in self.loads):
            raise Found
        self._tick()

    def _enter(self, phase: Phase) -> None:
        self._update(phase=phase)
        self._report()

    def _update(self, **changes: Any) -> None:
        self.progress = replace(self.progress, work=replace(self.progress.work, **changes))

    def _now(self) -> float:
        """The test's clock, which stands still while the load does."""
        return time.monotonic() - self.waited

    def _tick(self) -> None:
        if time.monotonic() - self.reported >= REPORT_SECONDS:
            self._report()

    def _report(self, **changes: Any) -> None:
        """Tell the parent, and use up a turn. If it stops watching the heat, the load stops too."""
        left = self.end and max(0, self.end - self._now())
        self.progress = replace(self.progress, seconds_left=left, **changes)
        note(partial=msgspec.to_builtins(self.progress))
        if self.progress.ready:
            asked = time.monotonic()
            next_order()
            self.waited += time.monotonic() - asked
        self.reported = time.monotonic()

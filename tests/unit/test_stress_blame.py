"""A wrong kernel must never condemn a card, and a wrong card must not pass for a wrong kernel.

The cards here are numpy functions that do what the kernels do, until they are spoiled.
"""

import numpy as np
import pytest

from gpudoctor.model.sizes import MIB
from gpudoctor.stress import arithmetic, memory
from gpudoctor.stress.card import Card, Doubt
from tests.support.ptx_machine import PtxMachine


class Model(PtxMachine):
    """`kernel` spoils what a kernel stores, and `cells` what any write leaves in a buffer."""

    def __init__(self, kernel=None, cells=None):
        super().__init__()
        self.spoil_kernel, self.spoil_cells = kernel or (lambda *_: None), cells or (lambda _: None)
        self.load = None

    def write(self, buffer, data):
        super().write(buffer, data)
        self.spoil_cells(self.buffers[buffer])

    def run(self, launch):
        kernel, groups, buffers, params = launch
        a, b, output = (self.buffers[buffer] for buffer in buffers)
        if kernel == arithmetic.METHODS["fp32"].kernel:
            lanes = b.view(np.float32).reshape(-1, 32, 4).sum(axis=0)
            totals = self.load.method.totals(self.load.summed, lanes).astype(np.float32)
            results = output.reshape(-1, 128, 2)[params.first : params.first + groups]
            results[:] = totals.view(np.uint32)[:, None]
            self.spoil_kernel(results, params.first + np.arange(groups))
            return
        places = np.arange(params.first * 4096, (params.first + groups) * 4096, dtype=np.uint32)
        right = memory.Pattern("", *b.tolist()).at(places, params.total)
        if kernel == memory.WRITE:
            output[places[0] : places[-1] + 1] = right
            self.spoil_kernel(output)
            self.spoil_cells(output)
            return
        found = a[places[0] : places[-1] + 1]
        wrong = np.flatnonzero(found != right)
        for slot, at in zip(range(output[0], memory.KEPT), wrong, strict=False):
            output[2 + 3 * slot : 5 + 3 * slot] = places[at], right[at], found[at]
        output[:2] = output[0] + len(wrong), output[1] | np.bitwise_or.reduce(found ^ right)


def memory_errors(monkeypatch, **faults):
    monkeypatch.setattr(memory, "SAMPLE_BYTES", MIB // 4)
    tested = memory.Memory(Card(Model(**faults)), np.random.default_rng(1), lambda: None)
    findings = tested.prepare(MIB + MIB // 4, 0, MIB)
    if not findings:
        tested.write(next(memory.patterns(tested.random)))
        findings = tested.check()
    return sum(tally.wrong for _, tally in findings)


def zeroing(words, from_size=1024):
    def spoil(cells):
        if len(cells) >= from_size:
            cells[words] = 0

    return spoil


@pytest.mark.parametrize("from_size", [1024, MIB // 4], ids=["always", "in large blocks"])
def test_the_same_damage_is_the_cards_only_if_a_plain_copy_shows_it(monkeypatch, from_size):
    spoil = zeroing(slice(255, None, 256), from_size)
    assert memory_errors(monkeypatch, cells=spoil) >= 256
    with pytest.raises(Doubt):
        memory_errors(monkeypatch, kernel=spoil)


def test_a_kernel_that_misses_the_end_of_large_blocks_is_not_the_cards_fault(monkeypatch):
    with pytest.raises(Doubt):
        memory_errors(monkeypatch, kernel=zeroing(slice(-4, None), MIB // 4))


def test_a_bit_that_flips_only_at_a_kernels_speed_is_the_cards_fault(monkeypatch):
    def flip(cells):
        cells[100_000:100_001] ^= 16

    assert memory_errors(monkeypatch, kernel=flip) == 1


def test_a_bad_cell_in_the_sample_does_not_spoil_the_proof(monkeypatch):
    assert memory_errors(monkeypatch) == 0
    assert memory_errors(monkeypatch, cells=zeroing(777)) == 2  # one in each block


def test_a_check_that_finds_nothing_is_no_pass(monkeypatch):
    monkeypatch.setattr(memory.Memory, "_tally", lambda *_: memory.Tally(0, 0, []))
    with pytest.raises(Doubt):
        memory_errors(monkeypatch)


def test_a_check_that_contradicts_itself_is_no_pass(monkeypatch):
    """The PTX compares twice, and counts only the second time. One of them was miscalculated."""
    monkeypatch.setattr(memory, "SAMPLE_BYTES", MIB // 4)
    tested = memory.Memory(Card(Model()), np.random.default_rng(1), lambda: None)
    tested.prepare(MIB // 4, 0, MIB)
    tested.write(memory.Pattern("address"))
    tested.card.write(tested.blocks[0].tally, np.array([0, 16], np.uint32))
    with pytest.raises(Doubt):
        tested.check()


def wrong_results(spoil):
    engine = Model(kernel=spoil)
    engine.load = load = arithmetic.Load(Card(engine), "fp32", MIB, np.random.default_rng(1))
    load.step()
    return load.wrong


def test_a_core_that_is_always_wrong_fails_the_card():
    def third_core(results, _):
        results[2:3, 5, 1] ^= 1

    assert wrong_results(third_core) == 1


@pytest.mark.parametrize("spoiled", [[2], range(4, 9), range(9)])
def test_results_that_are_always_wrong_blame_the_kernel(spoiled):
    def by_number(results, numbers):
        results[np.isin(numbers, spoiled)] = 0

    with pytest.raises(Doubt):
        wrong_results(by_number)

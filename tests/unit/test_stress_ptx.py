"""The PTX of `stress`, interpreted. Its results must be those that the host expects."""

from itertools import islice

import numpy as np
import pytest

from gpudoctor.model.sizes import MIB
from gpudoctor.stress import arithmetic, memory
from gpudoctor.stress.card import Card
from tests.support.ptx_machine import PtxMachine


@pytest.fixture
def card():
    engine = PtxMachine()
    engine.compile(
        [memory.WRITE, memory.CHECK, *(m.kernel for m in arithmetic.METHODS.values())], 1
    )
    return Card(engine)


def test_the_patterns_are_written_and_each_wrong_word_is_found(card, monkeypatch):
    monkeypatch.setattr(memory, "SAMPLE_BYTES", MIB // 16)
    monkeypatch.setattr(memory, "SMALLEST_BLOCK", MIB // 4)
    tested = memory.Memory(card, np.random.default_rng(1), lambda: None)
    assert tested.prepare(MIB // 16 + MIB // 4, 0, MIB) == []
    block = tested.blocks[1]
    assert len(block.checks) == 4
    cells = card.engine.buffers[block.buffer]
    for pattern in islice(memory.patterns(tested.random), 1, 3):
        tested.write(pattern)
        assert (cells == pattern.at(np.arange(len(cells), dtype=np.uint32), block.key)).all()
        assert tested.check() == []
    places = [0, 1027, 40_001, len(cells) - 1]
    right = cells[places].tolist()
    cells[places] ^= np.uint32([1, 2, 1 << 31, 2])
    ((_, tally),) = tested.check()
    assert tally == (4, 0x80000003, list(zip(places, right, cells[places].tolist(), strict=True)))
    cells[100:130] ^= 4
    ((_, tally),) = tested.check()
    assert (tally.wrong, len(tally.words)) == (34, memory.KEPT)


@pytest.mark.parametrize("kind", ["fp32", "tensor"])
def test_every_workgroup_gets_the_hosts_totals(card, monkeypatch, kind):
    monkeypatch.setattr(arithmetic, "STEPS", 2)
    monkeypatch.setattr(arithmetic, "FIRST_GROUPS", 4)
    monkeypatch.setattr(arithmetic, "FIRST_TURNS", 2)
    monkeypatch.setattr(arithmetic, "TOLERANCE", 1e-5)
    load = arithmetic.Load(card, kind, 2 * MIB, np.random.default_rng(2))
    load.step()
    assert (load.proven, load.wrong) == (True, 0)

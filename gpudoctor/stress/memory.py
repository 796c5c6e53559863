"""Write patterns over a card's memory, and check them there. It runs in a child."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpudoctor.compute.engines.base import Buffer, Kernel, Launch, Params
from gpudoctor.isolation.channel import Failed
from gpudoctor.model.sizes import GIB, MIB
from gpudoctor.stress.card import KERNELS, Card, Doubt, Words, power_of_two

WRITE = Kernel("write_pattern", 256, folder=KERNELS)
CHECK = Kernel("check_pattern", 256, folder=KERNELS)
GROUP_BYTES = 256 * 64
# An H100 crosses 4 GiB in 1.3 ms, beside which a launch costs under 1%.
LARGEST_BLOCK, SMALLEST_BLOCK = 4 * GIB, MIB
SAMPLE_BYTES, MOST_COPIED_BYTES = 4 * MIB, 256 * MIB
KEPT, ONES = 8, 0xFFFFFFFF
TALLY_WORDS = 2 + 3 * KEPT
# A slip in a kernel's indexing leaves whole words wrong, in about half of their bits.
FEW_BITS = 3
PROOFS = 3
PATTERNS_IN_A_ROUND = 4


class Pattern(NamedTuple):
    """Each word holds its own number plus the seed, scrambled, and with some bits flipped."""

    name: str
    seed: int = 0
    factor: int = 1  # it is odd, so no two words of a block are alike
    mask: int = 0
    flip: int = 0

    def at(self, places: Words, key: int) -> Words:
        """The values at these places, as the host works them out."""
        factor = np.uint32(self.factor)
        values = (places + np.uint32((key + self.seed) & ONES)) * factor
        values = (values ^ ((values >> 15) & np.uint32(self.mask))) * factor
        return np.asarray(values ^ np.uint32(self.flip), np.uint32)


def patterns(random: np.random.Generator) -> Iterator[Pattern]:
    """Round after round. Each is followed by its inverse, so every cell holds a 0 and a 1."""
    while True:
        seed = int(random.integers(ONES))
        yield Pattern("random", seed, 0x9E3779B1, ONES)
        yield Pattern("inverted random", seed, 0x9E3779B1, ONES, ONES)
        yield Pattern("address")
        yield Pattern("inverted address", flip=ONES)


class Block(NamedTuple):
    buffer: Buffer
    start: int  # the bytes in the blocks before it
    size: int
    key: int  # added to each word's number, so that no two blocks are alike
    tally: Buffer
    writes: list[Launch]
    checks: list[Launch]


class Tally(NamedTuple):
    wrong: int
    bits: int
    words: list[tuple[int, int, int]]  # the place, the right value and the value read


Findings = list[tuple[Block, Tally]]


class Memory:
    def __init__(self, card: Card, random: np.random.Generator, tick: Callable[[], None]) -> None:
        self.card, self.random, self.tick = card, random, tick
        self.control = card.buffer(16)
        self.blocks: list[Block] = []
        self.pattern = Pattern("address")
        self.proven_size = 0  # of the largest block that has passed
        self.moved_bytes, self.seconds = 0, 0.0

    def prepare(self, size: int, launch_seconds: float, launch_bytes: int) -> Findings:
        """Prove the kernels on a small block, then take as much of `size` as the driver gives.

        It finds something only if the memory is too bad even for the proof.
        """
        sample = self._block(min(SAMPLE_BYTES, power_of_two(size)), SAMPLE_BYTES)
        self.blocks.append(sample)
        if not any(self._kernels_agree(sample) for _ in range(PROOFS)):
            if (copied := self._copies_wrongly(sample)).wrong:
                self.pattern = Pattern("copied")
                return [(sample, copied)]
            raise Doubt("the memory kernels did not give the host's answer on a small sample")
        # A launch's own cost hides a fast card's speed, so it is measured again as blocks grow.
        step, largest = sample.size, min(LARGEST_BLOCK, self.card.engine.max_buffer_bytes)
        while (left := size - self.size) >= SMALLEST_BLOCK and largest >= SMALLEST_BLOCK:
            seconds = min(self.card.run(self.blocks[-1].writes[0]) for _ in range(2))
            speed = self.blocks[-1].size / len(self.blocks[-1].writes) / seconds
            step = power_of_two(min(max(speed * launch_seconds, step), launch_bytes))
            wanted = power_of_two(min(left, largest, 16 * step))
            try:
                self.blocks.append(self._block(wanted, step))
            except Failed:
                largest = wanted // 2
            self.tick()
        return []

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    def write(self, pattern: Pattern) -> None:
        """Write all of it before any is read, so that no cache can answer for the memory."""
        self._choose(pattern)
        for block in self.blocks:
            self._run(block, block.writes)

    def check(self) -> Findings:
        """Find the blocks that do not hold the last pattern. Raises Doubt if we may be at fault."""
        for block in self.blocks:
            self._run(block, block.checks)
        tallies = [(block, self._tally(block)) for block in self.blocks]
        if any(tally.bits and not tally.wrong for _, tally in tallies):
            raise Doubt("the memory check saw a difference, and then could not find it")
        passed = [block.size for block, tally in tallies if not tally.wrong]
        self.proven_size = max([self.proven_size, *passed])
        return [(block, self._confirmed(block, tally)) for block, tally in tallies if tally.wrong]

    def prove_again(self) -> None:
        """Raise Failed unless the check still finds a wrong word, which this leaves in place.

        After a reset, a driver may take launches and run none, so that nothing is ever found.
        """
        sample = self.blocks[0]
        self.card.write(sample.buffer, ~self.pattern.at(np.zeros(1, np.uint32), sample.key))
        self.card.run(sample.checks[0])
        if not self._tally(sample).wrong:
            raise Failed("it no longer runs its kernels, as after a reset by its driver")

    def origin(self, block: Block, place: int, value: int) -> int | None:
        """The address, one bit away, that a wrong value was written to: an address line's fault.

        Only a scrambled pattern tells that from a flipped bit of the value.
        """
        others = np.uint32(place) ^ (1 << np.arange((block.size // 4).bit_length() - 1))
        own = others[self.pattern.at(others.astype(np.uint32), block.key) == value]
        return block.start + 4 * int(own[0]) if own.size and self.pattern.mask else None

    def _confirmed(self, block: Block, tally: Tally) -> Tally:
        """Accept a finding only if a slip in our kernels cannot explain it."""
        places, right, _ = np.array(tally.words, np.uint32).T
        sensible = (self.pattern.at(places, block.key) == right).all()
        flips = all((right ^ found).bit_count() <= FEW_BITS for _, right, found in tally.words)
        trusted = block.size <= self.proven_size or (flips and self.pattern.mask)
        if (sensible and trusted) or self._copies_wrongly(block).wrong:
            return tally
        raise Doubt("the memory kernels found errors that the driver's own copies do not show")

    def _block(self, size: int, step: int) -> Block:
        card, step = self.card, min(step, size)
        buffer, tally = card.buffer(size), card.buffer(4 * TALLY_WORDS)
        card.write(buffer, np.zeros(1, np.uint32))  # OpenCL takes the memory only at its first use
        card.write(tally, np.zeros(TALLY_WORDS, np.uint32))
        key, groups = len(self.blocks) * 0x9E3779B1 & ONES, step // GROUP_BYTES
        parts = [Params(first, key) for first in range(0, size // GROUP_BYTES, groups)]
        writes = [card.bind(WRITE, groups, (self.control, self.control, buffer), p) for p in parts]
        checks = [card.bind(CHECK, groups, (buffer, self.control, tally), p) for p in parts]
        return Block(buffer, self.size, size, key, tally, writes, checks)

    def _choose(self, pattern: Pattern) -> None:
        self.pattern = pattern
        self.card.write(self.control, np.array(pattern[1:], np.uint32))

    def _run(self, block: Block, launches: list[Launch]) -> None:
        for launch in launches:
            self.seconds += self.card.run(launch)
            self.moved_bytes += block.size // len(launches)
            self.tick()

    def _tally(self, block: Block) -> Tally:
        wrong, bits, *kept = self.card.read(block.tally, TALLY_WORDS).tolist()
        if wrong:
            self.card.write(block.tally, np.zeros(TALLY_WORDS, np.uint32))
        words = list(zip(kept[::3], kept[1::3], kept[2::3], strict=True))
        return Tally(wrong, bits, sorted(words[:wrong]))

    def _kernels_agree(self, block: Block) -> bool:
        """Whether one writes what the host would, and the other finds a bit that the host flips.

        Words that the driver's copy also gets wrong are the memory's fault, left for the test.
        """
        self._choose(next(patterns(self.random))._replace(flip=ONES))
        right = self.pattern.at(np.arange(block.size // 4, dtype=np.uint32), block.key)
        self.card.run(block.writes[0])
        written = self.card.read(block.buffer, right.size)
        planted = right.copy()
        planted[self.random.integers(right.size)] ^= np.uint32(1 << self.random.integers(32))
        self.card.write(block.buffer, planted)
        self.card.run(block.checks[0])
        tally = self._tally(block)
        spoiled = _differences(right, self.card.read(block.buffer, right.size))
        found = tally[:2] == spoiled[:2] and (tally.wrong > KEPT or tally == spoiled)
        return found and _differences(right, written).wrong < spoiled.wrong

    def _copies_wrongly(self, block: Block) -> Tally:
        """Copy random words to the start of a block and back, with no kernel of ours."""
        count = min(block.size, MOST_COPIED_BYTES) // 4
        right = self.random.integers(ONES, size=count, dtype=np.uint32)
        self.card.write(block.buffer, right)
        return _differences(right, self.card.read(block.buffer, count))


def _differences(right: Words, found: Words) -> Tally:
    wrong = right ^ found
    places = np.flatnonzero(wrong)
    words = [(int(place), int(right[place]), int(found[place])) for place in places[:KEPT]]
    return Tally(len(places), int(np.bitwise_or.reduce(wrong)), words)

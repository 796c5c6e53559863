"""Damage to a snapshot that today's probes took, so that every new fact is damaged too."""

import copy
import json
import random
import sys

import pytest

from tests.support.command import software_only
from tests.support.doctoring import doctor_here
from tests.support.doubles.nvidia import card, nvidia
from tests.support.doubles.sysroot import nvidia_files, sysroot
from tests.support.mutating import OTHERS, ROUNDS, check, places, with_odd_values
from tests.support.replaying import saved
from tests.support.tiers import thorough

SEEDS = [*range(4), *map(thorough, range(4, ROUNDS))]


@pytest.fixture(scope="module")
def examined(tmp_path_factory):
    """The fullest snapshot, that of `doctor`, on software drivers and two invented cards."""
    folder = tmp_path_factory.mktemp("examined")
    cards = [card(), card(memory_free=1 << 20, processes={1: 79 << 30})]
    env = nvidia(folder / "drivers", cards) | sysroot(folder / "root", nvidia_files(cards))
    arguments = ("--python", sys.executable, "--for", "wgpu-py", "--save", folder / "saved")
    doctor_here(software_only(folder) | env, *arguments, status=None)
    return json.loads((folder / "saved").read_bytes())


@pytest.mark.parametrize("seed", SEEDS)
def test_odd_values(seed, examined, tmp_path):
    assert check(saved(tmp_path, with_odd_values(copy.deepcopy(examined), random.Random(seed))))


@pytest.mark.parametrize("seed", SEEDS)
def test_wrong_types_and_missing_keys(seed, examined, tmp_path):
    chance, document = random.Random(seed), copy.deepcopy(examined)
    # The reader does not look inside a probe's facts, so every one of those can be changed.
    facts = [chance.choice(list(places(p["facts"]))) for p in document["probes"] if p["facts"]]
    for container, key in [*facts, chance.choice(list(places(document)))]:
        container[key] = chance.choice(OTHERS)
        if isinstance(container, dict) and chance.random() < 0.5:
            del container[key]
    check(saved(tmp_path, document))

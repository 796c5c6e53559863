"""Our children list devices while we ask who holds them. They are no one's job.

The cards are invented. An H200 gave 7 MB for the child that listed wgpu's adapters.
"""

import os

import psutil
import pytest

from gpudoctor.discovery.probing import Probing
from gpudoctor.model.holders import Holders
from gpudoctor.model.sizes import GIB, MIB
from gpudoctor.probes.registry import PROBES
from tests.support.doubles import values
from tests.support.doubles.nvidia import card, nvidia
from tests.support.probing import ask, host

HOSTS_PID = 2**22 + 7  # above any that Linux gives out


@pytest.mark.thorough
@pytest.mark.parametrize("env", [{}, {"LD_PRELOAD": "libc.so.6"}], ids=["forked", "started"])
def test_a_child_is_no_holder_whatever_it_takes(tmp_path, env):
    with Probing(host(nvidia(tmp_path, [card()]), env)) as probing:
        probing.collect(60, [PROBES["cuda"]])  # its child stays
        ours = [child.pid for child in psutil.Process().children(recursive=True)]
        assert ours
        sizes = " ".join(f"{pid} {600 * MIB}" for pid in (*ours, os.getpid()))
        values.write(tmp_path, 0, processes=sizes)
        (answer,) = probing.collect(60, [PROBES["holders"]])
    assert [holder.pid for holder in answer.read(Holders).holders] == [os.getpid()]


def test_with_the_hosts_ids_a_child_is_known_by_its_size(tmp_path):
    sizes = {HOSTS_PID: 7 * MIB, HOSTS_PID + 1: GIB}
    cards = [card(processes={HOSTS_PID: 7 * MIB}), card(processes=sizes), card(processes={1: 0})]
    snapshot = ask("nvml holders", nvidia(tmp_path, cards))
    # Ours only draw, so one that NVML says to compute is a job however small it is.
    assert [gpu.health.in_use for gpu in snapshot.gpus] == [True, True, True]
    assert [holder.pid for holder in snapshot.facts(Holders).holders] == [HOSTS_PID + 1, 1]

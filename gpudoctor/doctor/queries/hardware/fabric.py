"""Whether this system has to bring up its GPUs' NVLink fabric itself."""

import re

from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.vendors import NVIDIA

# The GPUs of Blackwell's HGX boards, from the README of NVIDIA's open kernel modules. Their
# NVSwitches are not on the PCI bus: the fabric manager reaches them through a ConnectX bridge.
HGX_NAMES, HGX_IDS = r"\bB[123]00\b", (0x2901, 0x2909, 0x3182)
GPUS_ON_A_BOARD = 8


def has_hidden_switches(snapshot: Snapshot) -> bool:
    """Tell whether it has such a board. A guest with a part of one leaves that to its host."""
    gpus = [
        gpu
        for gpu in system_facts.cards_of(snapshot, NVIDIA)
        if gpu.device_id in HGX_IDS or re.search(HGX_NAMES, gpu.name)
    ]
    return len(gpus) >= (GPUS_ON_A_BOARD if system_facts.system(snapshot).virtual else 1)


def managed_here(snapshot: Snapshot) -> bool:
    return bool(system_facts.system(snapshot).nvswitches) or has_hidden_switches(snapshot)

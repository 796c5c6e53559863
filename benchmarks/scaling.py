"""Whether time and memory grow any faster than the number of GPUs.

The cards are invented H100s, behind the tests' fake libcuda and NVML, so this shows gpudoctor's
own costs and nothing of a real driver's. It needs what the tests need, and a C compiler.
"""

import argparse
import contextlib
import os
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import psutil

from benchmarks.timing import GPUDOCTOR, Command, at_most, race, scratch_cache
from tests.support.command import DRIVER_CACHES_VARIABLE
from tests.support.doubles import nvidia, sysroot, values
from tests.support.lean import loaders
from tests.support.staging import nvidia_libraries

COUNTS = (1, 8, 72)
COMMANDS = {"devices": ["devices"], "doctor": ["doctor"], "select": ["select", "--env"]}


def machine(folder: Path, count: int) -> dict[str, str]:
    """Give the environment of a machine with this many cards, and no other driver."""
    cards = [nvidia.card()] * count
    env: dict[str, str] = nvidia.nvidia(folder / "lib", cards) | loaders()
    values.install("cuda_trial.c", folder / "lib" / "libcuda.so.1", f"-I{nvidia.HEADERS}")
    env |= sysroot.sysroot(folder / "root", sysroot.nvidia_files(cards), nvidia_libraries())
    return env


def peak_bytes(command: Command) -> int:
    """Poll for the most memory that a command and all its children hold at once."""
    env, peak = {**os.environ, **command.env}, 0
    main = psutil.Popen(command.words, env=env, stdout=subprocess.DEVNULL)
    while main.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(map(_share, [main, *main.children(recursive=True)])))
        time.sleep(0.01)
    return peak


def _share(process: psutil.Process) -> int:
    """Count a page that forks share only once among them."""
    with contextlib.suppress(psutil.Error):
        return int(process.memory_full_info().pss)
    return 0


def show(name: str, unit: str, figures: list[float]) -> None:
    by_count = dict(zip(COUNTS, figures, strict=True))
    each = (f"{figure:.3g} {unit} for {count}" for count, figure in by_count.items())
    print(f"{name}: {', '.join(each)}")
    for (few, less), (many, more) in pairwise(by_count.items()):
        at_most(f"  {many} GPUs beside {few}", more / less, "x", many / few)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="after one to warm up; 3 by default")
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    with scratch_cache(), tempfile.TemporaryDirectory() as folder:
        os.environ[DRIVER_CACHES_VARIABLE] = folder
        machines = [machine(Path(folder, str(count)), count) for count in COUNTS]
        for name, words in COMMANDS.items():
            commands = [Command([*GPUDOCTOR, *words], env) for env in machines]
            show(name, "s", race(commands, rounds))
            show(name, "MB", [peak_bytes(command) / 1e6 for command in commands])


if __name__ == "__main__":
    main()

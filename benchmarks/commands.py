"""How long each command takes, as a multiple of a peer that takes turns with it.

W is a bare listing of wgpu's adapters. `select` is timed beside nvisel, where there is one.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.timing import (
    GPUDOCTOR,
    Command,
    ask,
    at_most,
    introduce,
    peak_memory,
    race,
    scratch_cache,
)

PEERS = {
    "W": Command([sys.executable, "-c", "import wgpu; wgpu.gpu.enumerate_adapters_sync()"]),
    "nvisel": Command([sys.executable, "-m", "nvitop.select", "-n", "1", "-f", "8GiB"]),
}
COMPAT = "/usr/local/cuda/compat"


class Row(NamedTuple):
    label: str
    command: Command
    target: float | None  # the most that it may take, as a multiple of its peer
    peer: str = "W"


def devices(has_gpu: bool) -> Iterator[Row]:
    for words in (["devices"], ["devices", "--json"]):
        yield Row(" ".join(words), Command([*GPUDOCTOR, *words]), 0.7 if has_gpu else 1)


def doctor(has_gpu: bool) -> Iterator[Row]:
    yield Row("doctor, healthy", Command([*GPUDOCTOR, "doctor"]), 1.6 if has_gpu else 3.5)


def faults(has_gpu: bool) -> Iterator[Row]:
    words, target = [*GPUDOCTOR, "doctor"], 3.5 if has_gpu else None
    yield Row("doctor, no Vulkan driver", Command(words, {"VK_DRIVER_FILES": "/none.json"}), target)
    if os.path.exists("/dev/nvidiactl"):
        yield Row("doctor, a bad mask", Command(words, {"CUDA_VISIBLE_DEVICES": "99"}, 1), target)
        path = f"{COMPAT}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
        # A driver of the compat library's own version, or an older one, accepts it.
        env = {**os.environ, "LD_LIBRARY_PATH": path}
        if subprocess.run(words, env=env, capture_output=True).returncode:
            yield Row("doctor, the compat libcuda", Command(words, env, 1), target)


def quick(has_gpu: bool) -> Iterator[Row]:
    yield Row("passport --quick", _passport(has_gpu, "--quick"), 2.5 if has_gpu else None)


def passport(has_gpu: bool) -> Iterator[Row]:
    yield Row("passport", _passport(has_gpu), 7 if has_gpu else None)


def _passport(has_gpu: bool, *flags: str) -> Command:
    software = [] if has_gpu else ["--allow-software"]
    return Command([*GPUDOCTOR, "passport", "--refresh", *flags, *software])


def select(has_gpu: bool) -> Iterator[Row]:
    ask("passport", "--quick")
    words = [*GPUDOCTOR, "select", "--env", *(["--min-free", "8GiB"] if has_gpu else [])]
    if os.path.exists("/dev/nvidiactl") and importlib.util.find_spec("nvitop"):
        yield Row("select, with a passport", Command(words), 0.9, "nvisel")
    else:
        print("nvisel is not run: it needs an NVIDIA GPU and `pip install nvitop`")
        yield Row("select, with a passport", Command(words), None)


PARTS = {part.__name__: part for part in (devices, doctor, faults, quick, passport, select)}


def show_table(rows: list[Row], rounds: int) -> None:
    peers = list(dict.fromkeys(row.peer for row in rows))
    seconds = race([*(PEERS[peer] for peer in peers), *(row.command for row in rows)], rounds)
    theirs = dict(zip(peers, seconds, strict=False))
    print(f"{'command':<28}{'seconds':>8}  {'measured':<14}target")
    for peer in peers:
        print(f"{peer:<28}{theirs[peer]:>8.3f}")
    for row, ours in zip(rows, seconds[len(peers) :], strict=True):
        ratio = ours / theirs[row.peer]
        verdict = row.target and f"{row.target:g}, {'met' if ratio <= row.target else 'MISSED'}"
        measured = f"{ratio:.2f} {row.peer}"
        print(f"{row.label:<28}{ours:>8.3f}  {measured:<14}{verdict or 'none'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; all by default")
    parser.add_argument("--rounds", type=int, default=5, help="after one to warm up; 5 by default")
    given = parser.parse_args()
    if unknown := sorted(set(given.parts) - PARTS.keys()):
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    if given.rounds < 1:
        parser.error("--rounds must be at least 1")
    chosen = [part for name, part in PARTS.items() if name in (given.parts or PARTS)]
    with scratch_cache():
        has_gpu = introduce() is not None
        show_table([row for part in chosen for row in part(has_gpu)], given.rounds)
        if devices in chosen:
            print()
            at_most("devices' main process", peak_memory("devices")[0] / 1e6, "MB", 100)


if __name__ == "__main__":
    main()

"""The passport's figures beside clpeak's and torch's, its time, and how steady it is.

The absolute targets are an H100's. With no GPU it measures PoCL beside clpeak.
"""

import importlib.util
import json
import re
import shutil
import statistics
import sys
from typing import Any

from benchmarks.timing import (
    Command,
    ask,
    at_least,
    at_most,
    introduce,
    peak_memory,
    report,
    run,
    scratch_cache,
)
from gpudoctor.model.metrics import TENSOR_METRICS, TRANSFERS, MetricName
from gpudoctor.model.passport import METRICS

RUNS = 5
CLPEAK: dict[MetricName, tuple[str, str]] = {
    "bandwidth_gbps": ("--global-bandwidth", "Global memory bandwidth"),
    "fp32_gflops": ("--compute-sp", "Single-precision compute"),
    "fp64_gflops": ("--compute-dp", "Double-precision compute"),
}
# The least share of the peer's figure.
OF_CLPEAK: dict[MetricName, float] = {"fp32_gflops": 0.99, "fp64_gflops": 0.99}
OF_CLPEAK_ON_A_CPU: dict[MetricName, float] = {"fp32_gflops": 0.8, "bandwidth_gbps": 0.8}
OF_TORCH: dict[MetricName, float] = {
    "bandwidth_gbps": 0.99,
    "gemv_gbps": 0.95,
    "upload_gbps": 0.97,
    "download_gbps": 0.97,
    **dict.fromkeys(TENSOR_METRICS.values(), 1.15),
}
VULKAN_OF_CUDA = 0.9  # in each direction over the link
H100: dict[tuple[str, MetricName], int] = {
    ("cuda", "fp32_gflops"): 64_000,
    ("vulkan", "fp32_gflops"): 64_000,
    ("cuda", "bandwidth_gbps"): 2_900,
    ("vulkan", "bandwidth_gbps"): 2_900,
    ("cuda", "upload_gbps"): 50,
}

Series = dict[tuple[str, MetricName], list[float]]  # by backend and metric, one figure for each run


def passports(wanted: Any, limit: float, *flags: str) -> Series:
    """Measure several passports, and collect the figures of the measurements that are `wanted`."""
    series: Series = {}
    times, pins = [], set()
    for _ in range(RUNS):
        ask("passport", "--clear")
        seconds, passport = ask("passport", *flags)
        times.append(seconds)
        pins.add((passport["pin"]["device"], passport["pin"]["backend"]))
        for measurement in filter(wanted, passport["measurements"]):
            for name, metric in measurement["metrics"].items():
                series.setdefault((measurement["backend"], name), []).append(metric["median"])
    at_most(" ".join(["passport", *flags]), statistics.median(times), "s", limit)
    at_most(f"  pins in {RUNS} runs", len(pins), "", 1)
    return series


def clpeak(device: Any, names: dict[MetricName, float]) -> dict[MetricName, float]:
    """Run clpeak, and give its best figure over the vector widths for each metric."""
    if not (shutil.which("clpeak") and shutil.which("clinfo")):
        print("clpeak was not run: it and clinfo must be installed")
        return {}
    listing = run(Command(["clinfo", "--list", "--raw"]))[1]
    place = re.search(rf"^(\d+)\.(\d+): {re.escape(device['name'])}", listing, re.MULTILINE)
    if not place:
        print(f"clpeak was not run: OpenCL does not list {device['name']}")
        return {}
    flags = ["-p", place[1], "-d", place[2], *(CLPEAK[name][0] for name in names)]
    output = run(Command(["clpeak", *flags]))[1]
    sections = {name: output.partition(CLPEAK[name][1])[2].split("\n\n")[0] for name in names}
    found = {name: re.findall(r": ([\d.]+)", text) for name, text in sections.items()}
    if not any(found.values()):
        sys.exit(f"clpeak {' '.join(flags)} gave no figure:\n{output}")
    return {name: max(map(float, figures)) for name, figures in found.items() if figures}


def torch() -> dict[MetricName, float]:
    if not importlib.util.find_spec("torch"):
        print("torch was not run: it is not installed")
        return {}
    return dict(json.loads(run(Command([sys.executable, "-m", "benchmarks.torch_peer"]))[1]))


def beside(
    series: Series,
    backend: str,
    peer: str,
    figures: dict[MetricName, float],
    shares: dict[MetricName, float],
) -> None:
    for name, theirs in figures.items():
        if (backend, name) in series:
            report(f"{peer}: {METRICS[name].label}", theirs, METRICS[name].unit)
            ratio = statistics.median(series[backend, name]) / theirs
            report(
                f"  ours through {backend}",
                ratio * 100,
                "%",
                f">= {shares[name] * 100:g}",
                ratio >= shares[name],
            )


def over_the_link(series: Series, measurements: list[Any]) -> None:
    """Hold Vulkan's transfers between CUDA's and the link's rate, which no run may pass."""
    peaks = {name: m["peak"] for run in measurements for name, m in run["metrics"].items()}
    for name in TRANSFERS:
        if ("cuda", name) in series and ("vulkan", name) in series:
            cuda = statistics.median(series["cuda", name])
            beside(series, "vulkan", "cuda", {name: cuda}, {name: VULKAN_OF_CUDA})
            if link := peaks[name]:
                at_most("  fastest run, within the link", max(series["vulkan", name]), "GB/s", link)


def show(series: Series, floors: dict[tuple[str, MetricName], int]) -> None:
    for (backend, name), figures in series.items():
        what, median = f"{backend}: {METRICS[name].label}", statistics.median(figures)
        if (backend, name) in floors:
            at_least(what, median, METRICS[name].unit, floors[backend, name])
        else:
            report(what, median, METRICS[name].unit)
        if floors and name in ("bandwidth_gbps", "fp32_gflops"):
            at_most(f"  range of {RUNS} runs", (max(figures) / min(figures) - 1) * 100, "%", 2)


def on_a_gpu(gpu: Any) -> None:
    passports(lambda _: False, 3, "--quick")
    series = passports(lambda measurement: measurement["device"] == gpu["id"], 8)
    show(series, H100 if "H100" in gpu["name"] else {})
    over_the_link(series, ask("passport", "--show", "--device", gpu["id"])[1]["measurements"])
    backends = [backend for backend, _ in series]
    native = "cuda" if "cuda" in backends else "opencl"
    beside(series, native, "clpeak", clpeak(gpu, OF_CLPEAK), OF_CLPEAK)
    if native == "cuda":
        beside(series, native, "torch", torch(), OF_TORCH)


def on_software() -> None:
    series = passports(lambda _: True, 30, "--allow-software")
    child = peak_memory("passport", "--allow-software", "--refresh")[1]
    at_most("  largest child", child / 1e6, "MB", 1500)
    show(series, {})
    for device in ask("devices")[1]["devices"]:
        if any(route["backend"] == "opencl" for route in device["routes"]):
            theirs = clpeak(device, OF_CLPEAK_ON_A_CPU)
            beside(series, "opencl", "clpeak", theirs, OF_CLPEAK_ON_A_CPU)


if __name__ == "__main__":
    with scratch_cache():
        if first_gpu := introduce():
            on_a_gpu(first_gpu)
        else:
            on_software()

"""Kernels that skip part of their work. `verdicts` runs in a child, since it loads a driver."""

import shutil
import sys
from pathlib import Path

import msgspec

from gpudoctor.compute.engines import base, open_engine
from gpudoctor.compute.engines.base import Kernel
from gpudoctor.compute.trial import address_of
from gpudoctor.isolation.call import call
from gpudoctor.isolation.channel import Failed
from gpudoctor.isolation.runner import Child
from gpudoctor.model.device import Device, Route
from gpudoctor.passport.bench import metrics
from gpudoctor.passport.bench.harness import Bench

# By language and file: the text to replace, and a lazier one.
LAZY = {
    "wgsl": {
        "copy": ("output[i] = a[i];", "if i % 64u != 5u { output[i] = a[i]; }"),
        "gemv": ("column += ${GROUP}u;", ""),
        "fma": ("var done = 0u", "var done = ${UNROLL}u"),
        "chase": ("var done = 0u", "var done = 1u"),
        "accumulate": ("output[i] * 3u + ", ""),
        "matmul": ("var k = 0u", "var k = 1u"),
    },
    "cl": {
        "copy": ("{ STREAM", "{ if (THREAD % 64 != 5) STREAM"),
        "gemv": ("column += ${GROUP};", ""),
        "fma": ("uint done = 0", "uint done = ${UNROLL}"),
        "chase": ("uint done = 0", "uint done = 1"),
        "accumulate": ("output[THREAD] * 3u + ", ""),
        "matmul": ("uint k = 0", "uint k = 1"),
    },
    "ptx": {
        "copy": ("st.global", "setp.ne.u32 %p, %lane, 5; @%p st.global"),
        "gemv": ("add.u64 %at, %at, 16 * ${GROUP};", ""),
        "fma": ("mov.u32 %r0, 0;", "mov.u32 %r0, ${UNROLL};"),
        "chase": ("mov.u32 %r1, 0;", "mov.u32 %r1, 1;"),
        "accumulate": ("%r1, %r1, 3, %r0", "%r1, %r1, 1, %r0"),
        "matmul": ("mov.u32 %base, 0;", "mov.u32 %base, ${TILE};"),
        "mma": ("// repeat ${PASSES}", "// repeat 3"),
        "wgmma": ("mov.u32 %r0, 0;", "shr.u32 %r0, %count, 4;"),
    },
}


def spoil(kernels, language, *files):
    for file in files:
        path = kernels / language / f"{file}.{language}"
        thorough, lazy = LAZY[language][file]
        assert thorough in path.read_text()
        path.write_text(path.read_text().replace(thorough, lazy))


def verdicts(route, kernels, size):
    """For each kernel, what its check says of the real one, and of the lazy one."""
    bench = Bench(open_engine(route), size, samples=3)
    bench.engine.compile([bench.kernel(file) for file in ("fill", "gather", "link")], 8)
    bench.allocate()
    methods = [*metrics.methods(bench).values(), (metrics.matmul, Kernel("matmul", 64))]
    said = {kernel.name: [] for _, kernel in methods}
    for folder in (base.KERNELS, Path(kernels)):
        methods = [(measure, kernel._replace(folder=folder)) for measure, kernel in methods]
        bench.engine.compile([kernel for _, kernel in methods], 8)
        for measure, kernel in methods:
            try:
                said[kernel.name].append(measure(bench, kernel)["median"] > 0)
            except Failed as error:
                said[kernel.name].append(str(error))
    return said


def assert_all_are_caught(cli, folder, backend, language, size=32 << 20):
    devices = cli.json("devices")["devices"]
    device, route = next((d, r) for d in devices for r in d["routes"] if r["backend"] == backend)
    kernels = shutil.copytree(base.KERNELS, folder / "kernels")
    spoil(kernels, language, *LAZY[language])
    arguments = {
        "route": address_of(msgspec.convert(device, Device), msgspec.convert(route, Route)),
        "kernels": str(kernels),
        "size": size,
    }
    env = cli.environment({"PYTHONPATH": f"{folder}:{cli.env.get('PYTHONPATH', '')}"})
    (folder / "tests").symlink_to(Path(__file__).parents[1])  # children skip the current folder
    with Child(call(verdicts, **arguments), env, python=sys.executable) as child:
        result = child.result(300)
    assert result.outcome == "ok", result
    # A card has at most one of the two kernels for tensor cores.
    assert {name.split("_")[0] for name in result.value} >= set(LAZY[language]) - {"mma", "wgmma"}
    for name, (real, lazy) in result.value.items():
        assert real is True, (name, real)
        assert "computed a wrong result" in str(lazy), name

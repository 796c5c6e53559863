"""Every probe: where its code is, when it runs, and what it answers. It imports none of them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from gpudoctor.backends.table import DESCRIPTORS
from gpudoctor.messages.catalogue import kernel_patterns
from gpudoctor.model.backends import EVERY_PLATFORM, Backend
from gpudoctor.model.context import Context
from gpudoctor.model.drivers import (
    AmdgpuFacts,
    CudaFacts,
    HipFacts,
    NvmlFacts,
    OpenClFacts,
    WgpuFacts,
)
from gpudoctor.model.holders import Holders
from gpudoctor.model.loaders import Loaders
from gpudoctor.model.places import Calls, Engines, Sandboxes, SystemLimits
from gpudoctor.model.probe import ProbeName, framework_probe
from gpudoctor.model.python import CxxRuntime, Extensions, Python, Run
from gpudoctor.model.snapshot import Snapshot, Stamps
from gpudoctor.model.system import Executable, Nodes, NvmlCards, SysfsCards, System, Windows
from gpudoctor.model.tool import Tool
from gpudoctor.model.topology import NvLinks, Topology
from gpudoctor.model.value import Value
from gpudoctor.occupancy.use import holders_matter
from gpudoctor.programs import extensions, places
from gpudoctor.programs.table import FRAMEWORKS, PROGRAMS

LINUX, LINUX_AND_WINDOWS = ("linux",), ("linux", "win32")
WSL = "/dev/dxg"  # the one node of every GPU there
WGPU_IMPORTS = ("logging", "importlib.resources.readers", "subprocess", "dataclasses", "platform")


class ProbeSpec(NamedTuple):
    name: ProbeName
    module: str  # in gpudoctor.probes
    platforms: tuple[str, ...] = EVERY_PLATFORM
    facts: type[Value] = Value  # what its facts must fit
    # Those of its `probe` function, after the host. Some read a table, so they are made late.
    arguments: Callable[[], Mapping[str, object]] = dict

    backend: Backend | None = None  # the backend whose routes it lists
    native: ProbeName | None = None  # for wgpu: the probe that lists the same devices, with ids
    live: bool = False  # its answer changes while drivers do not, so it is never remembered
    knows_free_memory: bool = False  # which a remembered answer does not
    nodes: tuple[str, ...] = ()  # on Linux it finds a GPU only through one of these
    reads_files: bool = False  # and loads no driver, so it can run again past one that stalls
    stays: bool = False  # it is slow to start, so its child goes on to try or measure a route
    shared: tuple[str, ...] = ()  # slow modules of the standard library that others import too
    opens_context: bool = False  # --passive leaves it out

    doctor_only: bool = False
    users_python: bool = False  # it runs under the user's interpreter, if there is one
    program: str | None = None  # it runs only when --for names this
    computes: bool = False  # it runs after the trials, and only where they found no hazard
    obeys_masks: bool = True  # or else it is not run where it could compute on a masked GPU
    timeout_factor: float = 1
    when: Callable[[Snapshot], bool] | None = None  # it runs only if the first probes call for it


def _of_backend(name: ProbeName, module: str, **options: Any) -> ProbeSpec:
    """A probe that a descriptor names, and which takes its platforms and its role from there."""
    api = next(api for api in DESCRIPTORS.values() if name in api.probes)
    spec = ProbeSpec(name, module, api.platforms, **options)
    if name != api.probes[-1]:
        return spec
    return spec._replace(backend=api.name, native=api.probes[0] if api.probes[1:] else None)


def _of_wgpu(name: ProbeName, opens_context: bool = False) -> ProbeSpec:
    spec = _of_backend(name, "gpu.webgpu", facts=WgpuFacts, stays=True, opens_context=opens_context)
    return spec._replace(arguments=lambda: {"backend": spec.backend}, shared=WGPU_IMPORTS)


def _of_framework(program: str) -> ProbeSpec:
    # Every framework's settings apply, since one may import another, as TensorFlow does JAX.
    environment = {
        name: value
        for framework in FRAMEWORKS.values()
        for name, value in framework.exercise_environment.items()
    }
    return ProbeSpec(
        framework_probe(program),
        "python.compute",
        facts=Run,
        arguments=lambda: {"module": FRAMEWORKS[program].module, "environment": environment},
        opens_context=True,
        users_python=True,
        program=program,
        computes=True,
        obeys_masks=PROGRAMS[program].obeys_masks,
        timeout_factor=5,  # a first import reads gigabytes
    )


def _known_packages() -> dict[str, object]:
    return {
        "frameworks": [framework.recorded for framework in FRAMEWORKS.values()],
        "known": list(extensions.table().packages),
    }


def _extensions_matter(snapshot: Snapshot) -> bool:
    programs = {*FRAMEWORKS, *(known.program for known in extensions.table().packages.values())}
    runs = (snapshot.watched, snapshot.process)
    return snapshot.goal.program in programs - {None} or any(run and run.python for run in runs)


def _sandboxes_matter(snapshot: Snapshot) -> bool:
    return bool(snapshot.gpus or places.asked(snapshot) or snapshot.context.container == "snap")


def _engines_matter(snapshot: Snapshot) -> bool:
    return places.asked(snapshot) in places.ENGINES and not snapshot.context.container


def _calls_matter(snapshot: Snapshot) -> bool:
    """Tell whether a driver did not start. A filter that killed it would kill the probe too."""
    broken = [probe for probe in snapshot.probes if probe.broken]
    killed = any("SIGSYS" in (probe.message or "") for probe in broken)
    return bool(snapshot.gpus and broken) and not killed


_STAMPED = {
    name: {"libraries": api.libraries, "variables": api.driver_variables, "package": api.package}
    for name, api in DESCRIPTORS.items()
}
# Where two probes give the same fact, the earlier one is believed.
DISCOVERY_PROBES = (
    ProbeSpec("nvml", "gpu.nvml", LINUX_AND_WINDOWS, NvmlFacts, live=True),
    _of_backend("cuda", "gpu.cuda", facts=CudaFacts, stays=True),
    ProbeSpec("amdgpu", "gpu.amdgpu", LINUX, AmdgpuFacts, live=True, reads_files=True),
    _of_backend("hip", "gpu.hip", facts=HipFacts, nodes=("/dev/kfd", WSL)),
    _of_backend("level-zero", "gpu.level_zero", knows_free_memory=True, nodes=("/dev/dri", WSL)),
    _of_backend("metal", "gpu.metal", knows_free_memory=True),
    _of_backend("vulkan", "gpu.vulkan", knows_free_memory=True),
    _of_backend("dxgi", "gpu.dxgi", knows_free_memory=True),
    _of_wgpu("wgpu-vulkan"),
    _of_wgpu("wgpu-metal"),
    _of_wgpu("wgpu-dx12"),
    _of_backend("opencl", "gpu.opencl", facts=OpenClFacts, stays=True),
    ProbeSpec("intel", "gpu.intel", LINUX, live=True, reads_files=True),
    # GL names its device only through a context on it. wgpu guesses that device's type from the
    # name, and takes any Intel card for integrated.
    _of_wgpu("wgpu-gl", opens_context=True),
    ProbeSpec("pci", "gpu.pci", LINUX, live=True, reads_files=True),
    _of_backend("cpu", "system.cpu", live=True, reads_files=True),
    ProbeSpec("context", "system.context", facts=Context, live=True, reads_files=True),
    ProbeSpec(
        "stamps",
        "system.stamps",
        facts=Stamps,
        arguments=lambda: {"backends": _STAMPED},
        live=True,
        reads_files=True,
    ),
)
DOCTOR_PROBES = tuple(
    spec._replace(doctor_only=True)
    for spec in (
        ProbeSpec("nvml-health", "gpu.nvml_health", LINUX_AND_WINDOWS, NvmlCards),
        ProbeSpec(
            "system",
            "system.machine",
            LINUX,
            System,
            arguments=lambda: {"log_patterns": kernel_patterns()},
            reads_files=True,
        ),
        ProbeSpec("cards", "gpu.cards", LINUX, SysfsCards, reads_files=True),
        ProbeSpec("nodes", "system.nodes", LINUX, Nodes),
        ProbeSpec("windows", "system.windows", ("win32",), Windows),
        ProbeSpec(
            "executable", "system.executable", ("win32", "darwin"), Executable, users_python=True
        ),
        ProbeSpec(
            "python",
            "python.environment",
            facts=Python,
            arguments=lambda: {
                "frameworks": {name: entry._asdict() for name, entry in FRAMEWORKS.items()}
            },
            users_python=True,
        ),
        ProbeSpec(
            "extensions",
            "python.extensions",
            facts=Extensions,
            arguments=_known_packages,
            users_python=True,
            when=_extensions_matter,
        ),
        ProbeSpec("libstdc++", "python.cxx", LINUX, CxxRuntime, users_python=True),
        *map(_of_framework, FRAMEWORKS),
        ProbeSpec("loaders", "system.loaders", LINUX, Loaders),
        ProbeSpec("holders", "gpu.holders", facts=Holders, when=holders_matter),
        ProbeSpec(
            "sandboxes",
            "places.sandboxes",
            LINUX,
            Sandboxes,
            reads_files=True,
            when=_sandboxes_matter,
        ),
        ProbeSpec(
            "engines", "places.engines", LINUX, Engines, reads_files=True, when=_engines_matter
        ),
        ProbeSpec("calls", "places.calls", LINUX, Calls, when=_calls_matter),
        ProbeSpec(
            "limits",
            "system.limits",
            ("win32", "darwin"),
            SystemLimits,
            when=lambda snapshot: bool(snapshot.gpus),
        ),
    )
)
# `devices` and `doctor` ask these on a machine with several cards, and `devices -v` on any.
TOPOLOGY_PROBES = (
    ProbeSpec("topology", "gpu.topology", LINUX, Topology, reads_files=True),
    ProbeSpec("nvlinks", "gpu.nvlinks", LINUX_AND_WINDOWS, NvLinks),
)
# Its arguments say which executable to read, so doctor/collect/tool.py starts it.
TOOL_PROBE = ProbeSpec("tool", "programs.reading", facts=Tool, doctor_only=True)
PROBES: dict[str, ProbeSpec] = {
    spec.name: spec for spec in (*DISCOVERY_PROBES, *DOCTOR_PROBES, *TOPOLOGY_PROBES, TOOL_PROBE)
}

"""Builds of llama.cpp and ollama that cannot use this machine's GPUs."""

from collections.abc import Iterator, Sequence

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes.tools import RESTART, add_backend, find_libraries
from gpudoctor.doctor.queries.drivers import rocm, route_status
from gpudoctor.doctor.queries.programs import ggml, tools
from gpudoctor.doctor.queries.programs.ggml import Obstacle
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.doctor.queries.words import listing, names, sentence
from gpudoctor.model.finding import Finding, Fix, Scope
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.tool import GgmlBackend, Tool


@check(
    "build-lacks-gpu-backend",
    "framework",
    "llama.cpp or ollama was built with no backend for this GPU.",
    role="independent",
)
def build_lacks_gpu_backend(snapshot: Snapshot) -> Iterator[Finding]:
    tool, found = ggml.build(snapshot), ggml.obstacles(snapshot, "absent")
    if tool and found:
        has = f"has only {_titles(tool.backends)}" if tool.backends else "has only CPU backends"
        yield _finding(
            snapshot,
            found,
            f"this build of {snapshot.goal.program} has no backend for {_gpus(found)}",
            f"{tool.path} {has}, so models run on the CPU.",
            add_backend(snapshot, tool, found[0].gpu),
        )


@check(
    "build-backend-does-not-load",
    "framework",
    "A backend of llama.cpp or ollama lacks a library.",
    role="independent",
)
def build_backend_does_not_load(snapshot: Snapshot) -> Iterator[Finding]:
    tool, found = ggml.build(snapshot), ggml.obstacles(snapshot, "library")
    # One that is linked stops the program, even where there is no GPU for it.
    fatal = (
        [b for b in tool.backends if b.linked and (b.error or ggml.missing(snapshot, b))]
        if tool
        else []
    )
    if tools.passed(snapshot, tools.DEVICES) or tools.own_process(snapshot):
        fatal = []
    for backend in (fatal or [obstacle.backend for obstacle in found if obstacle.backend])[:1]:
        lacking = ggml.missing(snapshot, backend)
        if any(fault.needed_by and fault.library in lacking for fault in snapshot.load_faults):
            return  # the program named it too, so library-does-not-load has traced it
        why = f"{backend.path} needs {listing(lacking)}, which the loader does not find."
        result, title = "cannot start" if fatal else "runs on the CPU", _titles([backend])
        yield _finding(
            snapshot,
            found,
            f"{snapshot.goal.program} {result}, because its {title} backend does not load",
            why if lacking else sentence(backend.error or ""),
            find_libraries(snapshot, backend),
            fatal=bool(fatal),
        )


@check(
    "build-needs-newer-driver",
    "framework",
    "llama.cpp or ollama was built for a newer CUDA than the driver's.",
    role="independent",
)
def build_needs_newer_driver(snapshot: Snapshot) -> Iterator[Finding]:
    found, offered = ggml.obstacles(snapshot, "driver"), ggml.driver_cuda(snapshot)
    if found and (backend := found[0].backend):
        needed = found[0].cuda
        yield _finding(
            snapshot,
            found,
            f"this build of {snapshot.goal.program} needs a newer NVIDIA driver",
            f"On {_gpus(found)}, {backend.path} needs a driver for CUDA {needed}, "
            f"and this one is for CUDA {offered}.",
            Fix(
                text=f"Upgrade the driver to one for CUDA {needed} or later, "
                f"or use a build made with CUDA {offered} or earlier."
            ),
            fatal=_fails_late(snapshot),
        )


@check(
    "build-lacks-code-for-gpu",
    "framework",
    "A backend of llama.cpp or ollama has no code for this chip.",
    role="independent",
)
def build_lacks_code_for_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    tool, found = ggml.build(snapshot), ggml.obstacles(snapshot, "chip")
    if tool and found and (backend := found[0].backend):
        gpu = found[0].gpu
        built = listing(backend.targets) or f"the chips that CUDA {backend.cuda} supports"
        yield _finding(
            snapshot,
            found,
            f"this build of {snapshot.goal.program} has no code for {_gpus(found)}",
            f"The chip is {gpu.compute_class}, and the {_titles([backend])} backend "
            f"of {tool.path} is for {built}.",
            _code_for(snapshot, tool, backend, found[0]),
            fatal=_fails_late(snapshot),
        )


@check(
    "build-backend-is-off",
    "framework",
    "ollama's only backend for this GPU must be switched on.",
    role="independent",
)
def build_backend_is_off(snapshot: Snapshot) -> Iterator[Finding]:
    found = ggml.obstacles(snapshot, "switch")
    if found and (backend := found[0].backend):
        yield _finding(
            snapshot,
            found,
            f"{snapshot.goal.program} uses {_gpus(found)} only if asked to",
            f"Its {_titles([backend])} backend is off by default for that GPU.",
            Fix(text=f"Set {found[0].switch}=1 in the server's environment.{RESTART}"),
        )


@check(
    "build-backend-reaches-no-gpu",
    "framework",
    "The only API that the build can use does not list the GPU.",
    role="symptom",
)
def build_backend_reaches_no_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    tool, found = ggml.build(snapshot), ggml.obstacles(snapshot, "route")
    if tool and found and (backend := found[0].backend) and (api := ggml.api(backend)):
        gpus = [obstacle.gpu for obstacle in found]
        yield _finding(
            snapshot,
            found,
            f"{snapshot.goal.program} cannot reach {_gpus(found)} through {TITLES[api]}",
            f"{tool.path} has only {_titles(tool.backends)}.",
            Fix(
                text=f"Make {TITLES[api]} work, or use another build. "
                "`gpudoctor devices` says why it offers no GPU."
            ),
            scope=system_facts.scope(gpus, api),
        )


@check("build-has-gpu-backend", "framework", "The files of llama.cpp or ollama suit this GPU.")
def build_has_gpu_backend(snapshot: Snapshot) -> Iterator[Finding]:
    tool = ggml.build(snapshot)
    if not tool or any(step.outcome != "not-tested" for step in tools.steps(snapshot)):
        return
    served = {gpu.id: ggml.serving(snapshot, tool, gpu) for gpu in tools.gpus(snapshot)}
    if gpus := [gpu for gpu in tools.gpus(snapshot) if served[gpu.id]]:
        titles = _titles([backend for gpu in gpus for backend in served[gpu.id]])
        yield Finding(
            severity="info",
            summary=f"this build of {snapshot.goal.program} has {titles} for {names(gpus)}",
            evidence=(f"That was read from the files of {tool.path}. No model was run.",),
        )


def _finding(
    snapshot: Snapshot,
    found: Sequence[Obstacle],
    summary: str,
    evidence: str,
    fix: Fix,
    fatal: bool = False,
    scope: Scope | None = None,
) -> Finding:
    """On a GPU in a processor, a model is often no faster, so there the loss is only a warning."""
    minor = not fatal and all(
        system_facts.built_in(o.gpu) and not o.gpu.route("metal") for o in found
    )
    explains = (*tools.failed(snapshot, tools.DEVICES), *tools.left_on_cpu(snapshot))
    return Finding(
        severity="warning" if minor else "error",
        summary=summary,
        evidence=(evidence,),
        fix=fix,
        scope=scope,
        explains=(*explains, *(tools.failed_command(snapshot) if fatal else ())),
    )


def _fails_late(snapshot: Snapshot) -> bool:
    """Tell whether the user's command died of code that does not suit the driver or the chip."""
    heard = snapshot.watched.transcript.causes if snapshot.watched else ()
    return any(
        word in line.line
        for line in heard
        for word in ("CUDA", "PTX", "kernel image", "ROCm", "rocBLAS")
    )


def _code_for(snapshot: Snapshot, tool: Tool, backend: GgmlBackend, obstacle: Obstacle) -> Fix:
    gpu, is_ollama = obstacle.gpu, snapshot.goal.program == "ollama"
    target = rocm.Target.named(gpu.compute_class)
    if (
        target
        and (alike := rocm.ShippedCode("", backend.targets).best_for(target))
        and snapshot.platform == "linux"
    ):
        setting = f"{rocm.OVERRIDE}={'.'.join(map(str, alike))}"
        where = f"in the server's environment.{RESTART}" if is_ollama else "before you start it."
        return Fix(text=f"This chip runs {alike.name}'s code. Set {setting} {where}")
    if backend.name == "cuda" and not is_ollama:
        option = f"-DCMAKE_CUDA_ARCHITECTURES={(gpu.compute_class or '').removeprefix('sm_')}"
        return Fix(
            text=f"Build it with `cmake -DGGML_CUDA=ON {option}` and a toolkit that has that chip."
        )
    has_vulkan = any(other.name == "vulkan" for other in tool.backends)
    if gpu in route_status.listed(snapshot, "vulkan") and not has_vulkan:
        return add_backend(snapshot, tool, gpu, "vulkan")
    return Fix(
        text="Use a build that was made for this chip, or one with Vulkan and a Vulkan driver."
    )


def _titles(backends: Sequence[GgmlBackend]) -> str:
    apis = ((backend.name, ggml.api(backend)) for backend in backends)
    return listing(dict.fromkeys(TITLES[api] if api else name for name, api in apis))


def _gpus(found: Sequence[Obstacle]) -> str:
    return names(obstacle.gpu for obstacle in found)

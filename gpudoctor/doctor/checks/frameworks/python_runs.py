"""What `--for` adds: the framework is imported, and computes."""

import re
from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import python_environment
from gpudoctor.doctor.queries.frameworks.frameworks import Framework, installed
from gpudoctor.doctor.queries.programs.steps import own_copy
from gpudoctor.model.device import Device
from gpudoctor.model.exercise import FIRST_COMPUTATION
from gpudoctor.model.finding import Finding, Fix, Scope
from gpudoctor.model.probe import Probe
from gpudoctor.model.python import Build, Python, Run
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.programs.table import FRAMEWORKS, PROGRAMS

LINES_SHOWN = 20
# JAX and ONNX Runtime print why their GPU code did not start, and carry on with the CPU.
LOGGED_ERROR = re.compile(r"(?:^\w*Error: |Failed to load library ).{1,300}", re.MULTILINE)


@check(
    "framework-not-installed",
    "framework",
    "The framework that --for names is not in the user's Python.",
    role="independent",
)
def framework_not_installed(snapshot: Snapshot) -> Iterator[Finding]:
    name, python = snapshot.goal.program, snapshot.facts(Python)
    if not name or name not in FRAMEWORKS or not python or name in python.builds:
        return
    yield Finding(
        severity="error",
        summary=f"{name} is not installed for {python.executable}",
        fix=python_environment.install(Framework(name, Build(), python, snapshot)),
    )


@check("python-not-examined", "framework", "The user's Python is absent, broken or too old.")
def python_not_examined(snapshot: Snapshot) -> Iterator[Finding]:
    name, probe = snapshot.goal.program, snapshot.probe("python")
    asked = name in FRAMEWORKS
    if not (probe.broken if probe else asked and not snapshot.replayed):
        return
    yield Finding(
        severity="error" if asked else "info",
        summary=f"there is no working Python to run {name} in"
        if asked
        else "your Python could not be examined",
        evidence=(f"{snapshot.python}: {probe.message}" if probe else "None is on PATH.",),
        details=_last_lines(probe.output) if probe else (),
        fix=Fix(text="Activate your environment, or name it with --python. It needs 3.9 or later."),
    )


@check(
    "framework-cannot-use-gpu",
    "framework",
    "The framework that --for names fails a small computation on the GPU.",
    role="symptom",
)
def framework_cannot_use_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    for framework in installed(snapshot):
        run = framework.run
        if not run or not framework.fails or not framework.asked:
            continue
        importing = framework.cannot_import
        if not snapshot.gpus and not importing:  # program-has-no-gpu says that
            continue
        message = ((run.message or "").strip() or run.outcome).splitlines()
        step = framework.step(FIRST_COMPUTATION)
        causes = [line for line in LOGGED_ERROR.findall(run.output) if line not in message[0]]
        yield Finding(
            severity="error",
            confidence="likely" if run.outcome == "timed-out" else "certain",
            summary=f"{framework} "
            + ("cannot be imported" if importing else "cannot compute on a GPU"),
            evidence=(
                message[0][:300],
                *causes[-1:],
                *(own_copy(snapshot, step) if step else ()),
                framework.location,
            ),
            details=_last_lines("\n".join([run.output, *message[1:]])),
            fix=Fix(next=_advice(run, message)),
            scope=Scope(devices=("cpu",), backends=("cpu",))
            if importing
            else _routes_tried(framework),
            explains=framework.failed(FIRST_COMPUTATION),
        )


def _advice(run: Probe, message: list[str]) -> str | None:
    if run.outcome == "timed-out":
        return "A first import from a slow disk can take minutes: try --timeout 60."
    return "Its own output, which -v shows, may say more." if run.output or message[1:] else None


def _routes_tried(framework: Framework) -> Scope:
    """Give its routes. While one of them works, other GPUs' faults do not explain its failure."""
    snapshot, api = framework.snapshot, framework.build.api
    backends = tuple(name for name in PROGRAMS[framework.name].backends if name != "cpu")
    backends = (api,) if api and api != "cpu" and framework.gpus(api) else backends

    def works(gpu: Device) -> bool:
        trials = (snapshot.trial(gpu.id, backend) for backend in backends)
        return any(trial and trial.outcome == "ok" for trial in trials)

    working = tuple(gpu.id for gpu in snapshot.gpus if works(gpu))
    # It takes the first that its API lists, whether or not that one works.
    routes = ((gpu, route) for gpu, route in snapshot.routes() if route.backend in backends)
    first = tuple(gpu.id for gpu, route in routes if route.index == 0 and gpu.is_gpu)
    return Scope(devices=working + first if working else None, backends=backends)


@check("framework-computes", "framework", "The framework that --for names computed on a GPU.")
def framework_computes(snapshot: Snapshot) -> Iterator[Finding]:
    for framework in installed(snapshot):
        if framework.works and framework.run and (run := framework.run.read(Run)):
            yield Finding(
                severity="info",
                summary=f"{framework} computed correctly on {run.device}",
                evidence=(
                    framework.location,
                    "If your program still sees no GPU, check that it runs under this Python, "
                    "and search its code for VISIBLE_DEVICES.",
                ),
            )


def _last_lines(output: str) -> tuple[str, ...]:
    return tuple(line for line in output.splitlines() if line.strip())[-LINES_SHOWN:]

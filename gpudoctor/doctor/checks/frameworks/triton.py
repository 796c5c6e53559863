"""What Triton lacks. It builds a Python extension before its first kernel, in each new cache."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import remedies, system_packages
from gpudoctor.doctor.queries.frameworks.frameworks import Framework, installed
from gpudoctor.doctor.queries.versions import release
from gpudoctor.model.exercise import COMPILED_KERNEL
from gpudoctor.model.finding import Finding, Fix
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.toolchain import Toolchain

COMPILER = system_packages.PACKAGES["c-compiler"]
HEADERS = system_packages.PACKAGES["python-headers"]
USERS = ("torch", "vllm")  # for any other goal, a fault here is a note
DISTRIBUTIONS_HEADERS = re.compile(r"/usr/include/python[\d.]+")


@check(
    "triton-has-no-compiler",
    "framework",
    "Triton finds no C compiler, or CC names one that is not there.",
    role="independent",
)
def triton_has_no_compiler(snapshot: Snapshot) -> Iterator[Finding]:
    for torch, toolchain in _not_seen_to_compile(snapshot):
        chosen, found = toolchain.bad_choice, toolchain.compiler
        if found and chosen is None:
            continue
        summary = "there is no C compiler, which Triton needs"
        evidence = "Neither gcc nor clang is on PATH."
        text, commands = "Install one.", system_packages.install(snapshot, COMPILER)
        if chosen is not None:
            summary = f"CC={chosen} names no program, and Triton compiles with it"
            text = "Install a C compiler, and unset CC."
        if found:
            evidence, text, commands = f"Without CC it would take {found}.", "Unset CC.", ()
        fix = remedies.fix(snapshot, text, commands, {} if chosen is None else {"CC": None})
        yield _finding(torch, summary, evidence, fix)


@check(
    "triton-has-no-python-headers",
    "framework",
    "Python.h, which Triton compiles against, is not installed.",
    role="independent",
)
def triton_has_no_python_headers(snapshot: Snapshot) -> Iterator[Finding]:
    for torch, toolchain in _not_seen_to_compile(snapshot):
        if folder := toolchain.headers_absent_from:
            major, minor = release(torch.python.version)[:2]
            package = {key: name.format(major=major, minor=minor) for key, name in HEADERS.items()}
            packaged = DISTRIBUTIONS_HEADERS.fullmatch(folder)
            fix = Fix(
                text=f"Install the development files of Python {major}.{minor}"
                + ("." if packaged else ", from wherever this Python came."),
                commands=system_packages.install(snapshot, package) if packaged else (),
            )
            summary = "Python's headers, which Triton needs, are not installed"
            yield _finding(torch, summary, f"There is no Python.h in {folder}.", fix)


@check(
    "triton-cannot-write-cache",
    "framework",
    "Triton's cache is in a folder that this user cannot write.",
    role="independent",
)
def triton_cannot_write_cache(snapshot: Snapshot) -> Iterator[Finding]:
    for torch, toolchain in _beside_a_gpu(snapshot):  # its step has a cache of its own
        if folder := toolchain.unwritable_cache:
            fix = Fix(text="Set TRITON_CACHE_DIR to a folder that you can write.")
            evidence = f"It keeps its kernels in {folder}."
            finding = _finding(torch, "Triton cannot write its cache", evidence, fix)
            yield replace(finding, explains=())


def _beside_a_gpu(snapshot: Snapshot) -> Iterator[tuple[Framework, Toolchain]]:
    for torch in installed(snapshot):
        toolchain = torch.python.toolchain
        if torch.name == "torch" and toolchain and torch.build.api and torch.gpus(torch.build.api):
            yield torch, toolchain


def _not_seen_to_compile(snapshot: Snapshot) -> Iterator[tuple[Framework, Toolchain]]:
    for torch, toolchain in _beside_a_gpu(snapshot):
        step = torch.step(COMPILED_KERNEL)
        if not step or step.outcome != "passed":
            yield torch, toolchain


def _finding(torch: Framework, summary: str, evidence: str, fix: Fix) -> Finding:
    return Finding(
        severity="warning" if torch.snapshot.goal.program in USERS else "info",
        summary=summary,
        evidence=(evidence, "This affects torch.compile and other Triton kernels."),
        fix=fix,
        explains=torch.failed(COMPILED_KERNEL),
    )

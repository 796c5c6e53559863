"""A CUDA toolkit that does not suit the host compiler, the driver or the card."""

from collections.abc import Iterator

import msgspec

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import remedies
from gpudoctor.doctor.fixes.tools import folder_of, put_first
from gpudoctor.doctor.queries.frameworks import wheels
from gpudoctor.doctor.queries.programs import ggml, tools
from gpudoctor.doctor.queries.programs.failures import COMMAND
from gpudoctor.doctor.queries.programs.tools import COMPILATION, KERNEL
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.doctor.queries.versions import release
from gpudoctor.doctor.queries.words import names
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Finding, Fix
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.tool import Compilation, Toolkit


@check(
    "host-compiler-does-not-suit-nvcc",
    "framework",
    "nvcc fails with its default C++ compiler, and works with another.",
    role="independent",
)
def host_compiler_does_not_suit_nvcc(snapshot: Snapshot) -> Iterator[Finding]:
    step = tools.step(snapshot, COMPILATION)
    if not step or not (cure := msgspec.convert(step.facts, Compilation)).host_compiler:
        return
    yield Finding(
        severity="error",
        summary="nvcc does not work with the C++ compiler that it takes by default",
        confidence="proven",
        fix=remedies.fix(
            snapshot,
            f"Have it use {cure.host_compiler}. For CMake, also set CUDAHOSTCXX to that.",
            env=cure.env,
            tried="nvcc then compiles a kernel",
        ),
        explains=(step.id,),
    )


@check(
    "toolkit-newer-than-driver",
    "framework",
    "nvcc is of a later major version of CUDA than the driver runs.",
    role="independent",
)
def toolkit_newer_than_driver(snapshot: Snapshot) -> Iterator[Finding]:
    toolkit = _nvcc(snapshot)
    if not toolkit or not _is_too_new(snapshot, toolkit) or tools.passed(snapshot, KERNEL):
        return
    offered, cuda = ggml.driver_cuda(snapshot), wheels.CUDA.get(wheels.major(toolkit.version))
    driver = f"{cuda.driver} or later" if cuda else f"one for CUDA {toolkit.version}"
    yield Finding(
        severity="error",
        summary=f"programs that nvcc {toolkit.version} compiles do not run on this driver",
        evidence=(
            f"{toolkit.path} is CUDA {toolkit.version}, and the driver runs up to CUDA {offered}.",
        ),
        fix=_other_toolkit(
            snapshot, f"Upgrade the driver to {driver}, or install CUDA {wheels.major(offered)}."
        ),
        explains=tools.failed(snapshot, KERNEL),
    )


@check(
    "toolkit-does-not-support-gpu",
    "framework",
    "nvcc is older than the card, or has dropped it.",
    role="independent",
)
def toolkit_does_not_support_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    toolkit = _nvcc(snapshot)
    if not toolkit or not (gpus := _unsupported(snapshot, toolkit)):
        return
    chip, (oldest, *_, newest) = gpus[0].compute_class, sorted(toolkit.targets * 2, key=_number)
    dropped = _number(chip) < _number(oldest)
    evidence = [f"The chip is {chip}, and {toolkit.path} compiles for {oldest} to {newest}."]
    advice = "Install a newer CUDA toolkit."
    if dropped:
        last = max(
            (c.major for c in wheels.CUDA.values() if c.oldest <= _number(chip)), default=None
        )
        advice = (
            f"Install CUDA {last}, the last to support it."
            if last
            else "Install an older CUDA toolkit."
        )
    else:
        evidence.append(
            "Code for an earlier chip may run on it, but a build that names this chip fails."
        )
    relation = "no longer supports" if dropped else "is older than"
    explains = (*tools.failed(snapshot, KERNEL), *_command_names(snapshot, chip))
    yield Finding(
        severity="error" if dropped or explains else "warning",
        summary=f"nvcc {toolkit.version} {relation} {names(gpus)}",
        evidence=tuple(evidence),
        fix=_other_toolkit(snapshot, advice),
        explains=explains,
    )


def _nvcc(snapshot: Snapshot) -> Toolkit | None:
    tool = tools.of_kind(snapshot, "compilers") if snapshot.goal.program == "nvcc" else None
    return tool.toolkits[0] if tool and tool.toolkits and tool.toolkits[0].version else None


def _is_too_new(snapshot: Snapshot, toolkit: Toolkit) -> bool:
    """A driver runs the machine code of any toolkit of its own major version."""
    offered = release(ggml.driver_cuda(snapshot))[:1]
    return bool(offered) and release(toolkit.version)[:1] > offered


def _unsupported(snapshot: Snapshot, toolkit: Toolkit) -> list[Device]:
    cards = (gpu for gpu in system_facts.wanted_cards(snapshot) if _number(gpu.compute_class))
    wanted = (gpu for gpu in cards if snapshot.goal.covers(gpu.id) and not gpu.masked_by)
    return [gpu for gpu in wanted if toolkit.targets and gpu.compute_class not in toolkit.targets]


def _number(chip: str | None) -> int:
    digits = (chip or "").removeprefix("sm_")
    return int(digits) if digits.isdecimal() else 0


def _command_names(snapshot: Snapshot, chip: str | None) -> tuple[str, ...]:
    """Give the command's id if nvcc refused this chip there."""
    heard = snapshot.watched.transcript.causes if snapshot.watched else ()
    named = (f"'{kind}_{_number(chip)}" for kind in ("sm", "compute"))
    return (COMMAND,) if any(name in line.line for name in named for line in heard) else ()


def _other_toolkit(snapshot: Snapshot, otherwise: str) -> Fix:
    """Offer a toolkit that is already installed, if it suits the driver and every card."""
    tool = tools.of_kind(snapshot, "compilers")
    for other in tool.toolkits[1:] if tool else ():
        if other.targets and not _is_too_new(snapshot, other) and not _unsupported(snapshot, other):
            commands = put_first(snapshot, "PATH", folder_of(snapshot, other.path))
            return Fix(text=f"Use CUDA {other.version}, which is installed too.", commands=commands)
    return Fix(text=otherwise)

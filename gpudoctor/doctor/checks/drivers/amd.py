"""ROCm ships code for few chips, and runs the wrong chip's code when it is told to."""

from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check, proposer
from gpudoctor.doctor.fixes import remedies, system_packages
from gpudoctor.doctor.fixes.system_packages import PACKAGES
from gpudoctor.doctor.queries import proof
from gpudoctor.doctor.queries.drivers import rocm
from gpudoctor.doctor.queries.drivers.rocm import OVERRIDE, Target
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.doctor.queries.words import listing, names
from gpudoctor.model.device import Device
from gpudoctor.model.experiment import Change
from gpudoctor.model.finding import Finding, Fix
from gpudoctor.model.snapshot import Snapshot

HIP_RUNTIME = PACKAGES["hip-runtime"]


@proposer
def without_the_integrated_gpu(snapshot: Snapshot) -> Iterator[Change]:
    if rocm.integrated_in_the_way(snapshot) and rocm.hip_is_broken(snapshot):
        env = rocm.mask_for(snapshot, rocm.discrete_cards(snapshot))
        yield Change(kind="without-igpu", backend="hip", env=env)


@check(
    "hsa-override-wrong", "libraries", "HSA_OVERRIDE_GFX_VERSION names another chip.", hazard=True
)
def hsa_override_wrong(snapshot: Snapshot) -> Iterator[Finding]:
    """This is a hazard, since another chip's code can hang the GPU."""
    value, override = snapshot.environment.get(OVERRIDE), rocm.override(snapshot)
    radeons = rocm.radeons(snapshot)
    suited = [gpu for gpu, target in radeons if override and target.runs(override)]
    wrong = [(gpu, target) for gpu, target in radeons if gpu not in suited]
    if not value or not wrong:
        return
    gpus = [gpu for gpu, _ in wrong]
    near = all(override and target.nearly_runs(override) for _, target in wrong)
    # Without HIP, only a program that bundles ROCm reads the variable.
    mild = near or suited or not system_facts.has_hip(snapshot)
    claim = f"makes ROCm load code for {override.name}" if override else "is not like 10.3.0"
    yield Finding(
        severity="warning" if mild else system_facts.severity_for(snapshot, gpus),
        confidence="likely" if near else "certain",
        summary=f"{OVERRIDE} does not suit {names(gpus)}",
        evidence=(f"{value} {claim}.", *(f"{gpu.name} is {target.name}." for gpu, target in wrong)),
        fix=_limit_override(snapshot, suited),
        scope=None if near else system_facts.scope(gpus, "hip", "opencl"),
    )


def _limit_override(snapshot: Snapshot, suited: list[Device]) -> Fix:
    if suited:
        text = f"It suits {names(suited)}, so show ROCm only that."
        return remedies.fix(snapshot, text, env=rocm.mask_for(snapshot, suited))
    return remedies.fix(snapshot, "Unset it, also where it is set at login.", env={OVERRIDE: None})


@check("rocm-igpu-gets-in-the-way", "libraries", "ROCm trips on a Ryzen's own GPU.")
def rocm_igpu_gets_in_the_way(snapshot: Snapshot) -> Iterator[Finding]:
    if not (integrated := rocm.integrated_in_the_way(snapshot)):
        return
    cure = proof.cure(snapshot, "without-igpu")
    if not cure and proof.cure(snapshot, backend="hip"):  # something else was in the way
        return
    cards, broken = rocm.discrete_cards(snapshot), rocm.hip_is_broken(snapshot)
    seen = [f"ROCm also sees {gpu.name}, which is {gpu.compute_class}." for gpu in integrated]
    effect = system_facts.said(snapshot, "hip") if broken else ("It has no code for that chip.",)
    text = "Hide it from ROCm. If that is not enough, turn it off in the firmware."
    tried = proof.outcome(cure) if cure else None
    yield Finding(
        severity="error" if broken else "warning",
        confidence="proven" if cure else "likely",
        summary=f"the integrated GPU gets in the way of {names(cards)} under ROCm",
        evidence=(*seen, *effect),
        fix=remedies.fix(snapshot, text, env=rocm.mask_for(snapshot, cards), tried=tried),
        scope=system_facts.scope(integrated + cards if broken else integrated, "hip", "opencl"),
    )


@check("rocm-gfx-target-not-shipped", "libraries", "ROCm's libraries hold no code for this chip.")
def rocm_gfx_target_not_shipped(snapshot: Snapshot) -> Iterator[Finding]:
    shipped, override = rocm.shipped_code(snapshot), rocm.override(snapshot)
    in_the_way = rocm.integrated_in_the_way(snapshot)
    for gpu, target in rocm.radeons(snapshot):
        needed = override or target
        if gpu in in_the_way or not shipped.lacks(needed) or not target.runs(needed):
            continue
        yield Finding(
            severity=system_facts.severity_for(snapshot, [gpu]),
            summary=f"{shipped.owner} has no code for {gpu.name}",
            evidence=(f"It needs {needed.name}; shipped are {listing(shipped.targets)}.",),
            fix=_use_shipped_code(snapshot, target, shipped.best_for(target)),
            scope=system_facts.scope([gpu], "hip"),
        )


def _use_shipped_code(snapshot: Snapshot, target: Target, code: Target | None) -> Fix:
    if not code:
        return Fix(text=f"Install a ROCm build that lists {target.name}, or use Vulkan.")
    text = f"Run {code.name}'s code on it."
    if code == target:
        return remedies.fix(snapshot, text, env={OVERRIDE: None})
    env = {OVERRIDE: ".".join(map(str, code))}
    return remedies.fix(snapshot, f"{text} AMD does not support this.", env=env)


@check("rocm-runtime-missing", "libraries", "An AMD GPU is there, and HIP is not installed.")
def rocm_runtime_missing(snapshot: Snapshot) -> Iterator[Finding]:
    gpus = [gpu for gpu, _ in rocm.radeons(snapshot)]
    if not gpus or not system_facts.absent(snapshot, "hip"):
        return
    yield Finding(
        severity="info",
        summary=f"ROCm is not installed, so HIP does not reach {names(gpus)}",
        evidence=system_facts.said(snapshot, "hip"),
        fix=Fix(
            text="Install it if you need HIP. PyTorch's ROCm wheels bring their own.",
            commands=system_packages.install_runtime(snapshot, HIP_RUNTIME),
        ),
    )

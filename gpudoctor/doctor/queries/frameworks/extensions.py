"""The GPU extensions of the user's Python, and how each sits with its framework."""

from typing import NamedTuple

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.queries.frameworks import frameworks, wheels
from gpudoctor.doctor.queries.frameworks.frameworks import Framework
from gpudoctor.doctor.queries.programs.failures import COMMAND, Failure, failures
from gpudoctor.doctor.queries.versions import release
from gpudoctor.model.exercise import Step
from gpudoctor.model.python import Extension, Extensions
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.programs.extensions import Known, table
from gpudoctor.programs.table import FRAMEWORKS

API_NAMES: dict[str, str] = {**TITLES, "cpu": "the CPU only", "hip": "ROCm"}  # type: ignore[dict-item]


class Mismatch(NamedTuple):
    words: str  # the rest of a sentence that begins with the extension
    in_version: bool = False  # and not in its GPU build
    breaks_import: bool = True


def known(extension: Extension) -> Known:
    return table().packages.get(extension.name, Known())


def installed(snapshot: Snapshot) -> tuple[Extension, ...]:
    facts = snapshot.facts(Extensions)
    return facts.found if facts else ()


def named(snapshot: Snapshot, name: str | None) -> Extension | None:
    return next((extension for extension in installed(snapshot) if extension.name == name), None)


def of_program(snapshot: Snapshot) -> Extension | None:
    """Give the package that is itself the program of --for, as llama-cpp-python is llama.cpp."""
    program = snapshot.goal.program
    found = (extension for extension in installed(snapshot) if known(extension).program == program)
    return next(found, None) if program else None


def of_concern(snapshot: Snapshot) -> list[Extension]:
    """List those that a user of the program may import: its own, and those of no framework."""
    own, program = of_program(snapshot), snapshot.goal.program
    framework = own.framework if own else program if program in FRAMEWORKS else None
    others = [
        extension
        for extension in installed(snapshot)
        if extension != own and framework and extension.framework in (framework, None)
    ]
    return [own, *others] if own else others


def framework_of(snapshot: Snapshot, extension: Extension) -> Framework | None:
    found = (found for found in frameworks.installed(snapshot) if found.name == extension.framework)
    return next(found, None)


def step_name(extension: Extension) -> str:
    return f"import {extension.module}"


def step_of(snapshot: Snapshot, failure: str) -> Step | None:
    return next((step for step in snapshot.steps if step.id == failure), None)


def import_of(snapshot: Snapshot, extension: Extension) -> Step | None:
    return next((step for step in snapshot.steps if step.name == step_name(extension)), None)


def failures_of(snapshot: Snapshot, extension: Extension, importing: bool) -> list[Failure]:
    """List the command's failure if it names the extension, and with `importing` its import's."""
    step = import_of(snapshot, extension)
    ids = {step.id} if step and importing else set()
    for fault in snapshot.load_faults:
        if fault.needed_by and fault.needed_by.package == extension.name:
            ids.add(fault.failure)
    lines = snapshot.watched.transcript.causes if snapshot.watched else ()
    if any(heard.fatal and extension.module in heard.line for heard in lines):
        ids.add(COMMAND)
    return [failure for failure in failures(snapshot) if failure.id in ids]


def mismatch(snapshot: Snapshot, extension: Extension) -> Mismatch | None:
    """Say how it does not go with its framework. An import that passed outweighs most signs."""
    framework, step = framework_of(snapshot, extension), import_of(snapshot, extension)
    if not framework or not framework.build.folder:
        return None
    outcome = step.outcome if step else "not-tested"
    linked = any(file.torch for file in extension.files) or "+" in extension.version
    suspect = outcome == "failed" or (outcome == "not-tested" and linked)
    return (
        _other_version(framework, extension, outcome)
        or (_other_gpu(framework, extension) if suspect else None)
        or _without_gpu(framework, extension)
    )


def companion_release(framework: Framework, name: str) -> str | None:
    """Give the release of a companion that was built with this one of the framework."""
    publisher, version = wheels.TABLE.frameworks.get(framework.name), plain_version(framework)
    releases = publisher.companions.get(name, {}) if publisher else {}
    series, _, patch = (version or "").rpartition(".")
    match = releases.get(version or "") or releases.get(series)
    return match.replace("*", patch) if match else None


def plain_version(framework: Framework) -> str | None:
    """Give its version without the build's label, if it is a release and no nightly or fork."""
    version = (framework.build.version or "").partition("+")[0]
    return version if ".".join(map(str, release(version))) == version else None


def _other_version(framework: Framework, extension: Extension, outcome: str) -> Mismatch | None:
    from packaging.requirements import InvalidRequirement, Requirement

    version = release(framework.build.version)
    try:
        pins = Requirement(extension.requires or framework.name).specifier
    except InvalidRequirement:
        return None
    if version and not pins.contains(".".join(map(str, version))):
        same_series = any(release(pin.version)[:2] == version[:2] for pin in pins)
        # Nightlies and vendors' images are built together, under numbers that fit no pin.
        if outcome == "failed" or (plain_version(framework) and not same_series):
            return Mismatch(f"was built for {framework.name}{pins}, not {framework}", True)
    expected = release(companion_release(framework, extension.name))
    if (
        outcome == "failed"
        and not pins
        and expected[:2] not in ((), release(extension.version)[:2])
    ):
        return Mismatch(f"is not the release that goes with {framework}", True)
    return None


def _other_gpu(framework: Framework, extension: Extension) -> Mismatch | None:
    ours, theirs = extension.api, framework.build.api
    if ours and theirs and ours not in ("cpu", theirs):
        return Mismatch(f"was built for {API_NAMES[ours]}, and {framework} for {API_NAMES[theirs]}")
    if framework.cuda and extension.cuda and framework.cuda not in extension.cuda:
        majors = " and ".join(map(str, extension.cuda))
        return Mismatch(f"was built for CUDA {majors}, and {framework} for CUDA {framework.cuda}")
    return None


def _without_gpu(framework: Framework, extension: Extension) -> Mismatch | None:
    """Many extensions have no GPU code by design, so only those that could have it count."""
    api = framework.build.api
    could = known(extension).has_gpu_build or extension.version.endswith("cpu")
    if extension.api == "cpu" and could and api in ("cuda", "hip") and framework.gpus(api):
        words = f"is a CPU-only build, beside {framework} for {API_NAMES[api]}"
        return Mismatch(words, breaks_import=False)
    return None

"""An extension that does not go with its framework or its GPU, and libraries that will not load."""

import posixpath
from collections.abc import Iterator, Sequence

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import python_extensions
from gpudoctor.doctor.queries.frameworks import extensions, frameworks, shadows
from gpudoctor.doctor.queries.programs.failures import COMMAND, PROCESS, Failure, by_load_fault
from gpudoctor.model.finding import Finding, Fix, Severity
from gpudoctor.model.python import Extension, LoadFault, Origin, Python
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.tool import Tool


@check(
    "extension-does-not-match",
    "framework",
    "An extension was built for another version or GPU build of its framework.",
    role="independent",
)
def extension_does_not_match(snapshot: Snapshot) -> Iterator[Finding]:
    for extension in _judged(snapshot):
        if not (mismatch := extensions.mismatch(snapshot, extension)):
            continue
        failed = extensions.failures_of(snapshot, extension, mismatch.breaks_import)
        ids = tuple(failure.id for failure in failed)
        faults = [fault for fault in snapshot.load_faults if fault.failure in ids]
        evidence = [line for fault in faults[:1] for line in _describe(snapshot, fault)]
        if not mismatch.breaks_import:
            evidence.append("It has no GPU code, so its own operators fail on a GPU's tensors.")
        yield Finding(
            severity=_severity(failed),
            confidence="certain" if faults or not mismatch.in_version else "likely",
            summary=f"{extension} {mismatch.words}",
            evidence=(*evidence, f"It is installed for {snapshot.python}."),
            fix=python_extensions.match(snapshot, extension),
            explains=ids,
        )


@check(
    "library-does-not-load",
    "framework",
    "A compiled file needs a library or a symbol that the loader does not find.",
    role="independent",
)
def library_does_not_load(snapshot: Snapshot) -> Iterator[Finding]:
    faults = snapshot.load_faults if snapshot.platform == "linux" else ()
    ours = (fault for fault in faults if not _has_its_own_check(snapshot, fault))
    for fault, failed in by_load_fault(snapshot, ours).items():
        fix = python_extensions.mend(snapshot, fault)
        if fault.needed_by or fix != Fix():  # or else the files add nothing to the message
            yield Finding(
                severity=_severity(failed),
                confidence="certain" if fault.library or fault.provider else "likely",
                summary=_summary(fault, failed[0].subject),
                evidence=tuple(_describe(snapshot, fault)),
                fix=fix,
                explains=tuple(failure.id for failure in failed),
            )


@check(
    "llama-cpp-python-has-no-gpu",
    "framework",
    "llama-cpp-python was built without a GPU backend.",
    role="independent",
)
def llama_cpp_python_has_no_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    llama = extensions.named(snapshot, "llama-cpp-python")
    gpus = [gpu for gpu in snapshot.gpus if snapshot.goal.covers(gpu.id)]
    if not llama or llama.api != "cpu" or not gpus:
        return
    step = extensions.import_of(snapshot, llama)
    runs = {COMMAND: snapshot.watched, PROCESS: snapshot.process}
    users = [
        name
        for name, run in runs.items()
        if run
        and not run.usage.used_gpu
        and any("libllama" in path for path in run.usage.libraries)
        if run.python
    ]
    if (step and step.facts.get("answer")) or not (
        users or extensions.of_program(snapshot) == llama
    ):
        return
    tool, python = snapshot.facts(Tool), snapshot.facts(Python)
    from_conda = llama.installer == "conda"
    if from_conda and not users and tool and python and tool.path and tool.prefix == python.conda:
        return  # it uses that environment's llama.cpp, whose own check names the fault
    # Running on the CPU is not what ends a program.
    crashed = snapshot.watched and snapshot.watched.status and not snapshot.watched.interrupted
    gpu = min(gpus, key=lambda gpu: gpu.type != "discrete")
    yield Finding(
        severity="warning" if any(runs.values()) else "error",
        summary=f"{llama} is a CPU-only build, so it cannot use {gpu.name}",
        evidence=(
            "Its libraries have no GPU backend, whatever n_gpu_layers says.",
            f"It is installed for {snapshot.python}.",
        ),
        fix=python_extensions.rebuild_llama(snapshot, llama, gpu),
        explains=() if crashed else tuple(users),
    )


def _judged(snapshot: Snapshot) -> list[Extension]:
    """List the extensions of the program, and any other in which the command failed."""
    concerned = extensions.of_concern(snapshot)
    return [
        extension
        for extension in extensions.installed(snapshot)
        if extension in concerned or extensions.failures_of(snapshot, extension, importing=False)
    ]


def _has_its_own_check(snapshot: Snapshot, fault: LoadFault) -> bool:
    extension = extensions.named(snapshot, fault.needed_by.package if fault.needed_by else None)
    if extension:
        if extensions.mismatch(snapshot, extension):
            return True
    elif any(
        library.name == fault.library and not library.path
        for framework in frameworks.unproven(snapshot)
        if framework.fits_driver_and_gpu
        for library in framework.build.libraries
    ):
        return True
    blamed = shadows.blamed(snapshot).values()
    return any(failure.id == fault.failure for failed in blamed for failure in failed)


def _severity(failed: Sequence[Failure]) -> Severity:
    return "error" if any(failure.severity == "error" for failure in failed) else "warning"


def _summary(fault: LoadFault, subject: str) -> str:
    who = _name(fault.needed_by) if fault.needed_by else subject
    if fault.library:
        return f"{who} cannot find {fault.library}"
    if not fault.provider:
        return f"{who} needs {fault.symbol}, which none of its libraries has"
    if fault.needs_new_abi is not None:
        ours, theirs = ("new", "old") if fault.needs_new_abi else ("old", "new")
        return (
            f"{who} was built for the {ours} C++ ABI, and {_name(fault.provider)} for the {theirs}"
        )
    if fault.spare:
        return (
            f"{who} is given a {posixpath.basename(fault.provider.path)} that lacks {fault.symbol}"
        )
    return f"{who} was built against another release than {_name(fault.provider)}"


def _describe(snapshot: Snapshot, fault: LoadFault) -> Iterator[str]:
    if fault.needed_by:
        late = any(
            file.path == fault.needed_by.path and fault.library in file.late
            for extension in extensions.installed(snapshot)
            for file in extension.files
        )
        when = ", which it opens only at its first use of the GPU" if late else ""
        yield f"{_where(fault.needed_by)} needs {fault.library or fault.symbol}{when}."
    if fault.provider and fault.needs_new_abi is not None:
        wanted = "FALSE" if fault.needs_new_abi else "TRUE"
        yield f"{_where(fault.provider)} has it only for the other ABI (cxx11abi{wanted})."
    elif fault.provider:
        yield f"{_where(fault.provider)} should have it, and does not."
    if fault.spare:
        yield f"{_where(fault.spare)} would do, but the loader does not take it."
    elif fault.other_release:
        yield f"{_where(fault.other_release)} is another release, and cannot stand in for it."


def _name(origin: Origin) -> str:
    if origin.package:
        return f"{origin.package} {origin.version}"
    return posixpath.basename(origin.path)


def _where(origin: Origin) -> str:
    sources = [f"from {_name(origin)}"] if origin.package else []
    sources += [f"through {origin.variable}"] if origin.variable else []
    return f"{origin.path} ({', '.join(sources)})" if sources else origin.path

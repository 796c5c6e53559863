"""A framework whose files, or whose CUDA libraries, are overwritten, gone or hidden."""

import posixpath
from collections.abc import Iterator, Sequence

from gpudoctor.doctor.catalogue import check, proposer
from gpudoctor.doctor.fixes import python_environment, python_packages, remedies
from gpudoctor.doctor.queries import proof
from gpudoctor.doctor.queries.drivers import loaders
from gpudoctor.doctor.queries.frameworks import shadows
from gpudoctor.doctor.queries.frameworks.frameworks import Framework, stopped_importing, unproven
from gpudoctor.doctor.queries.words import listing
from gpudoctor.model.exercise import FIRST_COMPUTATION
from gpudoctor.model.experiment import Change
from gpudoctor.model.finding import Finding, Fix
from gpudoctor.model.python import Library, Package, Shadow
from gpudoctor.model.snapshot import Snapshot

PATH = "LD_LIBRARY_PATH"


@check(
    "wheels-overwrite-each-other",
    "framework",
    "Two distributions installed different files in one place.",
    role="independent",
)
def wheels_overwrite_each_other(snapshot: Snapshot) -> Iterator[Finding]:
    for framework in unproven(snapshot):
        if framework.overlap and framework.best_api:
            yield _two_flavours(framework)
        elif framework.fits_driver_and_gpu:
            yield from map(framework.softened, _two_cudas(framework))


def _two_flavours(framework: Framework) -> Finding:
    """Report onnxruntime over onnxruntime-gpu, tensorflow-cpu over tensorflow, or two CuPys."""
    assert framework.overlap
    packages, winner, lost_gpu = (
        framework.overlap.packages,
        framework.overlap.winner,
        framework.build.api == "cpu",
    )
    summary = f"{listing(packages)} overwrite each other"
    if winner:
        summary = f"{winner} has overwritten {listing(name for name in packages if name != winner)}"
    return Finding(
        severity=framework.severity if lost_gpu or framework.at_fault else "info",
        confidence="likely" if framework.at_fault and not lost_gpu else "certain",
        summary=summary + (", so only the CPU is used" if lost_gpu else ""),
        evidence=(
            f"Each installed its own {framework.overlap.file} for {framework.python.executable}.",
        ),
        fix=python_packages.replace(framework, "Replace them all with one."),
        scope=framework.scope(importing=not lost_gpu) if lost_gpu or framework.at_fault else None,
    )


def _two_cudas(framework: Framework) -> Iterator[Finding]:
    """Report nvidia-cudnn-cu12 over nvidia-cudnn-cu13, as when torch and JAX differ in CUDA."""
    for overlap in framework.python.overlaps:
        ours = next(
            (name for name in overlap.packages if name.endswith(f"-cu{framework.cuda}")), None
        )
        folder = posixpath.dirname(overlap.file)
        used = any(f"/{folder}/" in (library.path or "") for library in framework.build.libraries)
        package = framework.python.package(ours)
        if package and used and overlap.winner not in (None, ours):
            yield Finding(
                severity=framework.severity,
                confidence="likely",
                summary=f"{overlap.winner} has overwritten {ours}, which {framework} needs",
                evidence=(
                    f"Each installed its own {overlap.file} for {framework.python.executable}.",
                ),
                fix=python_packages.restore(
                    framework,
                    [package],
                    "Reinstall it. Whatever needs the other package belongs in its own venv.",
                ),
                scope=framework.scope(importing=True),
            )


@check(
    "wheel-files-missing",
    "framework",
    "A distribution is listed as installed, and its files are gone.",
    role="independent",
)
def wheel_files_missing(snapshot: Snapshot) -> Iterator[Finding]:
    for framework in unproven(snapshot):
        damaged, gone = _damaged(framework), not framework.build.folder
        if not damaged or not (framework.asked or framework.best_api):
            continue
        what = f"The {framework.name} module" if gone else damaged[0].lost[0]
        yield Finding(
            severity=framework.severity,
            confidence="certain" if gone else "likely",
            summary=f"{listing(package.name for package in damaged)} has lost files",
            evidence=(
                f"{what} is gone from {framework.python.executable}.",
                "Uninstalling one of two packages that share a folder does this.",
            ),
            fix=python_environment.reinstall(framework, damaged),
            scope=framework.scope(importing=True),
            explains=_explained(framework, framework.build.libraries),
        )


def _damaged(framework: Framework) -> list[Package]:
    """List the packages whose lost files matter. Images are often pruned of unused ones."""
    if not framework.build.folder:
        return [
            package for package in framework.packages if package.name == framework.build.package
        ]
    missing = {library.name for library in framework.build.libraries if not library.path}
    return [
        package
        for package in framework.python.packages
        if missing & set(map(posixpath.basename, package.lost))
        or (framework.cannot_import and package.lost and package in framework.packages)
    ]


@check(
    "wheel-libraries-not-found",
    "framework",
    "A framework cannot find the CUDA or cuDNN libraries that it was built for.",
    role="independent",
)
def wheel_libraries_not_found(snapshot: Snapshot) -> Iterator[Finding]:
    for framework in unproven(snapshot):
        missing = [library for library in framework.build.libraries if not library.path]
        if not missing or not framework.fits_driver_and_gpu or _damaged(framework):
            continue
        evidence = [framework.location]
        fix = python_packages.complete(framework, "Install them beside it.")
        if folders := _unsearched_folders(framework):
            evidence.append(f"They are in {listing(folders)}, where it does not look.")
            fix = python_environment.add_library_folders(
                framework, folders, _experiment_result(framework)
            )
        finding = Finding(
            severity=framework.severity,
            confidence="proven" if fix.tried else "certain" if framework.at_fault else "likely",
            summary=f"{framework} cannot find {listing(library.name for library in missing)}",
            evidence=tuple(evidence),
            fix=fix,
            scope=framework.scope(importing=True),
            explains=_explained(framework, missing),
        )
        yield framework.softened(finding)


@check(
    "system-cuda-shadows-pip-cuda",
    "framework",
    "LD_LIBRARY_PATH puts an older toolkit's library ahead of the wheel's own.",
    role="independent",
)
def system_cuda_shadows_pip_cuda(snapshot: Snapshot) -> Iterator[Finding]:
    blamed = shadows.blamed(snapshot)
    for framework in unproven(snapshot):
        hiding = _shadows(framework)
        harmful = [shadow for shadow in hiding if shadow.lacks]
        cured = None if _unsearched_folders(framework) else _experiment_result(framework)
        if not harmful and not (hiding and cured):
            continue
        libraries = listing(shadow.name for shadow in harmful or hiding)
        failed = [failure.id for shadow in hiding for failure in blamed.pop(shadow, ())]
        finding = Finding(
            severity=framework.severity,
            confidence="proven" if cured else "likely",
            summary=f"{PATH} gives {framework} another {libraries}",
            evidence=(*map(_describe, harmful or hiding), framework.location),
            fix=_wheels_first(snapshot, hiding, cured),
            scope=framework.scope(importing=True),
            explains=tuple(dict.fromkeys([*_first_step(framework), *failed])),
        )
        yield framework.softened(finding)
    if blamed:  # the framework starts, and a later step or the user's command meets them
        failures = {failure.id: failure for failed in blamed.values() for failure in failed}
        gravest = min(failures.values(), key=lambda failure: failure.severity != "error")
        libraries = listing(shadow.name for shadow in blamed)
        yield Finding(
            severity=gravest.severity,
            confidence="likely",
            summary=f"{PATH} gives {gravest.subject} another {libraries}",
            evidence=tuple(map(_describe, blamed)),
            fix=_wheels_first(snapshot, list(blamed), None),
            explains=tuple(failures),
        )


def _wheels_first(snapshot: Snapshot, hiding: list[Shadow], tried: str | None) -> Fix:
    text = f"Put the wheels' own libraries first, or take the toolkit off {PATH}."
    env = loaders.ahead(snapshot, PATH, *_hidden_folders(hiding))
    return remedies.fix(snapshot, text, env=env, tried=tried)


def _describe(shadow: Shadow) -> str:
    release = (shadow.target or "").partition(f"{shadow.name}.")[2]
    theirs = f" ({shadow.name.rpartition('.')[2]}.{release})" if release else ""
    ours = f" (from {shadow.wheel})" if shadow.wheel else ""
    hides = f"{shadow.path}{theirs} hides {shadow.hidden}{ours}."
    if shadow.lacks:
        return f"{hides} It lacks {shadow.lacks}, which {shadow.needed_by} needs."
    return hides


def _explained(framework: Framework, libraries: Sequence[Library]) -> tuple[str, ...]:
    """Give the ids of its first step, and of each failure to find one of these libraries."""
    missing = {library.name for library in libraries if not library.path}
    faults = framework.snapshot.load_faults
    refused = (fault.failure for fault in faults if fault.library in missing)
    return tuple(dict.fromkeys([*_first_step(framework), *refused]))


def _first_step(framework: Framework) -> tuple[str, ...]:
    """Give the id of its first computation, if that failed by its own fault."""
    steps = framework.snapshot.steps if framework.at_fault else ()
    wanted = (framework.name, FIRST_COMPUTATION)
    return tuple(step.id for step in steps if (step.program, step.name) == wanted)


@proposer
def wheel_libraries_first(snapshot: Snapshot) -> Iterator[Change]:
    for framework in unproven(snapshot):
        folders = _unsearched_folders(framework) or _hidden_folders(_shadows(framework))
        if (
            framework.run
            and framework.run.outcome != "timed-out"
            and framework.at_fault
            and framework.fits_driver_and_gpu
            and folders
        ):
            env = loaders.ahead(snapshot, PATH, *folders)
            yield Change(
                kind="wheel-libraries-first",
                subject=framework.name,
                probe=framework.run.name,
                env=env,
            )


def _experiment_result(framework: Framework) -> str | None:
    """Say what got better with the wheels' libraries first on the path, if anything did."""
    for experiment in proof.tried(
        framework.snapshot, "wheel-libraries-first", subject=framework.name
    ):
        if experiment.probe.outcome == "ok":
            return f"{framework.name} then computes"
        if (
            framework.cannot_import
            and experiment.probe.step
            and not stopped_importing(experiment.probe)
        ):
            return f"{framework.name} is then imported, but still does not compute"
    return None


def _unsearched_folders(framework: Framework) -> list[str]:
    """List the folders that hold what it cannot find, if they hold all of it."""
    folders = [
        library.unsearched or "" for library in framework.build.libraries if not library.path
    ]
    return list(dict.fromkeys(folders)) if all(folders) else []


def _shadows(framework: Framework) -> list[Shadow]:
    """List the libraries on the path that hide one of a wheel that it loads from."""
    paths = [library.path or "" for library in framework.build.libraries]
    from_wheels = any("-packages/nvidia/" in path for path in paths)
    needs = {library.name for library in framework.build.libraries}
    hiding = framework.python.shadows if framework.fits_driver_and_gpu and from_wheels else ()
    return [
        shadow
        for shadow in hiding
        if needs & {shadow.name, shadow.needed_by} or framework.at_fault
        if not shadows.was_passed_over(framework, shadow)
    ]


def _hidden_folders(hiding: list[Shadow]) -> list[str]:
    return list(dict.fromkeys(posixpath.dirname(shadow.hidden) for shadow in hiding))

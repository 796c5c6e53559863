"""Install commands for the user's interpreter, that fit both the driver and the cards."""

import re
from collections.abc import Iterable

from gpudoctor.doctor.fixes import python_installers, python_projects
from gpudoctor.doctor.fixes.python_installers import Install, chain, command
from gpudoctor.doctor.queries.frameworks import wheels
from gpudoctor.doctor.queries.frameworks.frameworks import Framework, driver_cuda
from gpudoctor.doctor.queries.frameworks.wheels import TABLE, Wheel
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.doctor.queries.versions import release
from gpudoctor.doctor.queries.words import names
from gpudoctor.model.finding import Fix
from gpudoctor.model.python import Package, Python
from gpudoctor.model.snapshot import Snapshot

PROCESSOR_ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}
NEW_ENVIRONMENT = "gpu-env"


def published(framework: Framework, api: str | None) -> list[Wheel]:
    """List the builds that exist for this API, system and processor. Windows on Arm has none."""
    publisher = TABLE.frameworks.get(framework.name)
    return [
        wheel
        for wheel in (publisher.builds if publisher else ())
        if wheel.api == api and framework.snapshot.platform in wheel.platforms
        if _processor(framework.python) in wheel.targets
        if framework.snapshot.platform != "win32" or _processor(framework.python) == "x86_64"
    ]


def choose(framework: Framework, api: str | None, cuda: int | None = None) -> Wheel | None:
    """Choose a build that fits, preferring the other frameworks' CUDA, then the same version."""
    driver, gpus = _driver_major(framework), framework.gpus(api)
    gpus = [gpu for gpu in gpus if gpu.type == "discrete"] or gpus  # a Ryzen's own need not work
    fitting = [
        wheel
        for wheel in published(framework, api)
        if wheels.within(framework.python.version, *wheel.python)
        if not (wheel.cuda and driver is not None and wheel.cuda > driver)
        if all(wheels.runs_on(wheel, _processor(framework.python), gpu) for gpu in gpus)
    ]
    wanted = {cuda} if cuda else _others_cuda(framework)
    return min(
        fitting,
        key=lambda wheel: (wheel.cuda not in wanted, not _pin(framework, wheel)),
        default=None,
    )


def replace(framework: Framework, text: str, api: str | None = None) -> Fix:
    """Put a build that fits in place of the present one."""
    api = api or framework.best_api
    wheel = choose(framework, api)
    return _install(framework, wheel, text, replacing=True) if wheel else _none_fits(framework, api)


def complete(framework: Framework, text: str) -> Fix:
    """Add what the present build lacks."""
    wheel = choose(framework, "cuda", framework.cuda)
    if not wheel:
        return _none_fits(framework, "cuda")
    same = wheel.cuda == framework.cuda and _pin(framework, wheel) and not wheel.index
    return _install(framework, wheel, text, replacing=not same)


def restore(framework: Framework, packages: Iterable[Package], text: str) -> Fix:
    """Write these distributions' files again."""
    requirements = [f"{package.name}=={package.version}" for package in packages]
    return commands(framework, text, Install(requirements, rewrite=True))


def commands(framework: Framework, text: str, install: Install) -> Fix:
    """Install through the project, the interpreter's installer, or a new environment."""
    python, snapshot = framework.python, framework.snapshot
    if python.externally_managed or framework.build.read_only:
        why = "The system manages" if python.externally_managed else "You may not change"
        text += f" {why} this Python, so use a new environment, {NEW_ENVIRONMENT}."
        scripts = "Scripts" if snapshot.platform == "win32" else "bin"
        steps = [
            [python.executable, "-m", "venv", NEW_ENVIRONMENT],
            [f"{NEW_ENVIRONMENT}/{scripts}/python", "-m", "pip", "install", *install.arguments],
        ]
        return Fix(text=text, commands=tuple(command(snapshot, step) for step in steps))
    if python.project:
        return python_projects.fix(snapshot, python, python.project, install, text)
    return Fix(text=text, commands=(chain(snapshot, python_installers.steps(python, install)),))


def conda(snapshot: Snapshot, prefix: str, *specs: str) -> str:
    python = snapshot.facts(Python)
    if python and python.project and python.project.tool == "pixi":
        return command(snapshot, ["pixi", "add", "--manifest-path", python.project.folder, *specs])
    return command(snapshot, ["conda", "install", "-p", prefix, "-c", "conda-forge", *specs])


def _install(framework: Framework, wheel: Wheel, text: str, replacing: bool) -> Fix:
    python, publisher = framework.python, TABLE.frameworks[framework.name]
    owner = python.package(framework.build.package)
    from_conda = owner and owner.installer == "conda" and not framework.build.read_only
    cudnn = TABLE.old_cudnn.versions if wheel.cuda and framework.gpus_needing_old_cudnn else None
    if python.conda and from_conda and wheel.cuda:
        specs = [publisher.conda, f"cuda-version={wheel.cuda}.*"]
        specs += [f"cudnn{cudnn}"] if cudnn else []
        if python.project and python.project.tool == "pixi":
            project, snapshot = python.project, framework.snapshot
            return python_projects.pixi_conda(snapshot, project, specs, wheel.cuda, text)
        return Fix(text=text, commands=(conda(framework.snapshot, python.conda, *specs),))
    versions = _pin(framework, wheel) or _other_versions(framework, wheel)
    requirements = _with_companions(framework, wheel, versions)
    old = _in_the_way(framework, wheel, requirements) if replacing and not wheel.plugin else []
    requirements += [wheel.plugin] if wheel.plugin else []
    requirements += [f"nvidia-cudnn-cu{wheel.cuda}{cudnn}"] if cudnn else []
    if publisher.after_pip:
        text += f" {publisher.after_pip}"
    leftovers = _leftovers(framework, wheel)
    twins = dict.fromkeys(re.sub(r"\d+$", str(wheel.cuda), name) for name in leftovers)
    upgrade = not versions.startswith("==")
    install = Install(requirements, wheel.index, old + leftovers, list(twins), upgrade)
    return commands(framework, text, install)


def _other_versions(framework: Framework, wheel: Wheel) -> str:
    """Give the versions to ask for where this build lacks the installed one.

    A release that is newer than the table may well have it, so is not held back to the table's.
    """
    newest = max(release(build.releases[1]) for build in TABLE.frameworks[framework.name].builds)
    still_built = release(wheel.releases[1]) == newest
    newer = release(framework.build.version)[:2] > newest
    return "" if wheel.index and still_built and newer else wheel.otherwise


def _with_companions(framework: Framework, wheel: Wheel, versions: str) -> list[str]:
    """Require the build, and each installed companion in the release and build that go with it.

    With its index's label, as in 2.13.0+cu130, a resolver sees that the present build is another.
    """
    exact = versions.startswith("==")
    label = f"+{wheel.index.rpartition('/')[2]}" if wheel.index and exact else ""
    requirements = [wheel.package + versions + label]
    series, _, patch = versions.removeprefix("==").rpartition(".")
    if _processor(framework.python) == "aarch64":
        label = ""  # some of their releases have none there
    for name, releases in TABLE.frameworks[framework.name].companions.items():
        match = releases.get(versions.removeprefix("==")) or releases.get(series)
        if framework.python.package(name):
            pin = f"=={match.replace('*', patch)}{label}" if exact and match else ""
            requirements.append(name + pin)
    return requirements


def _in_the_way(framework: Framework, wheel: Wheel, requirements: list[str]) -> list[str]:
    """List the present build's distributions, unless a resolver would replace them all."""
    from packaging.requirements import Requirement

    wanted = {parsed.name: parsed.specifier for parsed in map(Requirement, requirements)}

    def stays(package: Package) -> bool:
        if package.name not in wanted:  # a rival, or a plugin that the new build brings too
            return f"-cuda{wheel.cuda}-" not in package.name
        versions = wanted[package.name]
        satisfied = not release(package.version) or versions.contains(package.version, True)
        intact = "+" in str(versions) and not package.lost and framework.build.folder
        return satisfied and not intact

    pattern = TABLE.frameworks[framework.name].replaces
    old = [package for package in framework.python.packages if re.fullmatch(pattern, package.name)]
    return [package.name for package in old] if any(map(stays, old)) else []


def _none_fits(framework: Framework, api: str | None) -> Fix:
    gpus, publisher = framework.gpus(api), TABLE.frameworks[framework.name]
    see = f"see {publisher.manual}"
    driver = driver_cuda(framework.snapshot)
    if any(gpu.compute_class in TABLE.tegra for gpu in gpus):
        return Fix(text="A Jetson needs the build that NVIDIA makes for its JetPack release.")
    if api == "cuda" and framework.snapshot.platform == "win32" and not published(framework, api):
        return Fix(text=f"On Windows, {framework.name} uses CUDA only inside WSL2; {see}")
    needs = [names(gpus) or "this machine", f"Python {framework.python.version}"]
    needs += [f"a driver for CUDA {driver}"] if api == "cuda" and driver else []
    return Fix(text=f"gpudoctor knows no build that suits all of: {', '.join(needs)}; {see}")


def _driver_major(framework: Framework) -> int | None:
    """Give the newest CUDA that the driver runs, from its branch if libcuda does not say."""
    reported = wheels.major(driver_cuda(framework.snapshot))
    loaded = system_facts.system(framework.snapshot).kernel.nvidia_version
    versions = [*(gpu.driver for gpu in framework.gpus("cuda")), loaded]
    branch = next(filter(None, map(wheels.major, versions)), None)
    if reported or not branch:
        return reported
    return max((cuda.major for cuda in TABLE.cuda if cuda.driver <= branch), default=0)


def _pin(framework: Framework, wheel: Wheel) -> str:
    """Give `==` and the installed release, if this build of it exists."""
    version = (framework.build.version or "").partition("+")[0]
    known = re.fullmatch(r"\d+(\.\d+)+", version, re.ASCII) and wheels.within(
        version, *wheel.releases
    )
    return f"=={version}" if known and version not in wheel.gaps else ""


def _others_cuda(framework: Framework) -> set[int]:
    builds = framework.python.builds.items()
    others = (build for name, build in builds if name != framework.name and build.api == "cuda")
    return set(filter(None, (wheels.major(build.api_version) for build in others)))


def _leftovers(framework: Framework, wheel: Wheel) -> list[str]:
    """List another CUDA's wheels that nothing needs, which the new ones would half overwrite."""
    found = (
        re.fullmatch(TABLE.shared_folder, package.name) for package in framework.python.packages
    )
    majors = {match[0]: int(match[1]) for match in found if match}
    stale = set(majors.values()) - {wheel.cuda}
    unshared = not _others_cuda(framework)
    return list(majors) if wheel.cuda and stale and unshared else []


def _processor(python: Python) -> str:
    return PROCESSOR_ALIASES.get(python.machine.lower(), python.machine.lower())

"""Why a healthy host's Docker or Podman gives its containers no GPU."""

from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import engines as fixes
from gpudoctor.doctor.queries.places import container_runtime, engines
from gpudoctor.doctor.queries.places.engines import title
from gpudoctor.doctor.queries.programs.failures import COMMAND, has_failed
from gpudoctor.doctor.queries.system import installed
from gpudoctor.doctor.queries.words import listing, names
from gpudoctor.model.finding import Confidence, Finding, Fix, Severity
from gpudoctor.model.places import CdiFile, Engine
from gpudoctor.model.quoting import posix_quote
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.vendors import AMD, NVIDIA
from gpudoctor.programs import places

# The rows of the catalogue in which an engine says that it could not hand out a GPU.
REFUSALS = ("docker-has-no-gpu-driver", "container-", "cdi-")


def _finding(
    snapshot: Snapshot,
    severity: Severity,
    summary: str,
    evidence: list[str],
    fix: Fix,
    confidence: Confidence = "certain",
) -> Finding:
    run = snapshot.watched
    causes = run.transcript.causes if run and has_failed(run) else ()
    refused = severity == "error" and any(heard.message.startswith(REFUSALS) for heard in causes)
    return Finding(
        severity=severity,
        confidence=confidence,
        summary=summary,
        evidence=tuple(evidence),
        fix=fix,
        explains=(COMMAND,) if refused else (),
    )


@check("engine-is-confined", "context", "The container engine is walled off from the GPU.")
def engine_is_confined(snapshot: Snapshot) -> Iterator[Finding]:
    engine, place = engines.asked(snapshot), snapshot.goal.program
    if snapshot.platform == "darwin" and place in places.ENGINES:
        summary = "containers on a Mac run in a Linux VM, which has no Metal"
        text = "Run the program on macOS itself. Podman with krunkit gives Vulkan, but not MPS."
        yield _finding(snapshot, "error", summary, [], Fix(text=text))
    elif engine and engine.kind == "desktop" and not snapshot.context.wsl:
        summary = "Docker Desktop for Linux runs its containers in a VM, which has no GPU"
        text = "Install Docker Engine, and choose it with `docker context use default`."
        evidence = ["The docker command is set to Docker Desktop's context."]
        yield _finding(snapshot, "error", summary, evidence, Fix(text=text))
    elif (engine := engines.local(snapshot)) and engines.nvidia_cards(snapshot):
        yield from _confined_from_nvidia(snapshot, engine)


def _confined_from_nvidia(snapshot: Snapshot, engine: Engine) -> Iterator[Finding]:
    if engine.kind == "snap" and (not engine.runtime or engine.toolkit.programs):
        summary = "Docker is a snap, which cannot use the host's container toolkit"
        evidence = f"Its own copy has registered no runtime in {engine.config}."
        text = "Restart the snap once the driver works, or use Docker Engine."
        if engine.runtime:
            evidence = "From version 29.2, --gpus fails while the host has the toolkit too."
            text = f"Ask for GPUs with `{engines.nvidia_option(snapshot, engine)}`."
        severity: Severity = "warning" if engine.runtime else "error"
        yield _finding(snapshot, severity, summary, [evidence], Fix(text=text), "likely")
    if engine.selinux_confines:
        summary = f"SELinux keeps {title(engine)}'s containers from NVIDIA's device nodes"
        evidence = "NVML then says Insufficient Permissions."
        fix = Fix(
            text="Start each with `--security-opt label=disable`, or allow devices for all.",
            commands=("sudo setsebool -P container_use_devices true",),
        )
        yield _finding(snapshot, "warning", summary, [evidence], fix, "likely")


@check("engine-config-invalid", "context", "A file of the engine's settings cannot be parsed.")
def engine_config_invalid(snapshot: Snapshot) -> Iterator[Finding]:
    engine = engines.asked(snapshot)
    if engine and engine.config_error:
        summary = f"{title(engine)} depends on {engine.config}, which cannot be parsed"
        fix = Fix(text="Mend the file.")
        yield _finding(snapshot, "error", summary, [f"{engine.config_error}."], fix)


@check("engine-lacks-toolkit", "context", "NVIDIA's container toolkit is not installed.")
def engine_lacks_toolkit(snapshot: Snapshot) -> Iterator[Finding]:
    engine = engines.for_nvidia(snapshot)
    if not engine or engine.toolkit.programs or engines.has_runtime(engine):
        return
    if not any(map(engines.is_nvidias, engine.cdi)):
        summary = (
            f"{title(engine)} cannot hand out {names(engines.nvidia_cards(snapshot))}, "
            "since NVIDIA's container toolkit is not installed"
        )
        evidence = ["None of its programs is here, and no CDI specification."]
        if engine.runtime:
            evidence.append(f"{engine.config} still names its runtime.")
        yield _finding(snapshot, "error", summary, evidence, fixes.install_toolkit(engine))


@check("engine-runtime-not-registered", "context", "Docker does not know NVIDIA's runtime.")
def engine_runtime_not_registered(snapshot: Snapshot) -> Iterator[Finding]:
    engine = engines.for_nvidia(snapshot)
    if not engine or engine.name != "docker" or not engine.toolkit.programs or engine.runtime:
        return
    evidence = [f"{engine.config} does not name it, so `--runtime nvidia` fails."]
    if option := engines.nvidia_option(snapshot, engine):
        evidence.append(f"`{option}` does not need it.")
    elif installed.on_jetson(snapshot) or engine.toolkit.mode in ("csv", "cdi"):
        evidence.append("In the toolkit's CSV and CDI modes, as on a Jetson, --gpus fails too.")
    summary = "NVIDIA's runtime is not registered with Docker"
    fix = fixes.register_runtime(engine)
    yield _finding(snapshot, "info" if option else "error", summary, evidence, fix)


@check("engine-runtime-is-gone", "context", "Docker names a runtime that is not installed.")
def engine_runtime_is_gone(snapshot: Snapshot) -> Iterator[Finding]:
    engine = engines.local(snapshot)
    if not engine or not engine.runtime_gone or any(engine_lacks_toolkit.find(snapshot)):
        return
    fatal = engine.runtime_is_default or not engines.nvidia_option(snapshot, engine)
    summary = f"Docker's runtime {engine.runtime} is {engine.runtime_gone}, which is not there"
    evidence = ["It is the default, so no container starts."] if engine.runtime_is_default else []
    fix = fixes.install_toolkit(engine)
    if engines.RUNTIME in engine.toolkit.programs:
        fix = fixes.register_runtime(engine)
    yield _finding(snapshot, "error" if fatal else "warning", summary, evidence, fix)


@check("engine-older-than-toolkit", "context", "Docker began before the toolkit was installed.")
def engine_older_than_toolkit(snapshot: Snapshot) -> Iterator[Finding]:
    engine = engines.for_nvidia(snapshot)
    if engine and engine.older_than_toolkit and engines.HOOK in engine.toolkit.programs:
        summary = "Docker has not been restarted since NVIDIA's container toolkit was installed"
        evidence = ["It looks for the toolkit only as it starts, so --gpus finds no driver."]
        fix = Fix(text=f"Restart Docker. {fixes.STOPS}", commands=(fixes.restart(engine),))
        yield _finding(snapshot, "error", summary, evidence, fix, "likely")


@check("engine-cgroups-setting-wrong", "context", "The toolkit's no-cgroups is set wrongly.")
def engine_cgroups_setting_wrong(snapshot: Snapshot) -> Iterator[Finding]:
    engine = engines.for_nvidia(snapshot)
    if not engine or not engines.hook_serves(snapshot, engine):
        return
    rootless, by_cdi = engine.kind == "rootless", engines.working_cdi(engine)
    if engine.toolkit.no_cgroups == rootless or (
        by_cdi and engines.cdi_is_needed(snapshot, engine)
    ):
        return
    summary = "NVIDIA's toolkit has no-cgroups on, so containers may not open the GPU"
    evidence = ["NVML then says Unknown Error. Only a rootless engine needs that setting."]
    if rootless:
        summary = f"{title(engine)} is rootless, and NVIDIA's toolkit has no-cgroups off"
        evidence = ["Its hook then fails as it sets the container's device rules."]
    if by_cdi:
        evidence.append(f"`--device {engines.NVIDIA_KIND}=all` does not depend on it.")
    fix = fixes.set_no_cgroups(engine, rootless)
    yield _finding(snapshot, "warning" if by_cdi else "error", summary, evidence, fix, "likely")


@check("cdi-file-missing", "context", "Podman has no CDI specification of NVIDIA's GPUs.")
def cdi_file_missing(snapshot: Snapshot) -> Iterator[Finding]:
    engine = engines.for_nvidia(snapshot)
    if not engine or not engine.toolkit.programs or any(map(engines.is_nvidias, engine.cdi)):
        return
    if engine.name == "podman" or engine.toolkit.mode == "cdi":
        other_way = engines.nvidia_option(snapshot, engine) and engine.toolkit.mode != "cdi"
        summary = f"{title(engine)} has no CDI specification of NVIDIA's GPUs"
        evidence = [f"So `--device {engines.NVIDIA_KIND}=all` is unresolvable."]
        fix = fixes.write_cdi(engine)
        yield _finding(snapshot, "info" if other_way else "error", summary, evidence, fix)


def _cdi_severity(snapshot: Snapshot, engine: Engine, file: CdiFile) -> Severity:
    if not engines.is_nvidias(file):
        return "warning"
    if not engines.nvidia_cards(snapshot) or engines.working_cdi(engine):
        return "info"
    return "error" if engines.cdi_is_needed(snapshot, engine) else "warning"


@check("cdi-file-stale", "context", "A CDI specification names libraries or nodes that are gone.")
def cdi_file_stale(snapshot: Snapshot) -> Iterator[Finding]:
    if not (engine := engines.local(snapshot)):
        return
    conflicting = {file for pair in engines.conflicts(engine) for file in pair}
    for file in (file for file in engines.in_force(engine) if file not in conflicting):
        evidence = [f"{node} has another device number now." for node in file.renumbered]
        if file.gone:
            more = [f"{len(file.gone) - 2} more"] if file.gone[2:] else []
            evidence.insert(0, f"It names files that are gone: {listing([*file.gone[:2], *more])}.")
        if evidence:
            summary = f"{file.path} is out of date, so containers that ask for {file.kind} fail"
            severity = _cdi_severity(snapshot, engine, file)
            yield _finding(snapshot, severity, summary, evidence, fixes.write_cdi(engine, file))


@check("cdi-file-not-loaded", "context", "The engine cannot load a CDI specification.")
def cdi_file_not_loaded(snapshot: Snapshot) -> Iterator[Finding]:
    if not (engine := engines.local(snapshot)):
        return
    for file in engine.cdi:
        severity, fix = _cdi_severity(snapshot, engine, file), fixes.write_cdi(engine, file)
        summary = f"{title(engine)} cannot load {file.path}"
        if file.private and engine.kind != "rootless":
            yield _finding(snapshot, "info", f"only root can examine {file.path}", [], Fix())
        elif file.error:
            yield _finding(snapshot, severity, f"{summary}: {file.error}", [], fix)
        elif engines.is_too_new(engine, file):
            evidence = f"It is in version {file.version} of CDI, too new for {engine.version}."
            # The toolkit writes one unasked, and an old Docker gets by without it.
            severity = "info" if severity == "warning" else severity
            fix = fixes.write_older_cdi(engine, file)
            yield _finding(snapshot, severity, summary, [evidence], fix)
    for first, second in engines.conflicts(engine):
        summary = f"{first.path} and {second.path} define the same devices, so neither counts"
        stale = second if second.gone and not first.gone else first
        fix = Fix(
            text="Keep only one of them.",
            commands=(f"sudo mv {posix_quote(stale.path)} {posix_quote(stale.path + '.old')}",),
        )
        yield _finding(snapshot, _cdi_severity(snapshot, engine, first), summary, [], fix)


@check("engine-not-examined", "context", "The engine's files are elsewhere, or cannot be read.")
def engine_not_examined(snapshot: Snapshot) -> Iterator[Finding]:
    engine = engines.asked(snapshot)
    if engine and engine.unread:
        summary = f"{title(engine)} was not examined: {engine.unread}"
        fix = Fix(next="Run gpudoctor on the engine's host, as a user who may read its files.")
        yield _finding(snapshot, "info", summary, [], fix)


FAULTS = (
    engine_is_confined, engine_lacks_toolkit, engine_runtime_not_registered, engine_runtime_is_gone,
    engine_older_than_toolkit, engine_cgroups_setting_wrong, cdi_file_missing, cdi_file_stale,
    cdi_file_not_loaded,
)  # fmt: skip


@check("engine-can-give-gpu", "context", "The engine's files are in order for this GPU.")
def engine_can_give_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    if not (engine := engines.local(snapshot)):
        return
    faults = (finding for fault in FAULTS for finding in fault.find(snapshot))
    if any(finding.severity == "error" for finding in faults):
        return
    gpus, option = engines.nvidia_cards(snapshot), engines.nvidia_option(snapshot, engine)
    if not gpus and not snapshot.context.wsl:
        gpus = [gpu for gpu in snapshot.gpus if gpu.vendor_id != NVIDIA and not gpu.parent]
        options = container_runtime.RUNTIMES[engine.name].options
        option = options["amd" if any(gpu.vendor_id == AMD for gpu in gpus) else "other"]
        if engine.name == "podman" and engine.kind == "rootless":
            option += " --group-add keep-groups"
    if gpus and option:
        summary = f"{title(engine)} is set up to give {names(gpus)} to `{engine.name} run {option}`"
        evidence = ["The engine was not asked, and no container was started."]
        fix = Fix(next="To test that, start a container that way and run gpudoctor in it.")
        yield _finding(snapshot, "info", summary, evidence, fix)

"""Why a running process has no GPU: how it differs from this shell, or that nothing does."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import processes as fixes
from gpudoctor.doctor.fixes import units
from gpudoctor.doctor.queries.programs import processes
from gpudoctor.doctor.queries.programs.failures import PROCESS
from gpudoctor.doctor.queries.programs.processes import subject, without_gpu
from gpudoctor.doctor.queries.system import device_nodes, sandbox, system_facts
from gpudoctor.doctor.queries.words import listing, names, sentence
from gpudoctor.model.card_names import name_or_number
from gpudoctor.model.finding import Confidence, Finding, Fix
from gpudoctor.model.process import EVERYTHING, Cure, Process
from gpudoctor.model.quoting import posix_quote
from gpudoctor.model.sizes import format_size
from gpudoctor.model.snapshot import Snapshot

OLLAMA_LIBRARY = "OLLAMA_LLM_LIBRARY"


def _cause(
    summary: str, evidence: Iterable[str], fix: Fix, confidence: Confidence = "certain"
) -> Finding:
    return Finding(
        severity="error",
        summary=summary,
        evidence=tuple(evidence),
        confidence=confidence,
        fix=fix,
        explains=(PROCESS,),
    )


def _cards(snapshot: Snapshot) -> str:
    return names(processes.cards(snapshot))


@check("process-lacks-group", "permissions", "A running process may not open a GPU's node.")
def process_lacks_group(snapshot: Snapshot) -> Iterator[Finding]:
    process = without_gpu(snapshot)
    obstacle = process and processes.obstacle(snapshot, process)
    if not process or not obstacle or obstacle.nodes[0].error != "EACCES":
        return
    if processes.barrier(snapshot, process):
        return
    evidence = device_nodes.owners(obstacle.nodes)
    if device_nodes.joined_since_login(obstacle.nodes):
        evidence.append("Its user is in that group now, but it has its groups from before that.")
    elif device_nodes.joinable(obstacle.nodes):
        evidence.append("It is not in that group.")
    summary = f"{subject(process)} may not open the device node of {_cards(snapshot)}"
    yield _cause(summary, evidence, fixes.grant_access(snapshot, process, obstacle))


@check("process-sandbox-blocks-gpu", "context", "A running process's unit keeps the GPU out.")
def process_sandbox_blocks_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    process = without_gpu(snapshot)
    if not process or not (barrier := processes.barrier(snapshot, process)):
        return
    obstacle = processes.obstacle(snapshot, process)
    seen = [node for node in process.nodes if obstacle and node.error and node in obstacle.nodes]
    evidence = [device_nodes.refusal(seen)] if seen else _late_files(process)
    fix = units.open_sandbox(snapshot, barrier)
    if barrier.effect == sandbox.UNPRIVILEGED:
        fix = replace(fix, commands=(*fix.commands, *fixes.restart(process).commands))
    summary = f"{barrier.title} keeps {subject(process)} from {_cards(snapshot)}"
    yield _cause(summary, [*barrier.evidence, *evidence], fix, "certain" if seen else "likely")


@check("process-lacks-device-node", "context", "A running process's own /dev has no GPU.")
def process_lacks_device_node(snapshot: Snapshot) -> Iterator[Finding]:
    process = without_gpu(snapshot)
    obstacle = process and processes.obstacle(snapshot, process)
    if not process or not obstacle or obstacle.nodes[0].error != "ENOENT":
        return
    if processes.barrier(snapshot, process):
        return
    place = f"{process.container} container" if process.container else "sandbox"
    summary = f"{subject(process)} runs in a {place} that was not given {_cards(snapshot)}"
    fix = fixes.pass_in(snapshot, process, obstacle.vendor_id)
    yield _cause(summary, [device_nodes.refusal(obstacle.nodes)], fix)


@check("process-setting-hides-gpu", "masks", "A running process's variable or limit loses the GPU.")
def process_setting_hides_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    process = snapshot.process
    library = (process.environment or {}).get(OLLAMA_LIBRARY, "") if process else ""
    # Some releases find the GPU all the same.
    if process and process.server and library.startswith("cpu") and processes.cards(snapshot):
        cure = Cure(env={OLLAMA_LIBRARY: None})
        yield _setting(snapshot, process, cure, "That value asks for the CPU's backend alone.")
    if not (process := without_gpu(snapshot)):
        return
    reach = process.reach
    if reach and reach.cure and not _all_shared(snapshot, process, reach.cure):
        api = TITLES[reach.backend]
        failure = "fails to compute" if reach.computed else "lists no GPU"
        said = f": {sentence(reach.message)}" if reach.message else "."
        finding = _setting(
            snapshot, process, reach.cure, f"With its settings, {api} {failure}{said}"
        )
        verb = "computes on" if reach.computed else "lists"
        tried = f"with its settings so changed, {api} {verb} a GPU"
        yield replace(finding, confidence="proven", fix=replace(finding.fix, tried=tried))
    elif hiding := processes.hiding_masks(snapshot, process):
        cure = Cure(env=dict.fromkeys(hiding))
        finding = _setting(snapshot, process, cure, "That value asks for no GPU.")
        if process.scheduler or snapshot.may_be_job:
            text = "Ask the scheduler for a GPU for its job, and leave the mask as that sets it."
            finding = replace(finding, fix=Fix(text=text))
        if not _all_shared(snapshot, process, cure):
            yield finding


def _all_shared(snapshot: Snapshot, process: Process, cure: Cure) -> bool:
    """Tell whether this shell has the same masks, so that its own finding says it."""
    env, hiding = process.environment or {}, {gpu.masked_by for gpu in snapshot.gpus}
    return bool(cure.env) and all(
        name in hiding and env.get(name) == snapshot.environment.get(name) for name in cure.env
    )


def _setting(snapshot: Snapshot, process: Process, cure: Cure, why: str) -> Finding:
    env, causes, evidence = process.environment or {}, [], [why]
    for name in (*cure.env, *cure.copied):
        lacking = name not in env and cure.env.get(name) is not None
        have, need = env.get(name, "").split(":"), (cure.env.get(name) or "").split(":")
        if "/" in env.get(name, "") and (extra := [part for part in have if part not in need]):
            causes.append(f"{listing(extra)} in {name}")
        elif name in env:
            causes.append(f"{name}={posix_quote(env[name])}")
        else:
            causes.append(f"the lack of {name}" if lacking else name)
        if name in process.origins:
            evidence.append(f"{process.origins[name].file} sets {name}.")
        elif name in env and name not in snapshot.environment:
            evidence.append(f"This shell has no {name}.")
    causes += [f"`{fixes.ulimit(name, process.limits.get(name, -1))}`" for name in cure.limits]
    verb = "keeps" if len(causes) == 1 else "together keep"
    summary = f"{listing(causes)} {verb} {subject(process)} from {_cards(snapshot)}"
    return _cause(summary, evidence, fixes.change(snapshot, process, cure))


@check("process-has-stale-library", "libraries", "A running process holds the wrong GPU library.")
def process_has_stale_library(snapshot: Snapshot) -> Iterator[Finding]:
    if not (process := without_gpu(snapshot)) or (process.reach and process.reach.cure):
        return
    library = process.driver_library or ""
    kernel = system_facts.system(snapshot).kernel.nvidia_version
    version = re.search(r"libcuda\.so\.(\d{3,}\.[\d.]+)$", library)
    differs = bool(version and kernel and version[1] != kernel)
    # An update leaves a process whole until the kernel's module changes too.
    stale = [path for path in process.replaced if not (kernel and path.endswith(kernel))]
    if stale:
        what = "the driver" if library in stale else "its GPU libraries"
        evidence = [f"It has loaded {stale[0]}, which has since been replaced or removed."]
        if differs:
            evidence.append(f"The kernel's driver is now {kernel}.")
        summary = f"{subject(process)} started before {what} changed"
        finding = _cause(summary, evidence, fixes.restart(process))
        yield finding if differs else replace(finding, severity="warning", confidence="likely")
    elif "/stubs/" in library:
        text = "Keep that folder out of its library path and its RPATH, and start it again."
        evidence = [f"{library} is only for linking, and has no driver behind it."]
        yield _cause(f"{subject(process)} has loaded CUDA's stub", evidence, Fix(text=text))


@check("process-older-than-driver", "context", "A running process began before the GPU's driver.")
def process_older_than_driver(snapshot: Snapshot) -> Iterator[Finding]:
    process = without_gpu(snapshot)
    if not process or not processes.came_too_early(snapshot, process) or process.replaced:
        return
    if processes.is_blocked(snapshot, process):
        return
    evidence = [*_late_files(process), "A program looks for the driver once, and keeps the answer."]
    later = " To keep it so, start it after the driver at boot." if process.leads_unit else ""
    summary = f"{subject(process)} started before the driver of {_cards(snapshot)} was there"
    finding = _cause(summary, evidence, fixes.restart(process, later), "likely")
    yield finding if processes.found_none(process) else replace(finding, severity="warning")


def _late_files(process: Process) -> list[str]:
    if not process.newer:
        return []
    path = min(process.newer, key=lambda path: process.newer[path])
    seconds = process.newer[path]
    units = (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1))
    unit, size = next((pair for pair in units if seconds >= 2 * pair[1]), units[-1])
    return [f"{path} appeared {seconds // size} {unit} after it started."]


@check("process-uses-gpu", "framework", "A running process uses a GPU, or its server found one.")
def process_uses_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    process = snapshot.process
    if not process or not processes.has_gpu(process):
        return
    log = process.log
    if process.usage.used_gpu:
        used = [
            name_or_number(snapshot, use.device)
            + (f" ({format_size(use.peak_memory_bytes)})" if use.peak_memory_bytes else "")
            for use in process.usage.gpus
            if snapshot.device(use.device)
        ]
        summary = f"{subject(process)} uses {listing(used) or 'a GPU'}"
    else:
        found = dict.fromkeys(log.gpus or ()) if log else ()
        summary = f"{subject(process)} found {listing(found)} when it started"
    note = Finding(severity="info", summary=summary, explains=(PROCESS,))
    if not log or not log.layers or log.layers[0] >= log.layers[1]:
        yield note
        return
    on_gpu, layers = log.layers
    yield replace(
        note,
        severity="info" if on_gpu else "warning",
        summary=f"{summary}, and put {on_gpu} of its last model's {layers} layers there",
        evidence=("The rest run on the CPU: they did not fit, or num_gpu asked for that.",),
        fix=Fix(text="Choose a smaller model or a shorter context, or free the GPU's memory."),
    )


@check("process-not-on-gpu", "framework", "A running process shows no use of a GPU.", fallback=True)
def process_not_on_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    process = snapshot.process
    if not process or processes.has_gpu(process):
        return
    who, reach, why = subject(process), process.reach, process.usage.why_unknown
    if EVERYTHING in process.unread:
        fix = Fix(next="Try a longer --timeout. One that is stuck in a driver cannot be read.")
        yield Finding(severity="warning", summary=f"{who} was not examined: {why}", fix=fix)
        return
    evidence = list(_comparison(snapshot, process))
    # A cause that is found takes over the evidence, and has no use for these.
    details = [f"Could not read its {listing(process.unread, 'or')}."] if process.unread else []
    if reach and reach.devices and not process.server:
        details.append("It may not have asked for a GPU yet, or may set a mask in its own code.")
    reachable = processes.shell_reaches(snapshot) or bool(reach and reach.devices)
    if process.running and process.log and process.log.lost:
        summary = f"{who} found a GPU when it started, and could not open it for its last model"
        yield _cause(summary, evidence, fixes.restart(process))
    elif reachable and processes.found_none(process):
        text = " If it finds none again, start it with OLLAMA_DEBUG=1, and its log says why."
        summary = f"{who} found no GPU when it {'started' if process.running else 'last ran'}"
        finding = _cause(summary, evidence, fixes.restart(process, text))
        yield finding if process.running else replace(finding, severity="warning")
    elif reachable and reach and not reach.devices:
        fix = Fix(next="Start it from this shell, whose settings work.")
        yield _cause(f"{who} has settings with which no GPU works", evidence, fix, "likely")
    else:
        clear = ", and nothing was found in its way" if reach and reach.devices else ""
        summary = f"{who} uses no GPU now{clear}"
        if not process.running:
            summary = f"no running {process.name} server was seen, so its unit was read"
        elif process.usage.used_gpu is None:
            summary = f"whether {who} uses a GPU is not known" + (f": {why}" if why else "")
        yield Finding(
            severity="info",
            summary=summary,
            evidence=tuple(evidence),
            explains=(PROCESS,),
            details=tuple(details),
        )


def _comparison(snapshot: Snapshot, process: Process) -> Iterator[str]:
    reach = process.reach
    if not reach or not reach.devices:
        if reach and reach.cure:
            return
        if not processes.shell_reaches(snapshot):
            yield "This shell reaches no GPU either."
        elif reach and reach.message:
            yield f"With its settings, {TITLES[reach.backend]} says: {sentence(reach.message)}"
        return
    verb = "computes on" if reach.computed else "lists"
    settings = "its variables and limits" if process.whole_environment else "its known variables"
    gpus = [gpu for gpu in snapshot.gpus if gpu.id in reach.devices]
    yield f"With {settings}, {TITLES[reach.backend]} {verb} {names(gpus)}."

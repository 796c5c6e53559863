"""One driver or layer takes the others down with it. Each is tried alone, or left out."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.catalogue import check, proposer
from gpudoctor.doctor.fixes import remedies
from gpudoctor.doctor.queries import proof
from gpudoctor.doctor.queries.drivers import loaders, route_status
from gpudoctor.doctor.queries.words import listing, names, sentence
from gpudoctor.model import vendors
from gpudoctor.model.backends import Backend
from gpudoctor.model.device import Device
from gpudoctor.model.experiment import Change, ChangeKind, Experiment
from gpudoctor.model.finding import Finding, Fix, Scope
from gpudoctor.model.loaders import Driver, Layer
from gpudoctor.model.probe import Probe
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.trial import Outcome

ALL_LAYERS = "~implicit~"
AMDVLK_LAYER = "VK_LAYER_AMD_switchable_graphics"
MOST_DEAD_TRIED = 3  # of the manifests that lead to no library
VERBS = {"crashed": "crashes", "timed-out": "hangs"}


@proposer
def each_layer(snapshot: Snapshot) -> Iterator[Change]:
    probe = route_status.broken(snapshot, "vulkan")
    if not route_status.has_fault(snapshot, "vulkan") or route_status.failed_to_import_wgpu(probe):
        return
    switches = {layer.name: layer.switch for layer in _layers(snapshot)}
    if snapshot.platform != "linux":  # their names are not read there
        switches = {ALL_LAYERS: {"VK_LOADER_LAYERS_DISABLE": ALL_LAYERS}}
    for name, env in switches.items():
        yield Change(kind="without-layer", subject=name or "", backend="vulkan", env={**env})


@proposer
def each_driver(snapshot: Snapshot) -> Iterator[Change]:
    for backend in loaders.LOADERS:
        if len(loaders.facts(snapshot).of(backend)) < 2 or not _fails_entirely(snapshot, backend):
            continue
        alone, named = (
            _tried_alone(snapshot, backend),
            proof.tried(snapshot, "all-named", backend=backend),
        )
        # Naming drivers also overrides the user's variables. If that is enough, none is to blame.
        naming_is_enough = any(experiment.listed for experiment in named)
        if not alone:
            yield from _each_alone(snapshot, backend)
        elif not naming_is_enough and _no_known_cure(snapshot, backend):
            yield from _leaving_out(snapshot, backend, alone)


@check("vulkan-layer-fails", "libraries", "An implicit Vulkan layer crashes, hangs or hides GPUs.")
def vulkan_layer_fails(snapshot: Snapshot) -> Iterator[Finding]:
    for cure in proof.cures(snapshot, "vulkan"):
        for layer, outcomes in _layers_at_fault(snapshot, cure):
            verb = next((VERBS[outcome] for outcome in outcomes if outcome in VERBS), None)
            name = f"the Vulkan layer {layer.name}" if layer else "an implicit Vulkan layer"
            text = "Update or remove the software that installed it, or switch it off."
            yield Finding(
                severity="error" if verb else "warning",
                summary=f"{name} {verb or f'keeps Vulkan from using {names(cure.restored)}'}",
                evidence=(f"{layer.path} loads it into every program.",) if layer else (),
                confidence="proven",
                fix=proof.fix_from(snapshot, cure, text),
                scope=Scope(backends=("vulkan",)),
            )


@check("driver-crashes", "libraries", "A Vulkan, EGL or OpenCL driver crashes or hangs.")
def driver_crashes(snapshot: Snapshot) -> Iterator[Finding]:
    for backend, kind in loaders.KINDS.items():
        cures = proof.cures(snapshot, backend)
        if not all(_chooses_drivers(snapshot, backend, cure) for cure in cures):
            continue  # a layer or a setting makes it crash, or it did so only once
        compared = len(loaders.facts(snapshot).of(backend)) > 1
        for driver, probe in _crashing_drivers(snapshot, backend):
            fix = Fix(text="Update, reinstall or remove that driver.")
            if cures:
                fix = proof.fix_from(snapshot, cures[0], f"{fix.text} Until then, leave it out.")
            library = loaders.name(driver.library or "")
            yield Finding(
                severity="error",
                summary=f"the {kind} driver {library} {VERBS[probe.outcome]}",
                evidence=(f"{driver.path} registers it.",),
                details=tuple(probe.output.splitlines()[-10:]),
                confidence="proven" if cures else "certain" if compared else "likely",
                fix=fix,
                scope=Scope(backends=(backend,)),
            )


@check("driver-spoils-others", "libraries", "One driver's failure makes the loader drop the rest.")
def driver_spoils_others(snapshot: Snapshot) -> Iterator[Finding]:
    for backend in loaders.LOADERS:
        cure = proof.cure(snapshot, "without-driver", backend=backend)
        if not cure:
            continue
        paths = cure.change.subject.split(":")
        if any(driver.path in paths for driver in _reported_elsewhere(snapshot, backend)):
            continue
        alone = _tried_alone(snapshot, backend).get(paths[0])
        message = alone.probe.message if alone else None
        text = "Update or remove that driver. Until then, leave it out."
        yield Finding(
            severity="warning",
            summary=f"{listing(paths, 'or')} keeps {TITLES[backend]} from using "
            + names(cure.restored),
            evidence=(sentence(f"With only that driver: {message}"),) if message else (),
            confidence="proven",
            fix=proof.fix_from(snapshot, cure, text),
            scope=Scope(backends=(backend,)),
        )


@check("amdvlk-displaces-radv", "routes", "AMDVLK's layer makes it the driver of a Radeon.")
def amdvlk_displaces_radv(snapshot: Snapshot) -> Iterator[Finding]:
    """Give only a note while it works. Where it fails, the experiments name its layer."""
    facts = loaders.facts(snapshot)
    layer = next((layer for layer in facts.layers if layer.name == AMDVLK_LAYER), None)
    has_radv = any("radeon" in (driver.library or "") for driver in facts.of("vulkan"))
    gpus = [gpu for gpu in route_status.listed(snapshot, "vulkan") if _on_amdvlk(snapshot, gpu)]
    if layer and has_radv and gpus:
        text = "If Vulkan programs crash, remove amdvlk or switch its layer off."
        yield Finding(
            severity="info",
            summary=f"AMDVLK drives {names(gpus)}, though Mesa's RADV is installed",
            evidence=(f"{layer.path} chooses it for every program.",),
            fix=remedies.fix(snapshot, text, env=layer.switch),
        )


def _on_amdvlk(snapshot: Snapshot, gpu: Device) -> bool:
    """Tell whether this is a Radeon that works through another Vulkan driver than RADV."""
    route = gpu.route("vulkan")
    if gpu.vendor_id != vendors.AMD or not route or "radv" in (route.driver or "").lower():
        return False
    return route_status.is_reached(snapshot, gpu, "vulkan")


def _reported_elsewhere(snapshot: Snapshot, backend: Backend) -> list[Driver]:
    """List the drivers that have a finding of their own: they crash, or their manifest is bad."""
    malformed = [driver for driver in loaders.facts(snapshot).of(backend) if driver.problem]
    return [driver for driver, _ in _crashing_drivers(snapshot, backend)] + malformed


def _each_alone(snapshot: Snapshot, backend: Backend) -> Iterator[Change]:
    """Name all the drivers, and then each alone, with every layer off."""
    drivers, layers_off = loaders.facts(snapshot).of(backend), loaders.layers_off(snapshot, backend)
    groups: list[tuple[ChangeKind, str, list[Driver]]] = [("all-named", "", drivers)]
    library = loaders.facts(snapshot).library
    dead = [
        driver for driver in drivers if driver.problem or library(driver.library).state == "missing"
    ]
    untried = set(dead[MOST_DEAD_TRIED:])
    groups += [("alone", driver.path, [driver]) for driver in drivers if driver not in untried]
    for kind, subject, group in groups:
        for change in loaders.choosing(snapshot, backend, group, kind, subject, listing_only=True):
            yield replace(change, env=change.env | layers_off)


def _layers(snapshot: Snapshot) -> list[Layer]:
    """List the implicit layers. The loader passes over one that has no switch."""
    return [layer for layer in loaders.facts(snapshot).layers if layer.switch]


def _layers_at_fault(
    snapshot: Snapshot, cure: Experiment
) -> Iterator[tuple[Layer | None, list[Outcome]]]:
    """Yield the layers that this cure has to switch off, each with the outcomes while it is on."""
    outcomes = [probe.outcome for probe in route_status.probes(snapshot, "vulkan")]
    outcomes += [trial.outcome for _, trial in route_status.failed_trials(snapshot, "vulkan")]
    if cure.change.subject == ALL_LAYERS:
        yield None, outcomes
    for layer in {layer.name: layer for layer in _layers(snapshot)}.values():
        switch = next(iter(layer.switch))
        if cure.change.env == layer.switch:
            yield layer, outcomes
        elif switch in cure.change.env and (seen := proof.failure_without(snapshot, cure, switch)):
            yield layer, [seen.probe.outcome, *(trial.outcome for trial in seen.trials)]


def _chooses_drivers(snapshot: Snapshot, backend: Backend, cure: Experiment) -> bool:
    changed = cure.change.env.keys() - loaders.layers_off(snapshot, backend).keys()
    return bool(changed) and all(map(loaders.MANIFEST_VARIABLES[backend].fullmatch, changed))


def _no_known_cure(snapshot: Snapshot, backend: Backend) -> bool:
    return all(cure.change.kind in proof.GENERAL for cure in proof.cures(snapshot, backend))


def _fails_entirely(snapshot: Snapshot, backend: Backend) -> bool:
    """Tell whether the loader loads, and then fails or lists nothing."""
    probe = route_status.broken(snapshot, backend)
    if probe:
        return bool(probe.library) and not route_status.failed_to_import_wgpu(probe)
    return route_status.lists_nothing(snapshot, backend) and not any(
        gpu.masked_by for gpu in snapshot.gpus
    )


def _tried_alone(snapshot: Snapshot, backend: Backend) -> dict[str, Experiment]:
    return {
        experiment.change.subject: experiment
        for experiment in proof.tried(snapshot, "alone", backend=backend)
    }


def _leaving_out(
    snapshot: Snapshot, backend: Backend, alone: dict[str, Experiment]
) -> Iterator[Change]:
    """Leave out the drivers that are plainly bad; next, each layer and each idle driver too."""
    drivers = [driver for driver in loaders.facts(snapshot).of(backend) if driver.path in alone]
    bad = [driver for driver in drivers if driver.problem or alone[driver.path].probe.broken]
    idle = [driver for driver in drivers if driver in bad or not alone[driver.path].listed]

    def without(left_out: list[Driver]) -> Iterator[Change]:
        kept = [driver for driver in drivers if driver not in left_out]
        subject = ":".join(driver.path for driver in left_out)
        if left_out and kept:
            yield from loaders.choosing(snapshot, backend, kept, "without-driver", subject)

    if len(idle) == len(drivers):
        return
    if bad and not proof.tried(snapshot, "without-driver", backend=backend):
        yield from without(bad)
        return
    for layer in _layers(snapshot) if backend == "vulkan" else ():
        yield from (replace(change, env={**change.env, **layer.switch}) for change in without(bad))
    for left_out in [*([*bad, driver] for driver in idle or drivers if driver not in bad), idle]:
        yield from without(left_out)


def _crashing_drivers(snapshot: Snapshot, backend: Backend) -> list[tuple[Driver, Probe]]:
    """List the drivers that crash or hang alone. If all do, the fault is in what they share."""
    drivers, probe = loaders.facts(snapshot).of(backend), route_status.broken(snapshot, backend)
    if not probe or probe.outcome not in VERBS or not _fails_entirely(snapshot, backend):
        return []
    if len(drivers) == 1:
        return [(drivers[0], probe)]
    alone = _tried_alone(snapshot, backend)
    answers = [(driver, alone[driver.path].probe) for driver in drivers if driver.path in alone]
    crashing = [(driver, answer) for driver, answer in answers if answer.outcome in VERBS]
    return crashing if len(crashing) < len(answers) else []

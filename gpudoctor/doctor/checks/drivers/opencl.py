"""An OpenCL driver is installed, and the loader in use is not told of it."""

from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check, proposer
from gpudoctor.doctor.queries import proof
from gpudoctor.doctor.queries.drivers import loaders, needs, route_status
from gpudoctor.doctor.queries.words import names
from gpudoctor.model.experiment import Change
from gpudoctor.model.finding import Finding, Scope, Severity
from gpudoctor.model.snapshot import Snapshot

REGISTRY = "/etc/OpenCL/vendors"


@proposer
def a_registration(snapshot: Snapshot) -> Iterator[Change]:
    if not route_status.has_fault(snapshot, "opencl") or route_status.broken(snapshot, "opencl"):
        return
    facts = loaders.facts(snapshot)
    # conda's loader, and the one in pyopencl's wheel, are built to read a folder of their own.
    if facts.of("opencl") and not any(
        map(loaders.MANIFEST_VARIABLES["opencl"].match, snapshot.environment)
    ):
        env: dict[str, str | None] = {"OCL_ICD_VENDORS": f"{REGISTRY}/"}
        yield Change(kind="registry", subject=REGISTRY, backend="opencl", env=env)
    named = [loaders.name(driver.library or "") for driver in facts.drivers]
    for library in facts.opencl_libraries:
        copies, stem = facts.library(library).usable, library.partition(".so")[0]
        if copies and not any(name.startswith(stem) for name in named):
            new, path = {f"{stem.removeprefix('lib')}.icd": f"{library}\n"}, copies[0].path
            yield from loaders.choosing(snapshot, "opencl", facts.of("opencl"), "icd", path, new)


@check(
    "opencl-driver-not-registered",
    "libraries",
    "An OpenCL driver has no .icd file, or the loader reads another folder.",
)
def opencl_driver_not_registered(snapshot: Snapshot) -> Iterator[Finding]:
    probe = snapshot.probe("opencl")
    for cure in proof.cures(snapshot, "opencl"):
        severity: Severity = "warning"
        if cure.change.kind == "icd":
            if gpus := [gpu for gpu in snapshot.gpus if gpu.id in proof.restored([cure])]:
                severity = needs.severity(snapshot, gpus, "opencl")
            evidence = f"{cure.change.subject} is installed, and no .icd file names it."
            text = f"Supply an .icd file. Its usual place is {REGISTRY}; this one needs no root."
        elif cure.change.kind == "registry" and probe:
            evidence = f"The loader in use, {probe.library}, does not read {REGISTRY}."
            text = "Send it to the system's folder."
        else:
            continue
        yield Finding(
            severity=severity,
            summary=f"the OpenCL loader is not told of the driver for {names(cure.restored)}",
            evidence=(evidence,),
            confidence="proven",
            fix=proof.fix_from(snapshot, cure, text),
            scope=Scope(
                devices=tuple(listed.device for listed in cure.restored), backends=("opencl",)
            ),
        )

"""One framework of the user's Python, beside this machine's GPUs."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from gpudoctor.backends.table import COMPUTE_BACKEND
from gpudoctor.doctor.queries.frameworks import wheels
from gpudoctor.model import steps, vendors
from gpudoctor.model.backends import Backend
from gpudoctor.model.device import Device
from gpudoctor.model.drivers import CudaFacts
from gpudoctor.model.exercise import Step
from gpudoctor.model.finding import Finding, Scope, Severity
from gpudoctor.model.probe import Probe, framework_probe
from gpudoctor.model.python import Build, Overlap, Package, Python
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.programs.table import PROGRAMS


class Framework(NamedTuple):
    name: str  # as in --for
    build: Build
    python: Python
    snapshot: Snapshot

    def __str__(self) -> str:
        return f"{self.build.package or self.name} {self.build.version or ''}".strip()

    @property
    def asked(self) -> bool:
        return self.snapshot.goal.program == self.name

    @property
    def run(self) -> Probe | None:
        """Its own computation, which only `--for` tries."""
        return self.snapshot.probe(framework_probe(self.name))

    def step(self, name: str) -> Step | None:
        steps = (step for step in self.snapshot.steps if step.program == self.name)
        return next((step for step in steps if step.name == name), None)

    def failed(self, name: str) -> tuple[str, ...]:
        """Give this step's id if it failed, for a finding's `explains`."""
        step = self.step(name)
        return (step.id,) if step and step.outcome == "failed" else ()

    @property
    def works(self) -> bool:
        return self.run is not None and self.run.outcome == "ok"

    @property
    def fails(self) -> bool:
        return self.run is not None and self.run.broken

    @property
    def cannot_import(self) -> bool:
        return self.run is not None and stopped_importing(self.run)

    @property
    def at_fault(self) -> bool:
        """Whether it failed, and not for want of a GPU that its API offers."""
        routes = (route for _, route in self.snapshot.routes() if route.backend == self.build.api)
        return self.cannot_import or (self.fails and any(route.usable() for route in routes))

    def softened(self, finding: Finding) -> Finding:
        """Make a finding that may be harmless a warning, if the failure has another cause."""
        unrelated = self.fails and not self.at_fault
        return replace(finding, severity="warning", scope=None) if unrelated else finding

    @property
    def severity(self) -> Severity:
        """The severity of a fault that keeps it off the GPU."""
        return "error" if self.asked else "info" if self.snapshot.goal.program else "warning"

    def scope(self, importing: bool = False) -> Scope | None:
        """Give the routes that its fault breaks: none, unless --for names this framework."""
        backends: list[Backend] = [
            backend for backend in PROGRAMS[self.name].backends if backend != "cpu"
        ]
        if importing:
            backends.append("cpu")
        return Scope(backends=tuple(backends)) if self.asked else None

    def gpus(self, api: str | None) -> list[Device]:
        """List the GPUs of that API's vendor. Masked ones count only if there is no other."""
        gpus = [gpu for gpu in self.snapshot.gpus if api_of(gpu) == api]
        return [gpu for gpu in gpus if not gpu.masked_by] or gpus

    @property
    def best_api(self) -> Backend | None:
        """The API that it should be built for here, if any GPU is worth that."""
        gpus = [
            gpu for gpu in self.snapshot.gpus if api_of(gpu) and (self.asked or _is_powerful(gpu))
        ]
        order = list(COMPUTE_BACKEND)
        best = min(
            gpus, key=lambda gpu: (not _is_powerful(gpu), order.index(gpu.vendor_id)), default=None
        )
        return api_of(best) if best else None

    @property
    def cuda(self) -> int | None:
        """The major version of CUDA that it was built for."""
        return wheels.major(self.build.api_version) if self.build.api == "cuda" else None

    @property
    def gpus_without_code(self) -> list[Device]:
        gpus = self.gpus("cuda") if self.build.api == "cuda" else []
        targets, version = self.build.targets, self.build.api_version
        return [
            gpu
            for gpu in gpus
            if wheels.lacks_code(gpu.compute_class, targets, self.cuda)
            or wheels.lacks_tegra_code(gpu.compute_class, targets, version)
        ]

    @property
    def gpus_needing_old_cudnn(self) -> list[Device]:
        """The cards that the newest cuDNN has dropped, unless the framework pins its own."""
        publisher, below = wheels.TABLE.frameworks.get(self.name), wheels.TABLE.old_cudnn.below
        gpus = self.gpus("cuda") if publisher and publisher.takes_any_cudnn else []
        return [gpu for gpu in gpus if wheels.lacks_code(gpu.compute_class, (), None, below)]

    @property
    def too_new_for_driver(self) -> bool:
        driver = driver_cuda(self.snapshot)
        return bool(self.cuda and driver and self.cuda > (wheels.major(driver) or self.cuda))

    @property
    def fits_driver_and_gpu(self) -> bool:
        """Whether it is a CUDA build that this driver and one of these cards can run."""
        fitting = len(self.gpus("cuda")) - len(self.gpus_without_code)
        return self.build.api == "cuda" and fitting > 0 and not self.too_new_for_driver

    @property
    def packages(self) -> list[Package]:
        """Its own distributions: jax, jaxlib, jax-cuda12-pjrt."""
        stem = self.name.removesuffix("-py")
        return [package for package in self.python.packages if stem in package.name]

    @property
    def overlap(self) -> Overlap | None:
        """Two of its distributions in one folder."""
        own = {package.name for package in self.packages}
        return next(
            (overlap for overlap in self.python.overlaps if own >= set(overlap.packages)), None
        )

    @property
    def location(self) -> str:
        return f"It is installed for {self.python.executable}."


def installed(snapshot: Snapshot) -> Iterator[Framework]:
    python = snapshot.facts(Python)
    for name, build in python.builds.items() if python else ():
        if python and name in PROGRAMS:
            yield Framework(name, build, python, snapshot)


def unproven(snapshot: Snapshot) -> Iterator[Framework]:
    """Yield the frameworks that were not seen to compute. That outweighs what files suggest."""
    return (framework for framework in installed(snapshot) if not framework.works)


def stopped_importing(run: Probe) -> bool:
    return run.broken and (run.step or "").startswith(steps.IMPORTING)


def api_of(gpu: Device) -> Backend | None:
    return "metal" if gpu.route("metal") else COMPUTE_BACKEND.get(gpu.vendor_id)


def driver_cuda(snapshot: Snapshot) -> str | None:
    """Give the newest CUDA that the driver runs. A libcuda that fails may not be the driver's."""
    cuda = snapshot.facts(CudaFacts)
    return cuda.cuda_version if cuda else None


def _is_powerful(gpu: Device) -> bool:
    """Tell a GPU worth a GPU build from a laptop's own graphics, where a CPU build is usual."""
    return gpu.type == "discrete" or gpu.vendor_id in (vendors.NVIDIA, vendors.APPLE)

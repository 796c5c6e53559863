"""The variables with which Rust's wgpu is sent to a backend or an adapter."""

from collections.abc import Iterator

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import remedies
from gpudoctor.doctor.queries.drivers import route_status
from gpudoctor.doctor.queries.words import listing, names
from gpudoctor.model.backends import WGPU_BACKENDS
from gpudoctor.model.device import Route
from gpudoctor.model.finding import Finding
from gpudoctor.model.quoting import posix_quote
from gpudoctor.model.snapshot import Snapshot

# From Backends::from_comma_list in wgpu-types, which passes over a name that it does not know.
ALIASES = {"vk": "vulkan", "d3d12": "dx12", "mtl": "metal", "opengl": "gl", "gles": "gl"}


@check(
    "wgpu-variable-leaves-no-gpu",
    "masks",
    "WGPU_BACKEND or WGPU_ADAPTER_NAME rules out every GPU that wgpu could use.",
    role="independent",
)
def wgpu_variable_leaves_no_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    gpus = [gpu for gpu in snapshot.gpus if route_status.works(snapshot, gpu, *WGPU_BACKENDS)]
    working = [
        route
        for gpu in gpus
        for route in gpu.routes
        if route.backend in WGPU_BACKENDS and route_status.works(snapshot, gpu, route.backend)
    ]
    for variable, allows in (
        ("WGPU_BACKEND", _names_backend),
        ("WGPU_ADAPTER_NAME", _names_adapter),
    ):
        value = snapshot.environment.get(variable)
        if value is None or not working:
            continue
        if allowed := [route for route in working if allows(value.lower(), route)]:
            working = allowed
            continue
        backends = listing(dict.fromkeys(TITLES[route.backend] for route in working))
        yield Finding(
            severity="error" if snapshot.goal.program == "wgpu" else "info",
            summary=f"{variable}={posix_quote(value)} leaves a Rust wgpu program no GPU",
            evidence=(f"Without it, wgpu reaches {names(gpus)} through {backends}.",),
            fix=remedies.fix(snapshot, "Unset it, and wgpu chooses.", env={variable: None}),
        )


def _names_backend(value: str, route: Route) -> bool:
    words = (word.strip() for word in value.split(","))
    return route.backend in (ALIASES.get(word, word) for word in words)


def _names_adapter(value: str, route: Route) -> bool:
    return route.adapter_name is None or value in route.adapter_name.lower()

"""`caps --brief`: a route as one line of key=value, for logs. Needs no rich."""

import shlex

from gpudoctor.capabilities.vocabulary import CAPABILITIES
from gpudoctor.model.capabilities import FactName, RouteCapabilities
from gpudoctor.render.text import plain

NO_ROUTE = "No device and backend match."
FLAGS: tuple[FactName, ...] = (
    "float16",
    "bfloat16",
    "float64",
    "int64",
    "atomic64",
    "subgroups",
    "subgroup_barrier",
    "tensor_cores",
    "ray_tracing",
    "unified_memory",
    "timestamp_query",
    "timestamp_query_inside_passes",
    "pipeline_statistics",
    "pipeline_cache",
)
LIMITS: dict[str, FactName] = {
    "memory_bytes": "memory-bytes",
    "buffer_bytes": "max-buffer-size",
    "binding_bytes": "max-storage-buffer-binding-size",
    "workgroup_bytes": "max-compute-workgroup-storage-size",
    "invocations": "max-compute-invocations-per-workgroup",
    "subgroup_min": "subgroup-min-size",
    "subgroup_max": "subgroup-max-size",
    "compute_units": "compute-units",
}


def brief_line(route: RouteCapabilities, replayed: bool) -> str:
    fields: dict[str, str | int | None] = {
        "device": route.device,
        "backend": route.backend,
        "name": route.name,
        "type": route.type,
        "status": route.status,
        **({"reason": route.reason.kind} if route.reason else {}),
        "driver": route.driver,
        **{CAPABILITIES[name][0]: route.capabilities[name] for name in FLAGS},
        **{key: route.limits[name] for key, name in LIMITS.items()},
    }
    if route.meets is not None:
        fields |= {"meets": route.meets, "unmet": "; ".join(route.unmet)}
    if replayed:
        fields["replayed"] = True
    return " ".join(f"{key}={_value(value)}" for key, value in fields.items())


def _value(value: str | int | None) -> str:
    if isinstance(value, str):
        return shlex.quote(plain(value))
    return "?" if value is None else str(int(value))

"""Requirements as people type them, and what a route lacks of them."""

import operator
import re
from collections.abc import Callable, Iterable

from gpudoctor.backends.table import DESCRIPTORS
from gpudoctor.capabilities import vocabulary, webgpu
from gpudoctor.capabilities.describe import describe, is_listed
from gpudoctor.capabilities.implied import IMPLIED_FEATURES
from gpudoctor.capabilities.profiles import PROFILES
from gpudoctor.model.backends import WGPU_BACKENDS
from gpudoctor.model.capabilities import Fact, Operator, Requirement
from gpudoctor.model.device import Device, Route
from gpudoctor.model.errors import BadInput
from gpudoctor.model.names import parse_name, split_names
from gpudoctor.model.sizes import exact_size, parse_memory, parse_size
from gpudoctor.model.snapshot import Snapshot

# For shell completion.
PROFILE_NAMES = tuple(PROFILES)
CAPABILITY_NAMES = tuple(vocabulary.CAPABILITIES)

FLAGS: dict[str, str] = {
    **{name: name for name in (*vocabulary.CAPABILITIES, *vocabulary.OTHER_WGPU_FEATURES)},
    **{short: name for name, shorts in vocabulary.CAPABILITIES.items() for short in shorts},
    **{feature: name for name, feature in vocabulary.WGPU_FEATURE.items()},
    **vocabulary.RENAMED_WGPU_FEATURES,
    **{name: name for name in IMPLIED_FEATURES},
}
LIMITS: dict[str, str] = {
    **{name: name for name in vocabulary.UNITS},
    **vocabulary.SHORT_LIMITS,
    **dict.fromkeys(vocabulary.SUBGROUP_SIZE_NAMES, vocabulary.SUBGROUP_SIZE),
}
EXTENSION_BACKENDS = {
    api.extension_prefix: api.name for api in DESCRIPTORS.values() if api.extension_prefix
}
EXTENSION = re.compile(
    rf"({'|'.join(EXTENSION_BACKENDS)})[-_][a-z]+[-_][\w-]+", re.IGNORECASE | re.ASCII
)

MODEL_SIZED = ("memory-bytes", "max-buffer-size", "max-storage-buffer-binding-size")
SPELLINGS: dict[str, Operator] = {
    ">=": ">=",
    "≥": ">=",
    "<=": "<=",
    "≤": "<=",
    "==": "=",
    "=": "=",
    ">": ">",
    "<": "<",
}
COMPARE: dict[Operator, Callable[[int, int], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    "=": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
# A name, then perhaps a comparison. A space may stand before a unit, and between requirements.
TERM = re.compile(
    rf"([^\s<>=≥≤]*)(?:\s*({'|'.join(SPELLINGS)})\s*(\S*(?:\s+(?:[kmgt]i?b?|b)(?!\S))?))?\s*",
    re.IGNORECASE,
)


def gather(texts: Iterable[str], profiles: Iterable[str]) -> list[Requirement]:
    """All that --require and --profile ask for."""
    wanted = [item for text in profiles for name in split_names(text) for item in profile(name)]
    return wanted + [item for text in texts for item in parse_requirements(text)]


def parse_requirements(text: str) -> tuple[Requirement, ...]:
    """Read a list such as `f16,subgroups,max-buffer-size>=1GiB`."""
    if number := re.search(r"[<>=≥≤]\s*([0-9]+,[0-9]+)", text):
        raise BadInput(f"a comma ends a requirement; write {number[1]} like 1.5G or 1024")
    parts = (part.strip() for part in re.split("[,;]", text))
    found = [requirement for part in parts if part for requirement in _terms(part)]
    if not found:
        raise BadInput("no requirement is named; write them like f16,subgroups")
    return tuple(dict.fromkeys(found))


def profile(name: str) -> tuple[Requirement, ...]:
    """The requirements of a profile, with those of the one that it extends."""
    name = parse_name(name, {known: known for known in PROFILES}, "profile")
    entry = PROFILES[name]
    if entry.extends:
        base = profile(entry.extends)
    else:
        base = (Requirement("backend", name, backends=entry.backends),)
    return base + parse_requirements(",".join(entry.require))


def unmet(
    snapshot: Snapshot, device: Device, route: Route, requirements: Iterable[Requirement]
) -> list[str]:
    """A short reason for each requirement that the route lacks. Unknown meets nothing."""
    requirements = tuple(requirements)
    if not requirements:
        return []
    for requirement in requirements:
        if requirement.kind == "backend" and route.backend not in requirement.backends:
            return [f"{requirement.name} needs {_any_of(requirement.backends)}"]
    if not is_listed(route):
        return ["its capabilities are unknown"]
    facts: dict[str, Fact] = dict(describe(snapshot, device, route).items())
    return list(
        dict.fromkeys(
            filter(None, (_why_unmet(requirement, route, facts) for requirement in requirements))
        )
    )


def spell(requirement: Requirement) -> str:
    """Text that `parse_requirements` reads back, but for a profile's backends."""
    if requirement.kind == "backend":
        return f"backend {_any_of(requirement.backends)}"
    if requirement.kind != "limit":
        return requirement.name
    bound = format_limit(requirement.name, requirement.bound).replace(" ", "")
    if requirement.name in MODEL_SIZED:  # where 70B would read as parameters
        bound = re.sub(r"(?<=\d)B$", "bytes", bound)
    return f"{requirement.name}{requirement.operator}{bound}"


def format_limit(name: str, value: int) -> str:
    """Format a limit exactly, since 2 GiB less a byte does not meet 2 GiB."""
    if vocabulary.UNITS.get(name) == "sm":
        return f"{value // 10}.{value % 10}"
    return exact_size(value) if vocabulary.UNITS.get(name) == "bytes" else str(value)


def _terms(part: str) -> list[Requirement]:
    if not re.search("[<>=≥≤]", part):
        try:
            return [_flag(part)]  # "tensor cores"
        except BadInput:
            if len(part.split()) == 1:
                raise
    terms = [found.groups() for found in TERM.finditer(part) if found[0]]
    return [_limit(name, sign, bound) if sign else _flag(name) for name, sign, bound in terms]


def _flag(text: str) -> Requirement:
    if EXTENSION.fullmatch(text):
        return Requirement("extension", text.replace("-", "_"))
    name = parse_name(text, LIMITS | FLAGS, "capability", vocabulary.CAPABILITIES)
    if name == vocabulary.SUBGROUP_SIZE:  # alone, it asks that the driver tells the size
        return Requirement("limit", name, ">=", 1)
    if name in vocabulary.UNITS:
        # Without quotes, a shell takes >=1GiB for a file to write.
        example = {"bytes": "1GiB", "count": "32", "sm": "8.0"}[vocabulary.UNITS[name]]
        raise BadInput(f"{name} is a limit; compare it, in quotes: '{name}>={example}'")
    return Requirement("capability" if name in vocabulary.CAPABILITIES else "feature", name)


def _limit(text: str, sign: str, bound: str) -> Requirement:
    name = parse_name(text, FLAGS | LIMITS, "limit", vocabulary.LIMITS)
    if name not in vocabulary.UNITS:
        raise BadInput(f"{name} is yes or no; name it without {sign}{bound}")
    return Requirement("limit", name, SPELLINGS[sign], _bound(name, bound))


def _bound(name: str, text: str) -> int:
    unit = vocabulary.UNITS[name]
    if unit == "sm":
        if found := re.fullmatch(r"([0-9]{1,2})\.([0-9])|sm_?([0-9]{1,2})([0-9])", text.lower()):
            return int("".join(filter(None, found.groups())))
        if re.fullmatch("[0-9]{1,3}", text):  # 8 and 12 are majors; 80 and 120 are not
            return int(text) * 10 if int(text) < 30 else int(text)
        raise BadInput(f"{text!r} is not a compute capability; write it like 8.0 or sm_80")
    # APIs give limits in plain bytes, but whoever asks for a memory of 8 means gigabytes.
    if re.fullmatch("[0-9]{1,20}", text) and name != "memory-bytes":
        return int(text)
    if unit == "count":
        raise BadInput(f"{name} needs a whole number, not {text!r}")
    return parse_memory(text) if name in MODEL_SIZED else parse_size(text)


def _why_unmet(requirement: Requirement, route: Route, facts: dict[str, Fact]) -> str | None:
    name = requirement.name
    match requirement.kind:
        case "capability":
            value = facts[name].value
            return None if value else f"{name} is unknown" if value is None else f"no {name}"
        case "feature" if route.backend not in WGPU_BACKENDS:
            return f"{name} is a wgpu feature"
        case "feature" if not webgpu.offered(route):
            return f"{name} is unknown"
        case "feature":
            value = webgpu.has(route, name)
            if not value and name in IMPLIED_FEATURES:
                value = IMPLIED_FEATURES[name](route)
            return None if value else f"{name} is unknown" if value is None else f"no {name}"
        case "extension" if (
            route.backend == EXTENSION_BACKENDS[name[:2].lower()] and not route.extensions
        ):
            return f"{name} is unknown"
        case "extension":
            return None if name.lower() in map(str.lower, route.extensions) else f"no {name}"
        case "limit" if name == vocabulary.SUBGROUP_SIZE:
            return _why_other_subgroups(requirement, facts)
        case "limit":
            value = facts[name].value if name in facts else route.limits.get(name)
            if value is None:
                return f"{name} is unknown"
            if not COMPARE[requirement.operator](value, requirement.bound):
                has, needs = format_limit(name, value), format_limit(name, requirement.bound)
                return f"{name} is {has}, needs {requirement.operator} {needs}"
    return None


def _why_other_subgroups(requirement: Requirement, facts: dict[str, Fact]) -> str | None:
    """Hold every size that the driver may pick to the bound, since a kernel gets any of them."""
    least, most = facts["subgroup-min-size"].value, facts["subgroup-max-size"].value
    if not (least and most):
        return f"{requirement.name} is unknown"
    if all(COMPARE[requirement.operator](size, requirement.bound) for size in (least, most)):
        return None
    sizes = least if least == most else f"{least} to {most}"
    return f"{requirement.name} is {sizes}, needs {requirement.operator} {requirement.bound}"


def _any_of(names: tuple[str, ...]) -> str:
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))

"""The named facts that tell a message's causes apart. docs/contributing-messages.md lists them.

A fact's value is text. It is empty where there is known to be none, and None where unknown.
"""

import re
from collections.abc import Callable, Iterable

from gpudoctor.discovery.variables import GPU_VARIABLES
from gpudoctor.doctor.queries.drivers import route_status
from gpudoctor.doctor.queries.frameworks import frameworks
from gpudoctor.doctor.queries.frameworks.frameworks import Framework
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.doctor.queries.words import names
from gpudoctor.messages import catalogue, gpu_names
from gpudoctor.messages.catalogue import Message
from gpudoctor.messages.conditions import Facts
from gpudoctor.model import vendors
from gpudoctor.model.backends import BACKENDS
from gpudoctor.model.device import Device
from gpudoctor.model.errors import BadInput
from gpudoctor.model.python import Python
from gpudoctor.model.sizes import MIB, parse_size
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.transcript import Transcript

Answer = str | int | bool | None
# What follows the version of a wheel: 2.4.0+cu121.
LABEL = re.compile(r"\+(?:cu(?P<major>\d\d)(?P<minor>\d)|(?P<other>cpu|rocm|xpu))")
API_OF_LABEL = {None: "cuda", "cpu": "cpu", "rocm": "hip", "xpu": "xpu"}

# Each takes what follows the colon of a name such as "package:torch".
OF_TEXT: dict[str, Callable[[Transcript, str], Answer]] = {
    "platform": lambda text, _: text.platform,
    "heard": lambda text, id: any(heard.message == id for heard in text.heard),
    "package": lambda text, name: text.versions.get(name),
    "python": lambda text, _: text.versions.get("python"),
    "driver": lambda text, _: text.versions.get("driver"),
    "gpu": lambda text, _: next(iter(text.gpus), None),
    "build": lambda text, name: (label := _label(text, name)) and API_OF_LABEL[label["other"]],
    "build_cuda": lambda text, name: (
        label.expand(r"\g<major>.\g<minor>")
        if (label := _label(text, name)) and label["major"]
        else None
    ),
}
# A text may name only some of its machine's GPUs, so these answer only where there is no machine.
OF_NAMED_GPUS: dict[str, Callable[[tuple[str, ...]], Answer]] = {
    "vendors": lambda gpus: " ".join(sorted({gpu_names.maker_of(name) for name in gpus})),
    "capability": lambda gpus: _shared(map(gpu_names.capability_of, gpus)),
}
OF_MACHINE: dict[str, Callable[[Snapshot, str], Answer]] = {
    "platform": lambda here, _: here.platform,
    "architecture": lambda here, _: here.context.architecture,
    "distribution": lambda here, _: here.context.distribution,
    "container": lambda here, _: here.context.container or "",
    "wsl": lambda here, _: here.context.wsl or "",
    "scheduler": lambda here, _: here.context.scheduler or "",
    "conda": lambda here, _: here.context.conda or "",
    "vendors": lambda here, _: " ".join(
        sorted({vendors.NAMES.get(gpu.vendor_id or 0, "other").lower() for gpu in here.gpus})
    ),
    "gpu": lambda here, _: names(in_reach(here)),
    "gpu_count": lambda here, _: len(in_reach(here)),
    "gpu_class": lambda here, _: _shared(gpu.compute_class for gpu in in_reach(here)),
    "capability": lambda here, _: _capability(here),
    "driver": lambda here, _: system_facts.system(here).kernel.nvidia_version,
    "driver_cuda": lambda here, _: frameworks.driver_cuda(here),
    "works": lambda here, backend: works(here, backend),
    "variable": lambda here, name: _variable(here, name),
    "program": lambda here, name: system_facts.system(here).installed.programs.get(name),
    "python": lambda here, _: python.version if (python := here.facts(Python)) else None,
    "package": lambda here, name: _package(here, name),
    "shadow": lambda here, pattern: _shadow(here, pattern),
    "build": lambda here, name: (found := framework(here, name)) and (found.build.api or "cpu"),
    "build_cuda": lambda here, name: (
        found.build.api_version if (found := framework(here, name)) and found.cuda else None
    ),
    "too_new": lambda here, name: (found := framework(here, name)) and found.too_new_for_driver,
    "lacks_code": lambda here, name: (
        (found := framework(here, name)) and names(found.gpus_without_code)
    ),
    "shm_mib": lambda here, _: (size := here.context.shm_bytes) and size // MIB,
    "limit": lambda here, name: here.context.limits.get(name),
}


def facts_for(message: Message, line: str, text: Transcript, machine: Snapshot | None) -> Facts:
    """Answer from the line's groups, then from the rest of the text, then from the machine.

    There is no machine for a text that came from another one.
    """
    groups = {"line": line, **catalogue.groups_of(message, line)}

    def value_of(fact: str) -> str | None:
        name, _, argument = fact.partition(":")
        answer: Answer = groups.get(fact)
        if name == "percent":
            answer = _percent(groups.get(argument), groups.get("total"))
        if not answer and name in OF_TEXT:
            answer = OF_TEXT[name](text, argument)
        if answer is None and machine and name in OF_MACHINE:
            answer = OF_MACHINE[name](machine, argument)
        if not machine and text.gpus and name in OF_NAMED_GPUS:
            answer = OF_NAMED_GPUS[name](text.gpus)
        if isinstance(answer, bool):
            return "yes" if answer else ""
        return None if answer is None else str(answer)

    return value_of


def framework(snapshot: Snapshot, name: str) -> Framework | None:
    return next((found for found in frameworks.installed(snapshot) if found.name == name), None)


def works(snapshot: Snapshot, name: str) -> bool:
    """Tell whether this backend reaches a GPU here."""
    named = [backend for backend in BACKENDS if backend == name]
    return any(route_status.is_reached(snapshot, gpu, *named) for gpu in snapshot.gpus if named)


def size_in(text: str | None) -> int | None:
    try:
        return parse_size(text or "")
    except BadInput:
        return None


def _percent(part: str | None, whole: str | None) -> int | None:
    size, total = size_in(part), size_in(whole)
    return 100 * size // total if size is not None and total else None


def _label(text: Transcript, package: str) -> re.Match[str] | None:
    return LABEL.search(text.versions.get(package, ""))


def in_reach(snapshot: Snapshot) -> list[Device]:
    """List the GPUs that a program would take: no masked one, and cards before built-in ones."""
    gpus = [gpu for gpu in snapshot.gpus if not gpu.masked_by and not gpu.slice_count]
    return [gpu for gpu in gpus if gpu.type != "integrated"] or gpus


def _shared(values: Iterable[str | None]) -> str | None:
    """Give what all the GPUs have. Where they differ, it is not known which one was used."""
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _capability(snapshot: Snapshot) -> str | None:
    chip = _shared(gpu.compute_class for gpu in in_reach(snapshot))
    parts = re.fullmatch(r"sm_(\d+)(\d)", chip or "")
    return f"{parts[1]}.{parts[2]}" if parts else None


def _variable(snapshot: Snapshot, name: str) -> str | None:
    """Give a variable's value. Only of one that a snapshot would record is absence known."""
    python = snapshot.facts(Python)
    recorded = {**(python.variables if python else {}), **snapshot.environment}
    if name in recorded:
        return recorded[name] or '""'
    return "" if GPU_VARIABLES.fullmatch(name) else None


def _package(snapshot: Snapshot, name: str) -> str | None:
    """Give a package's version. Absence is not known, since a snapshot records only some."""
    python = snapshot.facts(Python)
    package = python and python.package(name)
    return package.version if package else None


def _shadow(snapshot: Snapshot, pattern: str) -> str | None:
    if not (python := snapshot.facts(Python)):
        return None
    return next((shadow.path for shadow in python.shadows if re.match(pattern, shadow.name)), "")

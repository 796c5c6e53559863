"""Every check, and every proposer of experiments. Both are pure functions of a snapshot."""

import fnmatch
import importlib
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from types import ModuleType
from typing import Literal, NamedTuple

from gpudoctor.doctor import checks
from gpudoctor.model.experiment import Change
from gpudoctor.model.finding import LINKS, Finding, Link
from gpudoctor.model.names import parse_name, split_names
from gpudoctor.model.snapshot import Snapshot

Find = Callable[[Snapshot], Iterable[Finding]]
# When a finding becomes evidence under another:
#   link         when earlier links explain all of its scope
#   symptom      when any cause touches its scope
#   independent  never: it would remain after the others were fixed
Role = Literal["link", "symptom", "independent"]


class Check(NamedTuple):
    id: str
    link: Link
    description: str
    role: Role
    hazard: bool  # computing on the routes in its scope could do harm, so they are not tried
    find: Find
    fallback: bool = False  # it says only that a program failed, so any cause takes its place


class Proposer(NamedTuple):
    propose: Callable[[Snapshot], Iterable[Change]]
    general: bool  # its changes stand for no known cause


def check(
    id: str,
    link: Link,
    description: str,
    *,
    role: Role = "link",
    hazard: bool = False,
    fallback: bool = False,
) -> Callable[[Find], Check]:
    """Mark a function that yields the findings of one kind of fault."""
    return lambda find: Check(id, link, description, role, hazard, find, fallback)


def proposer(propose: Callable[[Snapshot], Iterable[Change]]) -> Proposer:
    """Mark a function that yields changes to try, the best fix first.

    It is asked again after each round, and sees the experiments so far.
    """
    return Proposer(propose, general=False)


def general_proposer(propose: Callable[[Snapshot], Iterable[Change]]) -> Proposer:
    """Mark a proposer whose changes stand for no known cause."""
    return Proposer(propose, general=True)


def all_checks() -> list[Check]:
    """List the checks by their link in the chain, then by file and place in the file."""
    checks = [member for member in _members() if isinstance(member, Check)]
    return sorted(checks, key=lambda check: LINKS.index(check.link))


def all_proposers() -> list[Proposer]:
    """List the proposers, those of known causes first, since their fixes are the better ones."""
    proposers = [member for member in _members() if isinstance(member, Proposer)]
    return sorted(proposers, key=lambda proposer: proposer.general)


def choose(only: Iterable[str] = (), skip: Iterable[str] = ()) -> list[Check]:
    """List the checks that --only and --skip leave."""
    everything = all_checks()
    wanted, unwanted = _named(only, everything), _named(skip, everything)
    return [
        check
        for check in everything
        if check.id not in unwanted and (not wanted or check.id in wanted)
    ]


def _named(texts: Iterable[str], everything: list[Check]) -> set[str]:
    """Turn ids, links and patterns such as `vk-*`, apart or with commas, into ids."""
    known = {check.id: [check.id] for check in everything}
    known |= {
        link: [check.id for check in everything if check.link == link] or [link] for link in LINKS
    }
    found: set[str] = set()
    for text in texts:
        for name in (part.strip().lower() for part in split_names(text)):
            matching = fnmatch.filter([check.id for check in everything], name)
            found.update(matching or parse_name(name, known, "check", ["a name in --list-checks"]))
    return found


def _members() -> Iterator[object]:
    """Yield all that the files of checks/ define, so that a new file needs no registering."""
    for module in _modules():
        yield from vars(module).values()


@cache
def _modules() -> list[ModuleType]:
    """In the order of their own names, so that moving a file changes no order of findings."""
    found = pkgutil.walk_packages(checks.__path__, f"{checks.__name__}.")
    names = sorted((one.name for one in found if not one.ispkg), key=lambda n: n.rpartition(".")[2])
    return [importlib.import_module(name) for name in names]

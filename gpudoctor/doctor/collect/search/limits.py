"""Which of our limits a child could do without, and which only an administrator can lift."""

import math
import os
import re
import sys
from collections.abc import Iterable
from functools import cache

from gpudoctor.doctor.queries.system.limits import LIMITS
from gpudoctor.isolation import limits
from gpudoctor.isolation.call import call
from gpudoctor.isolation.runner import Child
from gpudoctor.model.search import UNLIMITED, Setting
from gpudoctor.model.sizes import MIB

# macOS refuses more, whatever its hard limit. Elsewhere some programs close each possible file.
MOST_FILES = 10_240 if sys.platform == "darwin" else 1 << 20
# Each thread reserves a stack of the limit's size, so this one can also be too high.
USUAL_STACK, HUGE_STACK = 8 * MIB, 512 * MIB
ASKING_SECONDS = 10


def liftable() -> list[Setting]:
    return [limit for limit, hard in _ours() if not hard or _may_lift(limit)]


def out_of_reach(words: str) -> tuple[Setting, ...]:
    """List the low hard limits that we may not raise, and that a failure's words point to."""
    capped = (limit for limit, hard in _ours() if hard and is_met(limit, words))
    return tuple(limit for limit in capped if not _may_lift(limit))


def is_met(limit: Setting, words: str) -> bool:
    return bool(re.search(LIMITS[limit.name].refusal, words, re.IGNORECASE))


def lifted(settings: Iterable[Setting]) -> dict[str, int]:
    """Give the limits among these settings as a Host takes them."""
    if sys.platform == "win32":
        return {}
    import resource

    return {
        limit.name: resource.RLIM_INFINITY
        if limit.to == UNLIMITED
        else int(limit.to) * LIMITS[limit.name].unit
        for limit in settings
        if limit.kind == "limit" and limit.to
    }


def _ours() -> list[tuple[Setting, bool]]:
    """List each limit that could be looser, and whether its hard limit would have to rise."""
    found = []
    for name, (soft, hard) in _current().items():
        row, most = LIMITS[name], MOST_FILES if name == "NOFILE" else math.inf
        capped = soft == hard < row.low
        to = most if capped else min(hard, most)
        if name == "STACK" and HUGE_STACK <= soft < math.inf:
            to = USUAL_STACK
        elif to <= soft:
            continue
        now, then = (
            UNLIMITED if size == math.inf else str(size // row.unit) for size in (soft, to)
        )
        found.append((Setting(kind="limit", name=name, value=now, to=then), capped))
    return found


def _current() -> dict[str, list[float]]:
    if sys.platform == "win32":
        return {}
    import resource

    return {
        name: [
            math.inf if size == resource.RLIM_INFINITY else size
            for size in resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))
        ]
        for name in LIMITS
        if hasattr(resource, f"RLIMIT_{name}")
    }


@cache
def _may_lift(limit: Setting) -> bool:
    """Have a child try it, since root in a container may lack the privilege."""
    if sys.platform == "win32" or os.geteuid():
        return False
    with Child(call(limits.apply, lifted([limit])), os.environ) as child:
        return child.result(ASKING_SECONDS).outcome == "ok"

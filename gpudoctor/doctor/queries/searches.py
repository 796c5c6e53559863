"""Reading searches: how to name what they found, and the fix that makes their change."""

from collections.abc import Iterable, Sequence

from gpudoctor.doctor.fixes import remedies
from gpudoctor.doctor.queries.system.limits import LIMITS, ulimit
from gpudoctor.doctor.queries.words import listing
from gpudoctor.model.finding import Fix
from gpudoctor.model.quoting import posix_quote
from gpudoctor.model.search import NO_USER_SITE, Search, Setting
from gpudoctor.model.snapshot import Snapshot


def title(setting: Setting) -> str:
    """Name a setting: "CC=/opt/gone/gcc", "/opt/old on PYTHONPATH", "`ulimit -n 8`"."""
    if setting.kind == "limit":
        return f"`{ulimit(setting, setting.value)}`"
    if setting.kind == "entry":
        return f"{setting.value or 'the empty entry'} on {setting.name}"
    if setting.kind == "switch":
        return "Python's user site" if setting.name == NO_USER_SITE else f"lacking {setting.name}"
    return setting.name if setting.value is None else f"{setting.name}={posix_quote(setting.value)}"


def titles(settings: Iterable[Setting]) -> str:
    return listing(map(title, settings))


def by_cure(snapshot: Snapshot) -> dict[tuple[Setting, ...], list[Search]]:
    groups: dict[tuple[Setting, ...], list[Search]] = {}
    for search in snapshot.searches:
        if search.cure:
            groups.setdefault(search.cure, []).append(search)
    return groups


def fix(snapshot: Snapshot, cure: Sequence[Setting], tried: str | None) -> Fix:
    commands = [ulimit(setting, setting.to) for setting in cure if setting.kind == "limit"]
    env = {setting.name: setting.to for setting in cure if setting.kind != "limit"}
    return remedies.fix(snapshot, " ".join(map(_advice, cure)), commands, env, tried)


def _advice(setting: Setting) -> str:
    if setting.kind == "limit":
        return (
            f"Change `ulimit {LIMITS[setting.name].flag}` in the shell or the job that starts it."
        )
    if setting.kind == "entry":
        return f"Take {setting.value or 'the empty entry'} off {setting.name}."
    if setting.name == NO_USER_SITE and setting.kind == "switch":
        return "Have Python ignore the packages that `pip install --user` left."
    if setting.kind == "switch":
        return f"Set {setting.name}."
    return f"Unset {setting.name}, or correct its value."

"""The passport file: reading it, and changing it so that nothing in it is lost."""

import contextlib
import glob
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from gpudoctor.discovery.variables import safe_stamp
from gpudoctor.model import codec
from gpudoctor.model.errors import BadInput
from gpudoctor.model.passport import Passport
from gpudoctor.records import later_releases, locks, ownership
from gpudoctor.records.atomic import write_atomically
from gpudoctor.records.location import kept_at as kept_at
from gpudoctor.records.location import named_file
from gpudoctor.records.location import path_for as path_for

# More files than this are a cluster's, whose shared home is too slow to search before each job.
MOST_FILES_SEARCHED = 32
HEAD_BYTES = 1024


class _Stored(NamedTuple):
    passport: Passport  # an empty one, unless the file can be used
    document: later_releases.Document  # as it was parsed
    problem: str | None = None


def load(machine: str) -> tuple[Passport, str | None]:
    """The stored passport; or an empty one, and why the file cannot be used."""
    stored = _read(path_for(machine), machine)
    return stored.passport, stored.problem


def predecessor(machine: str, host: str) -> Passport | None:
    """The last passport of this host under another fingerprint, as before a card was changed."""
    path = path_for(machine)
    if not path or named_file() or os.path.exists(path):
        return None
    with contextlib.suppress(OSError):
        files = list(path.parent.glob("passport-*.toml"))
        if len(files) > MOST_FILES_SEARCHED:
            return None
        for file in sorted(filter(Path.is_file, files), key=os.path.getmtime, reverse=True):
            with file.open("rb") as opened:
                if f'\nhost = "{host}"'.encode(errors="replace") in opened.read(HEAD_BYTES):
                    return _read(file, file.stem.removeprefix("passport-")).passport
    return None


def update(machine: str, change: Callable[[Passport], Passport]) -> list[str]:
    """Change the stored passport, and return the warnings for the user.

    It is read again under a lock on its folder, since another run may have had no use of the lock
    file. A file that we cannot use may still matter to the user, so it is renamed and kept.
    """
    path = path_for(machine)
    if not path:
        return ["the passport could not be saved: set HOME or XDG_CACHE_HOME to a folder"]
    real, notes = Path(os.path.realpath(path)), []
    try:
        ownership.make_folder(real.parent)
        with locks.by_reading(real.parent):
            old, document, problem = _read(path, machine)
            refuse_named(problem)
            new = later_releases.rewritten(document, old, change(old))
            for draft in real.parent.glob(f".{glob.escape(real.name)}.{'[0-9a-f]' * 8}"):
                draft.unlink()  # of a run that was killed
            if problem:
                notes.append(f"that file is kept as {real.replace(_unused_name(real))}")
            is_new = not os.access(real, os.W_OK)
            if is_new and named_file() and real.exists():
                return [f"the passport could not be saved to {path}: it is read-only"]
            write_atomically(real, _text(new, path))
            if is_new:
                ownership.hand_over(real)
    except OSError as error:
        notes.append(f"the passport could not be saved to {path}: {error.strerror}")
    return notes


def remove(machine: str) -> list[str]:
    """Remove the passport, and return the reason if that failed."""
    path = path_for(machine)
    try:
        if path and named_file() and path.exists() and not os.access(path, os.W_OK):
            return [f"cannot remove {path}: it is read-only"]
        if path:
            path.unlink(missing_ok=True)
    except OSError as error:
        return [f"cannot remove {path}: {error.strerror}"]
    return []


def _read(path: Path | None, machine: str) -> _Stored:
    empty = _Stored(Passport(machine=machine), {})
    if not path or not os.path.exists(path):
        return empty
    if named_file() and path.is_file() and not path.stat().st_size:  # as mktemp makes it
        return empty
    try:
        document = codec.read_document(path, "passport", as_pasted=bool(named_file()))
        passport = codec.convert(later_releases.split(document)[0], Passport, path)
    except BadInput as error:
        return empty._replace(problem=str(error))
    if passport.machine != machine:
        cards = ", ".join(dict.fromkeys(old.name for old in passport.measurements if old.name))
        theirs = f" (it has {cards})" if cards else ""
        return empty._replace(problem=f"{path} is from another machine or other cards{theirs}")
    # An earlier release stamped its figures with every value whole.
    safe = (replace(old, stamp=safe_stamp(old.stamp)) for old in passport.measurements)
    return _Stored(replace(passport, measurements=tuple(safe)), document)


def refuse_named(problem: str | None) -> None:
    if problem and named_file():
        raise BadInput(f"{problem}; it is left as it is, so name another file")


def _unused_name(path: Path) -> Path:
    suffixes = (f".unused-{n}" if n > 1 else ".unused" for n in itertools.count(1))
    return next(name for name in map(path.with_suffix, suffixes) if not os.path.lexists(name))


def _text(document: later_releases.Document, path: Path) -> str:
    if path.suffix.lower() == ".json":
        return codec.to_json(document) + "\n"
    return codec.to_toml(document)

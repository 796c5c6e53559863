"""Where a document goes: to a file that appears whole, or to a stream."""

import contextlib
import errno
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpudoctor.model.errors import BadInput
from gpudoctor.records import location, store
from gpudoctor.records.atomic import write_atomically

# node_exporter runs as a user of its own, and root's umask may be 077.
READABLE_BY_ALL = 0o644
DESCRIPTOR = re.compile(r"(?:/dev|/proc/(?P<pid>\d+)(?:/task/\d+)?)/fd/(?P<number>\d{1,9})")
MOST_LINKS = 40  # Linux follows no more


def check_outputs(
    outputs: dict[str, str | None], inputs: Mapping[str, Path | str | None] = {}
) -> None:
    """Refuse, before any work, a name that is no file's or whose file holds something else.

    `outputs` has each flag's value as it was typed, since a Path drops the slash of `folder/`.
    """
    taken = {
        flag: Path("/dev/stdin") if str(source) == "-" else _expanded(source)
        for flag, source in inputs.items()
        if source
    }
    for flag, name in outputs.items():
        if name is None:
            continue
        if name == "-":
            raise BadInput(f"{flag} takes a file; without it, the report goes to standard output")
        if not name:
            raise BadInput(f"{flag} takes a file, and its name is empty")
        path = _expanded(name)
        with _writing(name):
            if os.path.basename(name) in ("", ".", "..") or path.is_dir():
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            if path.exists() and not path.is_file():
                continue
            if _is_stored_passport(path):
                raise BadInput(f"{flag} {name} is the stored passport; name another file")
            for other, file in taken.items():
                both_streams = other not in inputs and _descriptor(path) and _descriptor(file)
                if _same(path, file) and not both_streams:
                    raise BadInput(f"{flag} and {other} name the same file, {name}")
        taken[flag] = path


def check_writable(name: str) -> None:
    """Refuse a file that could not be written, where the work is too long to be lost."""
    path = _expanded(name)
    with _writing(name):
        if not _descriptor(path):
            place = path if path.exists() else Path(os.path.realpath(path)).parent
            place.stat()
            if not os.access(place, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))


def deliver(text: str, form: str, output: str | None) -> None:
    if output:
        export(output, f"{text}\n", READABLE_BY_ALL if form == "prometheus" else None)
    elif form == "prometheus":  # it is UTF-8 with bare line feeds, whatever the console has
        sys.stdout.buffer.write(f"{text}\n".encode())
    else:
        print(text)


def export(name: str, text: str, new_mode: int | None = None) -> None:
    """Write a file that the user named. A link, a pipe, a stream or /dev/null stays what it is."""
    path = _expanded(name)
    with _writing(name):
        if (number := _our_stream(path)) is not None:
            # Opened again by name, it would lose its place in a redirected file.
            sys.stdout.flush()
            with open(number, "wb", closefd=False) as stream:
                stream.write(text.encode())
        elif _descriptor(path) or (path.exists() and not path.is_file()):
            with path.open("ab") as stream:
                stream.write(text.encode())
        elif path.exists() and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        else:
            write_atomically(Path(os.path.realpath(path)), text, new_mode)


@contextlib.contextmanager
def _writing(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"cannot write {name}: {error.strerror}") from None


def _expanded(name: str | Path) -> Path:
    return Path(os.path.expanduser(name))  # no shell expands --output=~/file


def _same(path: Path, other: Path) -> bool:
    if os.path.exists(path) and os.path.exists(other):
        return path.samefile(other)
    return os.path.realpath(path) == os.path.realpath(other)


def _is_stored_passport(path: Path) -> bool:
    """Tell whether it is any machine's, since a cluster's nodes share one home."""
    if named := location.named_file():
        return _same(path, named)
    if not (pattern := store.path_for("*")):
        return False
    real = Path(os.path.realpath(path))
    if real.match(pattern.name) and _same(real.parent, pattern.parent):
        return True
    stored = pattern.parent.glob(pattern.name) if os.path.isdir(pattern.parent) else ()
    return any(_same(path, passport) for passport in stored)


def _descriptor(path: Path) -> re.Match[str] | None:
    """Follow links one at a time, and stop at one that stands for a process's open file."""
    for _ in range(MOST_LINKS):
        path = Path(os.path.realpath(path.parent), path.name)
        if (found := DESCRIPTOR.fullmatch(str(path))) or not path.is_symlink():
            return found
        path = path.parent / path.readlink()
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))


def _our_stream(path: Path) -> int | None:
    """Give the descriptor that the caller gave us for this file, if there is one."""
    found = _descriptor(path)
    if found and found["pid"] in (None, os.path.basename(os.path.realpath("/proc/self"))):
        number = int(found["number"])
        if number > 2 and not os.get_inheritable(number):  # we opened it, for another purpose
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        return number
    for number in (1, 2):
        if path.is_file() and os.path.samestat(path.stat(), os.fstat(number)):
            return number
    return None

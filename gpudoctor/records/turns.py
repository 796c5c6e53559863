"""Keep two runs from measuring at once. `select` never needs this, and filelock is slow to load."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from gpudoctor.records import locks, ownership, store
from gpudoctor.records.location import named_file, path_for


@contextlib.contextmanager
def locked(machine: str, on_wait: Callable[[], None]) -> Iterator[bool]:
    """Wait until no other run measures. Gives whether this one had to wait.

    Raises if the user has named a file that is not this machine's passport.
    """
    if not (path := path_for(machine)):
        yield False
        return
    if named_file():
        store.refuse_named(store.load(machine)[1])
    # Beside a file of the user's, NAME.lock could be another tool's.
    lock = path.with_name(f".{path.name}.lock") if named_file() else path.with_suffix(".lock")
    with _on_file(lock, on_wait) as waited:
        yield waited


@contextlib.contextmanager
def _on_file(path: Path, on_wait: Callable[[], None]) -> Iterator[bool]:
    """Hold a lock file, which may be another user's. Gives whether this run had to wait."""
    lock, waited, is_new = filelock.FileLock(path), False, not os.path.lexists(path)
    with contextlib.ExitStack() as held:
        try:
            ownership.make_folder(path.parent)
            try:
                held.enter_context(lock.acquire(blocking=False))
            except filelock.Timeout:
                on_wait()
                held.enter_context(lock.acquire())
                waited = True
        except (OSError, NotImplementedError):
            waited = held.enter_context(locks.by_reading(path, on_wait))
        if is_new:
            ownership.hand_over(path)
        yield waited

"""A lock that needs no file of its own, as keeps two runs from writing at once."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path


@contextlib.contextmanager
def by_reading(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[bool]:
    """Lock a file or folder with no right to write to it. Gives whether this run had to wait.

    Windows has no such lock, and Lustre may be mounted with none at all; the block then just runs.
    """
    waited = False
    with contextlib.ExitStack() as held:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
                held.callback(os.close, descriptor)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    on_wait()
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                    waited = True
        yield waited

"""The limits that a process inherits, as `ulimit` names them, and how a program meets each."""

from typing import NamedTuple

from gpudoctor.model.quoting import posix_quote
from gpudoctor.model.search import Setting
from gpudoctor.model.sizes import GIB, MIB


class Limit(NamedTuple):
    flag: str
    what: str
    unit: int = 1  # of `ulimit`, in the kernel's
    low: int = 0  # a hard limit under this was set on purpose; the kernel's defaults are not
    refusal: str = "(?!)"  # a pattern for what a program says as it meets the limit


NO_MEMORY = (
    r"MemoryError|bad_alloc|failed to map segment|allocate memory|ALLOC_FAILED|MemoryAllocation"
    r"|out.of.(host.)?memory(?!\. Tried to allocate)"  # that is how torch says that the GPU is full
)
NO_THREAD = r"start new thread|pthread_create|Resource temporarily unavailable|spawn thread"
# CORE is left out, since raising it only fills the disk.
LIMITS = {
    # CUDA reserves addresses for all of the memory of the GPUs and of the machine.
    "AS": Limit("-v", "address space", 1024, 64 * GIB, f"{NO_MEMORY}|{NO_THREAD}"),
    "DATA": Limit("-d", "data", 1024, 64 * GIB, NO_MEMORY),
    "NOFILE": Limit("-n", "open files", 1, 1025, r"Too many open files|EMFILE|Error 24\b"),
    "NPROC": Limit("-u", "processes", 1, 1025, NO_THREAD),
    "STACK": Limit("-s", "stack", 1024, 8 * MIB, r"stack overflow|SIGSEGV"),
    "MEMLOCK": Limit("-l", "locked memory", 1024, 8 * MIB, r"ibv_(reg_mr|create)|m(em)?lock"),
    "FSIZE": Limit("-f", "a file's size", 1024, 64 * GIB, r"File too large|SIGXFSZ"),
    "CPU": Limit("-t", "CPU time", 1, 86_400, r"CPU time limit|SIGXCPU"),
    "RSS": Limit("-m", "resident memory", 1024),
    "SIGPENDING": Limit("-i", "pending signals"),
    "MSGQUEUE": Limit("-q", "message queues"),
    "NICE": Limit("-e", "priority"),
    "RTPRIO": Limit("-r", "real-time priority"),
}


def ulimit(limit: Setting, value: str | None) -> str:
    """Give the command that sets a limit. Only an edited snapshot has a value that is no word."""
    return f"ulimit {LIMITS[limit.name].flag} {posix_quote(value or '')}"

"""One thin file for each command. The only importer of typer."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import TYPE_CHECKING, NoReturn

from gpudoctor.cli.signals import stoppable
from gpudoctor.cli.streams import guarded
from gpudoctor.isolation.forking import server_ready
from gpudoctor.probes.host import Host

if TYPE_CHECKING:
    from gpudoctor.discovery.probing import Probing

PROBING_COMMANDS = ("devices", "caps", "doctor", "passport", "select", "stress")
NO_PROBES = {"--help", "-h", "--from", "--list-checks", "compare"}
NO_MEASURING = {"--show", "--check", "--clear"}
# These commands go on to compute, in the children that listed the devices.
COMPUTING_COMMANDS = ("doctor", "passport", "select")
OBJECTS_BETWEEN_COLLECTIONS = 100_000  # imports make tens of thousands, and none is garbage


@guarded
def main() -> NoReturn:
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    arguments = sys.argv[1:]
    ours = arguments[: arguments.index("--")] if "--" in arguments else arguments
    # `doctor` probes once the user's program has ended, whether it runs that or reads its output.
    later = ours[:1] == ["doctor"] and (ours != arguments or _has_piped_log(ours))
    with stoppable(), _head_start([] if later else ours) as probing:
        from gpudoctor.cli.dispatch import run

        status = run(arguments, probing, as_json=_wants_json(ours))
    gc.freeze()  # Python would look through every object once more as it exits
    sys.exit(status)


def _wants_json(arguments: list[str]) -> bool:
    """Read here, since a failure is one document too when typer refuses the arguments."""
    return "--json" in arguments or "json" in map(str.lower, _values(arguments, "--format"))


def _has_piped_log(arguments: list[str]) -> bool:
    return any(name == "-" or not os.path.isfile(name) for name in _values(arguments, "--log"))


def _values(arguments: list[str], flag: str) -> list[str]:
    words = (part for word in arguments for part in word.split("=", 1))
    return [word for before, word in pairwise(words) if before == flag]


@contextmanager
def _head_start(arguments: list[str]) -> "Iterator[Probing]":
    """Start the probes that the command is sure to need, and their server before anything else."""
    host, words = Host.local(), {word.partition("=")[0] for word in arguments}
    command = arguments[0] if arguments else None
    wanted = command in PROBING_COMMANDS and not words & NO_PROBES
    with ExitStack() as server:
        if wanted:
            server.enter_context(server_ready(host.env))
        from gpudoctor.discovery.probing import Probing, is_never_remembered
        from gpudoctor.probes.registry import DISCOVERY_PROBES, DOCTOR_PROBES

        with Probing(host, stay=not wanted or command in COMPUTING_COMMANDS) as probing:
            probing.push(server)  # `select` closes it before it becomes the user's command
            if wanted and command == "doctor" and not words & {"--passive", "--device"}:
                from gpudoctor.compute import pocl

                probing.early_trial = pocl.begin_trial(host, probing)
            if command == "passport" and not words & NO_MEASURING:
                probing.then_import = "gpudoctor.passport.bench.imports"
            probing.start(
                spec
                for spec in (DISCOVERY_PROBES if wanted else ())
                if command != "select" or is_never_remembered(spec, host)
                if not (spec.opens_context and "--passive" in words)
            )
            if wanted and command == "doctor":
                probing.start(
                    spec for spec in DOCTOR_PROBES if not (spec.users_python or spec.when)
                )
            yield probing

"""Read the build of a program that is an executable. That opens no context."""

from msgspec.structs import replace

from gpudoctor.discovery.probing import Probing
from gpudoctor.doctor.queries.frameworks import extensions
from gpudoctor.doctor.queries.programs import tools
from gpudoctor.model.probe import Probe
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.probes.host import Host
from gpudoctor.probes.registry import TOOL_PROBE


def with_tool(host: Host, snapshot: Snapshot, timeout: float) -> Snapshot:
    """Add what the files say of the goal's program. The command and process must be known."""
    if not (native := tools.entry(snapshot)):
        return snapshot
    seen = snapshot.watched or snapshot.process
    if seen and seen.python and extensions.of_program(snapshot):
        return snapshot  # the user's program has its own copy, as llama-cpp-python is
    arguments = {**native._asdict(), "argv": tools.own_command(snapshot)}
    if process := tools.own_process(snapshot):
        if process.container and "/snap/" not in (process.executable or ""):
            elsewhere = Probe(name="tool", outcome="ok", facts={"unread": "it runs in a container"})
            return replace(snapshot, probes=(*snapshot.probes, elsewhere))
        arguments |= {"executable": process.executable, "ours": process.ours, "argv": process.argv}
        if process.environment is not None:
            # Another user's folders must never reach our loader.
            theirs = process.environment.get("LD_LIBRARY_PATH", "")
            arguments["library_path"] = theirs if process.ours else ""
    with Probing(host) as probing:
        answers = probing.collect(timeout, [TOOL_PROBE._replace(arguments=lambda: arguments)])
    return replace(snapshot, probes=(*snapshot.probes, *answers))

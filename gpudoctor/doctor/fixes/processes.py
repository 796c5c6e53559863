"""Fixes for a running process. They go where it gets its settings, which is not this shell."""

from collections.abc import Mapping

from msgspec.structs import replace

from gpudoctor.doctor.fixes import containers, permissions, units
from gpudoctor.doctor.queries.system import device_nodes, sandbox
from gpudoctor.doctor.queries.system.device_nodes import Obstacle
from gpudoctor.doctor.queries.words import listing
from gpudoctor.model.finding import Fix
from gpudoctor.model.process import Cure, Process
from gpudoctor.model.quoting import posix_quote
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.system import Unit

# The flag of `ulimit`, and the bytes in its unit.
ULIMIT = {
    "AS": ("-v", 1024),
    "DATA": ("-d", 1024),
    "NOFILE": ("-n", 1),
    "NPROC": ("-u", 1),
    "STACK": ("-s", 1024),
    "MEMLOCK": ("-l", 1024),
}


def ulimit(name: str, soft: int) -> str:
    flag, unit = ULIMIT.get(name, (name, 1))
    return f"ulimit {flag} {'unlimited' if soft < 0 else soft // unit}"


def restart(process: Process, text: str = "") -> Fix:
    if (unit := _own_unit(process)) and not unit.transient:
        return Fix(text=f"Restart {unit.service}.{text}", commands=(units.restart(unit),))
    if process.notebook:
        return Fix(text=f"Restart the notebook's kernel.{text}")
    return Fix(text=f"Stop it, and start it again.{text}")


def change(snapshot: Snapshot, process: Process, cure: Cure) -> Fix:
    """Change its variables and limits. A unit is edited only for what it gave, or could give."""
    steps = [_step(name, value) for name, value in cure.env.items()]
    steps += [f"give it this shell's {name}" for name in cure.copied]
    steps += [f"raise its limit to `{ulimit(name, soft)}`" for name, soft in cure.limits.items()]
    what = listing(steps)
    what = what[:1].upper() + what[1:]
    origins = (process.origins.get(name) for name, value in cure.env.items() if value is not None)
    if files := [origin.file for origin in origins if origin and origin.environment_file]:
        fix = replace(restart(process), text=f"{what} in {files[0]}, and then restart it.")
    elif process.unit and not cure.copied and _unit_decides(process, process.unit, cure):
        lines = [units.assignment(name, value) for name, value in cure.env.items()]
        lines += [
            f"Limit{name}={'infinity' if soft < 0 else soft}" for name, soft in cure.limits.items()
        ]
        fix = units.drop_in(process.unit, what, lines)
    else:
        fix = Fix(text=f"{what} {_where(snapshot, process)}")
    return replace(fix, env=dict(cure.env))


def grant_access(snapshot: Snapshot, process: Process, obstacle: Obstacle) -> Fix:
    """Give it the nodes' group. A process keeps the groups that its session began with."""
    unit = _own_unit(process)
    joined = device_nodes.joined_since_login(obstacle.nodes)
    if unit and (added := units.add_groups(unit, obstacle.nodes)):
        return restart(process) if joined else added
    if joined and process.unit and process.unit.of_user:
        return Fix(
            text="Reboot, or end all your sessions: your systemd manager has the old groups."
        )
    if joined:
        return Fix(text="Log in again and start it from there, not from an older tmux or server.")
    fix = permissions.grant_access(snapshot, obstacle)
    user = '"$USER"' if process.ours else posix_quote(process.user or "USER")
    commands = tuple(command.replace('"$USER"', user) for command in fix.commands)
    return Fix(text=f"{fix.text} Then start it again.", commands=commands)


def pass_in(snapshot: Snapshot, process: Process, vendor: int | None) -> Fix:
    if not process.container:
        return Fix(text="Start it again outside that sandbox, or with the GPU's nodes passed in.")
    inside = replace(snapshot.context, container=process.container)
    return containers.pass_in(replace(snapshot, context=inside), vendor)


def _own_unit(process: Process) -> Unit | None:
    return process.unit if process.leads_unit else None


def _step(name: str, value: str | None) -> str:
    return f"unset {name}" if value is None else f"set {name}={posix_quote(value)}"


def _unit_decides(process: Process, unit: Unit, cure: Cure) -> bool:
    """Tell whether the unit gave what is to change. Its script could set a variable anew."""
    env: Mapping[str, str] = process.environment or {}
    direct = process.leads_unit and bool(process.server)
    variables = (
        name in process.origins or direct or (process.leads_unit and value and name not in env)
        for name, value in cure.env.items()
    )
    limits = (process.leads_unit or sandbox.named(unit, f"Limit{name}") for name in cure.limits)
    return all(variables) and all(limits)


def _where(snapshot: Snapshot, process: Process) -> str:
    if process.container:
        return "in its container's settings, and create the container again."
    if process.notebook:
        return "in its kernel.json or where Jupyter is started, and then restart Jupyter."
    if process.server and snapshot.platform == "win32":
        return "in your account's environment variables, then quit it and start it again."
    if process.server and snapshot.platform == "darwin":
        return "with launchctl, or in the shell that starts it, then quit it and start it again."
    if unit := _own_unit(process):
        return f"in {unit.service} or the script that it runs, and restart it."
    return "in the shell or script that starts it, and start it again."

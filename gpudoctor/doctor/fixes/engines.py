"""Fixes for a container engine's set-up, as NVIDIA's guide to its toolkit gives them."""

from gpudoctor.doctor.queries.places import engines
from gpudoctor.model.finding import Fix
from gpudoctor.model.places import CdiFile, Engine
from gpudoctor.model.quoting import posix_quote

GUIDE = (
    "https://docs.nvidia.com/datacenter/cloud-native/container-toolkit/latest/install-guide.html"
)
USUAL_CDI = "/etc/cdi/nvidia.yaml"
STOPS = "A restart stops the running containers."


def restart(engine: Engine) -> str:
    systemctl = "systemctl --user" if engine.kind == "rootless" else "sudo systemctl"
    return f"{systemctl} restart docker"


def install_toolkit(engine: Engine) -> Fix:
    """Give no command, since most distributions have the package only from NVIDIA."""
    then = f"`{_generate(USUAL_CDI)}`"
    if engine.name == "docker":
        then = f"`{_configure(engine)}` and `{restart(engine)}`"
    who = "run" if engine.name == "docker" and engine.kind == "rootless" else "run, as root,"
    then = then.replace("sudo ", "")
    return Fix(text=f"Install nvidia-container-toolkit ({GUIDE}), then {who} {then}.")


def register_runtime(engine: Engine) -> Fix:
    commands = (_configure(engine), restart(engine))
    return _with_ctk(engine, f"Register it, and restart Docker. {STOPS}", *commands)


def write_cdi(engine: Engine, file: CdiFile | None = None) -> Fix:
    if file and not engines.is_nvidias(file):
        return Fix(text="Write it again with the vendor's container toolkit.")
    if not file:
        text = "Write one. Do so again after each update of the driver."
        return _with_ctk(engine, text, _generate(USUAL_CDI))
    return _with_ctk(
        engine, "Write it again, and create the containers anew.", _generate(file.path)
    )


def write_older_cdi(engine: Engine, file: CdiFile) -> Fix:
    least = engines.READS_CDI[engine.name]
    if engines.older_than(engine, least) or not engines.is_nvidias(file):
        return Fix(text=f"Update {engines.title(engine)}.")
    text = (
        f"Update {engines.title(engine)}, or write the file in the older format. "
        "nvidia-cdi-refresh.service writes its own again at each boot."
    )
    flag = "--feature-flag no-additional-gids-for-device-nodes"
    return _with_ctk(engine, text, f"{_generate(file.path)} {flag}")


def set_no_cgroups(engine: Engine, value: bool) -> Fix:
    setting = f"nvidia-container-cli.no-cgroups={str(value).lower()}"
    text = "Change it. The one setting serves every engine here, so with both kinds use CDI."
    return _with_ctk(engine, text, f"sudo nvidia-ctk config --set {setting} --in-place")


def _with_ctk(engine: Engine, text: str, *commands: str) -> Fix:
    if engines.CTK not in engine.toolkit.programs:
        return install_toolkit(engine)
    return Fix(text=text, commands=commands)


def _configure(engine: Engine) -> str:
    command = "nvidia-ctk runtime configure --runtime=docker"
    if engine.config and engine.config != "/etc/docker/daemon.json":
        command += f" --config={posix_quote(engine.config)}"
    return command if engine.kind == "rootless" else f"sudo {command}"


def _generate(path: str) -> str:
    return f"sudo nvidia-ctk cdi generate --output={posix_quote(path)}"

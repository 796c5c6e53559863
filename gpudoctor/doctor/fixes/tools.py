"""Fixes for a program that is an executable, by where its build came from."""

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.fixes import system_packages
from gpudoctor.doctor.fixes.system_packages import PACKAGES
from gpudoctor.doctor.queries.drivers import route_status
from gpudoctor.doctor.queries.programs import ggml
from gpudoctor.doctor.queries.versions import release
from gpudoctor.model import vendors
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Fix
from gpudoctor.model.quoting import posix_quote, powershell_quote
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.tool import GgmlBackend, Tool

# ggml's names of the backends to offer for a vendor's GPU. Any other gets Vulkan.
BEST = {vendors.NVIDIA: "cuda", vendors.AMD: "hip", vendors.APPLE: "metal"}
RESTART = " Then restart ollama's server."


def folder_of(snapshot: Snapshot, path: str) -> str:
    return path.rpartition("\\" if snapshot.platform == "win32" and "\\" in path else "/")[0]


def put_first(snapshot: Snapshot, variable: str, folder: str) -> tuple[str, ...]:
    """Give the command that puts a folder first in a list, whose value it leaves to the shell."""
    if snapshot.platform == "win32":
        return (f"$env:{variable} = {powershell_quote(f'{folder};')} + $env:{variable}",)
    return (f'export {variable}={posix_quote(folder)}"${{{variable}:+:${variable}}}"',)


def add_backend(snapshot: Snapshot, tool: Tool, gpu: Device, name: str | None = None) -> Fix:
    """Get a build with this backend, or with the best one for the GPU."""
    program = snapshot.goal.program
    name = name or _best(snapshot, gpu)
    title = TITLES[ggml.api(GgmlBackend(name=name, path="")) or "vulkan"]
    after = RESTART if program == "ollama" else ""
    if tool.origin == "system":
        package = PACKAGES.get(f"{program}-{name}", {})
        if commands := system_packages.install(snapshot, package):
            return Fix(
                text=f"Install the package with its {title} backend.{after}", commands=commands
            )
    if tool.origin == "conda" and tool.prefix and name == "cuda":
        quote = powershell_quote if snapshot.platform == "win32" else posix_quote
        command = (
            f"conda install -p {quote(tool.prefix)} -c conda-forge {quote(f'{program}=*=cuda*')}"
        )
        return Fix(text=f"Install conda-forge's CUDA build.{after}", commands=(command,))
    if program == "llama.cpp":
        option = f"-DGGML_{name.upper()}=ON"
        return Fix(text=f"Install a {title} build of llama.cpp, or build it with `cmake {option}`.")
    text = f"Install a build with {title}, such as the one from https://ollama.com/download"
    if name == "hip" and snapshot.platform == "linux":
        text += ", whose ROCm libraries are a second archive"
    if not tool.origin:
        text += ". Keep its lib/ollama folder with the program"
    return Fix(text=f"{text}.{after}")


def find_libraries(snapshot: Snapshot, backend: GgmlBackend) -> Fix:
    """Let the loader find what a backend lacks."""
    variable = "PATH" if snapshot.platform == "win32" else "LD_LIBRARY_PATH"
    if backend.found_in and snapshot.goal.program == "ollama":
        return Fix(
            text=f"Add {backend.found_in} to {variable} in the server's environment.{RESTART}"
        )
    if backend.found_in:
        commands = put_first(snapshot, variable, backend.found_in)
        return Fix(text=f"Add {backend.found_in} to {variable}.", commands=commands)
    if not backend.missing:
        return Fix(text="Install a build that was made for this system, or build it here.")
    if all("vulkan" in name for name in backend.missing):
        commands = system_packages.install(snapshot, PACKAGES["vulkan-loader"])
        return Fix(text="Install the Vulkan loader.", commands=commands)
    if any(name in ggml.DRIVERS for name in backend.missing):
        return Fix(text="Run it where NVIDIA's driver is installed, or use a build without CUDA.")
    if snapshot.goal.program == "ollama":
        return Fix(text=f"Install ollama again, with all of its libraries.{RESTART}")
    if backend.name == "cuda" and backend.cuda:
        text = f"Install the runtime and cuBLAS of CUDA {release(backend.cuda)[0]}"
        if snapshot.platform == "win32":
            text += ", or unpack the release's cudart archive beside the program"
        return Fix(text=f"{text}. Those of another major version do not stand in for them.")
    return Fix(text="Install the runtime that it was built against, or build it again here.")


def _best(snapshot: Snapshot, gpu: Device) -> str:
    """ROCm leaves out most Radeons in processors, so those get Vulkan where that lists them."""
    on_vulkan = gpu in route_status.listed(snapshot, "vulkan")
    if gpu.vendor_id == vendors.AMD and gpu.type == "integrated" and on_vulkan:
        return "vulkan"
    return BEST.get(gpu.vendor_id or 0, "vulkan")

"""What the loaders found, and the variables that send them to other drivers and libraries."""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence

from gpudoctor.backends.table import DESCRIPTORS
from gpudoctor.doctor.queries.versions import release
from gpudoctor.model.backends import Backend
from gpudoctor.model.experiment import FOLDER, Change, ChangeKind
from gpudoctor.model.loaders import Driver, Loaders
from gpudoctor.model.snapshot import Snapshot

_ORDER: tuple[Backend, ...] = ("vulkan", "gl", "opencl")  # in which their findings are given
_LOADERS = {backend: loader for backend in _ORDER if (loader := DESCRIPTORS[backend].loader)}
LOADERS = {backend: loader.library for backend, loader in _LOADERS.items()}
KINDS = {backend: loader.driver_kind for backend, loader in _LOADERS.items()}
# The variables that decide which manifests a loader reads.
MANIFEST_VARIABLES = {backend: re.compile(loader.variables) for backend, loader in _LOADERS.items()}
# Those that take devices out of what Vulkan's manifests offer.
DEVICE_FILTERS = re.compile(r"VK_LOADER_DRIVERS_(SELECT|DISABLE)|MESA_VK_DEVICE_SELECT\w*")
DATA_FOLDERS, SYSTEM_DATA = "XDG_DATA_DIRS", ("/usr/local/share", "/usr/share")


def facts(snapshot: Snapshot) -> Loaders:
    """Give the loaders' facts, or empty ones, which no check takes for a fault."""
    return snapshot.facts(Loaders) or Loaders()


def manifest_text(library: str, api_version: str | None = None) -> str:
    """Write a Vulkan or EGL manifest that names this library."""
    driver = {"library_path": library}
    if api_version:
        driver["api_version"] = api_version
    return json.dumps({"file_format_version": "1.0.0", "ICD": driver})


def name(path: str) -> str:
    return posixpath.basename(path)


def entries(snapshot: Snapshot, variable: str) -> list[str]:
    """Split a variable that lists files or folders."""
    separators = "[: ]" if variable == "LD_PRELOAD" else ":"
    return [part for part in re.split(separators, snapshot.environment.get(variable, "")) if part]


def without(snapshot: Snapshot, variable: str, *unwanted: str) -> dict[str, str | None]:
    """Give the change that takes these entries out of a variable."""
    kept = [entry for entry in entries(snapshot, variable) if entry not in unwanted]
    return {variable: ":".join(kept) or None}


def with_folder(snapshot: Snapshot, folder: str, first: bool = False) -> dict[str, str | None]:
    """Give the change that puts a folder last, or first, on the library path."""
    others = [entry for entry in entries(snapshot, "LD_LIBRARY_PATH") if entry != folder]
    return {"LD_LIBRARY_PATH": ":".join([folder, *others] if first else [*others, folder])}


def ahead(snapshot: Snapshot, variable: str, *first: str | None) -> dict[str, str | None]:
    """Give the change that puts these entries before all that a variable holds."""
    return {variable: ":".join(filter(None, [*first, snapshot.environment.get(variable)]))}


def with_system_data(snapshot: Snapshot) -> dict[str, str | None]:
    """Give the change, if any, that puts the system's folders back in XDG_DATA_DIRS.

    Unsetting it would do as much, but other programs need what it holds now.
    """
    folders = entries(snapshot, DATA_FOLDERS)
    present = [folder.rstrip("/") for folder in folders]
    lost = [folder for folder in SYSTEM_DATA if folder not in present]
    is_set = DATA_FOLDERS in snapshot.environment
    return {DATA_FOLDERS: ":".join(folders + lost)} if is_set and lost else {}


def layers_off(snapshot: Snapshot, backend: Backend) -> dict[str, str | None]:
    """Give the change that turns off every layer, by switches that every loader heeds."""
    layers = facts(snapshot).layers if backend == "vulkan" else ()
    return {name: value for layer in layers for name, value in layer.switch.items()}


def choosing(
    snapshot: Snapshot,
    backend: Backend,
    drivers: Sequence[Driver],
    kind: ChangeKind,
    subject: str,
    new: Mapping[str, str] | None = None,
    listing_only: bool = False,
) -> Iterator[Change]:
    """Yield the ways to leave a loader just these drivers and some `new` manifests, best first."""
    files = dict(new or {})
    paths = [*(f"{FOLDER}/{file}" for file in files), *(driver.path for driver in drivers)]

    def change(variable: str, value: str, files: dict[str, str]) -> Change:
        return Change(
            kind=kind,
            subject=subject,
            backend=backend,
            env={variable: value},
            files=files,
            listing_only=listing_only,
        )

    if backend == "vulkan":
        variable = "VK_ICD_FILENAMES" if _old_vulkan_loader(snapshot) else "VK_DRIVER_FILES"
        yield change(variable, ":".join(paths), files)
    elif backend == "gl":
        yield change("__EGL_VENDOR_LIBRARY_FILENAMES", ":".join(paths), files)
    else:
        # ocl-icd takes one file or a folder, and Khronos' loader only a folder.
        if len(drivers) == 1 and not files and not listing_only:
            yield change("OCL_ICD_VENDORS", drivers[0].path, {})
        kept = {name(driver.path): f"{driver.library or ''}\n" for driver in drivers}
        files |= {f"{file.removesuffix('.icd')}.icd": line for file, line in kept.items()}
        yield change("OCL_ICD_VENDORS", f"{FOLDER}/", files)


def _old_vulkan_loader(snapshot: Snapshot) -> bool:
    """Tell whether it predates VK_DRIVER_FILES, of 1.3.207. Ubuntu 22.04's is 1.3.204."""
    copies = facts(snapshot).library(LOADERS["vulkan"]).usable
    version = release(copies[0].real.rpartition(".so.")[2] if copies else None)
    return len(version) == 3 and (1,) < version < (1, 3, 207)

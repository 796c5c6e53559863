"""Another libcuda is loaded in place of the driver's."""

import posixpath
import re
from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check, proposer
from gpudoctor.doctor.fixes import remedies
from gpudoctor.doctor.queries import proof
from gpudoctor.doctor.queries.drivers import loaders
from gpudoctor.doctor.queries.drivers.statuses import CUDA
from gpudoctor.model import vendors
from gpudoctor.model.experiment import Change
from gpudoctor.model.finding import Finding, Fix, Scope
from gpudoctor.model.loaders import Copy
from gpudoctor.model.snapshot import Snapshot

NAME, LINK_NAME = "libcuda.so.1", "libcuda.so"
STUB_OR_COMPAT = re.compile(r"/(stubs|compat)/")


@proposer
def the_drivers_libcuda(snapshot: Snapshot) -> Iterator[Change]:
    path = _loaded_stub(snapshot) or _loaded_compat(snapshot)
    if not path or not (env := _env_avoiding(snapshot, path)):
        return
    yield Change(kind="libcuda", subject=path, backend="cuda", env=env)
    # If that did not help, the same file may also be in the linker's cache.
    other = _alternative(snapshot, path, NAME)
    if other and proof.tried(snapshot, "libcuda") and not proof.cure(snapshot, "libcuda"):
        env = loaders.with_folder(snapshot, posixpath.dirname(other.path), first=True)
        yield Change(kind="libcuda", subject=path, backend="cuda", env=env)


@check("cuda-stub-library", "libraries", "The toolkit's link-time stub is loaded as libcuda.")
def cuda_stub_library(snapshot: Snapshot) -> Iterator[Finding]:
    has_gpu = any(gpu.vendor_id == vendors.NVIDIA for gpu in snapshot.gpus)
    link = loaders.facts(snapshot).library(LINK_NAME)
    if path := _loaded_stub(snapshot):
        cure = proof.cure(snapshot, "libcuda")
        yield Finding(
            severity="error" if has_gpu or cure else "info",
            summary="a link-time stub is loaded in place of the CUDA driver",
            evidence=(_resolves(snapshot, NAME, path),),
            confidence="proven" if cure else "certain",
            fix=_fix(snapshot, path, "Take the stubs off the path. They are only for linking."),
            scope=Scope(backends=("cuda",)),
        )
    elif link.state == "stub" and link.usable and has_gpu:
        yield _stub_under_link_name(snapshot, link.usable[0].path)


def _stub_under_link_name(snapshot: Snapshot, path: str) -> Finding:
    env = _env_avoiding(snapshot, path, LINK_NAME)
    return Finding(
        severity="warning",
        summary=f"programs that open {LINK_NAME} get a link-time stub, not the CUDA driver",
        evidence=(
            _resolves(snapshot, LINK_NAME, path),
            f"Those that open {NAME}, as most do, are not affected.",
        ),
        fix=remedies.fix(snapshot, "Take the stubs off the library path.", env=env),
    )


@check(
    "cuda-compat-shadows-driver",
    "libraries",
    "A forward-compatibility libcuda that does not suit this driver or GPU is loaded.",
)
def cuda_compat_shadows_driver(snapshot: Snapshot) -> Iterator[Finding]:
    path, probe = _loaded_compat(snapshot), snapshot.probe("cuda")
    if not path or not probe:
        return
    version, driver = _version(snapshot, path), _driver_version(snapshot)
    unfit = f"It is version {version}, and the driver is {driver}." if version and driver else ""
    if probe.code in CUDA.no_forward_compatibility.values():
        unfit = "This GPU does not support forward compatibility."
    yield Finding(
        severity="error",
        summary="a compat copy of libcuda hides the driver's own",
        evidence=tuple(filter(None, [_resolves(snapshot, NAME, path), unfit])),
        confidence="proven" if proof.cure(snapshot, "libcuda") else "certain",
        fix=_fix(snapshot, path, "Let programs find the driver's own libcuda."),
        scope=Scope(backends=("cuda",)),
    )


def _loaded_stub(snapshot: Snapshot) -> str | None:
    probe = snapshot.probe("cuda")
    if not probe or probe.outcome != "failed" or not probe.library:
        return None
    # Before CUDA 11.1 a stub had no status of its own.
    is_stub = probe.code in CUDA.stub.values() or "/stubs/" in probe.library
    return probe.library if is_stub else None


def _loaded_compat(snapshot: Snapshot) -> str | None:
    """Find the compat libcuda that was loaded and does not suit the driver.

    The same statuses from the system's own libcuda mean a half-finished upgrade.
    """
    probe = snapshot.probe("cuda")
    if not probe or not probe.library or probe.code not in CUDA.versions_differ.values():
        return None
    paths = probe.library + _real_path(snapshot, probe.library)
    return probe.library if "/compat/" in paths else None


def _real_path(snapshot: Snapshot, path: str) -> str:
    copies = loaders.facts(snapshot).library(NAME).copies
    return next((copy.real for copy in copies if _same_path(copy.path, path)), path)


def _same_path(path: str, other: str) -> bool:
    return posixpath.normpath(path) == posixpath.normpath(other)


def _version(snapshot: Snapshot, path: str) -> str | None:
    found = re.search(r"\.so\.(\d{3}[\d.]+)$", _real_path(snapshot, path))
    return found[1] if found else None


def _driver_version(snapshot: Snapshot) -> str | None:
    reported = (gpu.driver for gpu in snapshot.gpus if gpu.vendor_id == vendors.NVIDIA)
    return loaders.facts(snapshot).nvidia_module or next(reported, None)


def _entries(snapshot: Snapshot, variable: str, path: str) -> list[str]:
    """List the entries of a variable that lead to this file."""
    target = path if variable == "LD_PRELOAD" else posixpath.dirname(path)
    return [entry for entry in loaders.entries(snapshot, variable) if _same_path(entry, target)]


def _resolves(snapshot: Snapshot, name: str, path: str) -> str:
    through = (
        variable
        for variable in ("LD_PRELOAD", "LD_LIBRARY_PATH")
        if _entries(snapshot, variable, path)
    )
    variable = next(through, None)
    return f"{variable} leads to {path}." if variable else f"{name} resolves to {path}."


def _alternative(snapshot: Snapshot, path: str, name: str) -> Copy | None:
    """Find another copy of the library, which is neither a stub nor a compat one."""
    copies = loaders.facts(snapshot).library(name).usable
    others = (copy for copy in copies if not _same_path(copy.path, path))
    return next((copy for copy in others if not STUB_OR_COMPAT.search(copy.path + copy.real)), None)


def _env_avoiding(snapshot: Snapshot, path: str, name: str = NAME) -> dict[str, str | None]:
    """Give the change of variables after which this file is no longer loaded."""
    for variable in ("LD_PRELOAD", "LD_LIBRARY_PATH"):
        if found := _entries(snapshot, variable, path):
            return loaders.without(snapshot, variable, *found)
    other = _alternative(snapshot, path, name)
    return loaders.with_folder(snapshot, posixpath.dirname(other.path), True) if other else {}


def _fix(snapshot: Snapshot, path: str, text: str) -> Fix:
    if cure := proof.cure(snapshot, "libcuda"):
        return proof.fix_from(snapshot, cure, text)
    if not _alternative(snapshot, path, NAME):
        text += " No other libcuda was found, so the NVIDIA driver is needed too."
    return remedies.fix(snapshot, text, env=_env_avoiding(snapshot, path))

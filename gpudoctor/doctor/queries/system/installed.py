"""What is installed here, so that a fix names nothing else."""

import re
from typing import NamedTuple

from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.system import Installed

BRANCH = r"(?P<branch>\d+(?:-server)?)"


class DriverRelease(NamedTuple):
    """What all packages of one NVIDIA driver share, on Ubuntu and its derivatives."""

    branch: str  # the end of their names: "580-server"
    version: str  # dpkg's: "580.126.20-0ubuntu0.24.04.2"


def facts(snapshot: Snapshot) -> Installed:
    return system_facts.system(snapshot).installed


def has_program(snapshot: Snapshot, name: str) -> bool:
    return facts(snapshot).programs.get(name, False)


def lacks_program(snapshot: Snapshot, name: str) -> bool:
    """Tell whether it was looked for in vain, in folders that do show other programs."""
    return has_program(snapshot, "sh") and facts(snapshot).programs.get(name) is False


def on_jetson(snapshot: Snapshot) -> bool:
    return system_facts.system(snapshot).tegra or "tegra" in (snapshot.context.kernel or "")


def nvidia_release(snapshot: Snapshot) -> DriverRelease | None:
    """Find the packaged driver, unless the loaded module is of another version.

    The newest branch counts, since an older one beside it is an empty, transitional package.
    """
    pattern = rf"(?:libnvidia-compute|libnvidia-gl|nvidia-kernel-common)-{BRANCH}"
    releases = [
        DriverRelease(name["branch"], version)
        for package, version in facts(snapshot).packages.items()
        if (name := re.fullmatch(pattern, package))
    ]
    newest = max(releases, key=lambda release: release.branch, default=None)
    loaded = system_facts.system(snapshot).kernel.nvidia_version
    if newest and loaded and not re.match(rf"(\d+:)?{re.escape(loaded)}(?![.\d])", newest.version):
        return None
    return newest


def prebuilt_nvidia_module(snapshot: Snapshot) -> str | None:
    """Name the running kernel's package of the module that another kernel has as a package."""
    pattern = rf"(linux-modules-nvidia-{BRANCH}(?:-open)?)-\d+\.\d+\..+"
    names = (re.fullmatch(pattern, package) for package in facts(snapshot).packages)
    newest = max((name[1] for name in names if name), default=None)
    return f"{newest}-{snapshot.context.kernel}" if newest and kernel_packaged(snapshot) else None


def kernel_packaged(snapshot: Snapshot) -> bool | None:
    """Tell whether dpkg installed the running kernel. None where it lists no kernel at all."""
    images = [name for name in facts(snapshot).packages if name.startswith("linux-image-")]
    return any(name.endswith(f"-{snapshot.context.kernel}") for name in images) if images else None

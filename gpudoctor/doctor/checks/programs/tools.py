"""Whether the executable that was asked for is installed, where a shell finds it."""

from collections.abc import Iterator

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import system_packages
from gpudoctor.doctor.fixes.system_packages import PACKAGES
from gpudoctor.doctor.fixes.tools import folder_of, put_first
from gpudoctor.doctor.queries.frameworks import extensions
from gpudoctor.doctor.queries.programs import tools
from gpudoctor.doctor.queries.words import listing
from gpudoctor.model.finding import Finding, Fix
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.tool import Tool

COMES_WITH = {
    "nvcc": "It is part of the CUDA toolkit, and comes with neither the driver nor torch.",
    "hipcc": "It is part of ROCm.",
}


@check(
    "program-not-installed",
    "framework",
    "The executable that --for names is not installed.",
    role="independent",
)
def program_not_installed(snapshot: Snapshot) -> Iterator[Finding]:
    native, tool, name = tools.entry(snapshot), snapshot.facts(Tool), snapshot.goal.program or ""
    if not native or not tool or tool.path or tool.unread or extensions.of_program(snapshot):
        return
    if command := tools.own_command(snapshot):
        if "/" in command[0] or "\\" in command[0]:
            return  # a mistyped path, which the command's own failure tells
    elif snapshot.watched or snapshot.process or snapshot.pasted:
        return  # the program has run, so it lies where we did not look
    yield Finding(
        severity="error",
        summary=f"{name} is not installed, or is not on PATH",
        evidence=(
            f"No {listing(native.names, 'or')} was found.",
            *filter(None, [COMES_WITH.get(name)]),
        ),
        fix=Fix(
            text="Install it. If it lies elsewhere, add its folder to PATH.",
            commands=system_packages.install(snapshot, PACKAGES.get(name, {})),
        ),
        explains=tools.failed_command(snapshot),
    )


@check(
    "program-not-on-path",
    "framework",
    "The executable is installed, and its folder is not on PATH.",
    role="independent",
)
def program_not_on_path(snapshot: Snapshot) -> Iterator[Finding]:
    tool = snapshot.facts(Tool)
    if tools.entry(snapshot) and tool and tool.path and tool.off_path:
        folder, explains = folder_of(snapshot, tool.path), tools.failed_command(snapshot)
        yield Finding(
            severity="error" if explains else "warning",
            summary=f"{snapshot.goal.program} is installed, and is not on PATH",
            evidence=(f"{tool.path} was examined.",),
            fix=Fix(text=f"Add {folder} to PATH.", commands=put_first(snapshot, "PATH", folder)),
            explains=explains,
        )

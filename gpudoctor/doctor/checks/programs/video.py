"""Why ffmpeg cannot encode on a card: its build, the driver, or the card itself."""

from collections.abc import Iterator, Sequence

from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.fixes import nvidia, system_packages
from gpudoctor.doctor.fixes.system_packages import PACKAGES
from gpudoctor.doctor.queries.programs import encoders, tools
from gpudoctor.doctor.queries.programs.encoders import TABLE, Encoder
from gpudoctor.doctor.queries.programs.failures import COMMAND
from gpudoctor.doctor.queries.system import system_facts
from gpudoctor.doctor.queries.words import listing, names
from gpudoctor.model.finding import Finding, Fix, Severity
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.tool import Tool

# By vendor: the files that can drive its encoder, what to call them, and the package.
DRIVERS = {
    "NVIDIA": ({"nvidia-encode"}, "libnvidia-encode.so.1", None),
    "AMD": ({"radeonsi", "r600"}, "Mesa's VA driver", PACKAGES["va-amd"]),
    "Intel": ({"iHD", "i965"}, "Intel's VA driver", PACKAGES["va-intel"]),
}


@check(
    "ffmpeg-lacks-hardware-encoder",
    "framework",
    "This build of ffmpeg has no encoder for the card.",
    role="independent",
)
def ffmpeg_lacks_hardware_encoder(snapshot: Snapshot) -> Iterator[Finding]:
    if not (tool := tools.of_kind(snapshot, "ffmpeg")):
        return
    everything = list(encoders.expected(snapshot))
    for gpu in encoders.gpus(snapshot):
        own = [encoder for encoder in everything if encoder.gpu == gpu]
        lacking = [encoder for encoder in own if encoder.name not in tool.encoders]
        asked = [encoder for encoder in lacking if encoder.name in tool.asked]
        lacks_all = lacking == own and any(encoder.sure for encoder in own)
        if not asked and not lacks_all:
            continue
        wanted = asked or [encoder for encoder in own if encoder.usual and encoder.sure]
        what = asked[0].name if asked else "encoder"
        build = "a build" if lacks_all else "a newer build"
        titles = listing(dict.fromkeys(TABLE.apis[encoder.api].title for encoder in wanted))
        yield Finding(
            severity="error" if asked else _severity(snapshot, tool, own),
            summary=f"this build of ffmpeg has no {what} for {gpu.name}",
            evidence=(f"{tool.path} lacks {listing(encoder.name for encoder in wanted)}.",),
            fix=Fix(text=f"Install {build} of ffmpeg with {titles}."),
            explains=tools.failed_command(snapshot) if asked else (),
        )


@check(
    "video-driver-missing",
    "framework",
    "The library that drives a card's video encoder is not installed.",
    role="independent",
)
def video_driver_missing(snapshot: Snapshot) -> Iterator[Finding]:
    tool = tools.of_kind(snapshot, "ffmpeg")
    if not tool or snapshot.platform != "linux":
        return
    built = [e for e in encoders.expected(snapshot) if e.usual and e.name in tool.encoders]
    for vendor, (files, title, package) in DRIVERS.items():
        own = [encoder for encoder in built if encoder.gpu.vendor == vendor]
        failed = tools.failed(snapshot, *(encoder.step for encoder in own))
        works = any(tools.passed(snapshot, encoder.step) for encoder in own)
        if works or files & set(tool.video_drivers) or not (failed or any(e.sure for e in own)):
            continue
        if not package and not any(system_facts.listed(e.gpu, "cuda") for e in own):
            continue  # the whole driver is missing
        if package and not any(system_facts.opens(snapshot, e.gpu) for e in own):
            continue  # it never gets as far as a driver
        gpus = {encoder.gpu.id: encoder.gpu for encoder in own}.values()
        asked = any(encoder.name in tool.asked for encoder in own)
        yield Finding(
            severity=_severity(snapshot, tool, own),
            summary=f"ffmpeg cannot encode on {names(gpus)}, because {title} is not installed",
            # A build may have been told of other folders for VA drivers.
            confidence="certain" if failed and not package else "likely",
            fix=Fix(text=f"Install {title}.", commands=system_packages.install(snapshot, package))
            if package
            else nvidia.add_driver_part(snapshot, "video"),
            explains=(*failed, *(tools.failed_command(snapshot) if asked else ())),
        )


@check(
    "gpu-has-no-encoder",
    "framework",
    "The card was made without a video encoder, or without that codec.",
    role="independent",
)
def gpu_has_no_encoder(snapshot: Snapshot) -> Iterator[Finding]:
    if not (tool := tools.of_kind(snapshot, "ffmpeg")):
        return
    possible = {encoder.name for encoder in encoders.expected(snapshot)}
    for gpu in encoders.gpus(snapshot):
        row = encoders.card(gpu)
        apis = [
            name
            for name, api in TABLE.apis.items()
            if gpu.vendor in api.vendors and not api.extension
        ]
        lacking = [codec for codec in encoders.CODECS if codec not in (*row.has, *row.may)]
        impossible = {f"{codec}_{api}" for codec in lacking for api in apis} - possible
        asked = (
            [name for name in tool.asked if name in impossible]
            if tools.failed_command(snapshot)
            else []
        )
        has_none = not row.has and not row.may
        if asked or has_none:
            other = "" if has_none else ", or choose another codec"
            what = (
                "video encoder that ffmpeg can use"
                if has_none
                else f"encoder for {asked[0].partition('_')[0].upper()}"
            )
            yield Finding(
                severity="error" if asked else "info",
                summary=f"{gpu.name} has no {what}",
                evidence=("That is by design, and no driver or build changes it.",),
                fix=Fix(text=f"Encode on the CPU in place of {asked[0]}{other}.")
                if asked
                else Fix(),
                explains=(COMMAND,) if asked else (),
            )


@check(
    "ffmpeg-not-asked-for-gpu",
    "framework",
    "The ffmpeg command names no hardware encoder or decoder.",
    role="independent",
)
def ffmpeg_not_asked_for_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    tool = tools.of_kind(snapshot, "ffmpeg")
    if not tool or tool.asked or COMMAND not in tools.left_on_cpu(snapshot):
        return
    working = [e for e in encoders.expected(snapshot) if tools.passed(snapshot, e.step)]
    yield Finding(
        severity="warning" if working else "info",
        summary="ffmpeg ran on the CPU, because the command names no hardware encoder or decoder",
        fix=_how_to_ask(snapshot, working[0]) if working else Fix(),
        explains=(COMMAND,),
    )


def _how_to_ask(snapshot: Snapshot, encoder: Encoder) -> Fix:
    device, upload = encoders.options(snapshot, encoder) or ((), None)
    words = [*device, *(["-vf", f"format=nv12,{upload}"] if upload else []), "-c:v", encoder.name]
    return Fix(
        text=f"Add `{' '.join(words)}` before the output file.",
        tried=f"{encoder.name} encodes on {encoder.gpu.name}",
    )


def _severity(snapshot: Snapshot, tool: Tool, lost: Sequence[Encoder]) -> Severity:
    """Rate the loss of encoders. Beside another that works, it is a note unless asked for."""
    if any(encoder.name in tool.asked for encoder in lost):
        return "error"
    others = (e for e in encoders.expected(snapshot) if e not in lost)
    return "info" if any(tools.passed(snapshot, other.step) for other in others) else "error"

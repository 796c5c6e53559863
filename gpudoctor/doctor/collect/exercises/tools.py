"""The steps of programs that are executables: llama.cpp, nvcc, hipcc and ffmpeg.

ollama has none, since it does nothing without its server.
"""

import os
from collections.abc import Iterator
from contextlib import suppress

from gpudoctor.backends import masks
from gpudoctor.backends.mask_lists import Inexpressible
from gpudoctor.doctor.collect.exercises import Exercise
from gpudoctor.doctor.queries.drivers import rocm
from gpudoctor.doctor.queries.programs import encoders, tools
from gpudoctor.model.device import Device, Route
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.tool import Tool
from gpudoctor.occupancy.use import may_open

CHIPS = {"nvcc": "sm_", "hipcc": "gfx"}


def plan(snapshot: Snapshot) -> Iterator[Exercise]:
    native, tool = tools.entry(snapshot), snapshot.facts(Tool)
    if native and native.kind in PLANS and tool and tool.path and tool.may_start:
        yield from PLANS[native.kind](snapshot, tool, _command(snapshot, tool, tool.path))


def _command(snapshot: Snapshot, tool: Tool, path: str) -> str:
    """Name the program as the user does, so that under another PATH it is what they would get."""
    if tool.off_path or tools.own_process(snapshot):
        return path
    return next(iter(tools.own_command(snapshot)), os.path.basename(path))


def _llama_cpp(snapshot: Snapshot, tool: Tool, command: str) -> Iterator[Exercise]:
    excuse = None if tool.backends or tool.unread else "this build has no GPU backend"
    arguments = {"command": command, "excuse": excuse if snapshot.gpus else "there is no GPU"}
    # It opens a context on each card to ask for its free memory.
    yield Exercise(
        "llama.cpp",
        tools.DEVICES,
        "programs.llama_cpp_steps",
        arguments,
        computes=bool(snapshot.gpus),
    )


def _compiler(snapshot: Snapshot, tool: Tool, command: str) -> Iterator[Exercise]:
    program = snapshot.goal.program or ""
    visible = [gpu for gpu in snapshot.gpus if snapshot.goal.covers(gpu.id) and not gpu.masked_by]
    chips = {gpu.compute_class or "" for gpu in visible}
    if override := rocm.override(snapshot):
        chips.add(override.name)
    arguments = {
        "command": command,
        "chips": sorted(c for c in chips if c.startswith(CHIPS[program])),
    }
    module = "programs.compiler_steps"
    yield Exercise(
        program, tools.COMPILATION, module, {**arguments, "launch": False}, computes=False
    )
    if arguments["chips"]:
        yield Exercise(program, tools.KERNEL, module, {**arguments, "launch": True})
    else:
        yield _not_tested(program, tools.KERNEL, "there is no GPU that it compiles for")


def _ffmpeg(snapshot: Snapshot, tool: Tool, command: str) -> Iterator[Exercise]:
    module = "programs.ffmpeg_steps"
    if tool.unread:
        yield Exercise("ffmpeg", "start", module, {"command": command}, computes=False)
        return
    for encoder in encoders.expected(snapshot):
        api, gpu = encoders.TABLE.apis[encoder.api], encoder.gpu
        if encoder.name not in tool.encoders:
            if encoder.usual and encoder.sure:
                yield _not_tested("ffmpeg", encoder.step, "this build lacks it")
        elif not may_open(gpu, snapshot.goal.devices):
            yield _not_tested("ffmpeg", encoder.step, "the GPU is in use")
        elif not (options := encoders.options(snapshot, encoder)):
            yield _not_tested("ffmpeg", encoder.step, "the card has no render node")
        else:
            route = gpu.route("cuda") if encoder.api == "nvenc" else None
            arguments = {
                "command": command,
                "encoder": encoder.name,
                "device": options[0],
                "upload": options[1],
                "env": _only(snapshot, gpu, route),
                "excuses": encoders.excuses(encoder),
            }
            affects = None if encoder.usual else f"ffmpeg's {api.title} encoders"
            # Each names its own card. They take turns, since a card has few sessions.
            yield Exercise(
                "ffmpeg", encoder.step, module, arguments, affects, computes=False, group="encoders"
            )


def _only(snapshot: Snapshot, gpu: Device, route: Route | None) -> dict[str, str]:
    """Mask all other cards, since NVENC would take the first that has the codec."""
    with suppress(Inexpressible):
        mask = masks.show_only(snapshot, [(gpu, route)]) if route and route.usable() else {}
        return {name: value for name, value in mask.items() if value is not None}
    return {}


def _not_tested(program: str, name: str, reason: str) -> Exercise:
    return Exercise(program, name, module="", not_tested=reason)


PLANS = {"llama_cpp": _llama_cpp, "compilers": _compiler, "ffmpeg": _ffmpeg}

"""`gpudoctor select`: its flags and help. `pin` does the work."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from gpudoctor.cli import completion, pin
from gpudoctor.cli.flags import check_command
from gpudoctor.cli.options import (
    AllowSoftware,
    From,
    Json,
    JsonFile,
    PassportFile,
    Timeout,
    WorkloadOption,
    check_json_file,
    check_quoted,
    snapshot_for,
)
from gpudoctor.discovery.probing import DEFAULT_TIMEOUT

Text = str | None
Texts = list[str] | None


def _option(
    flag: str, metavar: str | None, help: str, values: Callable[..., list[str]] | None = None
) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, autocompletion=values)


def select(
    invocation: typer.Context,
    command: Annotated[
        Texts,
        typer.Argument(
            metavar="-- COMMAND",
            help="Run this on the chosen device.",
            autocompletion=completion.commands,
        ),
    ] = None,
    program: Annotated[
        Text,
        _option(
            "--for",
            "PROGRAM",
            "The program to steer: torch, jax, llama.cpp, wgpu-py...",
            completion.programs,
        ),
    ] = None,
    backend: Annotated[
        Texts,
        _option(
            "--backend", "BACKEND", "Force a backend. Also GPUDOCTOR_BACKEND.", completion.backends
        ),
    ] = None,
    workload: WorkloadOption = None,
    model: Annotated[
        Text,
        _option(
            "--model",
            "MODEL",
            "It must fit: a GGUF file, a safetensors folder, an ollama name, or 70B:q4.",
        ),
    ] = None,
    context: Annotated[
        Text, _option("--context", "TOKENS", "The model's context, as 8192 or 32k.")
    ] = None,
    min_memory: Annotated[Text, _option("--min-memory", "SIZE", "Total memory, as 8G.")] = None,
    min_free: Annotated[Text, _option("--min-free", "SIZE", "Memory free right now.")] = None,
    min_compute_units: Annotated[
        Text, _option("--min-compute-units", "N", "SMs, CUs or cores.")
    ] = None,
    require: Annotated[
        Texts,
        typer.Option(
            metavar="LIST",
            help="Capabilities and limits, as in caps.",
            autocompletion=completion.capabilities,
            callback=check_quoted,
        ),
    ] = None,
    profile: Annotated[
        Texts, _option("--profile", "NAME", "A ready-made set of them.", completion.profiles)
    ] = None,
    vendor: Annotated[
        Texts, _option("--vendor", "NAME", "nvidia, amd, intel, apple...", completion.vendors)
    ] = None,
    type: Annotated[
        Texts, _option("--type", "TYPE", "discrete, integrated, virtual...", completion.types)
    ] = None,
    device: Annotated[
        Texts, _option("--device", "DEVICE", "Ids, indices, UUIDs or parts of names: 0,2-3.")
    ] = None,
    max_temperature: Annotated[
        Text, _option("--max-temperature", "CELSIUS", "Refuse a hotter device.")
    ] = None,
    max_power: Annotated[
        Text, _option("--max-power", "WATTS", "Refuse a device that is drawing more.")
    ] = None,
    count: Annotated[
        Text,
        _option(
            "--count", "N|all", "Several devices, of one vendor and backend.", completion.counts
        ),
    ] = None,
    reserve: Annotated[
        Text,
        _option("--reserve", "SIZE", "Refuse a card with less free: 512M, or GPUDOCTOR_RESERVE."),
    ] = None,
    exclusive: Annotated[
        bool,
        _option(
            "--exclusive",
            None,
            "Take only a card that nobody holds. On Linux, -- COMMAND claims it until it ends.",
        ),
    ] = False,
    wait: Annotated[
        Text, _option("--wait", "SECONDS", "Wait this long for such a card, in no set order.")
    ] = None,
    gpu: Annotated[bool, _option("--gpu", None, "Fail rather than use the CPU.")] = False,
    allow_cpu: Annotated[
        bool, _option("--allow-cpu", None, "Use the CPU if each GPU is busy, failing or unfit.")
    ] = False,
    allow_software: AllowSoftware = False,
    explain: Annotated[
        bool, _option("--explain", None, "Say why each device and backend won or lost.")
    ] = False,
    verify: Annotated[
        bool, _option("--verify", None, "Confirm that the drivers follow the variables.")
    ] = False,
    env: Annotated[bool, _option("--env", None, "Print the variables, for eval.")] = False,
    shell: Annotated[
        Text,
        _option(
            "--shell", "SHELL", "The same for sh, fish, powershell or dotenv.", completion.shells
        ),
    ] = None,
    json: Json = False,
    output: JsonFile = None,
    passport: PassportFile = None,
    replay: From = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> int:
    """Choose the best GPU and backend, and run a program on them.

    It steers the program through environment variables, which together are called the pin.

    Example: gpudoctor select --min-free 8G --require f16 -- python app.py
    """
    check_command(command or [])
    check_json_file(json, output, {"--from": replay})
    saved = snapshot_for(invocation, replay, timeout) if replay else None
    return pin.run(invocation.obj, **{**invocation.params, "replay": saved})

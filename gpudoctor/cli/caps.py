"""`gpudoctor caps`."""

from typing import Annotated

import typer

from gpudoctor.backends.table import names_cpu, parse_backends
from gpudoctor.capabilities import requirements
from gpudoctor.capabilities.report import capabilities
from gpudoctor.cli import completion
from gpudoctor.cli.options import (
    AllowSoftware,
    From,
    Json,
    JsonFile,
    Timeout,
    check_json_file,
    check_quoted,
    deliver_json,
    snapshot_for,
)
from gpudoctor.discovery.probing import DEFAULT_TIMEOUT
from gpudoctor.model.backends import BACKENDS
from gpudoctor.model.errors import BadInput
from gpudoctor.model.lookup import asks_for_cpu, find_devices
from gpudoctor.render.caps.brief import NO_ROUTE, brief_line
from gpudoctor.render.text import tell

DeviceName = Annotated[
    str | None,
    typer.Argument(metavar="DEVICE", help="Ids, indices, UUIDs, PCI addresses or parts of names."),
]
Backends = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Only this backend.", autocompletion=completion.backends),
]
Require = Annotated[
    list[str] | None,
    typer.Option(
        metavar="LIST",
        help="Exit 1 unless a ready GPU has these: f16,'memory>=8G'.",
        autocompletion=completion.capabilities,
        callback=check_quoted,
    ),
]
Profile = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help=f"Require a set: {', '.join(requirements.PROFILE_NAMES)}.",
        autocompletion=completion.profiles,
    ),
]


def caps(
    context: typer.Context,
    device: DeviceName = None,
    backend: Backends = None,
    require: Require = None,
    profile: Profile = None,
    allow_software: AllowSoftware = False,
    brief: Annotated[
        bool, typer.Option("--brief", help="One line for each device and backend.")
    ] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="List every feature, limit and texture format too.")
    ] = False,
    experimental: Annotated[
        bool, typer.Option("--experimental", help="Advise wgpu's experimental features too.")
    ] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Say where each answer comes from.")
    ] = False,
    as_json: Json = False,
    output: JsonFile = None,
    replay: From = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> int:
    """Show what each device can do through each backend.

    Example: gpudoctor caps --require 'f16,subgroups,max-buffer-size>=1GiB'
    """
    check_json_file(as_json, output, {"--from": replay})
    if brief and everything:
        raise BadInput("give only one of --brief and --all")
    wanted = requirements.gather(require or (), profile or ())
    backends = parse_backends(",".join(backend)) if backend else BACKENDS
    snapshot = snapshot_for(context, replay, timeout)
    devices = snapshot.devices if device is None else find_devices(snapshot.devices, device)
    if everything and not replay:
        from gpudoctor.compute.texture_formats import with_texture_formats

        routes = [pair for pair in snapshot.routes() if pair[0] in devices]
        routes = [pair for pair in routes if pair[1].backend in backends]
        snapshot = with_texture_formats(context.obj.host, snapshot, routes, timeout)
    report = capabilities(
        snapshot,
        devices,
        backends,
        wanted,
        allow_software=allow_software,
        allow_cpu=names_cpu(backends) or asks_for_cpu(snapshot.devices, device or ""),
        experimental=experimental,
    )
    if as_json:
        deliver_json(report, output)
    elif brief:
        for route in report.routes:
            print(brief_line(route, report.replayed))
        if not report.routes:
            tell(NO_ROUTE)
    else:
        from gpudoctor.render.caps.report import show

        show(snapshot, report, verbose, everything)
    unreached = bool(backend) and not any(route.listed for route in report.routes)
    for backend_status in snapshot.backends:
        name, why = backend_status.backend, backend_status.reason
        # A probe that failed leaves its routes out of the report altogether.
        if name in backends and why and (unreached or why.kind == "probe-failed"):
            tell(f"{name}: {why.message}")
    return int(report.met is False or unreached)

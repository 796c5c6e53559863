"""`gpudoctor devices`."""

import importlib
import sys
from collections.abc import Iterator
from typing import Annotated

import typer
from msgspec.structs import replace

from gpudoctor.cli.flags import Usage
from gpudoctor.cli.options import From, Json, PassportFile, Timeout, Verbose
from gpudoctor.discovery import sensing
from gpudoctor.discovery.discover import snapshot_of
from gpudoctor.discovery.probing import DEFAULT_TIMEOUT, Probing
from gpudoctor.discovery.topology import has_several_cards, with_topology
from gpudoctor.model.codec import to_json
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.occupancy.use import CLAIM_PREFIX, unix_sockets
from gpudoctor.probes.host import Host
from gpudoctor.probes.registry import DISCOVERY_PROBES, PROBES, ProbeSpec
from gpudoctor.render.devices import query as gpu_query
from gpudoctor.render.text import tell
from gpudoctor.reports.reading import read_snapshot

DEFAULT_INTERVAL, SHORTEST_INTERVAL, LONGEST_INTERVAL = 1.0, 0.1, 86_400
# Each flag, and those that it does not go with.
EXCLUDES = {
    "--watch": ("--json", "--from", "--output", "--verbose"),
    "--query": ("--json", "--verbose"),
}
NEEDS = {"--interval": ("--watch",), "--format": ("--query",), "--output": ("--json", "--query")}


def devices(
    context: typer.Context,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep the table live, until Ctrl-C.")
    ] = False,
    interval: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Time between readings of --watch; 1 by default."),
    ] = None,
    query: Annotated[
        list[str] | None,
        typer.Option(
            "--query",
            "--query-gpu",
            metavar="FIELDS",
            help="Print a CSV row for each GPU, with nvidia-smi's fields, as in name,memory.free.",
            autocompletion=lambda: list(gpu_query.FIELDS),
        ),
    ] = None,
    form: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="csv",
            help="Give --query a header and units. Add ,noheader or ,nounits to drop one.",
        ),
    ] = None,
    as_json: Json = False,
    output: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write --json or --query to this file.")
    ] = None,
    verbose: Verbose = False,
    passport: PassportFile = None,
    replay: From = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Show each GPU, who is using it, and the backends that reach it.

    Example: gpudoctor devices --query name,memory.free
    """
    switches = {"--watch": watch, "--json": as_json, "--verbose": verbose}
    values = {"--interval": interval, "--query": query, "--format": form, "--output": output}
    given = {flag for flag, value in (values | {"--from": replay}).items() if value is not None}
    _check(given | {flag for flag, on in switches.items() if on}, interval)
    fields, layout = gpu_query.parse_fields(query or ()), gpu_query.parse_layout(form)
    probing: Probing = context.obj
    if watch:
        _watch(probing, fields, layout, interval or DEFAULT_INTERVAL, timeout)
        return
    if output is not None:
        from gpudoctor.cli.output import check_outputs

        check_outputs({"--output": output}, {"--from": replay})
    if replay:
        snapshot = read_snapshot(replay)
    else:
        holders = None if fields else PROBES["holders"] if as_json else sensing.HOLDERS
        _start_early(probing, holders)
        if not (fields or as_json):
            importlib.import_module("gpudoctor.render.devices.report")  # while the drivers start
        snapshot = _with_claims(_discover(probing, timeout, holders), probing.host)
        if has_several_cards(snapshot) if as_json else verbose and snapshot.gpus:
            snapshot = with_topology(probing, snapshot, timeout)
    if fields:
        _write(gpu_query.to_csv(snapshot, fields, layout), output)
    elif as_json:
        from gpudoctor.reports.secrets import without_secrets

        listed = replace(snapshot, gpu_ids=tuple(gpu.id for gpu in snapshot.gpus))
        _write(to_json(without_secrets(listed, probing.host.env)) + "\n", output)
    else:
        _show(snapshot, verbose)


def _check(given: set[str], interval: float | None) -> None:
    for flag, others in EXCLUDES.items():
        if flag in given and (other := next(filter(given.__contains__, others), None)):
            raise Usage(f"{flag} does not go with {other}")
    for flag, others in NEEDS.items():
        if flag in given and given.isdisjoint(others):
            raise Usage(f"{flag} goes with {' or '.join(others)}")
    if interval is not None and not SHORTEST_INTERVAL <= interval <= LONGEST_INTERVAL:
        raise Usage(f"--interval takes from {SHORTEST_INTERVAL} to {LONGEST_INTERVAL} seconds")


def _start_early(probing: Probing, holders: ProbeSpec | None) -> None:
    """An NVML that is still starting most likely has a card, so `holders` starts beside it."""
    if holders and (nvml := probing.children.get("nvml")) and nvml.alive:
        probing.start([holders])


def _discover(
    probing: Probing, timeout: float, holders: ProbeSpec | None, contexts: bool = True
) -> Snapshot:
    """Ask who holds the cards before GL may open its context, or we would be among them."""
    found = []
    if holders:
        sensors = (PROBES[name] for name in sensing.GPU_SENSORS)
        if any(probe.sightings for probe in probing.collect(timeout, sensors)):
            found = probing.collect(timeout, [holders])
    specs = (spec for spec in DISCOVERY_PROBES if contexts or not spec.opens_context)
    return snapshot_of(probing.host, [*probing.collect(timeout, specs), *found])


def _with_claims(snapshot: Snapshot, host: Host) -> Snapshot:
    if not (snapshot.gpus and CLAIM_PREFIX in unix_sockets()):
        return snapshot
    from gpudoctor.occupancy.claims import with_claims

    return with_claims(snapshot, host.env)


def _write(text: str, output: str | None) -> None:
    if output:
        from gpudoctor.cli.output import export

        export(output, text)
    else:
        sys.stdout.write(text)
        sys.stdout.flush()


def _show(snapshot: Snapshot, verbose: bool) -> None:
    from gpudoctor.model.selection import Request
    from gpudoctor.records import staleness
    from gpudoctor.render.devices.report import show
    from gpudoctor.selection.choose import choose
    from gpudoctor.selection.sharing import shared_with

    selection = choose(snapshot, staleness.stored_status(snapshot), Request(by_variables=False))
    in_the_table = shared_with(snapshot, snapshot.gpus)
    for warning in selection.warnings:
        if warning not in in_the_table:
            tell(warning)
    show(snapshot, selection, verbose)


def _watch(
    probing: Probing, fields: list[str], layout: gpu_query.Layout, interval: float, timeout: float
) -> None:
    host = probing.host
    first = _discover(probing, timeout, None if fields else sensing.HOLDERS, contexts=False)
    probing.close()  # the children that loaded a driver end here
    if not first.gpus:
        tell("no GPU was found, so there is nothing to watch; `gpudoctor doctor` says why")
        return

    def snapshots() -> Iterator[Snapshot]:
        for snapshot in sensing.readings(host, first, interval, timeout):
            yield _with_claims(snapshot, host)

    if fields:
        for snapshot in snapshots():
            _write(gpu_query.to_csv(snapshot, fields, layout), None)
            layout = layout._replace(header=False)
    else:
        from gpudoctor.render.devices.watch import watch

        watch(snapshots(), interval)

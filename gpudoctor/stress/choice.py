"""Which cards are loaded, through which route, and how much of their memory is taken."""

from collections.abc import Sequence
from typing import NamedTuple

from gpudoctor.backends.table import DESCRIPTORS
from gpudoctor.model.backends import default_order
from gpudoctor.model.card_names import name_or_number
from gpudoctor.model.device import Device, Route
from gpudoctor.model.errors import BadInput
from gpudoctor.model.fitness import why_unfit
from gpudoctor.model.lookup import find_devices
from gpudoctor.model.sizes import GIB, MIB, format_size
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.stress import Verdict
from gpudoctor.occupancy.held import claimants
from gpudoctor.occupancy.use import CONTEXT_BYTES, OUR_SHARE, is_in_use
from gpudoctor.stress.options import LEAST_BYTES, Options
from gpudoctor.stress.orders import Orders, Reading

EMPTY_BYTES = 256 * MIB  # no job lives in less
# Of the host's free memory, for all the devices that share it: unless asked for more, and at most.
SHARED_SHARE, MOST_SHARED_SHARE = 1 / 4, 1 / 2
UNKNOWN_BYTES = 512 * MIB  # where nothing says how much there is
MOST_OPERAND_BYTES = 512 * MIB  # ten times an H100's cache
TRIED_ENGINES = ("cuda", "webgpu", "opencl")  # they have run on real hardware, so they go first
NAME_IT = "--device {} tests it anyway"


class Choice(NamedTuple):
    device: Device
    number: int  # in `devices`
    named: bool
    route: Route | None
    refusal: tuple[Verdict, str] | None  # why it gets no load


def choose(snapshot: Snapshot, options: Options) -> tuple[list[Choice], list[str]]:
    """The cards to report on, and a note for each that is left out."""
    named = options.device is not None
    if options.device is not None:
        devices = _named(snapshot, options.device)
    else:
        software = [d for d in snapshot.devices if d.type == "software" and options.allow_software]
        devices = [d for d in snapshot.devices if d.is_gpu or d.health.lost] + software
        # A divided card computes only through its slices.
        devices = [d for d in devices if not any(other.parent == d.id for other in devices)]
    reasons = {} if named else {d.id: _why_not_chosen(d, devices, options) for d in devices}
    chosen = [device for device in devices if not reasons.get(device.id)] or devices
    if not chosen:
        has_software = any(device.type == "software" for device in snapshot.devices)
        hint = "--allow-software tests a software renderer, and " if has_software else ""
        return [], [f"There is no GPU to test; {hint}`gpudoctor doctor` says why."]
    notes = [
        f"{name_or_number(snapshot, device.id)} was left alone: {reasons[device.id]}."
        for device in devices
        if device not in chosen and device.type != "software"
    ]
    return [_choice(snapshot, device, named, options) for device in chosen], notes


def _named(snapshot: Snapshot, text: str) -> list[Device]:
    found = [device for device in find_devices(snapshot.devices, text) if device.type != "cpu"]
    if not found:
        raise BadInput("stress tests GPUs, and --device names only the CPU")
    parts = ([d for d in snapshot.devices if d.parent == card.id] or [card] for card in found)
    return list({device.id: device for devices in parts for device in devices}.values())


def _why_not_chosen(device: Device, every: Sequence[Device], options: Options) -> str | None:
    """A card stays chosen if --backend reaches its like, since it may be lost to that backend."""
    if withheld := _why_withheld(device):
        return withheld
    kind = device.vendor_id, device.type
    alike = [d for d in every if (d.vendor_id, d.type) == kind] if device.is_gpu else [device]
    reached = any(d.route(backend) for d in alike for backend in options.backends or ())
    if options.backends and not (device.health.fault or reached):
        return f"{' or '.join(options.backends)} does not reach it"
    return None


def _why_withheld(device: Device) -> str | None:
    if device.masked_by:
        return f"{device.masked_by} hides it"
    reasons = [route.reason for route in device.routes]
    if reasons and all(reason and reason.kind == "not-granted" for reason in reasons):
        return "this job was not granted it"
    return None


def _choice(snapshot: Snapshot, device: Device, named: bool, options: Options) -> Choice:
    index = snapshot.devices.index(device)
    order = options.backends or default_order(snapshot.platform)
    routes = [r for r in map(device.route, order) if r and DESCRIPTORS[r.backend].engine]
    routes.sort(key=lambda route: DESCRIPTORS[route.backend].engine not in TRIED_ENGINES)
    unfit = [why_unfit(device, route, allow_software=options.allow_software) for route in routes]
    route = next((route for route, why in zip(routes, unfit, strict=True) if not why), None)
    refusal: tuple[Verdict, str] | None = None
    if withheld := _why_withheld(device):
        route, refusal = None, ("not-tested", withheld)
    elif fault := device.health.fault or whole_card(snapshot, device).health.fault:
        refusal = "fail", f"{fault}, so it was given no load"
    elif not route:
        why = [f"{r.backend}: {why.reason}" for r, why in zip(routes, unfit, strict=True) if why]
        hint = "; add --allow-software" if device.type == "software" and why else ""
        none = f"it cannot be tested through {' or '.join(options.backends or ['any backend'])}"
        refusal = "not-tested", why[0] + hint if why else none
    elif not named and (others := _why_others_matter(device)):
        refusal = "not-tested", f"{others}; {NAME_IT.format(index)}"
    return Choice(device, index, named, route, refusal)


def whole_card(snapshot: Snapshot, device: Device) -> Device:
    """A slice has only its card's sensors."""
    return snapshot.device(device.parent or device.id) or device


def _why_others_matter(device: Device) -> str | None:
    health, free, total = device.health, device.memory_free_bytes, device.memory_total_bytes
    if device.type == "software":
        return None
    if device.claims:  # its job may be reading data, and need the memory in a moment
        return f"it is claimed by {claimants(device)}"
    if is_in_use(device):
        return "another process is computing on it"
    empty = free is not None and total and total - free < EMPTY_BYTES and not shares_memory(device)
    if health.in_use is None and not (empty and health.load_percent is not None):
        return "its driver does not say whether others are using it"
    return None


def has_job(device: Device) -> bool:
    return bool(device.claims) or is_in_use(device)


def shares_memory(device: Device) -> bool:
    return bool(device.unified_memory) or device.type in ("integrated", "software")


def orders_for(
    choice: Choice, first: Reading, every: Sequence[Choice], snapshot: Snapshot, options: Options
) -> tuple[Orders | None, list[str]]:
    """How to load a card, or None if it has no room; and what the user should know of that."""
    device = choice.device
    display = first.display is not False and device.type != "software"
    asked = options.memory_bytes or options.memory_share
    free, total = device.memory_free_bytes, device.memory_total_bytes
    if shares_memory(device):
        cpu = snapshot.device("cpu")
        sharing = sum(shares_memory(other.device) and not other.refusal for other in every)
        host = ((cpu and cpu.memory_free_bytes) or 2 * UNKNOWN_BYTES) // max(1, sharing)
        own = host if device.type == "software" else _own_room(free, total, host)
        room = min(int(host * (MOST_SHARED_SHARE if asked else SHARED_SHARE)), int(0.75 * own))
        free, why = min(host, own), "the host shares its memory"
    elif free is None:
        # A driver that is asked for too much may spill into the host's memory without a word.
        free = room = total // 2 if total else UNKNOWN_BYTES
        why = "its driver does not say how much is free"
    elif has_job(device):
        room = free - 2 * CONTEXT_BYTES if asked else int(OUR_SHARE * free) - CONTEXT_BYTES
        why = "another process is using it"
    elif display:
        spare = min(max(GIB, (total or free) // 8), free // 2)
        room, why = free - spare - min(CONTEXT_BYTES, free // 8), "it may drive a display"
    else:
        room, why = free - min(CONTEXT_BYTES + free // 100, free // 4), ""
    wanted = options.memory_bytes or int((options.memory_share or 1) * free)
    operands = min(MOST_OPERAND_BYTES, 1 << max(MIB, min(wanted, room) // 32).bit_length() - 1)
    size = min(wanted, room - 2 * operands) // MIB * MIB
    if size < LEAST_BYTES:
        return None, []
    notes = []
    if size < 0.9 * wanted and (why or asked):
        notes.append(f"The test takes only {format_size(size)}, since {why or 'no more is free'}.")
    # Windows has a watchdog on a card with no display too, and another job waits for each launch.
    brief = display or snapshot.platform != "linux" or has_job(device)
    orders = Orders(seconds=options.seconds, memory_bytes=size, operand_bytes=operands, brief=brief)
    return orders, notes


def _own_room(free: int | None, total: int | None, otherwise: int) -> int:
    return next(size for size in (free, total, otherwise) if size is not None)

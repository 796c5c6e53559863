"""A card may have two drivers for one API. Its route is that of one, and carries the others."""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from gpudoctor.model.card_names import name_or_number
from gpudoctor.model.device import Access, Device, OtherDriver, Route
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.trial import Trial

# How far a driver falls short of what the caller wants. The least is the best.
Shortfall = Callable[[Device, Route], tuple[int, ...]]


def each_driver(route: Route) -> list[Route]:
    """The route itself, and then as it would be through each other driver."""
    others = (replace(route, other_drivers=(), **_access(other)) for other in route.other_drivers)
    return [route, *others]


def with_best_drivers(snapshot: Snapshot, shortfall: Shortfall = lambda *_: ()) -> Snapshot:
    """Give each route the first of its drivers that has failed no trial and falls least short.

    A trial moves with its driver, so the snapshot's trials are always those of its routes.
    """
    for device, route in snapshot.routes():
        if not route.other_drivers:
            continue
        own = snapshot.trial(device.id, route.backend)
        trials = [own, *(other.trial for other in route.other_drivers)]
        drivers = list(zip(each_driver(route), trials, strict=True))
        ranks = [(failed(trial), shortfall(device, driver)) for driver, trial in drivers]
        best, trial = drivers.pop(ranks.index(min(ranks)))
        if best is not route:
            others = tuple(OtherDriver(**_access(other), trial=tried) for other, tried in drivers)
            snapshot = with_route(snapshot, device, replace(best, other_drivers=others))
            kept = [other for other in snapshot.trials if other is not own]
            snapshot = replace(snapshot, trials=(*kept, trial) if trial else tuple(kept))
    return snapshot


def with_route(snapshot: Snapshot, device: Device, route: Route) -> Snapshot:
    """Replace the device's route on that backend."""

    def changed(old: Device) -> Device:
        routes = (route if other.backend == route.backend else other for other in old.routes)
        return replace(old, routes=tuple(routes)) if old.id == device.id else old

    return replace(snapshot, devices=tuple(map(changed, snapshot.devices)))


def failed(trial: Trial | None) -> bool:
    return trial is not None and trial.outcome != "ok"


def passed_over(snapshot: Snapshot) -> Iterator[tuple[Device, Route, OtherDriver, Trial]]:
    """Each driver that failed on a card where another computes, and not for a full or busy card."""
    for device, route in snapshot.routes():
        own = snapshot.trial(device.id, route.backend)
        for other in route.other_drivers if own and own.outcome == "ok" else ():
            if other.trial and failed(other.trial) and not other.trial.transient:
                yield device, route, other, other.trial


def warnings(snapshot: Snapshot) -> list[str]:
    return [
        f"{route.backend} on {name_or_number(snapshot, device.id)} uses {name(route)}, "
        f"since {name(other)} fails: {trial.message or trial.outcome}"
        for device, route, other, trial in passed_over(snapshot)
    ]


def name(driver: Access) -> str:
    """The driver's name and version. OpenCL gives only the version, so its platform names it."""
    words = [str(driver.native.get("platform_name", "")), driver.driver or driver.adapter_name]
    return " ".join(filter(None, words)).strip() or "an unnamed driver"


def _access(driver: Access) -> dict[str, Any]:
    return {field: getattr(driver, field) for field in Access.__struct_fields__}

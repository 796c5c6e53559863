"""Find a listed device again in a child, since a driver's order may differ between processes."""

import os
from collections.abc import Sequence
from importlib import import_module

from gpudoctor.compute.engines import RouteAddress
from gpudoctor.isolation.channel import Failed
from gpudoctor.probes.host import Host
from gpudoctor.probes.values import Sighting

GONE = "no longer lists"
KEYS = ("uuid", "luid", "pci_address")  # a card's slices and partitions share its address


def list_again(route: RouteAddress, **options: int) -> list[Sighting]:
    """Ask the probe that listed the device, in this process."""
    probe = import_module(f"gpudoctor.probes.{route['probe']}").probe
    sightings: list[Sighting] = probe(Host("", os.environ), **options)["sightings"]
    return sightings


def locate(route: RouteAddress, sightings: Sequence[Sighting] | None = None) -> int:
    """Give the device's index in its API's list as that is now. Raises Failed if it is gone."""
    wanted, index = route["identity"], route["index"]
    if sightings is None and index is not None and _is_in_its_place(route, index):
        return index
    listed = {
        sighting.access.index: sighting
        for sighting in (list_again(route) if sightings is None else sightings)
        if sighting.access and sighting.access.index is not None
        if not _differ(sighting.access.driver, wanted.get("driver"))
    }
    for key in filter(wanted.get, KEYS):
        if places := [place for place, seen in listed.items() if getattr(seen, key) == wanted[key]]:
            return choose(route, places)
    # Other APIs may make up a UUID of their own, so there one that differs proves nothing.
    telling = ("pci_address", "uuid") if route["backend"] == "cuda" else ("pci_address",)
    places = [
        place
        for place, seen in listed.items()
        if not any(_differ(getattr(seen, key), wanted.get(key)) for key in telling)
    ]
    return choose(route, [place for place in places if place == index])


def _is_in_its_place(route: RouteAddress, index: int) -> bool:
    """Ask about this one device, where the probe can. Each of many children would list them all."""
    uuid, driver = map(route["identity"].get, ("uuid", "driver"))
    if not uuid or route["backend"] not in ("cuda", "hip"):
        return False
    return any(
        seen.uuid == uuid and seen.access and not _differ(seen.access.driver, driver)
        for seen in list_again(route, only=index)
    )


def choose(route: RouteAddress, places: Sequence[int]) -> int:
    """Choose among the places that fit. Of several, only the place that it had is no guess."""
    if route["index"] is not None and route["index"] in places:
        return route["index"]
    if len(places) != 1:
        raise gone(route)
    return places[0]


def gone(route: RouteAddress) -> Failed:
    return Failed(f"{route['backend']} {GONE} this device as it did a moment ago")


def _differ(left: object, right: object) -> bool:
    return bool(left and right and left != right)

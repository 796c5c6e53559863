"""A card has two drivers for one API, and only one of them computes."""

from collections.abc import Iterator

from gpudoctor.backends.table import TITLES
from gpudoctor.doctor.catalogue import check
from gpudoctor.doctor.queries.words import names, sentence
from gpudoctor.model import other_drivers
from gpudoctor.model.backends import Backend
from gpudoctor.model.device import Device
from gpudoctor.model.finding import Finding, Fix
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.trial import Trial

PROGRAMS: dict[Backend, str] = {"vulkan": "vulkan", "opencl": "pyopencl"}


@check("one-driver-fails", "routes", "One of a card's drivers for an API fails, and another works.")
def one_driver_fails(snapshot: Snapshot) -> Iterator[Finding]:
    """Give one finding for each driver, however many cards it fails on."""
    failures: dict[tuple[Backend, str], list[tuple[Device, str, Trial]]] = {}
    for device, route, other, trial in other_drivers.passed_over(snapshot):
        failure = device, other_drivers.name(route), trial
        failures.setdefault((route.backend, other_drivers.name(other)), []).append(failure)
    for (backend, driver), seen in failures.items():
        devices = list({device.id: device for device, _, _ in seen}.values())
        _, working, trial = seen[0]
        text = "Update or remove the driver that fails."
        if backend in PROGRAMS:
            select = f"`gpudoctor select --for {PROGRAMS[backend]}`"
            text += f" Until then, {select} steers a program to one that works."
        yield Finding(
            severity="warning",
            summary=f"the {TITLES[backend]} driver {driver} cannot compute on {names(devices)}",
            evidence=(
                sentence(f"It gave: {trial.message or trial.outcome}"),
                f"The other driver, {working}, computes there, but a program may take either.",
            ),
            details=tuple(trial.output.splitlines()[-10:]),
            fix=Fix(text=text),
        )

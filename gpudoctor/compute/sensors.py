"""A device's state under load."""

import contextlib
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypedDict

from gpudoctor.drivers.nvml import Nvml
from gpudoctor.isolation.channel import Absent, Failed
from gpudoctor.model import vendors
from gpudoctor.probes.gpu import amdgpu, intel, nvml
from gpudoctor.probes.host import Host
from gpudoctor.probes.values import Health

if TYPE_CHECKING:
    from gpudoctor.model.device import DeviceType

INTERVAL_SECONDS = 0.02
FROM_FILES = {vendors.AMD: amdgpu.health_at, vendors.INTEL: intel.health_at}


class DeviceIdentity(TypedDict):
    """The fields of `model.Device` by which a child finds a card's sensors."""

    type: "DeviceType"
    vendor_id: int | None
    uuid: str | None
    pci_address: str | None
    parent: str | None


class Sensors:
    """Reads one device's sensors, and keeps the last reading as `health`."""

    def __init__(self, host: Host, device: DeviceIdentity) -> None:
        self.host, self.device = host, device
        self.card: tuple[Nvml, Any] | None = None
        self.health: Health | None = None
        if device["vendor_id"] == vendors.NVIDIA and device["uuid"]:
            uuid = f"{'MIG' if device['parent'] else 'GPU'}-{device['uuid']}"
            with contextlib.suppress(Absent, Failed):
                library = Nvml()
                self.card = library, library.call("DeviceGetHandleByUUID", uuid)

    @contextlib.contextmanager
    def sampling(self, wanted: bool) -> Iterator[None]:
        """Keep the last reading taken inside the block. Reading slows launches, so it is brief."""
        done = threading.Event()

        def sample() -> None:
            while wanted and not done.wait(INTERVAL_SECONDS):
                self.health = self.read()

        reader = threading.Thread(target=sample, daemon=True)
        reader.start()
        try:
            yield
        finally:
            done.set()
            reader.join()

    def is_at_full_clocks(self) -> bool:
        """Whether the card needs no warming up, as a datacentre's does not once it is opened."""
        if not self.card:
            return False
        library, card = self.card
        kinds = library.api.NVML_CLOCK_SM, library.api.NVML_CLOCK_MEM
        clocks = [[library.get(f, card, k) for f in ("ClockInfo", "MaxClockInfo")] for k in kinds]
        return all(now and now == most for now, most in clocks)

    def read(self) -> Health | None:
        if self.card:
            return nvml.health(*self.card)
        # A partition or tile has only its card's sensors.
        address = self.device["pci_address"] or (self.device["parent"] or "").removeprefix("pci-")
        read = FROM_FILES.get(self.device["vendor_id"] or 0)
        return read(self.host, address) if read and address else None

"""What is kept of a card's readings, and when they say to stop."""

from collections import Counter
from dataclasses import dataclass, field

from gpudoctor.model.stress import Conditions, Phase, Verdict
from gpudoctor.stress.orders import Reading

# Where a driver names no limit. Processors' own GPUs are built to run at 100 degrees.
ASSUMED_CELSIUS, ASSUMED_SHARED_CELSIUS = 95, 105
# NVML's power is a mean over the last second, so a phase's first readings belong to the one before.
SETTLING_READINGS = 4
# A throttle that shows in fewer readings than this is a passing flicker.
LEAST_READINGS, LEAST_SHARE = 2, 0.05
EMERGENCIES = ("hardware-thermal", "power-brake")  # these count however long the run


@dataclass
class Mean:
    total: float = 0
    count: int = 0

    def add(self, value: float | None) -> None:
        if value is not None:
            self.total, self.count = self.total + value, self.count + 1

    @property
    def value(self) -> float | None:
        return self.total / self.count if self.count else None


@dataclass
class History:
    first: Reading
    last: Reading
    hottest: float | None = None
    phases: Counter[Phase] = field(default_factory=Counter)  # the readings in each
    throttles: Counter[str] = field(default_factory=Counter)
    power: Mean = field(default_factory=Mean)
    clock: Mean = field(default_factory=Mean)

    def add(self, reading: Reading, phase: Phase) -> None:
        self.last, health = reading, reading.health
        self.phases[phase] += 1
        known = [sensor.celsius for sensor in reading.temperatures]
        self.hottest = max(known + ([] if self.hottest is None else [self.hottest]), default=None)
        if phase not in ("preparing", "done"):
            self.throttles.update(health.throttles or ())
        if phase == "arithmetic" and self.phases[phase] > SETTLING_READINGS:
            self.power.add(health.power_watts)
            self.clock.add(health.clock_mhz)

    def conditions(self) -> Conditions:
        first, last = self.first, self.last
        least = max(LEAST_READINGS, LEAST_SHARE * self.phases.total())
        lasting = tuple(
            name
            for name, count in self.throttles.items()
            if count >= (LEAST_READINGS if name in EMERGENCIES else least)
        )
        power, clock = self.power.value, self.clock.value
        return Conditions(
            temperature_max_celsius=self.hottest,
            power_watts=None if power is None else round(power, 1),
            power_limit_watts=first.health.power_limit_watts,
            clock_mhz=None if clock is None else round(clock),
            clock_max_mhz=first.health.clock_max_mhz,
            throttles=None if first.health.throttles is None else lasting,
            ecc_corrected=_rise(first.ecc_corrected, last.ecc_corrected),
            ecc_uncorrected=_rise(first.health.ecc_uncorrected, last.health.ecc_uncorrected),
            driver_events=last.events,
        )


def _rise(before: int | None, after: int | None) -> int | None:
    return None if before is None or after is None else max(0, after - before)


def alarm(reading: Reading, shares_memory: bool) -> tuple[Verdict, str] | None:
    """Why the load must end now, by one reading."""
    if reading.health.fault:
        return "fail", reading.health.fault
    assumed = ASSUMED_SHARED_CELSIUS if shares_memory else ASSUMED_CELSIUS
    for sensor in reading.temperatures:
        reached = f"it reached {sensor.celsius:.0f} C"
        if sensor.limit_celsius and sensor.celsius >= sensor.limit_celsius:
            return "fail", f"it overheated: {reached}, just short of its shutdown, and was stopped"
        if not sensor.limit_celsius and sensor.celsius >= assumed:
            return "not-tested", f"{reached} and was stopped, as its driver names no limit"
    return None

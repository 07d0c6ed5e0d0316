"""What explains a slow board, from sysfs. A sensor that is missing or unreadable is left out."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from neonrpc._contract.results import Conditions

from .machine import read_text

# The low bits of the Raspberry Pi firmware's get_throttled: conditions that hold now.
_THROTTLE_BITS = ("under_voltage", "frequency_capped", "throttled", "soft_temperature_limit")
# The Pi's firmware throttles from here, though its kernel lists only a critical trip point.
_PI_LIMIT_MILLIDEGREES = 80_000
_COOLEST_TRIP_MILLIDEGREES = 50_000  # Jetsons list placeholders below this


def _number(path: Path, base: int = 10) -> int | None:
    try:
        number = int(read_text(path), base)
    except ValueError:
        return None
    return number if abs(number) < 2**63 else None


def _limits(zone: Path) -> list[int]:
    """The temperatures at which the kernel slows the board. An active trip only starts a fan."""
    trips = (
        _number(kind.with_name(kind.name.removesuffix("type") + "temp"))
        for kind in zone.glob("trip_point_*_type")
        if read_text(kind) in ("passive", "hot")
    )
    return [trip for trip in trips if trip and trip >= _COOLEST_TRIP_MILLIDEGREES]


class Sensors:
    def __init__(self, sysfs: Path) -> None:
        self._sysfs = sysfs

    def conditions(self) -> Conditions:
        flags = self.throttling()
        reasons = ", ".join(reason for reason, holds in flags.items() if holds)
        knows_heat = "throttled" in flags or "too_hot" in flags
        return Conditions(
            max(self.temperatures().values(), default=None),
            max(self.frequencies().values(), default=None),
            reasons or ("none" if knows_heat else None),
        )

    def temperatures(self) -> dict[str, float]:
        """In degrees Celsius, by zone."""
        found: dict[str, float] = {}
        for zone, name, millidegrees in self._zones():
            found[f"{name}/{zone.name}" if name in found else name] = millidegrees / 1000
        return found

    def frequencies(self) -> dict[str, float]:
        """In hertz, by cpufreq policy."""
        policies = sorted(self._sysfs.glob("devices/system/cpu/cpufreq/policy*"))
        kilohertz = {policy.name: _number(policy / "scaling_cur_freq") for policy in policies}
        return {name: 1000.0 * value for name, value in kilohertz.items() if value}

    def throttling(self) -> dict[str, float]:
        """1 or 0, for each condition that can be known."""
        # Where the firmware sits in the device tree differs between Pis.
        places = (f"devices/platform/{depth}*firmware/get_throttled" for depth in ("soc*/", ""))
        for path in chain.from_iterable(map(self._sysfs.glob, places)):
            if (flags := _number(path, 16)) is not None:
                return {name: flags >> bit & 1 for bit, name in enumerate(_THROTTLE_BITS)}
        alarm = self._pi_voltage_alarm()
        found = {
            "under_voltage": alarm,
            "frequency_capped": self._is_capped(),
            "too_hot": self._is_too_hot(is_pi=alarm is not None),
        }
        return {name: float(holds) for name, holds in found.items() if holds is not None}

    def _zones(self) -> Iterator[tuple[Path, str, int]]:
        for zone in sorted(self._sysfs.glob("class/thermal/thermal_zone*")):
            name, millidegrees = read_text(zone / "type") or zone.name, _number(zone / "temp")
            # A Jetson's power-management chip reports a fixed 100 degrees, not a measurement.
            if millidegrees is not None and millidegrees > -100_000 and name != "PMIC-Die":
                yield zone, name, millidegrees

    def _pi_voltage_alarm(self) -> bool | None:
        for monitor in self._sysfs.glob("class/hwmon/hwmon*"):
            alarm = _number(monitor / "in0_lcrit_alarm")
            if alarm is not None and read_text(monitor / "name") == "rpi_volt":
                return bool(alarm)
        return None

    def _is_capped(self) -> bool | None:
        capped = [
            allowed < most
            for policy in self._sysfs.glob("devices/system/cpu/cpufreq/policy*")
            if (allowed := _number(policy / "scaling_max_freq"))
            and (most := _number(policy / "cpuinfo_max_freq"))
        ]
        return any(capped) if capped else None

    def _is_too_hot(self, is_pi: bool) -> bool | None:
        verdicts = [
            millidegrees >= limit
            for zone, name, millidegrees in self._zones()
            for limit in _limits(zone)
            + [_PI_LIMIT_MILLIDEGREES] * (is_pi and name == "cpu-thermal")
        ]
        return any(verdicts) if verdicts else None

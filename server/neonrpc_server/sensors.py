"""What explains a slow board, from sysfs. A sensor that is missing or unreadable is left out."""

import re
from collections.abc import Iterator
from pathlib import Path

from neonrpc._contract.results import Conditions

from .machine import read_text

# The Pi's firmware throttles from here, though its kernel lists only a critical trip point.
_PI_LIMIT_MILLIDEGREES = 80_000
# A Pi 3B+ or 3A+, the only ones of this speed, drops to 1.2 GHz much sooner.
_PI_3_PLUS_KILOHERTZ, _PI_3_PLUS_SOFT_LIMIT_MILLIDEGREES = 1_400_000, 60_000
_COOLEST_TRIP_MILLIDEGREES = 50_000  # Jetsons list placeholders below this
# The types of cooling device that slow the board. Others spin a fan, or only raise an alert.
_SLOWING_DEVICE = re.compile("cpufreq|devfreq|balanced|heavy|idle|processor|powerclamp", re.I)


def _number(path: Path) -> int | None:
    try:
        number = int(read_text(path))
    except ValueError:
        return None
    return number if abs(number) < 2**63 else None


def _limits(zone: Path) -> list[int]:
    """The temperatures at which the kernel slows the board."""
    devices: dict[str, list[str]] = {}  # their types, by the trip point that drives them
    for binding in zone.glob("cdev*_trip_point"):
        device = zone / binding.name.removesuffix("_trip_point")
        devices.setdefault(f"trip_point_{read_text(binding)}", []).append(
            read_text(device / "type")
        )
    limits = []
    for path in zone.glob("trip_point_*_type"):
        trip, kind = path.name.removesuffix("_type"), read_text(path)
        if trip in devices:
            slows = any(map(_SLOWING_DEVICE.search, devices[trip]))
        else:  # firmware may act on it
            slows = kind == "hot" or (kind == "passive" and not devices)
        millidegrees = _number(zone / f"{trip}_temp") or 0
        if slows and millidegrees >= _COOLEST_TRIP_MILLIDEGREES:
            limits.append(millidegrees)
    return limits


class Sensors:
    def __init__(self, sysfs: Path) -> None:
        self._sysfs = sysfs

    def conditions(self) -> Conditions:
        flags = self.throttling()
        reasons = ", ".join(reason for reason, holds in flags.items() if holds)
        return Conditions(
            max(self.temperatures().values(), default=None),
            max(self.frequencies().values(), default=None),
            reasons or ("none" if "too_hot" in flags else None),
        )

    def temperatures(self) -> dict[str, float]:
        """In degrees Celsius, by zone."""
        found: dict[str, float] = {}
        for zone, name, millidegrees in self._zones():
            found[f"{name}/{zone.name}" if name in found else name] = millidegrees / 1000
        return found

    def frequencies(self) -> dict[str, float]:
        """In hertz, by cpufreq policy.

        A Pi's kernel knows only what it asked for, so it is left out while the firmware
        overrides that.
        """
        if any(self._pi_firmware_limits().values()):
            return {}
        kilohertz = {each.name: _number(each / "scaling_cur_freq") for each in self._policies()}
        return {name: 1000.0 * value for name, value in kilohertz.items() if value}

    def throttling(self) -> dict[str, float]:
        """1 or 0, for each condition that can be known."""
        found = self._pi_firmware_limits()
        if (is_capped := self._is_capped()) is not None:
            found["frequency_capped"] = is_capped
        for zone, _, millidegrees in self._zones():
            for limit in _limits(zone):
                found["too_hot"] = found.get("too_hot", False) or millidegrees >= limit
        return {name: float(holds) for name, holds in found.items()}

    def _policies(self) -> list[Path]:
        return sorted(self._sysfs.glob("devices/system/cpu/cpufreq/policy*"))

    def _pi_firmware_limits(self) -> dict[str, bool]:
        """Empty on other boards. Reading get_throttled instead would log a kernel backtrace."""
        if (alarm := self._pi_voltage_alarm()) is None:
            return {}
        found = {"under_voltage": alarm}
        speeds = [_number(policy / "cpuinfo_max_freq") for policy in self._policies()]
        for _, name, millidegrees in self._zones():
            if name == "cpu-thermal":
                found["too_hot"] = millidegrees >= _PI_LIMIT_MILLIDEGREES
                if _PI_3_PLUS_KILOHERTZ in speeds:
                    is_warm = millidegrees >= _PI_3_PLUS_SOFT_LIMIT_MILLIDEGREES
                    found["soft_temperature_limit"] = is_warm
        return found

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
            for policy in self._policies()
            if (allowed := _number(policy / "scaling_max_freq"))
            and (most := _number(policy / "cpuinfo_max_freq"))
        ]
        return any(capped) if capped else None

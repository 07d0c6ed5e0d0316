"""What explains a slow board, from sysfs. A sensor that is missing or unreadable is left out."""

from itertools import chain
from pathlib import Path

from neonrpc._contract.results import Conditions

from .machine import read_text

# The low bits of the Raspberry Pi firmware's get_throttled: conditions that hold now.
_THROTTLE_BITS = ("under_voltage", "frequency_capped", "throttled", "soft_temperature_limit")


def _number(path: Path, base: int = 10) -> int | None:
    try:
        return int(read_text(path), base)
    except ValueError:
        return None


class Sensors:
    def __init__(self, sysfs: Path) -> None:
        self._sysfs = sysfs

    def conditions(self) -> Conditions:
        flags = self.throttling()
        reasons = ", ".join(reason for reason, holds in flags.items() if holds)
        return Conditions(
            max(self.temperatures().values(), default=None),
            max(self.frequencies().values(), default=None),
            (reasons or "none") if flags else None,
        )

    def temperatures(self) -> dict[str, float]:
        """In degrees Celsius, by zone."""
        found: dict[str, float] = {}
        for zone in sorted(self._sysfs.glob("class/thermal/thermal_zone*")):
            name, millidegrees = read_text(zone / "type") or zone.name, _number(zone / "temp")
            # A Jetson's power-management chip reports a fixed 100 degrees, not a measurement.
            if millidegrees is not None and millidegrees > -100_000 and name != "PMIC-Die":
                found[f"{name}/{zone.name}" if name in found else name] = millidegrees / 1000
        return found

    def frequencies(self) -> dict[str, float]:
        """In hertz, by cpufreq policy."""
        policies = sorted(self._sysfs.glob("devices/system/cpu/cpufreq/policy*"))
        kilohertz = {policy.name: _number(policy / "scaling_cur_freq") for policy in policies}
        return {name: 1000.0 * value for name, value in kilohertz.items() if value}

    def throttling(self) -> dict[str, float]:
        """1 or 0, by condition."""
        # Where the firmware sits in the device tree differs between Pis.
        places = (f"devices/platform/{depth}*firmware/get_throttled" for depth in ("soc*/", ""))
        for path in chain.from_iterable(map(self._sysfs.glob, places)):
            if (flags := _number(path, 16)) is not None:
                return {name: flags >> bit & 1 for bit, name in enumerate(_THROTTLE_BITS)}
        # Mainline kernels have only the under-voltage alarm.
        for monitor in self._sysfs.glob("class/hwmon/hwmon*"):
            alarm = _number(monitor / "in0_lcrit_alarm")
            if alarm is not None and read_text(monitor / "name") == "rpi_volt":
                return {_THROTTLE_BITS[0]: alarm}
        return {}

"""The files that a board's kernel would show."""


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def fake_sysfs(root, millidegrees=71500, kilohertz=1500000):
    """A Raspberry Pi 4's, whose frequency has been capped."""
    policy = "devices/system/cpu/cpufreq/policy0"
    write_files(
        root,
        {
            "class/thermal/thermal_zone0/type": "cpu-thermal",
            "class/thermal/thermal_zone0/temp": millidegrees,
            "class/hwmon/hwmon1/name": "rpi_volt",
            "class/hwmon/hwmon1/in0_lcrit_alarm": 0,
            f"{policy}/scaling_cur_freq": kilohertz,
            f"{policy}/scaling_max_freq": kilohertz,
            f"{policy}/cpuinfo_max_freq": 1800000,
        },
    )
    return root

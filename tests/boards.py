"""The files that a board's kernel would show."""


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def fake_sysfs(root, millidegrees=71500, kilohertz=1500000, throttled="50005"):
    """A Raspberry Pi 4's."""
    write_files(
        root,
        {
            "class/thermal/thermal_zone0/type": "cpu-thermal",
            "class/thermal/thermal_zone0/temp": millidegrees,
            "devices/system/cpu/cpufreq/policy0/scaling_cur_freq": kilohertz,
            "devices/platform/soc/soc:firmware/get_throttled": throttled,
        },
    )
    return root

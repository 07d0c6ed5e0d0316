from pathlib import Path

from boards import fake_sysfs
from servers import Server
from surface import served_surface, surface

# What tests/surface.py printed for the last release. Lines may be added, and never changed.
RELEASED = set(Path(__file__).with_name("released_surface.txt").read_text().splitlines())


def test_the_surface_only_grows(tmp_path):
    with Server("--sysfs", fake_sysfs(tmp_path)) as server:
        assert len(RELEASED) > 900
        assert RELEASED - surface() - served_surface(server) == set()

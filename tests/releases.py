"""Earlier releases, which scripts/release.sh installs."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
RELEASES = (ROOT / "tests/release/commits.txt").read_text().split()  # oldest first


def released(package, release=RELEASES[0]):
    """The variables under which Python imports the release in place of this checkout."""
    site = ROOT / f"build/release/{release}/{package}/site"
    assert (site / "neonrpc/__init__.py").exists(), f"run scripts/release.sh {package} {release}"
    return {"PYTHONPATH": f"{site}{os.pathsep}{ROOT / 'tests'}"}


def run_released(package, *arguments, release=RELEASES[0], **options):
    command, env = [sys.executable, *map(str, arguments)], os.environ | released(package, release)
    result = subprocess.run(command, env=env, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout

"""The last release, which scripts/release.sh installs."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def released(package):
    """The variables under which Python imports the release in place of this checkout."""
    site = ROOT / f"build/release/{package}/site"
    assert (site / "neonrpc/_transport.py").exists(), f"run scripts/release.sh {package}"
    return {"PYTHONPATH": f"{site}{os.pathsep}{ROOT / 'tests'}"}


def run_released(package, *arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(
        command, env=os.environ | released(package), capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout

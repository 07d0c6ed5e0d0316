"""Each file in deploy/ passes its own tool's validator."""

import os
import re
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
# JetPack 5 has that release, which would ignore a newer directive. Check one before adding it.
IN_SYSTEMD_245 = {
    *("Description", "After", "WantedBy", "ExecStart", "Environment", "EnvironmentFile"),
    *("Restart", "RestartSec", "RestartPreventExitStatus", "TimeoutStopSec"),
    *("DynamicUser", "SupplementaryGroups", "CapabilityBoundingSet", "PrivateDevices"),
    *("ProtectHome", "ProtectControlGroups", "ProtectKernelModules", "ProtectKernelTunables"),
    *("RestrictAddressFamilies", "RestrictNamespaces", "SystemCallArchitectures"),
    *("ConfigurationDirectory", "ReadOnlyPaths"),
}


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    return result.stdout


@pytest.mark.parametrize(
    "files", [["compose.yaml"], ["compose.yaml", "compose.tls.yaml"], ["monitoring/compose.yaml"]]
)
def test_compose(files, tmp_path):
    flags = [f"--file={DEPLOY / name}" for name in files]
    folders = {"CERTS": str(tmp_path), "MODELS": str(tmp_path)}
    config = output_of("docker-compose", *flags, "config", env=os.environ | folders)
    for service in yaml.safe_load(config)["services"].values():
        assert service["restart"] == "unless-stopped"
        for volume in service.get("volumes", ()):
            assert volume["type"] == "volume" or Path(volume["source"]).exists()


@pytest.mark.parametrize(
    ("given", "folder"),
    [("", DEPLOY / "models"), ("mine", DEPLOY / "mine"), ("~/my: models", "/home/pi/my: models")],
)
def test_compose_mounts_the_models_beside_the_certificates(given, folder):
    flags = [f"--file={DEPLOY / name}" for name in ("compose.yaml", "compose.tls.yaml")]
    variables = {"HOME": "/home/pi", "CERTS": "/keys", "MODELS": given}
    config = output_of("docker-compose", *flags, "config", env=os.environ | variables)
    volumes = yaml.safe_load(config)["services"]["neonrpc"]["volumes"]
    mounts = {v["target"]: (v["type"], v["source"], v["read_only"]) for v in volumes}
    assert mounts == {"/models": ("bind", str(folder), True), "/certs": ("bind", "/keys", True)}


def test_kubernetes():
    daemons, service = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    for resource in (daemons, service):
        assert kubernetes_validate.validate(
            resource, kubernetes_validate.latest_version(), strict=True
        )
    pod = daemons["spec"]["template"]
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        command = pod["spec"]["containers"][0][probe]["exec"]["command"]
        assert str(command).replace("'", '"') in (ROOT / "Dockerfile").read_text()


def test_kubernetes_mounts_the_models_and_waits_for_them_as_docker_does():
    daemons, _ = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    pod = daemons["spec"]["template"]["spec"]
    [container] = pod["containers"]
    [mount] = [mount for mount in container["volumeMounts"] if mount["mountPath"] == "/models"]
    [volume] = [volume for volume in pod["volumes"] if volume["name"] == mount["name"]]
    assert (mount["readOnly"], volume["hostPath"]["type"]) == (True, "DirectoryOrCreate")
    probe = container["startupProbe"]
    minutes = probe["periodSeconds"] * probe["failureThreshold"] // 60
    assert f"--start-period={minutes}m" in (ROOT / "Dockerfile").read_text()


@pytest.mark.parametrize("tls", [False, True])
def test_systemd(tls, tmp_path):
    # The validator insists that the program exists.
    unit = (DEPLOY / "neonrpc.service").read_text().replace("/opt/neonrpc", sys.prefix)
    if tls:
        unit, uncommented = re.subn(r"^#(?=\w+=)", "", unit, flags=re.MULTILINE)
        assert uncommented == 2
    assert set(re.findall(r"^(\w+)=", unit, re.MULTILINE)) <= IN_SYSTEMD_245
    assert "%" not in unit  # specifiers come with releases too
    (tmp_path / "neonrpc.service").write_text(unit)
    assert output_of("systemd-analyze", "verify", tmp_path / "neonrpc.service") == ""


def test_systemd_makes_the_folder_that_the_server_reads():
    lines = (DEPLOY / "neonrpc.service").read_text().splitlines()
    [made] = [line.split("=")[1] for line in lines if line.startswith("ConfigurationDirectory=")]
    assert {f"Environment=NEONRPC_MODELS=/etc/{made}", f"ReadOnlyPaths=/etc/{made}"} <= set(lines)


def test_the_dashboard_is_what_its_script_generates():
    committed = (DEPLOY / "monitoring/grafana/dashboard.json").read_text()
    assert output_of(sys.executable, ROOT / "scripts/dashboard.py") == committed


def test_prometheus_configuration_and_alerts():
    assert "7 rules found" in output_of(
        "promtool", "check", "config", DEPLOY / "monitoring/prometheus.yml"
    )
    assert "SUCCESS" in output_of(
        "promtool", "test", "rules", Path(__file__).with_name("alerts_test.yaml")
    )

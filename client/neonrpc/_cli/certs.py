"""Write a private authority, and server and client certificates that it signed.

Name every host or address by which clients will reach a board. Boards need ca.crt and the server
files, and clients need ca.crt and the client files. Nothing is ever overwritten.

example:
  neonrpc certs pi.local 192.168.1.20 --dir certs
"""

import argparse
import ipaddress
import os
import re
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from .._contract.errors import InvalidArgument, refuse
from .._extras import import_extra
from .._wire.credentials import AUTHORITY, CLIENT, SERVER

# A board without a clock battery boots in the past, and must still accept its certificates.
_VALID_FROM = datetime(1970, 1, 1, tzinfo=timezone.utc)
_VALID_FOR = timedelta(days=3653)
# For the health check and ssh://, which reach the server from its own machine.
_ALWAYS = ["localhost", "127.0.0.1", "::1"]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("hosts", metavar="HOST", nargs="+", help="a board's name or IP address")
    parser.add_argument(
        "--dir",
        "--tls-dir",
        "-o",
        dest="dir",
        default="certs",
        help="the folder to write (default: certs)",
    )


def _alternative_name(x509: Any, host: str) -> Any:
    try:
        return x509.IPAddress(ipaddress.ip_address(host.strip("[]")))
    except ValueError:
        if not re.fullmatch(r"(\*\.)?[a-z0-9_][a-z0-9_.-]{0,252}", host):
            raise refuse(
                "HOST", host, "a host name or an IP address, with no user or port"
            ) from None
        return x509.DNSName(host)


def _issue(hosts: list[str]) -> dict[str, bytes]:
    """Each file's name and contents."""
    x509, ec, hashes, serialization = (
        import_extra(f"cryptography.{module}", "certs", "neonrpc certs")
        for module in (
            "x509",
            "hazmat.primitives.asymmetric.ec",
            "hazmat.primitives.hashes",
            "hazmat.primitives.serialization",
        )
    )
    names = [_alternative_name(x509, host) for host in dict.fromkeys(hosts + _ALWAYS)]
    keys = {role: ec.generate_private_key(ec.SECP256R1()) for role in (AUTHORITY, SERVER, CLIENT)}
    subjects = {
        role: x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"neonrpc {role}")])
        for role in keys
    }
    uses = x509.ExtendedKeyUsageOID
    signs_certificates = x509.KeyUsage(*[False] * 5, True, True, False, False)
    extensions = {
        AUTHORITY: [signs_certificates],
        # The board's health check presents the server's certificate as a client.
        SERVER: [
            x509.SubjectAlternativeName(names),
            x509.ExtendedKeyUsage([uses.SERVER_AUTH, uses.CLIENT_AUTH]),
        ],
        CLIENT: [x509.ExtendedKeyUsage([uses.CLIENT_AUTH])],
    }
    files = {}
    pem = serialization.Encoding.PEM
    for role, key in keys.items():
        builder = x509.CertificateBuilder(
            subjects[AUTHORITY],
            subjects[role],
            key.public_key(),
            x509.random_serial_number(),
            _VALID_FROM,
            datetime.now(timezone.utc) + _VALID_FOR,
        ).add_extension(x509.BasicConstraints(role == AUTHORITY, None), critical=True)
        identifiers = [
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(keys[AUTHORITY].public_key()),
        ]
        for extension in extensions[role] + identifiers:
            builder = builder.add_extension(extension, critical=False)
        files[f"{role}.crt"] = builder.sign(keys[AUTHORITY], hashes.SHA256()).public_bytes(pem)
        files[f"{role}.key"] = key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
    return files


def main(options: argparse.Namespace) -> None:
    folder = Path(options.dir).expanduser()
    files = _issue([host.strip().lower() for host in options.hosts])
    for name in files:
        if os.path.lexists(folder / name):
            raise InvalidArgument(
                f"{folder / name} exists, and is never overwritten; choose another --dir"
            )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, contents in files.items():
        with open(
            folder / name, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)
        ) as file:
            file.write(contents)
    print(f"Wrote {', '.join(files)} to {folder}")
    print(f"  on the board:  neonrpc serve --listen 0.0.0.0:50051 --tls-dir {folder}")
    print(f"  from a laptop: neonrpc info {options.hosts[0]} --tls-dir {folder}")

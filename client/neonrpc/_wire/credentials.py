"""Tokens, and the certificate folder: what `neonrpc certs` writes and both ends read."""

import codecs
import os
import re
import ssl
from pathlib import Path

from .._contract.errors import InvalidArgument

# The folder's format is these PEM files: NAME.crt and NAME.key for each name. Keep it readable.
AUTHORITY, SERVER, CLIENT = "ca", "server", "client"


def clean_token(name: str, token: object) -> str:
    """Strips what editors add. The message never repeats the token."""
    if not isinstance(token, str) or not re.fullmatch(r"[ -~]{1,1024}", token.strip()):
        raise InvalidArgument(f"{name} must be one line of up to 1024 printable ASCII characters")
    return token.strip()


def read_token(path: str | os.PathLike[str]) -> str:
    try:
        text = Path(path).expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InvalidArgument(f"cannot read the token file {path}: {error.strerror}") from None
    except UnicodeError:
        raise InvalidArgument(f"the token file {path} is not UTF-8 text") from None
    return clean_token(f"the token in {path}", text)


class CertificateFolder:
    """Checks each file as it reads it, since gRPC reports a bad one only as a failed handshake."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()

    def has(self, name: str) -> bool:
        return (self.path / f"{name}.crt").exists()

    def authority(self) -> bytes:
        certificate = self._read(f"{AUTHORITY}.crt")
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(
                self.path / f"{AUTHORITY}.crt"
            )
        except ssl.SSLError:
            raise InvalidArgument(f"{self.path / AUTHORITY}.crt is not a PEM certificate") from None
        return certificate

    def identity(self, name: str) -> tuple[bytes, bytes]:
        """The key and the certificate."""
        key, certificate = f"{name}.key", f"{name}.crt"
        pair = self._read(key), self._read(certificate)
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(
                self.path / certificate, self.path / key, password=""
            )
        except ssl.SSLError:
            raise InvalidArgument(
                f"{certificate} and {key} in {self.path} are not a PEM certificate and its "
                "unencrypted key"
            ) from None
        return pair

    def _read(self, file: str) -> bytes:
        try:
            return (self.path / file).read_bytes().removeprefix(codecs.BOM_UTF8)
        except OSError as error:
            raise InvalidArgument(
                f"cannot read {self.path / file}: {error.strerror}; "
                "`neonrpc certs HOST` writes such a folder"
            ) from None

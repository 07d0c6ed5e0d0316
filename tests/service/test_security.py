import stat

import grpc
import pytest
from grpc_health.v1 import health_pb2

import neonrpc
from neonrpc._wire.methods import SERVICE, messages
from servers import SERVING, Server, run_cli

TOKEN = "correct-horse-battery"


@pytest.fixture(scope="module")
def certs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls") / "certs"
    assert run_cli("certs", "Board.local", "192.0.2.1", "--dir", folder).returncode == 0
    return folder


@pytest.fixture
def token_file(tmp_path):
    (tmp_path / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    return tmp_path / "token"


def authority_only(certs):
    return grpc.ssl_channel_credentials((certs / "ca.crt").read_bytes())


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0", "localhost.invalid:0"])
def test_beyond_loopback_needs_a_decision(address, token_file):
    refusal = run_cli("serve", "--listen", address, env={"NEONRPC_INSECURE": "false"})
    assert refusal.returncode == 2
    assert all(way in refusal.stderr for way in ("neonrpc certs", "--tls-dir", "--insecure"))
    assert (
        "clear text"
        in run_cli("serve", "--listen", address, "--token-file", token_file, "--insecure").stderr
    )


def test_insecure_allows_it():
    with (
        Server("--listen", "0.0.0.0:0", "--insecure") as server,
        neonrpc.connect(f"127.0.0.1:{server.port}") as device,
    ):
        assert device.neg(1) == -1


def test_certs_are_private_and_never_overwritten(certs):
    before = {file: file.read_bytes() for file in certs.iterdir()}
    assert {file.name for file in before} == {
        f"{role}.{kind}" for role in ("ca", "server", "client") for kind in ("crt", "key")
    }
    assert {stat.S_IMODE(path.stat().st_mode) for path in (certs, *before)} == {0o700, 0o600}
    assert "never overwritten" in run_cli("certs", "other", "--dir", certs).stderr
    assert before == {file: file.read_bytes() for file in certs.iterdir()}


def test_mutual_tls(certs, tmp_path):
    run_cli("certs", "localhost", "--dir", tmp_path)
    strangers = [(tmp_path / f"client.{kind}").read_bytes() for kind in ("key", "crt")]
    with Server("--listen", "0.0.0.0:0", "--tls-dir", certs) as server:
        for target in (f"localhost:{server.port}", [f"127.0.0.1:{server.port}"] * 2):
            with neonrpc.connect(target, tls=certs) as device:
                assert device.neg(1) == -1
        for tls in (
            None,
            authority_only(certs),
            tmp_path,
            grpc.ssl_channel_credentials((certs / "ca.crt").read_bytes(), *strangers),
        ):
            with (
                neonrpc.connect(f"127.0.0.1:{server.port}", 0.5, tls) as device,
                pytest.raises(neonrpc.Unavailable, match="TLS"),
            ):
                device.neg(1)


def test_a_token_covers_everything_but_health(certs, token_file, random):
    with Server("--tls-dir", certs, "--token-file", token_file, "--log-level", "debug") as server:
        with (
            server.connect(tls=authority_only(certs), token=TOKEN + "\n") as device,
            device.load(random.gru(3, 4)).stream() as stream,
        ):
            assert stream.step(random(3)).shape == (4,)
            assert device.neg(random(500_000)).shape == (500_000,)
        assert (
            run_cli(
                "info", server.address, "--tls-dir", certs, "--token-file", token_file
            ).returncode
            == 0
        )
        for wrong in (None, TOKEN[:-1], TOKEN + "x"):
            with (
                server.connect(tls=certs, token=wrong) as device,
                pytest.raises(neonrpc.Unauthenticated),
            ):
                device.neg(1)

        methods = [
            f"/{SERVICE}/{method.name}"
            for method in messages.DESCRIPTOR.services_by_name["NeonRpc"].methods
        ]
        with grpc.secure_channel(server.address, authority_only(certs)) as channel:
            for method in [
                *methods,
                "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
            ]:
                assert (
                    channel.stream_stream(method)(iter([b""]), timeout=10).code()
                    == grpc.StatusCode.UNAUTHENTICATED
                )
            reply = channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=10)
            assert health_pb2.HealthCheckResponse.FromString(reply).status == SERVING
        assert TOKEN[:-1] not in server.log


def test_the_client_keeps_a_token_off_a_clear_network():
    # Nothing is sent: a device connects only when it is first used.
    with pytest.raises(neonrpc.InvalidArgument, match="clear text") as refusal:
        neonrpc.connect(["localhost", "board.invalid"], token=TOKEN)
    assert TOKEN not in str(refusal.value)


@pytest.mark.parametrize("contents", [b"", b" \r\n", b"two\nlines", "wide".encode("utf-16")])
def test_an_unusable_token_file_is_refused(tmp_path, contents):
    (tmp_path / "token").write_bytes(contents)
    assert str(tmp_path / "token") in run_cli("serve", "--token-file", tmp_path / "token").stderr


def test_a_broken_certificate_is_named(certs, tmp_path):
    for name, source in {
        "ca.crt": "ca.crt",
        "client.crt": "client.crt",
        "client.key": "server.key",
    }.items():
        (tmp_path / name).write_bytes((certs / source).read_bytes())
    with pytest.raises(neonrpc.InvalidArgument, match=r"client\.crt and client\.key"):
        neonrpc.connect("localhost", tls=tmp_path)


def test_each_mistake_with_tls_is_named(server, tmp_path):
    certs, bare = tmp_path / "certs", tmp_path / "bare"
    run_cli("certs", "board", "--dir", certs)
    bare.mkdir()
    (bare / "ca.crt").write_bytes((certs / "ca.crt").read_bytes())
    with Server("--tls-dir", certs) as secure:
        for target, tls, cause in [
            (server.address, certs, "does not use TLS"),
            (f"localhost:{secure.port}", bare, "a token or a client.crt"),
            (f"localhost:{secure.port}", None, "give tls="),
        ]:
            with (
                neonrpc.connect(target, tls=tls) as device,
                pytest.raises(neonrpc.Unavailable, match=cause),
            ):
                device.info()

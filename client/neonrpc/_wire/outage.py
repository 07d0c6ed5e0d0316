"""How long a connection outlives a silent network, at either end."""

from .._contract.errors import refuse

DEFAULT_OUTAGE = 30
PING_SECONDS = 2
_LONGEST = 86400


def read_outage(name: str, text: str) -> int:
    digits = text.strip().removesuffix("s").strip()
    if not (digits.isdecimal() and 0 < float(digits) <= _LONGEST):
        raise refuse(name, text, f"a whole number of seconds, from 1 to {_LONGEST}")
    return int(digits)


def keepalive_options(outage: int, is_over_network: bool = True) -> dict[str, int]:
    """gRPC's own timers are only a backstop: each end tells a frozen peer by other signs."""
    # A ping queues behind data, so a late answer may only mean a slow link.
    ping_timeout = 10 * max(outage, DEFAULT_OUTAGE) if is_over_network else outage + PING_SECONDS
    return {
        "grpc.keepalive_time_ms": 1000 * PING_SECONDS,
        # This sets TCP's user timeout. TCP doubles its pauses, so it may resend long after an
        # outage has ended.
        "grpc.keepalive_timeout_ms": 2000 * (outage + PING_SECONDS),
        "grpc.http2.ping_timeout_ms": 1000 * ping_timeout,
        "grpc.http2.max_pings_without_data": 0,
    }

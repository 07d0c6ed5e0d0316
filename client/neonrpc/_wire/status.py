"""How errors travel as gRPC statuses."""

from .. import _errors as errors

REASON_KEY = "neonrpc-reason"
# gRPC turns a status with long details into another status.
_MAX_DETAILS_BYTES = 2000


class ModelMissing(errors.Error):
    """The server does not hold the model. The client repeats the call with it attached."""


class ReplyTooLarge(errors.Error):
    """The result needs chunks. The client repeats the call through Transfer."""


_STATUSES: dict[type[errors.Error], tuple[str, str]] = {
    errors.InvalidArgument: ("INVALID_ARGUMENT", ""),
    errors.LimitExceeded: ("RESOURCE_EXHAUSTED", ""),
    errors.Overloaded: ("RESOURCE_EXHAUSTED", "overloaded"),
    errors.Unavailable: ("UNAVAILABLE", ""),
    errors.DeadlineExceeded: ("DEADLINE_EXCEEDED", ""),
    errors.Unauthenticated: ("UNAUTHENTICATED", ""),
    errors.StateLost: ("ABORTED", ""),
    ModelMissing: ("NOT_FOUND", ""),
    ReplyTooLarge: ("OUT_OF_RANGE", ""),
}
_ERRORS = {status: error for error, status in _STATUSES.items()}


def to_status(error: errors.Error) -> tuple[str, str, str]:
    """The status's name, reason and details."""
    code, reason = _STATUSES.get(type(error), ("INTERNAL", ""))
    return code, reason, str(error).encode()[:_MAX_DETAILS_BYTES].decode(errors="ignore")


def from_status(code: str, reason: str, details: str) -> errors.Error:
    error = _ERRORS.get((code, reason)) or _ERRORS.get((code, ""))
    return error(details) if error else errors.Error(f"{code}: {details}")

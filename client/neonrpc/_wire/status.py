"""How errors travel as gRPC statuses."""

from .._contract import errors
from .._contract.results import Refusal

REASON_KEY = "neonrpc-reason"
# gRPC turns a status with long details into another status.
_MAX_DETAILS_BYTES = 2000

_STATUSES: dict[type[errors.Error], tuple[str, str]] = {
    errors.InvalidArgument: ("INVALID_ARGUMENT", ""),
    errors.LimitExceeded: ("RESOURCE_EXHAUSTED", ""),
    errors.Overloaded: ("RESOURCE_EXHAUSTED", "overloaded"),
    errors.Unavailable: ("UNAVAILABLE", ""),
    errors.DeadlineExceeded: ("DEADLINE_EXCEEDED", ""),
    errors.Unauthenticated: ("UNAUTHENTICATED", ""),
    errors.StateLost: ("ABORTED", ""),
    errors.ModelMissing: ("NOT_FOUND", ""),
    errors.UnknownModel: ("NOT_FOUND", "unknown-model"),
    errors.OutlineChanged: ("FAILED_PRECONDITION", ""),
    errors.ReplyTooLarge: ("OUT_OF_RANGE", ""),
}
_ERRORS = {status: error for error, status in _STATUSES.items()}


def to_status(error: errors.Error) -> Refusal:
    code, reason = _STATUSES.get(type(error), ("INTERNAL", ""))
    return Refusal(code, reason, str(error).encode()[:_MAX_DETAILS_BYTES].decode(errors="ignore"))


def from_status(status: Refusal) -> errors.Error:
    error = _ERRORS.get((status.code, status.reason)) or _ERRORS.get((status.code, ""))
    return error(status.details) if error else errors.Error(f"{status.code}: {status.details}")

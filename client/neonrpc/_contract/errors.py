"""The errors that a call can raise."""


class Error(Exception):
    """The base of every error from neonrpc."""


class InvalidArgument(Error, ValueError):
    """An argument has the wrong shape, type or value."""


class LimitExceeded(Error):
    """The call can never fit within the server's limits."""


class Overloaded(Error):
    """The call does not fit now. It is worth trying again."""


class Unavailable(Error, ConnectionError):
    """The server cannot be reached."""


class DeadlineExceeded(Error, TimeoutError):
    """The call did not finish within its timeout."""


class Unauthenticated(Error):
    """The server did not accept the caller's credentials."""


class StateLost(Error):
    """A stream broke, and the state that the server held for it is gone."""


class ModelMissing(Error):
    """The server does not hold the model. The client repeats the call with it attached.

    If it was attached, the arguments are the digests of the weights whose data must come with it.
    """

    def __str__(self) -> str:
        return "the model is not resident; repeat the call with it attached"


class UnknownModel(InvalidArgument):
    """The device serves no model of that name."""


class OutlineChanged(Error):
    """A named model was replaced by one with other inputs or outputs. The client asks again."""


class ReplyTooLarge(Error):
    """The result needs chunks. The client repeats the call through Transfer."""


def refuse(name: str, value: object, expected: str) -> InvalidArgument:
    return InvalidArgument(f"{name} is {value!r:.80}; expected {expected}")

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

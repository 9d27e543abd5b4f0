"""Expected failures. Each message names the cause and, where there is one, the fix.

TrailrankError
    InputError
        TooFewSearchesError
    NotFoundError
    UnavailableError
        BusyError
        AuthenticationError
"""


class TrailrankError(Exception):
    """The base class of the failures that are reported to the user without a traceback."""


class InputError(TrailrankError, ValueError):
    """A file, row, setting or request is invalid. `field` names the invalid field, if there is a single one."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class TooFewSearchesError(InputError):
    """The log has too few searches to train on."""


class NotFoundError(TrailrankError):
    """No record has the requested id."""


class UnavailableError(TrailrankError):
    """A store or a model is unreachable, has timed out or is missing."""


class BusyError(UnavailableError):
    """The request was rejected because of load. A retry may succeed."""


class AuthenticationError(UnavailableError):
    """Another server rejected the configured password or key. A retry will not succeed."""

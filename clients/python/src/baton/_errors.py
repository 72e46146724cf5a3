"""One exception for each code of the protocol."""


class BatonError(Exception):
    """A call has failed, or a hold was lost."""

    code = "unavailable"
    holder: str | None = None
    """The owner that was in the way, if it is known."""
    result: bytes | None = None
    """What the work of ``once`` returned, if the failure came after that. The work is then done."""


class Busy(BatonError):
    """The wait is over."""

    code = "busy"


class Lost(BatonError):
    """The hold ended early, so another may have begun."""

    code = "lost"


class Cancelled(BatonError):
    """The ``cancel`` event was set during the wait."""

    code = "cancelled"


class Closed(BatonError):
    """The client was closed."""

    code = "closed"


class Unavailable(BatonError):
    """The store or the server did not answer."""


class Refused(BatonError):
    """The store needs a person, as for a wrong password."""

    code = "refused"


class Invalid(BatonError, ValueError):
    """A name or an option is bad."""

    code = "invalid"


class Unsupported(BatonError):
    """The store or the server lacks the feature."""

    code = "unsupported"


class TooMany(BatonError):
    """The client has as many claims as the server allows."""

    code = "too-many"


class InFlight(BatonError):
    """Another run of the key is under way."""

    code = "in-flight"


class Interrupted(BatonError):
    """An earlier run of the key may have taken effect. Work that cannot tell whether it took effect raises this."""

    code = "interrupted"


class Mismatch(BatonError):
    """The key was used with another payload."""

    code = "mismatch"


class NotKept(BatonError):
    """The work is done, now or earlier, but its result was over 7 MiB or the store did not take it."""

    code = "not-kept"


class Failed(BatonError):
    """The run that this call waited for has failed."""

    code = "failed"


BY_CODE = {kind.code: kind for kind in BatonError.__subclasses__()}

"""Fair distributed locks with fencing tokens, and work that runs once, through ``baton serve``."""

from ._client import Baton, Lock, Result
from ._errors import (
    BatonError,
    Busy,
    Cancelled,
    Closed,
    Failed,
    InFlight,
    Interrupted,
    Invalid,
    Lost,
    Mismatch,
    NotKept,
    Refused,
    TooMany,
    Unavailable,
    Unsupported,
)
from ._hold import AsyncHold, Hold

__all__ = [
    "AsyncHold",
    "Baton",
    "BatonError",
    "Busy",
    "Cancelled",
    "Closed",
    "Failed",
    "Hold",
    "InFlight",
    "Interrupted",
    "Invalid",
    "Lock",
    "Lost",
    "Mismatch",
    "NotKept",
    "Refused",
    "Result",
    "TooMany",
    "Unavailable",
    "Unsupported",
]

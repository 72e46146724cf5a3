"""The lines of the protocol."""

import math
from datetime import timedelta
from urllib.parse import quote_from_bytes, unquote_to_bytes

from ._errors import BY_CODE, BatonError, Invalid, Unavailable

Seconds = float | timedelta
Data = str | bytes | bytearray | memoryview


def to_bytes(key: str, value: Data) -> bytes:
    if isinstance(value, str):
        try:
            return value.encode()
        except UnicodeEncodeError:
            raise Invalid(f"the {key} is not valid Unicode") from None
    if not isinstance(value, bytes | bytearray | memoryview):
        raise Invalid(f"the {key} must be str or bytes, and is {type(value).__name__}")
    return bytes(value)


def text(key: str, value: Data | None) -> str:
    """Returns a field with the space before it, or nothing for None. So do the next two functions."""
    return "" if value is None else f" {key}={quote_from_bytes(to_bytes(key, value), safe='')}"


def number(key: str, value: int | None) -> str:
    return "" if value is None else text(key, str(value))


def duration(key: str, value: Seconds | None) -> str:
    if value is None:
        return ""
    seconds = to_seconds(key, value)
    # Zero often means "no limit", so a short time must not become it.
    return f" {key}={max(round(seconds * 1000), seconds > 0):d}"


def to_seconds(key: str, value: Seconds) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
        raise Invalid(f"{key} must be a timedelta or a finite number of seconds, and not negative")
    return seconds


class Line:
    """A line from the server. Values are decoded on demand, so a large result does not delay the clocks."""

    __slots__ = ("fields", "id", "verb")

    def __init__(self, line: str) -> None:
        self.verb, request_id, *words = line.split()
        self.id = int(request_id)
        self.fields = {}
        for word in words:
            key, _, value = word.partition("=")
            self.fields[key] = value

    def data(self, key: str) -> bytes:
        return unquote_to_bytes(self.fields.get(key, ""))

    def text(self, key: str) -> str:
        return self.data(key).decode(errors="replace")

    def error(self) -> BatonError:
        error = BY_CODE.get(self.text("code"), Unavailable)(self.text("message"))
        error.holder = self.text("holder") or None
        return error

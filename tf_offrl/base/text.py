"""From bytes to text, for tables and gin files alike."""

from bs4.dammit import UnicodeDammit

_ENCODINGS = ["utf-8", "cp1252", "latin-1"]  # In this order, unless a byte-order mark decides.


def decode(raw: bytes) -> str:
    return UnicodeDammit(raw, user_encodings=_ENCODINGS).unicode_markup or "" if raw else ""

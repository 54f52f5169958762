"""What is checked or mended in the bytes of a message, since the parser would pass it over or fail on it."""

import re
from itertools import accumulate

# Patterns for broken messages are compiled on first use.
# Pairs are matched too, so that a search never starts in the middle of one.
_SURROGATE = rb"\\(?:\\|u[dD](?:[89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F]|([89a-fA-F]))[0-9a-fA-F]{2})"
_NOT_A_NUMBER = rb'(?s)"(?:[^"\\]++|\\.?)*+"?|(NaN|-?Infinity)'
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_NOT_STRUCTURE_OR_ESCAPE = _NOT_STRUCTURE.translate(None, b"\\/bfnrtu")
_DEPTH_STEP = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def is_utf8(data: bytes) -> bool:
    """msgspec does not look at the text that it passes over."""
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def whole_characters(data: bytes) -> bytes:
    """JavaScript cuts text inside an emoji. The half that is left becomes U+FFFD, which every peer can read."""
    return re.sub(_SURROGATE, lambda found: rb"\ufffd" if found[1] else found[0], data)


def mended(data: bytes) -> bytes:
    """Python writes NaN and Infinity, which are not JSON. They become null, as JavaScript writes them."""
    data = whole_characters(data)
    if b"NaN" in data or b"Infinity" in data:
        return re.sub(_NOT_A_NUMBER, lambda found: b"null" if found[1] else found[0], data)
    return data


def deeper_than(data: bytes, limit: int) -> bool:
    """Keeps only the brackets outside strings and adds them up, all in C, since a message may have many megabytes."""
    marks = data.translate(None, _NOT_STRUCTURE)
    if len(marks) - marks.count(b'"') <= limit:
        return False
    if b"\\" in data:  # again, without the quotes that are escaped
        escaped = data.translate(None, _NOT_STRUCTURE_OR_ESCAPE)
        marks = escaped.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    steps = b"".join(marks.replace(b'""', b"").split(b'"')[::2]).translate(_DEPTH_STEP)
    # Most brackets hold no others, and without those the depth is one less.
    return max(accumulate(memoryview(steps.replace(b"\x01\xff", b"")).cast("b")), default=0) + bool(steps) > limit

"""What each source of settings gives: values that remember where they were written."""

from collections.abc import Iterable
from typing import Any, NamedTuple


class Given(NamedTuple):
    value: object
    source: str


Layer = dict[str, Given]


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def nearest(word: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    from difflib import get_close_matches

    return next(iter(get_close_matches(word, list(known), 1, likeness)), None)


def advice(word: str, known: Iterable[str], otherwise: str) -> str:
    return f"Did you mean {meant}?" if (meant := nearest(word, known)) else otherwise

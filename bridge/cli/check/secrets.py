"""People paste what `check` prints into bug reports, so whatever may be a secret is left out."""

import re
from collections.abc import Iterator, Sequence

HIDDEN = "<hidden>"
_SENSITIVE = re.compile("key|token|secret|passw|credential|auth|bearer", re.IGNORECASE)
_TAKES_A_PAIR = ("--header", "-H", "--env", "-e")
_PLACEHOLDER = re.compile(r"\s*(\w+ )?\$\{[\w:]+\}\s*")
_RANDOM = re.compile(r"(?=[\w+=-]*\d)[\w+=-]*[A-Za-z\d]{20}[\w+=-]*")
_IN_A_URL = re.compile(r"(?<=://)[^/]+(?=@)|(?<==)[^&]+|(?<=[?&])[^&=]+(?=&|$)|(?<=[^/]/)[\w=+~-]{20,}")
"""A user and a password, the values of a query, and a part of the path that is long enough to be a key."""


def without_secrets(words: Sequence[str]) -> Iterator[str]:
    """The words of a command line. A ${VAR} stays, as it is the way to keep a secret out of one."""
    for before, word in zip(["", *words], words, strict=False):
        name, equals, value = word.partition("=")
        if equals and word.startswith("-"):
            yield f"{name}={_value(name, value)}"
        elif equals and name.isidentifier() and before not in _TAKES_A_PAIR:
            yield _value("--env", word) if _SENSITIVE.search(name) else f"{name}={_value('', value)}"
        else:
            yield word if word.startswith("--") else _value(before, word)


def _value(flag: str, value: str) -> str:
    if flag in _TAKES_A_PAIR and (pair := re.fullmatch(r"([^:=]+[:=] ?)(.*)", value, re.DOTALL)):
        return pair[1] + _hidden(pair[2])
    if flag.startswith("-") and _SENSITIVE.search(flag) and not flag.endswith(("-file", "-timeout")):
        return _hidden(value)
    if "://" in value:
        return _IN_A_URL.sub(lambda found: _hidden(found[0]), value)
    return HIDDEN if len(value) < 1000 and _RANDOM.fullmatch(value) else value


def _hidden(value: str) -> str:
    return value if _PLACEHOLDER.fullmatch(value) else HIDDEN

"""How the values of settings are written: addresses, headers, variables, keys and placeholders."""

import os
import re
from collections.abc import Container
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, SecretStr
from yarl import URL

_OWN_HEADERS = (
    "content-length",
    "transfer-encoding",
    "mcp-session-id",
    "mcp-protocol-version",
    "mcp-method",
    "mcp-name",
)


def checked_url(text: str | None) -> str | None:
    if text is not None and not ((url := URL(text)).scheme in ("http", "https") and url.host):
        raise ValueError("must be an address that starts with http:// or https://")
    return text


def expand(text: str, keep: Container[str] = ()) -> str:
    """Desktop clients start the bridge without a shell, so nothing else would fill in ${VAR} and ${env:VAR}."""

    def value(placeholder: re.Match[str]) -> str:
        if placeholder[0].startswith("${input:"):
            raise ValueError("only VS Code can ask for an ${input:...}. Write ${VAR}, and set that variable")
        if not (found := re.fullmatch(r"\$\{(?:env:)?(\w+)(?::-(.*))?\}", placeholder[0])):
            raise ValueError("a placeholder is written ${VAR} or ${env:VAR}")
        name, default = found.groups()
        if name in keep and name not in os.environ:
            return placeholder[0]
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            raise ValueError(f"the variable {name} is not set")
        return os.environ[name]

    return re.sub(r"\$\{[^}]*\}?", value, text)


def expanded(text: object) -> object:
    return expand(text) if isinstance(text, str) else text


def _header_name(name: str, form: str = "a header's name") -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError(f"write it as {form}")
    if name.lower() in _OWN_HEADERS:
        raise ValueError(f"the bridge writes {name} itself")
    return name


def _header(text: object) -> tuple[str, str]:
    name, colon, rest = (part.strip() for part in str(text).partition(":"))
    _header_name(name if colon else "", '"Name: value"')
    if not (value := expand(rest).strip()).replace("\t", " ").isprintable():
        raise ValueError(f"the value of {name} holds a line break or a control character")
    return name, value


def _variable(text: object) -> tuple[str, str]:
    name, equals, value = str(text).partition("=")
    if not (name and equals):
        raise ValueError("write it as NAME=value")
    return name, expand(value)


def _header_variable(text: object) -> tuple[str, str]:
    header, _, variable = str(text).partition("=")
    return _header_name(header if variable.isidentifier() else "", "HEADER=VARIABLE"), variable


def named_key(text: object) -> tuple[str, str]:
    if not (found := re.fullmatch(r"([\w.@-]+)=(?!=)([!-+\--~]+)", str(expanded(text)))):
        raise ValueError("write it as NAME=KEY, with a key of ASCII that has no space or comma")
    return found[1], found[2]


HeaderName = Annotated[str, AfterValidator(lambda name: _header_name(name))]
Header = Annotated[tuple[str, SecretStr], BeforeValidator(_header)]
Variable = Annotated[tuple[str, SecretStr], BeforeValidator(_variable)]
HeaderVariable = Annotated[tuple[str, str], BeforeValidator(_header_variable)]
NamedKey = Annotated[tuple[str, SecretStr], BeforeValidator(named_key)]

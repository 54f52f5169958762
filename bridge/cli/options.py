"""Flags, made from the settings' own definitions."""

import argparse
from collections.abc import Iterable
from typing import Any, Literal, get_args, get_origin

from bridge.config import (
    AccessSettings,
    FileSettings,
    Limits,
    ListenerSettings,
    LoginSettings,
    LogSettings,
    ServerSettings,
)

FIELDS = {
    name: field
    for model in (FileSettings, ListenerSettings, LogSettings, ServerSettings)
    for name, field in model.model_fields.items()
    if name != "name"
}
_NOT_THE_SERVERS_OWN = {
    "name",
    "url",
    "command",
    *(name for base in (Limits, LoginSettings, AccessSettings) for name in base.model_fields),
}
GROUPS: dict[str, Iterable[str]] = {
    "file": FileSettings.model_fields,
    "listener": ListenerSettings.model_fields,
    "server": [name for name in ServerSettings.model_fields if name not in _NOT_THE_SERVERS_OWN],
    "access": AccessSettings.model_fields,
    "login": LoginSettings.model_fields,
    "log": LogSettings.model_fields,
    "limits": Limits.model_fields,
}
"""The flags, as --help and the manual sort them."""

MAIN_OPTIONS = ("config", "port", "host", "public_url", "api_key", "header", "env", "login", "client_id", "trace")
"""What --help shows. The others wait for --help-all."""

_PLACEHOLDERS: dict[object, str] = {int: "N", float: "SECONDS"}
_NAMED = {
    "config": "FILE",
    "server": "NAME",
    "allow_tool": "PATTERN",
    "deny_tool": "PATTERN",
    "api_key": "NAME=KEY",
    "header_env": "HEADER=VARIABLE",
    "cwd": "FOLDER",
    "store": "URL",
    "issuer": "URL",
}
ONE_TO_A_LINE = {"header": '"NAME: VALUE"', "env": "NAME=VALUE"}
"""Their values may hold commas, so a variable gives one to a line."""
_ALIASES = {"header": ["-H"], "env": ["-e"], "login_wait": ["--auth-timeout"]}
"""As other bridges call them."""


class UsageError(Exception):
    """One line that names the cause and the fix."""


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def choices_of(annotation: Any) -> tuple[str, ...]:
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return next((found for member in get_args(annotation) if (found := choices_of(member))), ())


def add_flags(parser: argparse.ArgumentParser, title: str, names: Iterable[str]) -> None:
    group = parser.add_argument_group(title)
    for name in names:
        field = FIELDS[name]
        flags = [flag(name), *_ALIASES.get(name, ())]
        if field.annotation is bool:
            group.add_argument(*flags, action="store_true", default=None, help=field.description)
            continue
        many, choices = get_origin(field.annotation) is tuple, choices_of(field.annotation)
        note = " (may be repeated)" if many else "" if field.default is None else f" (default: {field.default})"
        placeholder = ONE_TO_A_LINE.get(name) or _NAMED.get(name) or _PLACEHOLDERS.get(field.annotation)
        group.add_argument(
            *flags,
            action="append" if many else "store",
            metavar="|".join(choices) or placeholder or name.rpartition("_")[2].upper(),
            help=f"{field.description}{note}".replace("%", "%%"),
        )

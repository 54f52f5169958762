"""Flags, made from the settings' own definitions."""

import argparse
from collections.abc import Iterable
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

_PLACEHOLDERS: dict[object, str] = {int: "N", float: "SECONDS"}
_NAMED = {"config": "FILE", "server": "NAME", "allow_tool": "PATTERN", "deny_tool": "PATTERN"}
ONE_TO_A_LINE = {"header": '"NAME: VALUE"', "env": "NAME=VALUE"}
"""Their values may hold commas, so a variable gives one to a line."""
_ALIASES = {"header": ["-H"], "env": ["-e"], "login_wait": ["--auth-timeout"]}
"""As other bridges call them."""


class UsageError(Exception):
    """One line that names the cause and the fix."""


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _choices(annotation: Any) -> tuple[str, ...]:
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return next((found for member in get_args(annotation) if (found := _choices(member))), ())


def add_flags(parser: argparse.ArgumentParser, title: str, model: type[BaseModel], names: Iterable[str]) -> None:
    group = parser.add_argument_group(title)
    for name in names:
        field = model.model_fields[name]
        flags = [flag(name), *_ALIASES.get(name, ())]
        if field.annotation is bool:
            group.add_argument(*flags, action="store_true", default=None, help=field.description)
            continue
        many, choices = get_origin(field.annotation) is tuple, _choices(field.annotation)
        note = " (may be repeated)" if many else "" if field.default is None else f" (default: {field.default})"
        placeholder = ONE_TO_A_LINE.get(name) or _NAMED.get(name) or _PLACEHOLDERS.get(field.annotation)
        group.add_argument(
            *flags,
            action="append" if many else "store",
            metavar="|".join(choices) or placeholder or name.rpartition("_")[2].upper(),
            help=f"{field.description}{note}".replace("%", "%%"),
        )

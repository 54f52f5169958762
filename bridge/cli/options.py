"""Flags and environment variables, made from the settings' own definitions."""

import argparse
import os
from collections.abc import Iterable
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from bridge.config import ENV_PREFIX

_Settings = TypeVar("_Settings", bound=BaseModel)
_PLACEHOLDERS: dict[object, str] = {int: "N", float: "SECONDS"}
_SPELLED = {"header": '"NAME: VALUE"', "env": "NAME=VALUE"}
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
        placeholder = _SPELLED.get(name) or _PLACEHOLDERS.get(field.annotation) or name.rpartition("_")[2].upper()
        group.add_argument(
            *flags,
            action="append" if many else "store",
            metavar="|".join(choices) or placeholder,
            help=f"{field.description}{note}".replace("%", "%%"),
        )


def read(model: type[_Settings], arguments: argparse.Namespace) -> _Settings:
    """A flag outranks its variable. A variable gives several values with commas between them."""
    given: dict[str, object] = {}
    sources = {}
    for name, field in model.model_fields.items():
        if (value := getattr(arguments, name, None)) is not None:
            given[name], sources[name] = value, "the server's URL" if name == "url" else flag(name)
        elif name not in ("name", "command") and (text := os.environ.get(variable := ENV_PREFIX + name.upper())):
            many = get_origin(field.annotation) is tuple
            parts = text.strip().splitlines() if name in _SPELLED else text.split(",")
            given[name], sources[name] = [part.strip() for part in parts] if many else text, variable
    try:
        return model.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        why = first["msg"].removeprefix("Value error, ")
        raise UsageError(f"{sources[str(first['loc'][0])]}: {why}" if first["loc"] else why) from None

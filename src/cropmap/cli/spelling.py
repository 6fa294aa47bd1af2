"""Turns the Python keywords in a message, such as `class_field=`, into the flags that a shell user types."""

import ast
import re

from cropmap.commands.flags import flag_of
from cropmap.parameters import MEANINGS

_KEYWORD = re.compile(r"`(?P<keyword>\w+)=(?P<value>[^`]*)`")


def with_flags(message: str) -> str:
    return _KEYWORD.sub(_as_flag, message)


def _as_flag(match: re.Match[str]) -> str:
    if match["keyword"] not in MEANINGS:
        return match[0]
    flag = flag_of(match["keyword"])
    if match["value"] in ("", "True"):
        return flag
    try:
        value = ast.literal_eval(match["value"])
    except (SyntaxError, ValueError):
        value = match["value"]
    if isinstance(value, dict):
        return " ".join(f"{flag} {key}={_as_typed(setting)}" for key, setting in value.items())
    return f"{flag} {_as_typed(value)}"


def _as_typed(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f'"{value}"' if " " in str(value) else str(value)

"""Reads a TOML file of settings, and says what is wrong with it."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from cropmap.errors import CropmapError
from cropmap.settings import Settings

_LARGEST_FILE = 2**20
_MOST_PROBLEMS_LISTED = 5

Kind = TypeVar("Kind", bound=Settings)


def read_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _LARGEST_FILE:
        raise CropmapError(f"{path.name} is larger than the limit of {_LARGEST_FILE >> 20} MB for a TOML file.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise CropmapError(f"{path.name} is not a TOML file in UTF-8: {error}") from error


def checked(kind: type[Kind], content: Mapping[str, Any], subject: str) -> Kind:
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        problems = describe_problems(error)
        if "members" not in content:
            # The user wrote these settings at the top of the file.
            problems = problems.replace("members.0.", "").replace("members.0: ", "")
        raise CropmapError(f"{subject} is not valid. {problems}.") from error


def describe_problems(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    descriptions = []
    for problem in error.errors()[:_MOST_PROBLEMS_LISTED]:
        path = ".".join(map(str, problem["loc"]))
        cause = problem["msg"].removeprefix("Value error, ")
        descriptions.append(f"{path}: {cause}" if path else cause)
    return "; ".join(descriptions)

"""Finds a recipe by name or path, and applies the user's changes to it."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

from pydantic import ValidationError

from cropmap.errors import CropmapError, listing
from cropmap.learners.nets.patch_net import BACKBONES
from cropmap.objects.segmenter import Segmentation
from cropmap.recipes.recipe import Recipe
from cropmap.settings import Settings

AUTO = "auto"
_SHORTCUTS = {"features": "features", "segment_scale": "scale", "object_size": "object_size"}
_TIMM, _PLAIN_NETWORK = "timm:", "patch-net"
_SHIPPED = Path(__file__).parent / "methods"

Method = str | os.PathLike[str] | Recipe


class RecipeOptions(TypedDict, total=False):
    features: str | Sequence[str] | None
    settings: Mapping[str, Any] | None
    quick: bool
    segment_scale: float | str | Sequence[float] | None
    object_size: int | None


def shipped_names() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.toml"))


def load_recipe(method: Method, **options: Unpack[RecipeOptions]) -> Recipe:
    recipe = method if isinstance(method, Recipe) else _read(method)
    changes = list(recipe.quick.items()) if options.get("quick") else []
    changes += [(key, value) for option, key in _SHORTCUTS.items() if (value := options.get(option)) is not None]
    for key, value in [*changes, *(options.get("settings") or {}).items()]:
        recipe = _changed(recipe, key, value)
    if not recipe.segments and recipe.segmentation != Segmentation():
        raise CropmapError(
            f"The method '{recipe.name}' does not segment the image, so it has no use for a scale, object size or "
            "shape. Choose --method obia-rf, or add --set pool=true."
        )
    return recipe


def _read(method: str | os.PathLike[str]) -> Recipe:
    if isinstance(method, str) and (method in BACKBONES or method.startswith(_TIMM)):
        name = method.removeprefix(_TIMM)
        return _changed(_read(_PLAIN_NETWORK), "network", name).model_copy(update={"name": name})
    path = _SHIPPED / f"{method}.toml" if method in shipped_names() else Path(method)
    if not path.is_file():
        raise CropmapError(
            f"There is no method or recipe file '{method}'. The methods are {listing([AUTO, *shipped_names()], 99)}."
        )
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise CropmapError(f"{path.name} is not a TOML file in UTF-8: {error}") from error
    return _checked({"name": path.stem, **content}, f"The recipe {path.name}")


def _changed(recipe: Recipe, key: str, value: Any) -> Recipe:
    """`key` is a full path such as learner.trees, or just its last word."""
    content = recipe.model_dump()
    paths = list(content) + [
        f"{table}.{inner}"
        for table in content
        if isinstance(getattr(recipe, table), Settings)
        for inner in content[table]
    ]
    matches = [path for path in paths if key.replace("-", "_") in (path, path.rpartition(".")[2])]
    if len(matches) != 1:
        raise CropmapError(
            f"The method '{recipe.name}' has no single setting '{key}'. "
            f"`cropmap methods {recipe.name}` lists its settings; choose another method with --method."
        )
    table, _, name = matches[0].rpartition(".")
    holder = content[table] if table else content
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(holder[name], tuple) and not isinstance(value, tuple | list):
        value = _split_list(str(value))
    holder[name] = value
    return _checked(content, f"The setting {key}={value}")


def _split_list(text: str) -> list[str]:
    """At the commas outside brackets, since those inside belong to a formula."""
    parts, depth = [""], 0
    for letter in text.strip("[] "):
        depth += (letter == "(") - (letter == ")")
        parts[-1:] = [parts[-1], ""] if letter == "," and not depth else [parts[-1] + letter]
    return [part.strip(" \"'") for part in parts if part.strip()]


def _checked(content: dict[str, Any], subject: str) -> Recipe:
    try:
        return Recipe.model_validate(content)
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, p['loc']))}: {p['msg'].removeprefix('Value error, ')}".lstrip(": ")
            for p in error.errors()
        )
        raise CropmapError(f"{subject} is not valid. {'; '.join(problems)}.") from error

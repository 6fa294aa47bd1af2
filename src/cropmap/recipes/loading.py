"""Finds a recipe by name or path, and applies the user's changes to it."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack

from pydantic import ValidationError

from cropmap.errors import CropmapError, listing
from cropmap.learners.nets.patch_net import BACKBONES, PatchNet
from cropmap.objects.segmenter import Segmentation
from cropmap.recipes.blend import AnyRecipe, Blend
from cropmap.recipes.recipe import Named, Recipe
from cropmap.settings import Settings

AUTO = "auto"
SWAPS = ("learner", "kind", "head")
"""These replace a whole table, and so come before the settings inside it."""
_ON_CHIPS = "rsmpa"
_SHORTCUTS = {"features": "features", "segment_scale": "scale", "object_size": "object_size"}
_TIMM, _PLAIN_NETWORK = "timm:", "patch-net"
_SHIPPED = Path(__file__).parent / "methods"
_LARGEST_FILE = 2**20

Method = str | os.PathLike[str] | AnyRecipe
Kind = TypeVar("Kind", bound=Settings)
Changed = TypeVar("Changed", bound=Named)


class RecipeOptions(TypedDict, total=False):
    features: str | Sequence[str] | None
    settings: Mapping[str, Any] | None
    quick: bool
    segment_scale: float | str | Sequence[float] | None
    object_size: int | None


def shipped_names() -> list[str]:
    return sorted((path.stem for path in _SHIPPED.glob("*.toml")), key=lambda name: (name != AUTO, name))


def load_method(method: Method, **options: Unpack[RecipeOptions]) -> AnyRecipe:
    recipe = method if isinstance(method, Recipe | Blend) else _read(method)
    if options.get("quick") and isinstance(recipe, Blend):
        recipe = recipe.model_copy(update={"members": tuple(with_changes(own, own.quick) for own in recipe.members)})
    shortcuts = {key: value for option, key in _SHORTCUTS.items() if (value := options.get(option)) is not None}
    for changes in (recipe.quick if options.get("quick") else {}, shortcuts, options.get("settings") or {}):
        recipe = with_changes(recipe, changes)
    for part in recipe.parts:
        if not part.segments and part.segmentation != Segmentation():
            raise CropmapError(
                f"The method '{recipe.name}' does not segment the image, so it has no use for a scale, object size or "
                "shape. Choose --method obia-rf, or --method forest --set pool=true."
            )
        if "space" in (options.get("settings") or {}) and part.tuning.tuner == "none":
            raise CropmapError("A space needs a search. Add --set tuner=marine-predators or --set tuner=random.")
        try:
            part.tuning.check(part.learner)
        except ValueError as error:
            raise CropmapError(f"The tuning of '{part.name}' is not valid: {_problems(error)}.") from error
    return recipe


def load_recipe(method: Method, **options: Unpack[RecipeOptions]) -> Recipe:
    """For work that takes one set of features."""
    if isinstance(recipe := load_method(method, **options), Blend):
        raise CropmapError(f"'{recipe.name}' blends several methods, and this needs a single one, such as forest.")
    return recipe


def load_for_chips(method: Method, **options: Unpack[RecipeOptions]) -> Recipe:
    """A network sees each chip whole, and any other learner measures it as one object."""
    recipe = load_recipe(_ON_CHIPS if method == AUTO else method)
    whole: dict[str, Any] = {} if recipe.learner.halo else {"unit": "parcel", "pool": False}
    if isinstance(recipe.learner, PatchNet):
        whole = {"input_size": 0, "exact": True}
    return load_recipe(with_changes(recipe, whole | {"smoothing": 0} | recipe.chips), **options)


def _read(method: str | os.PathLike[str]) -> AnyRecipe:
    if isinstance(method, str) and (method in BACKBONES or method.startswith(_TIMM)):
        name = method.removeprefix(_TIMM)
        return with_changes(_read(_PLAIN_NETWORK), {"network": name, "name": name})
    path = _SHIPPED / f"{method}.toml" if method in shipped_names() else Path(method)
    if not path.is_file():
        raise CropmapError(
            f"There is no method or recipe file '{method}'. The methods are {listing(shipped_names(), 99)}."
        )
    content, subject = {"name": path.stem, **read_toml(path)}, f"The recipe {path.name}"
    return checked(Blend, content, subject) if "members" in content else checked(Recipe, content, subject)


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
        raise CropmapError(f"{subject} is not valid. {_problems(error)}.") from error


def has_setting(recipe: Named, key: str) -> bool:
    return bool(_paths_to(recipe, key)) or (
        isinstance(recipe, Blend) and any(has_setting(own, key) for own in recipe.members)
    )


def _paths_to(recipe: Named, key: str) -> list[str]:
    key = "learner" if key == "kind" else key.replace("-", "_").removesuffix(".kind")
    return [key] if key in recipe.paths else [path for path in recipe.paths if path.endswith(f".{key}")]


def with_changes(recipe: Changed, changes: Mapping[str, Any], where_present: bool = False) -> Changed:
    """A key is a full path such as learner.trees, or its end. On a blend it reaches every member that has it."""
    for key, value in sorted(changes.items(), key=lambda change: change[0] not in SWAPS):
        if where_present and not has_setting(recipe, key):
            continue
        try:
            if (changed := _changed(recipe, key, value)) is None:
                raise CropmapError(
                    f"The method '{recipe.name}' has no single setting '{key}'. "
                    f"`cropmap methods {recipe.name}` lists its settings; choose another method with --method."
                )
        except ValueError as error:
            raise CropmapError(f"The setting {key}={value} is not valid. {_problems(error)}.") from error
        recipe = changed
    return recipe


def _changed(recipe: Changed, key: str, value: Any) -> Changed | None:
    matches = _paths_to(recipe, key)
    if not matches and isinstance(recipe, Blend):
        if key in (*SWAPS, "space"):
            raise ValueError(f"'{recipe.name}' blends several learners, so choose one method with --method")
        members = [_changed(member, key, value) for member in recipe.members]
        kept = [(new or old).model_dump() for new, old in zip(members, recipe.members, strict=True)]
        return recipe.changed({"members": kept}) if any(members) else None
    if len(matches) != 1:
        return None
    value, old = value.tolist() if hasattr(value, "tolist") else value, recipe.value_of(matches[0])
    if isinstance(old, tuple) and not isinstance(value, tuple | list):
        value = _split_list(str(value))
    elif matches[0] in ("learner", "learner.head") and isinstance(value, str):
        value = None if value == "none" else old.model_dump() if old and old.kind == value else {"kind": value}
    return recipe.changed({matches[0]: value})


def _split_list(text: str) -> list[str]:
    """At the commas outside brackets, since those inside belong to a formula."""
    parts, depth = [""], 0
    for letter in text.strip("[] "):
        depth += (letter == "(") - (letter == ")")
        parts[-1:] = [parts[-1], ""] if letter == "," and not depth else [parts[-1] + letter]
    return [part.strip(" \"'") for part in parts if part.strip()]


def _problems(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].removeprefix('Value error, ')}".lstrip(": ")
        for problem in error.errors()[:5]
    )

"""Applies settings such as trees=200 to a recipe, a member or a study."""

from collections.abc import Mapping
from typing import Any, TypeVar

from cropmap.errors import CropmapError
from cropmap.recipes.files import describe_problems
from cropmap.recipes.recipe import Recipe
from cropmap.settings import Named

SWAPS = ("learner", "kind", "head")
"""These replace a whole table, and so come before the settings inside it."""

Changed = TypeVar("Changed", bound=Named)


def with_changes(settings: Changed, changes: Mapping[str, Any], where_present: bool = False) -> Changed:
    """A key is a full path such as learner.trees, or its end. On a recipe it reaches every member that has it."""
    swaps_first = sorted(changes, key=lambda key: key not in SWAPS)
    for key in swaps_first:
        if where_present and not has_setting(settings, key):
            continue
        try:
            changed = _changed(settings, key, changes[key])
        except ValueError as error:
            raise CropmapError(f"The setting {key}={changes[key]} is not valid. {describe_problems(error)}.") from error
        if changed is None:
            raise CropmapError(
                f"The method '{settings.name}' has no single setting '{key}'. "
                f"`cropmap methods {settings.name}` lists its settings; choose another method with `method=`."
            )
        settings = changed
    return settings


def has_setting(settings: Named, key: str) -> bool:
    members = settings.members if isinstance(settings, Recipe) else ()
    return any(_paths_to(holder, key) for holder in (settings, *members))


def _paths_to(settings: Named, key: str) -> list[str]:
    key = "learner" if key == "kind" else key.replace("-", "_").removesuffix(".kind")
    paths = settings.paths
    if key in paths:
        return [key]
    return [path for path in paths if path.endswith(f".{key}")]


def _changed(settings: Changed, key: str, value: Any) -> Changed | None:
    """None where the key names no setting, or several."""
    paths = _paths_to(settings, key)
    if not paths and isinstance(settings, Recipe):
        if settings.is_blend and key in (*SWAPS, "space"):
            raise ValueError(f"'{settings.name}' blends several learners, so choose one method with `method=`")
        changed_members = [_changed(member, key, value) for member in settings.members]
        if not any(changed_members):
            return None
        return settings.with_members(new or old for new, old in zip(changed_members, settings.members, strict=True))
    if len(paths) != 1:
        return None
    path = paths[0]
    return settings.changed({path: _parsed(value, path, settings.value_of(path))})


def _parsed(value: Any, path: str, old_value: Any) -> Any:
    """A value as users type it, in the form of the one that it replaces."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(old_value, tuple) and not isinstance(value, tuple | list):
        return _split_list(str(value))
    if path not in ("learner", "learner.head") or not isinstance(value, str):
        return value
    if value == "none":
        return None
    if old_value and old_value.kind == value:
        return old_value.model_dump()
    return {"kind": value}


def _split_list(text: str) -> list[str]:
    """At the commas outside brackets, since those inside belong to a formula."""
    parts = [""]
    depth = 0
    for letter in text.strip("[] "):
        if letter == "(":
            depth += 1
        elif letter == ")":
            depth -= 1
        if letter == "," and not depth:
            parts.append("")
        else:
            parts[-1] += letter
    return [part.strip(" \"'") for part in parts if part.strip()]

"""`methods`: the shipped methods and their recipes."""

from dataclasses import dataclass

from cropmap.recipes.auto import RULE
from cropmap.recipes.loading import AUTO, load_recipe, shipped_names


@dataclass(frozen=True)
class MethodInfo:
    name: str
    description: str
    recipe: str | None
    """TOML with every setting explained; None for `auto`, which picks another method."""


def methods(name: str | None = None) -> list[MethodInfo]:
    """Every method, or just the named one."""
    return [_describe(each) for each in ([name] if name else [AUTO, *shipped_names()])]


def _describe(name: str) -> MethodInfo:
    if name == AUTO:
        return MethodInfo(AUTO, f"The default: {RULE}", None)
    recipe = load_recipe(name)
    return MethodInfo(recipe.name, recipe.description, recipe.to_toml())

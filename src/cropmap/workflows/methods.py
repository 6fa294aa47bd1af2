"""`methods`: the shipped methods and their recipes."""

from dataclasses import dataclass

from cropmap.recipes.loading import load_method, shipped_names


@dataclass(frozen=True)
class MethodInfo:
    name: str
    description: str
    recipe: str
    """TOML with every setting explained."""


def methods(name: str | None = None) -> list[MethodInfo]:
    """Every method, or just the named one."""
    recipes = map(load_method, [name] if name else shipped_names())
    return [MethodInfo(recipe.name, recipe.description, recipe.to_toml()) for recipe in recipes]

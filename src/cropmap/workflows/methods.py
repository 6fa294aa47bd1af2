"""`methods`: the shipped methods and their recipes."""

from dataclasses import dataclass

from cropmap.recipes.loading import load_method, shipped_names
from cropmap.recipes.printing import as_toml
from cropmap.recipes.study import load_study, study_names


@dataclass(frozen=True)
class MethodInfo:
    name: str
    description: str
    recipe: str
    """TOML with every setting explained."""
    is_study: bool


def methods(name: str | None = None) -> list[MethodInfo]:
    """Every method and study, or just the named one. Where both have the name, the study is NAME-study."""
    studies = [f"{own}-study" if own in shipped_names() else own for own in study_names()]
    found = []
    for own in [name] if name else [*shipped_names(), *studies]:
        recipe = load_study(own.removesuffix("-study")) if own in studies else load_method(own)
        found.append(MethodInfo(recipe.name, recipe.description, as_toml(recipe), own in studies))
    return found

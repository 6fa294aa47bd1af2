"""`methods`: the shipped methods and their recipes."""

from cropmap.library.results import MethodInfo
from cropmap.parameters import public
from cropmap.recipes.loading import load_recipe, shipped_names
from cropmap.recipes.printing import as_toml
from cropmap.recipes.study import load_study, study_names


@public(name="A method, a study or a recipe file. Where a method has a study's name, the study is NAME-study.")
def methods(name: str | None = None) -> list[MethodInfo]:
    """Every method and study, or just the named one."""
    method_names = shipped_names()
    studies = {f"{study}-study" if study in method_names else study: study for study in study_names()}

    def describe(listed_name: str) -> MethodInfo:
        is_study = listed_name in studies
        settings = load_study(studies[listed_name]) if is_study else load_recipe(listed_name)
        return MethodInfo(settings.name, settings.description, as_toml(settings), is_study)

    return [describe(name)] if name else [describe(listed_name) for listed_name in (*method_names, *studies)]

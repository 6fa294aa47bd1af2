"""Finds a recipe by name or path, and applies the user's options to it."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from cropmap.errors import CropmapError, listing
from cropmap.options import Options
from cropmap.recipes.changing import with_changes
from cropmap.recipes.files import checked, describe_problems, read_toml
from cropmap.recipes.learners import Estimator
from cropmap.recipes.member import Member
from cropmap.recipes.networks import BACKBONES, PatchNet
from cropmap.recipes.recipe import Recipe
from cropmap.recipes.segmentation import Segmentation

AUTO = "auto"
_AUTO_ON_CHIPS = "rsmpa"
_TIMM_PREFIX = "timm:"
_PLAIN_NETWORK = "patch-net"
_FEATURES_FOR_ESTIMATORS = "forest"
_SHIPPED = Path(__file__).parent / "methods"


class ScikitLearnClassifier(Protocol):
    def get_params(self, deep: bool = True) -> dict[str, Any]: ...


Method = str | os.PathLike[str] | Recipe | ScikitLearnClassifier


@dataclass(frozen=True, kw_only=True)
class MethodOptions(Options):
    features: str | Sequence[str] | None = None
    settings: Mapping[str, Any] | None = None
    quick: bool = False
    segment_scale: float | str | Sequence[float] | None = None
    object_size: int | None = None

    @property
    def shortcuts(self) -> dict[str, Any]:
        """The settings that have a keyword of their own."""
        shortcuts = {"features": self.features, "scale": self.segment_scale, "object_size": self.object_size}
        return {key: value for key, value in shortcuts.items() if value is not None}


AS_WRITTEN = MethodOptions()


def shipped_names() -> list[str]:
    return sorted((path.stem for path in _SHIPPED.glob("*.toml")), key=lambda name: (name != AUTO, name))


def load_recipe(method: Method, options: MethodOptions = AS_WRITTEN) -> Recipe:
    recipe = _find(method)
    if options.quick:
        recipe = recipe.with_members(with_changes(member, member.quick) for member in recipe.members)
        recipe = with_changes(recipe, recipe.quick)
    settings = options.settings or {}
    recipe = with_changes(recipe, options.shortcuts)
    recipe = with_changes(recipe, settings)
    for member in recipe.members:
        _check_member(member, recipe.name, space_was_set="space" in settings)
    return recipe


def load_single(method: Method, options: MethodOptions = AS_WRITTEN) -> Recipe:
    """For work that takes one set of features."""
    recipe = load_recipe(method, options)
    if recipe.is_blend:
        raise CropmapError(f"'{recipe.name}' blends several methods, and this needs a single one, such as forest.")
    return recipe


def load_for_chips(method: Method, options: MethodOptions = AS_WRITTEN) -> Recipe:
    """A network sees each chip whole, and any other learner measures it as one object."""
    recipe = load_single(_AUTO_ON_CHIPS if method == AUTO else method)
    learner = recipe.members[0].learner
    changes: dict[str, Any] = {"smoothing": 0}
    if isinstance(learner, PatchNet):
        changes |= {"input_size": 0, "exact": True}
    elif not learner.halo:
        changes |= {"pool": False, "unit": "chip"}
    return load_single(with_changes(recipe, changes | recipe.chips), options)


def _find(method: Method) -> Recipe:
    if isinstance(method, Recipe):
        return method
    if not isinstance(method, str | os.PathLike):
        return _for_estimator(method)
    if isinstance(method, str) and (method in BACKBONES or method.startswith(_TIMM_PREFIX)):
        network = method.removeprefix(_TIMM_PREFIX)
        return with_changes(_find(_PLAIN_NETWORK), {"network": network, "name": network})
    path = _SHIPPED / f"{method}.toml" if method in shipped_names() else Path(method)
    if not path.is_file():
        raise CropmapError(
            f"There is no method or recipe file '{method}'. The methods are {listing(shipped_names(), 99)}."
        )
    return checked(Recipe, {"name": path.stem, **read_toml(path)}, f"The recipe {path.name}")


def _for_estimator(estimator: ScikitLearnClassifier) -> Recipe:
    """It takes the forest's place, with the same features and smoothing."""
    if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
        raise CropmapError(
            f"`method=` takes a name, a recipe file or a scikit-learn classifier such as SVC(), not {estimator!r}."
        )
    forest = _find(_FEATURES_FOR_ESTIMATORS)
    name = type(estimator).__name__
    # A copy, because the folds may be fitted after the caller has changed its parameters.
    member = forest.members[0].model_copy(update={"learner": Estimator(estimator=copy.deepcopy(estimator))})
    return Recipe(
        name=name,
        description=f"scikit-learn's {name} on bands, spectral indices and their local means and deviations.",
        quick={key: value for key, value in forest.quick.items() if key != "trees"},
        members=(member,),
    )


def _check_member(member: Member, method: str, space_was_set: bool) -> None:
    if not member.uses_segmentation and member.segmentation != Segmentation():
        raise CropmapError(
            f"The method '{method}' does not segment the image, so it has no use for a scale, object size or shape. "
            'Choose `method="obia-rf"`, or `method="forest"` with `settings={"pool": True}`.'
        )
    if space_was_set and member.tuning.tuner == "none":
        raise CropmapError(
            'A space needs a search. Add `settings={"tuner": "marine-predators"}` or `settings={"tuner": "random"}`.'
        )
    try:
        member.tuning.check(member.learner)
    except ValueError as error:
        name = member.name or method
        raise CropmapError(f"The tuning of '{name}' is not valid: {describe_problems(error)}.") from error

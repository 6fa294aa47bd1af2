"""A study is a list of recipe variants, and how to test them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from cropmap.errors import CropmapError, listing
from cropmap.recipes.blend import AnyRecipe
from cropmap.recipes.loading import SWAPS, checked, has_setting, load_for_chips, load_method, read_toml, with_changes
from cropmap.recipes.recipe import Named
from cropmap.settings import Settings

_SHIPPED = Path(__file__).parent / "studies"
MAX_VARIANTS = 200

Share = Annotated[float, Field(ge=0, le=0.8)]
SplitKind = Literal["fields", "random"]


class Variant(Settings):
    name: str = Field(min_length=1, max_length=80)
    method: str = Field("", description="A method or a recipe file; the study's by default.")
    settings: dict[str, Any] = Field({}, description="As with --set, after the study's own.")
    test_share: Share | None = Field(None, description="In place of the study's.")

    @property
    def file_name(self) -> str:
        words = re.findall(r"[^\W_]+", self.name.replace("+", " plus ").casefold())
        return f"recipe-{'-'.join(words)}.toml"


class Study(Named):
    format: Literal[1] = 1
    method: str = "forest"
    settings: dict[str, Any] = Field({}, description="For every variant that has them.")
    quick_settings: dict[str, Any] = Field({}, description="The same, with --quick.")
    seeds: int = Field(5, ge=1, le=100)
    split: SplitKind | Literal["both"] = "fields"
    folds: int = Field(5, ge=2, le=100)
    test_share: Share = Field(0, description="Test once on this share of the folds; 0 cross-validates.")
    tested_per_class: int = Field(1000, ge=1, description="About how many labelled pixels of a class are tested.")
    variants: tuple[Variant, ...] = Field(min_length=1, max_length=MAX_VARIANTS)

    @model_validator(mode="after")
    def _variants_fit(self) -> Self:
        names: dict[str, str] = {}
        for variant in self.variants:
            if variant.file_name in names:
                raise ValueError(
                    f"'{names[variant.file_name]}' and '{variant.name}' must differ in their letters or digits"
                )
            names[variant.file_name] = variant.name
            if {"folds", "tested_folds"} & {*variant.settings, *self.settings}:
                raise ValueError("the variants share one split, so set folds and test_share at the top of the study")
        return self

    @property
    def splits(self) -> list[SplitKind]:
        return ["fields", "random"] if self.split == "both" else [self.split]

    def folds_held_out(self, variant: Variant) -> int:
        """How many folds are tested as one; 0 for each in turn."""
        share = self.test_share if variant.test_share is None else variant.test_share
        if abs(share * self.folds - (count := round(share * self.folds))) > 0.05:
            raise CropmapError(
                f"A test_share of {share:g} is no whole number of the {self.folds} folds. Change one of them."
            )
        return count

    def recipes(self, changes: Mapping[str, Any], quick: bool, chips: bool) -> dict[str, AnyRecipe | CropmapError]:
        """Each variant's recipe, or why it has none. The user's `changes` come last."""
        found: dict[str, AnyRecipe | CropmapError] = {}
        load, shared = load_for_chips if chips else load_method, self.settings | (self.quick_settings if quick else {})
        for variant in self.variants:
            try:
                swaps = {key: value for key, value in variant.settings.items() if key in SWAPS}
                recipe = with_changes(load(variant.method or self.method, quick=quick), swaps)
                recipe = with_changes(with_changes(recipe, shared, where_present=True), variant.settings)
                found[variant.name] = load_method(
                    with_changes(recipe, changes, where_present=True), settings={"name": variant.name}
                )
            except CropmapError as error:
                found[variant.name] = error
        usable = [recipe for recipe in found.values() if not isinstance(recipe, CropmapError)]
        if usable and (
            idle := [
                key
                for key in (*changes, *(self.settings if len(usable) == len(self.variants) else ()))
                if not any(has_setting(recipe, key) for recipe in usable)
            ]
        ):
            raise CropmapError(f"No variant of the study '{self.name}' has the setting {listing(idle)}.")
        return found


def study_names() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.toml"))


def load_study(source: str | os.PathLike[str], quick: bool = False) -> Study:
    path = _SHIPPED / f"{source}.toml" if source in study_names() else Path(source)
    if not path.is_file():
        raise CropmapError(f"There is no study or study file '{source}'. The studies are {listing(study_names(), 99)}.")
    study = checked(Study, {"name": path.stem, **read_toml(path)}, f"The study {path.name}")

    def located(method: str) -> str:
        """A recipe file is named from the study's own folder."""
        return str(path.parent / method) if method.lower().endswith(".toml") else method

    variants = tuple(own.model_copy(update={"method": located(own.method or study.method)}) for own in study.variants)
    return with_changes(study.model_copy(update={"variants": variants}), study.quick if quick else {})

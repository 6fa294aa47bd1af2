"""A study is a list of recipe variants, and how to test them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from cropmap.errors import CropmapError, listing
from cropmap.recipes.changing import SWAPS, has_setting, with_changes
from cropmap.recipes.files import checked, read_toml
from cropmap.recipes.loading import MethodOptions, load_for_chips, load_recipe
from cropmap.recipes.recipe import Recipe
from cropmap.settings import Named, Settings

_SHIPPED = Path(__file__).parent / "studies"
MAX_VARIANTS = 200

Share = Annotated[float, Field(ge=0, le=0.8)]
SplitKind = Literal["fields", "random"]


class Variant(Settings):
    name: str = Field(min_length=1, max_length=80)
    method: str = Field("", description="A method or a recipe file; the study's by default.")
    settings: dict[str, Any] = Field({}, description="Changes to the method, after the study's own.")
    test_share: Share | None = Field(None, description="In place of the study's.")

    @property
    def file_name(self) -> str:
        words = re.findall(r"[^\W_]+", self.name.replace("+", " plus ").casefold())
        return f"recipe-{'-'.join(words)}.toml"


class Study(Named):
    format: Literal[1] = 1
    method: str = "forest"
    settings: dict[str, Any] = Field({}, description="For every variant that has them.")
    quick_settings: dict[str, Any] = Field({}, description="The same, for a quick first look.")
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
        count = round(share * self.folds)
        if abs(share * self.folds - count) > 0.05:
            raise CropmapError(
                f"A test_share of {share:g} is no whole number of the {self.folds} folds. Change one of them."
            )
        return count

    def recipes(self, changes: Mapping[str, Any], quick: bool, chips: bool) -> tuple[dict[str, Recipe], dict[str, str]]:
        """The variants' recipes by name, and why each other variant has none. The user's `changes` come last."""
        recipes = {}
        failures = {}
        for variant in self.variants:
            try:
                recipes[variant.name] = self._recipe_of(variant, changes, quick, chips)
            except CropmapError as error:
                failures[variant.name] = str(error)
        # One of the study's own settings may have been meant for a variant that failed.
        keys = [*changes] if failures else [*changes, *self.settings]
        unused = [key for key in keys if not any(has_setting(recipe, key) for recipe in recipes.values())]
        if recipes and unused:
            raise CropmapError(f"No variant of the study '{self.name}' has the setting {listing(unused)}.")
        return recipes, failures

    def _recipe_of(self, variant: Variant, changes: Mapping[str, Any], quick: bool, chips: bool) -> Recipe:
        load = load_for_chips if chips else load_recipe
        recipe = load(variant.method or self.method, MethodOptions(quick=quick))
        swaps = {key: value for key, value in variant.settings.items() if key in SWAPS}
        shared = self.settings | self.quick_settings if quick else self.settings
        recipe = with_changes(recipe, swaps)
        recipe = with_changes(recipe, shared, where_present=True)
        recipe = with_changes(recipe, variant.settings)
        recipe = with_changes(recipe, changes, where_present=True)
        return load_recipe(recipe, MethodOptions(settings={"name": variant.name}))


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

    variants = [
        variant.model_copy(update={"method": located(variant.method or study.method)}) for variant in study.variants
    ]
    study = study.model_copy(update={"variants": tuple(variants)})
    return with_changes(study, study.quick) if quick else study

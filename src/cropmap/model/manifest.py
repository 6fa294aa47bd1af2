"""The description of a model in its file, checked so that nothing in it can point outside itself."""

from typing import Literal, Self

from pydantic import Field, model_validator

from cropmap.labels.legend import MAX_CLASSES, Legend
from cropmap.model.evidence import Evidence
from cropmap.model.finish import Finish
from cropmap.model.imagery import ChipSize, Imagery
from cropmap.model.scales import ChosenScale
from cropmap.recipes.member import Member
from cropmap.recipes.recipe import MAX_MEMBERS, Recipe
from cropmap.settings import Settings
from cropmap.units.choosing import unit_of
from cropmap.units.examples import Extractor

FORMAT = 2


class SavedMember(Settings):
    """A FittedMember without its classifier."""

    member: Member
    features: Extractor = Field(discriminator="kind")
    scale: ChosenScale | None


class Manifest(Settings):
    format: Literal[2] = 2
    recipe: Recipe
    seed: int
    members: list[SavedMember] = Field(min_length=1, max_length=MAX_MEMBERS)
    finish: Finish
    feature_definitions: int
    chips: ChipSize | None
    imagery: Imagery
    legend: Legend = Field(max_length=MAX_CLASSES)
    trained: list[int] = Field(min_length=2, max_length=MAX_CLASSES)
    evidence: Evidence
    versions: dict[str, str]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not set(self.trained) <= set(range(len(self.legend))):
            raise ValueError("its classes are not in its legend")
        self._check_finish()
        for saved in self.members:
            self._check_member(saved)
        return self

    def _check_finish(self) -> None:
        finish = self.finish
        if len(finish.weights) != len(self.members) or not all(finish.weights):
            raise ValueError("its blend does not fit its members")
        if not len(finish.biases) == len(finish.corrections) == len(self.trained):
            raise ValueError("its corrections do not fit its classes")
        if bool(finish.edge_radius) != bool(finish.edges) or not set(finish.edges) <= set(self.imagery.bands):
            raise ValueError("it does not describe all of its bands")

    def _check_member(self, saved: SavedMember) -> None:
        bands = self.imagery.bands
        if not isinstance(saved.features, unit_of(saved.member).extractor_type):
            raise ValueError("its features are not those of its recipe")
        if saved.features.kind == "pixels" and saved.features.bands != bands:
            raise ValueError("its features are not those of its recipe")
        if saved.member.uses_segmentation != bool(saved.scale):
            raise ValueError("its objects are not those of its recipe")
        segmented_bands = saved.scale.segmenter.bands if saved.scale else ()
        if not {*saved.features.bands, *segmented_bands} <= set(bands):
            raise ValueError("it does not describe all of its bands")

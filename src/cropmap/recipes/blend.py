"""A method that blends several members, of which it tries those that suit the scene and its labels."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field, model_validator

from cropmap.errors import CropmapError, listing
from cropmap.labels.samples import ClassCount
from cropmap.recipes.recipe import Part, Procedure, Recipe
from cropmap.scene.grid import describe_length
from cropmap.scene.scene import Scene

MAX_MEMBERS = 16


class Candidate(Part):
    trust: tuple[float, float] = Field(
        (1, 1), description="Its weight before any test, with few fields of a class and with many; 0, 0 leaves it out."
    )
    coarsest_pixel: float = Field(0, ge=0, description="Tried only on pixels finer than this many metres; 0 on any.")
    largest_scene: int = Field(0, ge=0, description="Tried only on scenes of up to this many pixels; 0 on any.")
    fewest_fields: int = Field(0, ge=0, description="Tried only with at least this many labels.")
    fewest_pixels: int = Field(0, ge=0, description="Tried only with at least this many labelled pixels.")

    @model_validator(mode="after")
    def _can_be_blended(self) -> Self:
        if min(self.trust) < 0 or self.unit == "parcel":
            raise ValueError("a member's trust cannot be negative, nor its unit 'parcel'")
        return self

    def obstacle(self, scene: Scene, counts: Sequence[ClassCount]) -> str:
        """Why it does not suit; empty where it does."""
        # An image without georeferencing is nearly always a close-range photograph.
        size = max(scene.grid.pixel_size or [0.0])
        fields, pixels = sum(count.fields for count in counts), sum(count.pixels for count in counts)
        if not any(self.trust):
            return "the effort is reduced"
        if size >= self.coarsest_pixel > 0:
            return f"pixels of {describe_length(size)} do not show the shapes of plants"
        if fields < self.fewest_fields or pixels < self.fewest_pixels:
            return f"{fields:,} labels with {pixels:,} pixels are too few"
        return "the scene is too large" if scene.estimated_pixels > self.largest_scene > 0 else ""


class Blend(Procedure):
    members: tuple[Candidate, ...] = Field(min_length=1, max_length=MAX_MEMBERS)

    @model_validator(mode="after")
    def _members_fit_together(self) -> Self:
        if sum(member.segments for member in self.members) > 1:
            raise ValueError("only one member of a blend may use objects; choose a single method with --method")
        if len({member.name for member in self.members}) < len(self.members):
            raise ValueError("each member needs a name of its own")
        return self

    @property
    def parts(self) -> tuple[Candidate, ...]:
        return self.members

    @property
    def chooses(self) -> bool:
        return True

    def suited(self, scene: Scene, counts: Sequence[ClassCount]) -> tuple["Blend", list[str]]:
        """With only the members that suit, and notes on the others."""
        left_out: dict[str, list[str]] = {}
        for member in self.members:
            left_out.setdefault(member.obstacle(scene, counts), []).append(member.name)
        kept = left_out.pop("", [])
        notes = [f"{self.name} did not try {listing(names, 99)}: {why}." for why, names in left_out.items()]
        if not kept:
            raise CropmapError(f"{' '.join(notes)} Choose another method.")
        return self.model_copy(update={"members": tuple(own for own in self.members if own.name in kept)}), notes


AnyRecipe = Recipe | Blend

"""A recipe: a list of members, how they are tested, and the steps after them."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from cropmap.recipes.member import CONDITIONS, Member
from cropmap.recipes.printing import as_toml
from cropmap.settings import Named

MAX_MEMBERS = 16

EdgeRadius = Annotated[int, Field(ge=0, le=32)]


class Recipe(Named):
    """A file with one member may leave out `members`, and give that member's settings beside its own."""

    format: Literal[1] = Field(default=1, description="The version of the recipe format.")
    folds: int = Field(default=5, ge=2, le=100, description="Folds of the cross-validation.")
    tested_folds: int = Field(default=0, ge=0, description="Train and test only this many of the folds; 0 is all.")
    edge_radii: tuple[EdgeRadius, ...] = Field(
        default=(0,),
        min_length=1,
        max_length=8,
        description="Radii of a smoothing that stops at edges; the folds choose one.",
    )
    calibrate: bool = Field(
        default=True, description="Scale the confidence to match how often held-out labels were right."
    )
    proportions: bool = Field(default=False, description="Correct the classes' odds for their shares of the scene.")
    chip_size: int = Field(default=128, ge=4, le=255, description="Larger chips are reduced to this side.")
    chips: dict[str, Any] = Field(default={}, description="The settings that change on a folder of chips.")
    members: tuple[Member, ...] = Field(min_length=1, max_length=MAX_MEMBERS)

    @model_validator(mode="before")
    @classmethod
    def _gather_only_member(cls, content: Any) -> Any:
        if not isinstance(content, dict) or "members" in content:
            return content
        of_recipe = {key: value for key, value in content.items() if key in cls.model_fields}
        of_member = {key: value for key, value in content.items() if key not in cls.model_fields}
        return of_recipe | {"members": [of_member]}

    @model_validator(mode="after")
    def _members_are_named(self) -> Self:
        names = {member.name for member in self.members if member.name}
        if self.is_blend and len(names) < len(self.members):
            raise ValueError("each member needs a name of its own")
        return self

    @property
    def is_blend(self) -> bool:
        return len(self.members) > 1

    @property
    def chooses(self) -> bool:
        """Whether the map itself depends on held-out labels, and not just its confidence."""
        return self.is_blend or self.proportions or len(self.edge_radii) > 1

    def with_members(self, members: Iterable[Member]) -> Self:
        return self.model_copy(update={"members": tuple(members)})

    def printed(self) -> list[tuple[str, Any, str | None]]:
        only_member = self.members[0]
        if only_member.name:
            return super().printed()
        hidden = {"name", "description", "quick", "trust"}
        hidden |= {condition for condition in CONDITIONS if not getattr(only_member, condition)}
        of_recipe = [setting for setting in super().printed() if setting[0] != "members"]
        of_member = [setting for setting in only_member.printed() if setting[0] not in hidden]
        return of_recipe + of_member

    def to_toml(self) -> str:
        """Every setting with its meaning, as a recipe file."""
        return as_toml(self)

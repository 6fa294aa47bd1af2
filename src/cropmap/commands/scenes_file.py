"""The TOML file that names separate flights or sites."""

import os
import re
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Self, TypeVar

from pydantic import BeforeValidator, Field, model_validator

from cropmap.errors import CropmapError
from cropmap.options import Options
from cropmap.recipes.files import checked, read_toml
from cropmap.settings import Settings

MAX_SCENES = 2000
BY_SCENE = "scene"
"""As the group field, it holds out whole scenes."""

Group = TypeVar("Group", bound=Options)
Paths = Annotated[tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class SceneEntry(Settings):
    """A scene's files, and the options in which it differs from the others."""

    name: str = Field(pattern=r'^[^./\\:*?"<>|\x00-\x1f][^/\\:*?"<>|\x00-\x1f]{0,99}$')
    images: Paths = Field(min_length=1)
    labels: Paths = ()
    bands: str | tuple[str, ...] | None = None
    sensor: str | None = None
    scale: float | None = None
    offset: float | None = None
    dem: str | None = None
    dates: str | None = None
    boundary: str | None = None
    parcels: str | None = None
    class_field: str | None = None
    layer: str | None = None
    where: str | None = None
    encoding: str | None = None

    def applied_to(self, shared: Group) -> Group:
        """The options of all the scenes, with this one's own in their place."""
        stated = self.model_dump(exclude_none=True)
        return replace(shared, **{field.name: stated[field.name] for field in fields(shared) if field.name in stated})

    def located_in(self, folder: Path) -> Self:
        """With its files named from that folder."""

        def located(name: str) -> str:
            is_remote = re.match(r"\w{2,}://|/vsi", name)
            return name if is_remote else str(folder / name)

        changes: dict[str, object] = {
            "images": tuple(map(located, self.images)),
            "labels": tuple(map(located, self.labels)),
        }
        for key in ("dem", "boundary", "parcels"):
            if name := getattr(self, key):
                changes[key] = located(name)
        return self.model_copy(update=changes)


class _SceneList(Settings):
    scenes: tuple[SceneEntry, ...] = Field(min_length=1, max_length=MAX_SCENES)

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        # As folder names on Windows, which ignores case and a last dot or space.
        folder_names = {entry.name.casefold().rstrip(". ") for entry in self.scenes}
        if len(folder_names) < len(self.scenes):
            raise ValueError("each scene needs a name of its own")
        return self


def read_scenes(source: str | os.PathLike[str], images: object, labels: object = None) -> list[SceneEntry]:
    has_images = images is not None and not (isinstance(images, list | tuple) and not images)
    if has_images or labels is not None:
        raise CropmapError("`scenes=` names the images and labels itself. Leave them out of the command.")
    path = Path(source)
    if not path.is_file():
        raise CropmapError(f"The file {path} does not exist. Check its name and folder.")
    return [entry.located_in(path.parent) for entry in checked(_SceneList, read_toml(path), path.name).scenes]

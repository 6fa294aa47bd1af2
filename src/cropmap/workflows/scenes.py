"""`--scenes`: separate flights or sites, named in one TOML file."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import shapely
from affine import Affine
from pydantic import BeforeValidator, Field, model_validator

from cropmap.arrays import Array, components
from cropmap.errors import CropmapError, listing
from cropmap.labels.labels import LabelFile, Labels, joined
from cropmap.mapping.describing import describe_imagery
from cropmap.mapping.matching import match_scene, working_grid
from cropmap.recipes.loading import checked, read_toml
from cropmap.scene.collage import collage
from cropmap.scene.grid import Grid, apply
from cropmap.scene.scene import Scene
from cropmap.settings import Settings
from cropmap.workflows.imagery import input_files, label_files_on, open_images

MAX_SCENES = 2000
BY_SCENE = "scene"
_PATHS = ("dem", "boundary", "parcels")

Paths = Annotated[tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class Entry(Settings):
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

    def options(self, shared: Mapping[str, Any]) -> dict[str, Any]:
        return {**shared, **self.model_dump(exclude={"name", "images", "labels"}, exclude_none=True)}


class _SceneList(Settings):
    scenes: tuple[Entry, ...] = Field(min_length=1, max_length=MAX_SCENES)

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({entry.name.casefold().rstrip(". ") for entry in self.scenes}) < len(self.scenes):
            raise ValueError("each scene needs a name of its own")
        return self


def read_scenes(source: str | os.PathLike[str], images: object, labels: object = None) -> list[Entry]:
    if images or labels is not None:
        raise CropmapError("--scenes names the images and labels itself. Leave them out of the command.")
    if not (path := Path(source)).is_file():
        raise CropmapError(f"The file {path} does not exist. Check its name and folder.")

    def located(name: str) -> str:
        return name if re.match(r"\w{2,}://|/vsi", name) else str(path.parent / name)

    return [
        entry.model_copy(
            update={key: located(own) for key in _PATHS if (own := getattr(entry, key))}
            | {key: tuple(map(located, getattr(entry, key))) for key in ("images", "labels")}
        )
        for entry in checked(_SceneList, read_toml(path), path.name).scenes
    ]


@contextmanager
def naming(entry: Entry) -> Iterator[None]:
    try:
        yield
    except CropmapError as error:
        error.args = (f"In the scene '{entry.name}': {error}",)
        raise


@dataclass(frozen=True)
class Site:
    name: str
    scene: Scene
    top: int
    """Its first row among the scenes that are trained on."""

    @property
    def transform(self) -> Affine:
        """From the pixels of all the scenes to this one's map coordinates."""
        return self.scene.grid.transform @ Affine.translation(0, -self.top)


@dataclass(frozen=True)
class Training:
    scene: Scene
    labels: Labels
    sites: Sequence[Site]
    inputs: Sequence[object]


@contextmanager
def open_together(entries: Sequence[Entry], shared: Mapping[str, Any]) -> Iterator[Training]:
    """The labelled scenes, with the bands that they share, at the first one's pixel size."""
    if not (entries := [entry for entry in entries if entry.labels]):
        raise CropmapError('No scene has labels. Give at least one a line such as labels = "fields.gpkg".')
    by_scene = shared.get("group_field") == BY_SCENE
    with ExitStack() as stack:
        opened: list[Scene] = []
        for entry in entries:
            with naming(entry):
                opened.append(
                    stack.enter_context(
                        open_images(
                            entry.images, entry.options(shared), opened[0].season if opened else None, entry.labels
                        )
                    )
                )
        scenes = _alike(entries, opened, shared)
        whole, tops = collage(scenes)
        sites = [Site(entry.name, scene, top) for entry, scene, top in zip(entries, scenes, tops, strict=True)]
        files, owners = [], []
        for number, (entry, site) in enumerate(zip(entries, sites, strict=True)):
            with naming(entry):
                own = label_files_on(
                    site.scene, entry.labels, entry.options(shared) | ({"group_field": None} if by_scene else {})
                )
            files += [_moved(file, site, by_scene) for file in own]
            owners += [number] * sum(len(file.rows) for file in own)
        labels = joined(files)
        inputs = [
            file
            for entry, own in zip(entries, opened, strict=True)
            for file in input_files(own, entry.options(shared), entry.labels)
        ]
        yield Training(whole, replace(labels, twins=_twins(labels.geometries, np.array(owners), sites)), sites, inputs)


def _alike(entries: Sequence[Entry], opened: Sequence[Scene], shared: Mapping[str, Any]) -> list[Scene]:
    bands = tuple(band for band in opened[0].bands if all(band in own.bands for own in opened))
    if not bands:
        held = "; ".join(f"{entry.name}: {listing(own.bands, 6)}" for entry, own in zip(entries, opened, strict=True))
        raise CropmapError(f'The scenes have no band in common ({held}). Name them alike with bands = "...".')
    lost = [band for band in dict.fromkeys(band for own in opened for band in own.bands) if band not in bands]
    notes = [f"Left out {listing(lost)}, which not every scene has."] * bool(lost)
    scenes = [replace(opened[0], bands=bands, notes=(*opened[0].notes, *notes))]
    model = describe_imagery(scenes[0], len(opened[0].bands), {})
    for entry, own in zip(entries[1:], opened[1:], strict=True):
        with naming(entry):
            scene = match_scene(own, model, {key for key, value in entry.options(shared).items() if value is not None})
            scenes.append(scene.on(working_grid(scene, model)[0]))
    return scenes


def _moved(file: LabelFile, site: Site, by_scene: bool) -> LabelFile:
    """What lies off its own scene must not land on the next."""
    inside = shapely.intersection(file.geometries, site.scene.grid.outline)
    groups = np.full(len(inside), site.name) if by_scene else file.groups
    return replace(file, geometries=shapely.transform(inside, lambda xy: np.add(xy, (0, site.top))), groups=groups)


def _twins(geometries: Array, owners: Array, sites: Sequence[Site]) -> Array:
    """A field that was flown twice must not be tested by a model that learnt it on the other day."""
    first, ground = sites[0].scene.grid, geometries.copy()
    for number, site in enumerate(sites):
        grid = Grid(site.scene.grid.crs, site.transform, 0, 0)
        if grid.crs and first.crs:
            ground[owners == number] = shapely.transform(geometries[owners == number], partial(_onto, grid, first))
    ground[~shapely.is_valid(ground)] = shapely.make_valid(ground[~shapely.is_valid(ground)])
    # A neighbour only touches a field, while its twin holds its middle.
    one, other = shapely.STRtree(ground).query(shapely.point_on_surface(ground), "dwithin", 1)
    return components(len(ground), *(own[owners[one] != owners[other]] for own in (one, other)))


def _onto(source: Grid, target: Grid, points: Array) -> Array:
    return np.nan_to_num(
        np.column_stack(target.to_pixels(*apply(source.transform, *points.T), source.crs)), posinf=-1e9, neginf=-1e9
    )

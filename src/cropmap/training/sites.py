"""Separate flights or sites, laid below each other so that one model learns from all of them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import shapely
from affine import Affine

from cropmap.arrays import Array, components
from cropmap.errors import CropmapError, listing
from cropmap.labels.labels import LabelFile, Labels, joined
from cropmap.model.imagery import Imagery
from cropmap.model.matching import match_scene, working_grid
from cropmap.scene.collage import collage
from cropmap.scene.grid import Grid, apply
from cropmap.scene.scene import Scene

# Where a point that cannot be projected is put, far from all the others.
_NOWHERE = -1e9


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


@contextmanager
def naming(scene_name: str) -> Iterator[None]:
    """Says in which scene an error arose."""
    try:
        yield
    except CropmapError as error:
        error.args = (f"In the scene '{scene_name}': {error}",)
        raise


def lay_out(scenes: Mapping[str, Scene]) -> tuple[Scene, list[Site]]:
    """The scenes as one, with the bands that they share and at the first one's pixel size."""
    (_, first), *others = scenes.items()
    bands = tuple(band for band in first.bands if all(band in scene.bands for scene in scenes.values()))
    if not bands:
        held = "; ".join(f"{name}: {listing(scene.bands, 6)}" for name, scene in scenes.items())
        raise CropmapError(f'The scenes have no band in common ({held}). Name them alike with bands = "...".')
    lost = dict.fromkeys(band for scene in scenes.values() for band in scene.bands if band not in bands)
    notes = list(first.notes)
    if lost:
        notes.append(f"Left out {listing(lost)}, which not every scene has.")
    alike = [replace(first, bands=bands, notes=tuple(notes))]
    imagery = Imagery.of(alike[0], len(first.bands))
    for name, scene in others:
        with naming(name):
            matched = match_scene(scene, imagery)
            grid, _ = working_grid(matched, imagery)
            alike.append(matched.on(grid))
    whole, tops = collage(alike)
    sites = [Site(name, scene, top) for name, scene, top in zip(scenes, alike, tops, strict=True)]
    return replace(whole, options=first.options), sites


def join_labels(
    whole: Scene, sites: Sequence[Site], files_by_site: Sequence[Sequence[LabelFile]], group_by_site: bool
) -> Labels:
    """For label files that were each read on their own site's scene."""
    moved_files = []
    site_of_label = []
    for number, (site, files) in enumerate(zip(sites, files_by_site, strict=True)):
        for file in files:
            moved_files.append(_moved(file, site, group_by_site))
            site_of_label += [number] * len(file.rows)
    labels = joined(moved_files)
    return replace(labels, grid=whole.grid, twins=_twins(labels.geometries, np.array(site_of_label), sites))


def _moved(file: LabelFile, site: Site, group_by_site: bool) -> LabelFile:
    # What lies off its own scene must not land on the next.
    inside = shapely.intersection(file.geometries, site.scene.grid.outline)
    geometries = shapely.transform(inside, lambda points: np.add(points, (0, site.top)))
    groups = np.full(len(inside), site.name) if group_by_site else file.groups
    return replace(file, geometries=geometries, groups=groups)


def _twins(geometries: Array, site_of_label: Array, sites: Sequence[Site]) -> Array:
    """A field that was flown twice must not be tested by a model that learnt it on the other day."""
    first_grid = sites[0].scene.grid
    on_first_grid = geometries.copy()
    for number, site in enumerate(sites):
        if site.scene.grid.crs and first_grid.crs:
            here = site_of_label == number
            on_first_grid[here] = shapely.transform(geometries[here], partial(_onto, first_grid, site))
    broken = ~shapely.is_valid(on_first_grid)
    on_first_grid[broken] = shapely.make_valid(on_first_grid[broken])
    # A neighbour only touches a field, while its twin holds its middle.
    first, second = shapely.STRtree(on_first_grid).query(shapely.point_on_surface(on_first_grid), "dwithin", 1)
    across_sites = site_of_label[first] != site_of_label[second]
    return components(len(geometries), first[across_sites], second[across_sites])


def _onto(grid: Grid, site: Site, points: Array) -> Array:
    x, y = apply(site.transform, *points.T)
    pixels = np.column_stack(grid.to_pixels(x, y, site.scene.grid.crs))
    return np.nan_to_num(pixels, posinf=_NOWHERE, neginf=_NOWHERE)

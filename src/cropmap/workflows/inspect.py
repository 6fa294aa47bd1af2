"""`inspect`: what cropmap understood of the inputs, before any long work."""

import math
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Unpack

import numpy as np
import shapely

from cropmap.errors import CropmapError
from cropmap.features.catalogue import Catalogue
from cropmap.features.indices import INDICES
from cropmap.labels.labels import Labels, LabelSource
from cropmap.labels.samples import ClassCount, draw_samples
from cropmap.mapping.preview import read_preview
from cropmap.recipes.blend import Blend
from cropmap.recipes.loading import AUTO, load_method
from cropmap.report.overlay import draw_labels
from cropmap.scene.bands import split
from cropmap.scene.finding import Images
from cropmap.scene.grid import Grid, Window
from cropmap.scene.offsets import offset_error
from cropmap.scene.scene import Scene
from cropmap.workflows.imagery import input_files, labels_on, open_images
from cropmap.workflows.options import InspectOptions, refuse_unknown, running
from cropmap.workflows.run_folder import Folder, run_folder

_MOST_VALUES = 200_000_000


@dataclass(frozen=True)
class BandInfo:
    name: str
    files: tuple[str, ...]
    position: int
    """In its file, from 1."""
    scale: float
    offset: float
    is_reflectance: bool
    dark: float
    bright: float


@dataclass(frozen=True)
class Inspection:
    grid: Grid
    valid_share: float
    valid_hectares: float | None
    dates: tuple[date, ...]
    bands: tuple[BandInfo, ...]
    indices: tuple[str, ...]
    classes: tuple[ClassCount, ...]
    members: tuple[str, ...]
    """What `auto` would try; none without labels."""
    picture: Path | None
    notes: tuple[str, ...]


def inspect(
    images: Images, *, labels: LabelSource | None = None, out: Folder | None = None, **options: Unpack[InspectOptions]
) -> Inspection:
    """Describe the grid, the bands and the labels as cropmap reads them, and draw them in the PNG file `out`."""
    refuse_unknown(options, InspectOptions)
    if out and Path(out).suffix.lower() != ".png":
        raise CropmapError(f"`inspect` draws one picture, so -o must name a .png file, not {out}.")
    with running(options) as runner, open_images(images, options, labels=labels) as scene:
        catalogue = Catalogue(scene)
        indices = [name for name in INDICES if catalogue.available([name])]
        notes = list(scene.notes)
        if scene.unsure_of_offset:
            notes.append(str(offset_error(scene.unsure_of_offset, "a map will be sound but indices may not be")))
        classes: tuple[ClassCount, ...] = ()
        members: tuple[str, ...] = ()
        if fields := None if labels is None else labels_on(scene, labels, options):
            census = draw_samples(scene, fields, runner, per_class=1)[1]
            auto, classes = load_method(AUTO), census.classes
            assert isinstance(auto, Blend)
            members = tuple(member.name for member in auto.members if not member.obstacle(scene, classes))
            notes += [*fields.notes, *census.notes(fields.name)]
        bands = tuple(_describe(scene, band) for band in scene.bands)
        window = _part_to_read(scene, fields)
        preview = read_preview(scene.on(scene.grid[window]), runner)
        with_data = float(np.isfinite(preview.imagery).all(axis=0).mean())
        if window != scene.grid.window:
            with_data = scene.estimated_pixels / scene.grid.window.size
            notes.append(
                f"The scene is large, so its area is an estimate, "
                f"and a picture shows {window.shape[1]:,} x {window.shape[0]:,} pixels of it."
            )
        if path := Path(out) if out else None:
            with run_folder(
                path.parent, options.get("overwrite", False), input_files(scene, options, labels), [path.name]
            ) as scratch:
                draw_labels(scratch / path.name, preview, window, fields)
        hectares = (
            with_data * math.prod(size) * scene.grid.window.size / 1e4 if (size := scene.grid.pixel_size) else None
        )
        return Inspection(
            scene.grid,
            with_data,
            hectares,
            scene.days,
            bands,
            tuple(indices),
            classes,
            members,
            path,
            (*notes, *catalogue.notes),
        )


def _part_to_read(scene: Scene, labels: Labels | None) -> Window:
    """All of the scene if that is quick, or else a square around a label."""
    whole, side = scene.grid.window, round((_MOST_VALUES / (len(scene.bands) + len(scene.rasters))) ** 0.5)
    if whole.size <= side**2:
        return whole
    inside = (
        labels.geometries[shapely.intersects(labels.geometries, scene.grid.outline)] if labels else [scene.grid.outline]
    )
    ((x, y),) = shapely.get_coordinates(
        shapely.centroid(shapely.intersection(inside[len(inside) // 2], scene.grid.outline))
    ).tolist()
    return Window(0, 0, 1, 1).shifted(int(y), int(x)).padded(side // 2).overlap(whole)


def _describe(scene: Scene, band: str) -> BandInfo:
    layers = scene.layers(band)
    # A period without an image is filled in from its neighbours.
    first = (
        layers or [own for other in scene.bands if split(other)[0] == split(band)[0] for own in scene.layers(other)]
    )[0]
    calibration = first.calibration
    dark, _, bright = scene.ranges[band]
    files = tuple(layer.raster.name for layer in layers)
    return BandInfo(
        band,
        files,
        first.index + 1,
        calibration.scale,
        calibration.offset,
        calibration.is_reflectance,
        dark,
        bright,
    )

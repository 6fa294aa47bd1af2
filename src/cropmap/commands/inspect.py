"""`inspect`: what cropmap understood of the inputs, before any long work."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely

from cropmap.errors import CropmapError
from cropmap.features.catalogue import Catalogue
from cropmap.features.indices import INDICES
from cropmap.labels.labels import Labels, LabelSource, read_labels
from cropmap.labels.options import LabelOptions, LegendSource
from cropmap.labels.samples import ClassCount, count_labels
from cropmap.labels.vectors import ShapeSource
from cropmap.library.opening import input_files, open_for_one_run
from cropmap.library.results import BandInfo, Inspection
from cropmap.library.running import RunOptions
from cropmap.model.areas import SQUARE_METRES_PER_HECTARE
from cropmap.outputs.folder import Folder, run_folder
from cropmap.outputs.preview import read_preview
from cropmap.parameters import public
from cropmap.recipes.loading import AUTO, load_recipe
from cropmap.report.overlay import draw_labels
from cropmap.scene.bands import split
from cropmap.scene.finding import Images
from cropmap.scene.grid import Window
from cropmap.scene.offsets import offset_error
from cropmap.scene.options import ImageOptions
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Progress
from cropmap.training.suiting import obstacle

_MOST_VALUES_READ = 200_000_000


@public(out="The PNG file in which to draw the labels over the image.")
def inspect(
    images: Images | Scene,
    *,
    labels: LabelSource | None = None,
    out: Folder | None = None,
    bands: str | Sequence[str] | None = None,
    sensor: str | None = None,
    scale: float | None = None,
    offset: float | None = None,
    dem: Images | None = None,
    dates: str | None = None,
    composite: str | None = None,
    boundary: ShapeSource | None = None,
    class_field: str | None = None,
    group_field: str | None = None,
    layer: str | None = None,
    where: str | None = None,
    shrink: float | None = None,
    legend: LegendSource | None = None,
    encoding: str | None = None,
    workers: int | None = None,
    memory: float | str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Inspection:
    """Describe the grid, the bands and the labels as cropmap reads them."""
    keywords = locals()
    runner = RunOptions.among(keywords).runner()
    picture = Path(out) if out else None
    if picture and picture.suffix.lower() != ".png":
        raise CropmapError(f"`inspect` draws one picture, so `out=` must name a .png file, not {out}.")
    with open_for_one_run(images, ImageOptions.among(keywords), runner, labels=[labels]) as scene:
        notes = list(scene.notes)
        if scene.unsure_of_offset:
            notes.append(str(offset_error(scene.unsure_of_offset, "a map will be sound but indices may not be")))
        known = None if labels is None else read_labels(labels, scene, LabelOptions.among(keywords))
        classes: tuple[ClassCount, ...] = ()
        members = []
        if known:
            census = count_labels(scene, known, runner)
            classes = census.classes
            members = [member.name for member in load_recipe(AUTO).members if not obstacle(member, scene, classes)]
            notes += [*known.notes, *census.notes(known.name)]
        grid = scene.grid
        window = _part_to_read(scene, known)
        preview = read_preview(scene.on(grid[window]), runner)
        valid_share = float(np.isfinite(preview.imagery).all(axis=0).mean())
        if window != grid.window:
            valid_share = scene.estimated_pixels / grid.window.size
            notes.append(
                f"The scene is large, so its area is an estimate, "
                f"and a picture shows {window.shape[1]:,} x {window.shape[0]:,} pixels of it."
            )
        if picture:
            inputs = input_files(scene, labels, legend)
            with run_folder(
                picture.parent, runner, overwrite=overwrite, inputs=inputs, replaced=[picture.name]
            ) as scratch:
                draw_labels(scratch / picture.name, preview, window, known)
        valid_hectares = None
        if grid.pixel_area:
            valid_hectares = valid_share * grid.pixel_area * grid.window.size / SQUARE_METRES_PER_HECTARE
        catalogue = Catalogue(scene)
        indices = tuple(name for name in INDICES if catalogue.available([name]))
        return Inspection(
            grid=grid,
            valid_share=valid_share,
            valid_hectares=valid_hectares,
            dates=scene.days,
            bands=tuple(_describe(scene, band) for band in scene.bands),
            indices=indices,
            classes=classes,
            members=tuple(members),
            picture=picture,
            notes=(*notes, *catalogue.notes),
        )


def _part_to_read(scene: Scene, labels: Labels | None) -> Window:
    """All of the scene if that is quick, or else a square around a label."""
    whole = scene.grid.window
    side = round((_MOST_VALUES_READ / (len(scene.bands) + len(scene.rasters))) ** 0.5)
    if whole.size <= side**2:
        return whole
    shown = scene.grid.outline
    if labels:
        on_image = labels.geometries[shapely.intersects(labels.geometries, shown)]
        shown = shapely.intersection(on_image[len(on_image) // 2], shown)
    middle = shapely.centroid(shown)
    return Window(0, 0, 1, 1).shifted(int(middle.y), int(middle.x)).padded(side // 2).overlap(whole)


def _describe(scene: Scene, band: str) -> BandInfo:
    layers = scene.layers(band)
    # A period without an image is filled in from the same band in the others.
    in_any_period = (
        layer for other in scene.bands if split(other)[0] == split(band)[0] for layer in scene.layers(other)
    )
    first = layers[0] if layers else next(in_any_period)
    dark, _, bright = scene.ranges[band]
    return BandInfo(
        name=band,
        files=tuple(layer.raster.name for layer in layers),
        position=first.index + 1,
        scale=first.calibration.scale,
        offset=first.calibration.offset,
        is_reflectance=first.calibration.is_reflectance,
        dark=dark,
        bright=bright,
    )

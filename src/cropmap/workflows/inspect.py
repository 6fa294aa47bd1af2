"""`inspect`: what cropmap understood of the inputs, before any long work."""

from dataclasses import dataclass
from typing import Unpack

from cropmap.features.choosing import usable_indices
from cropmap.features.indices import INDICES
from cropmap.labels.labels import LabelOptions, read_labels
from cropmap.labels.samples import ClassCount, draw_samples
from cropmap.labels.vectors import ShapeSource
from cropmap.recipes.auto import pick_method
from cropmap.scene.grid import Grid
from cropmap.scene.opening import ImageryOptions, Images, open_scene
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.workflows.options import InspectOptions, pick, refuse_unknown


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
    bands: tuple[BandInfo, ...]
    indices: tuple[str, ...]
    classes: tuple[ClassCount, ...]
    method: str | None
    """What `auto` would pick; None without labels."""
    notes: tuple[str, ...]


def inspect(images: Images, *, labels: ShapeSource | None = None, **options: Unpack[InspectOptions]) -> Inspection:
    """Describe the grid, the bands and the labels as cropmap reads them. Writes nothing."""
    refuse_unknown(options, InspectOptions)
    with open_scene(images, **pick(options, ImageryOptions)) as scene:
        indices, skipped = usable_indices(scene, list(INDICES))
        notes = list(scene.notes)
        classes: tuple[ClassCount, ...] = ()
        method = None
        if labels is not None:
            fields = read_labels(labels, scene.grid, **pick(options, LabelOptions))
            census = draw_samples(scene, fields, Runner(), per_class=1)[1]
            classes, method = census.classes, pick_method(scene, lambda: census)[0]
            notes += [*fields.notes, *census.notes(fields.name)]
        bands = tuple(_describe(scene, band) for band in scene.bands)
        return Inspection(scene.grid, bands, tuple(indices), classes, method, (*notes, *skipped))


def _describe(scene: Scene, band: str) -> BandInfo:
    layers = scene.layers(band)
    calibration = layers[0].calibration
    dark, _, bright = scene.ranges[band]
    files = tuple(layer.raster.name for layer in layers)
    return BandInfo(
        band,
        files,
        layers[0].index + 1,
        calibration.scale,
        calibration.offset,
        calibration.is_reflectance,
        dark,
        bright,
    )

"""`inspect`: what cropmap understood of the inputs, before any long work."""

from dataclasses import dataclass
from typing import Unpack

from cropmap.features.catalogue import Catalogue
from cropmap.features.indices import INDICES
from cropmap.labels.labels import LabelOptions, read_labels
from cropmap.labels.samples import ClassCount, draw_samples
from cropmap.labels.vectors import ShapeSource
from cropmap.recipes.blend import Blend
from cropmap.recipes.loading import AUTO, load_method
from cropmap.scene.bands import split
from cropmap.scene.finding import Images
from cropmap.scene.grid import Grid
from cropmap.scene.offsets import offset_error
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.workflows.imagery import open_images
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
    members: tuple[str, ...]
    """What `auto` would try; none without labels."""
    notes: tuple[str, ...]


def inspect(images: Images, *, labels: ShapeSource | None = None, **options: Unpack[InspectOptions]) -> Inspection:
    """Describe the grid, the bands and the labels as cropmap reads them. Writes nothing."""
    refuse_unknown(options, InspectOptions)
    with open_images(images, options) as scene:
        catalogue = Catalogue(scene)
        indices = [name for name in INDICES if catalogue.available([name])]
        notes = list(scene.notes)
        if scene.unsure_of_offset:
            notes.append(str(offset_error(scene.unsure_of_offset, "a map will be sound but indices may not be")))
        classes: tuple[ClassCount, ...] = ()
        members: tuple[str, ...] = ()
        if labels is not None:
            fields = read_labels(labels, scene.grid, **pick(options, LabelOptions))
            census = draw_samples(scene, fields, Runner(), per_class=1)[1]
            auto, classes = load_method(AUTO), census.classes
            assert isinstance(auto, Blend)
            members = tuple(member.name for member in auto.members if not member.obstacle(scene, classes))
            notes += [*fields.notes, *census.notes(fields.name)]
        bands = tuple(_describe(scene, band) for band in scene.bands)
        return Inspection(scene.grid, bands, tuple(indices), classes, members, (*notes, *catalogue.notes))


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

"""`stack`: write bands, composites or any other features as one image."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from cropmap.arrays import Array
from cropmap.commands.resuming import resume_tiles
from cropmap.errors import CropmapError
from cropmap.features.feature_set import FeatureSet
from cropmap.labels.vectors import ShapeSource
from cropmap.library.opening import input_files, open_for_one_run
from cropmap.library.results import StackResult
from cropmap.library.running import RunOptions
from cropmap.outputs.folder import Folder, run_folder
from cropmap.parameters import public
from cropmap.recipes.loading import Method, MethodOptions, load_single
from cropmap.scene import bands as vocabulary
from cropmap.scene.finding import Images
from cropmap.scene.grid import Window
from cropmap.scene.offsets import offset_error
from cropmap.scene.options import ImageOptions
from cropmap.scene.scene import Scene
from cropmap.tiles.plan import tile_side
from cropmap.tiles.runner import Progress, Runner
from cropmap.tiles.writer import TileWriter
from cropmap.units.choosing import unit_of

_OF_PLAIN_BANDS = "max-likelihood"


@public(out="The GeoTIFF to write.", method="The method or recipe whose features are written; by default the bands.")
def stack(
    images: Images | Scene,
    *,
    out: Folder,
    method: Method | None = None,
    bands: str | Sequence[str] | None = None,
    sensor: str | None = None,
    scale: float | None = None,
    offset: float | None = None,
    dem: Images | None = None,
    dates: str | None = None,
    composite: str | None = None,
    boundary: ShapeSource | None = None,
    features: str | Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    quick: bool = False,
    segment_scale: float | str | Sequence[float] | None = None,
    object_size: int | None = None,
    workers: int | None = None,
    memory: float | str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    scheduler: Any = None,
) -> StackResult:
    """Write features as a Cloud-Optimized GeoTIFF with named bands."""
    keywords = locals()
    imagery = ImageOptions.among(keywords)
    path = Path(out)
    if path.suffix.lower() not in (".tif", ".tiff"):
        raise CropmapError(f"`stack` writes one GeoTIFF, so `out=` must name a .tif file, not {path}.")
    recipe = load_single(method or _OF_PLAIN_BANDS, MethodOptions.among(keywords))
    with RunOptions.among(keywords).running() as runner, open_for_one_run(images, imagery, runner) as scene:
        extractor, notes = unit_of(recipe.members[0]).choose_features(scene)
        if not isinstance(extractor, FeatureSet):
            raise CropmapError(
                f"The method '{recipe.name}' measures objects. `segment` with `polygons=True` writes those."
            )
        derived = [feature.source for feature in extractor.features if feature.source not in scene.bands]
        if scene.unsure_of_offset and any(map(vocabulary.wavelength, extractor.layers.behind(derived))):
            raise offset_error(scene.unsure_of_offset, "its indices could be wrong")
        inputs = input_files(scene, method)
        with run_folder(path.parent, runner, overwrite=overwrite, inputs=inputs, replaced=[path.name]) as scratch:
            resume_tiles(runner, scene, inputs, extractor, overwrite=overwrite)
            _write_features(scratch / path.name, scene, extractor, runner)
        return StackResult(path, tuple(extractor.names), scene.grid, (*scene.notes, *scene.notes_on_gaps, *notes))


def _write_features(path: Path, scene: Scene, features: FeatureSet, runner: Runner) -> None:
    def compute(tile: Window) -> dict[str, Array]:
        values, valid = features.read(scene, tile)
        return {"values": values} if valid.any() else {}

    tiles = scene.grid.window.cut(tile_side(len(features.bands) + len(features)))
    with closing(TileWriter(path, scene.grid, "float32", float("nan"), features.names, "average")) as writer:
        if scene.unsure_of_offset:
            # So that the doubt is raised again when this file is read.
            writer.dataset.update_tags(SENSOR="sentinel-2")
        has_data = False
        for tile, result in zip(tiles, runner.over_tiles("Computing features", compute, tiles), strict=True):
            if result:
                writer.write(tile, result["values"])
                has_data = True
        if not has_data:
            raise scene.no_data_error()
        writer.finish(runner.workers)

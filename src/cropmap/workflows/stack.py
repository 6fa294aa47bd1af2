"""`stack`: write bands, composites or any other features as one image."""

from contextlib import closing
from pathlib import Path
from typing import Unpack

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.features.feature_set import FeatureSet
from cropmap.recipes.loading import RecipeOptions, load_recipe
from cropmap.scene import bands as vocabulary
from cropmap.scene.finding import Images
from cropmap.scene.grid import Window
from cropmap.scene.offsets import offset_error
from cropmap.scene.opening import SceneOptions
from cropmap.tiles.plan import tile_side
from cropmap.tiles.writer import TileWriter
from cropmap.workflows.imagery import input_files, open_images
from cropmap.workflows.options import StackOptions, pick, refuse_unknown, running
from cropmap.workflows.results import StackResult
from cropmap.workflows.resuming import describe_inputs, resumable
from cropmap.workflows.run_folder import Folder, run_folder

_PLAIN_BANDS = "max-likelihood"


def stack(images: Images, *, out: Folder, **options: Unpack[StackOptions]) -> StackResult:
    """Write the features, by default the bands, to the file `out` as a Cloud-Optimized GeoTIFF with named bands."""
    refuse_unknown(options, StackOptions)
    path, overwrite = Path(out), options.get("overwrite", False)
    if path.suffix.lower() not in (".tif", ".tiff"):
        raise CropmapError(f"`stack` writes one GeoTIFF, so -o must name a .tif file, not {path}.")
    recipe = load_recipe(options.get("method") or _PLAIN_BANDS, **pick(options, RecipeOptions))
    with running(options) as runner, open_images(images, options) as scene:
        features, notes = recipe.choose_features(scene)
        if not isinstance(features, FeatureSet):
            raise CropmapError(
                f"The method '{recipe.name}' measures objects. `cropmap segment --polygons` writes those."
            )
        derived = [feature.source for feature in features.features if feature.source not in scene.bands]
        if scene.unsure_of_offset and any(map(vocabulary.wavelength, features.layers.behind(derived))):
            raise offset_error(scene.unsure_of_offset, "its indices could be wrong")
        tiles = scene.grid.window.cut(tile_side(len(features.bands) + len(features)))
        inputs = input_files(scene, options)
        same = describe_inputs(inputs, scene.fingerprint, scene.grid, features, pick(options, SceneOptions))

        def compute(tile: Window) -> dict[str, Array]:
            values, valid = features.read(scene, tile)
            return {"values": values} if valid.any() else {}

        with (
            run_folder(path.parent, overwrite, inputs, [path.name]) as scratch,
            resumable(path.parent, path.name, same, overwrite, runner),
            closing(
                TileWriter(scratch / path.name, scene.grid, "float32", float("nan"), features.names, "average")
            ) as writer,
        ):
            if scene.unsure_of_offset:
                # So that the doubt is raised again when this file is read.
                writer.dataset.update_tags(SENSOR="sentinel-2")
            written = 0
            for tile, found in zip(tiles, runner.over_tiles("Computing features", compute, tiles), strict=True):
                if found:
                    writer.write(tile, found["values"])
                    written += 1
            if not written:
                raise scene.no_data_error()
            writer.finish(runner.workers)
    return StackResult(path, tuple(features.names), scene.grid, (*scene.notes, *scene.notes_on_gaps, *notes))

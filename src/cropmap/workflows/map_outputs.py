"""Everything that `classify` and `predict` write once they have a model and a scene."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.mapping.areas import write_areas
from cropmap.mapping.mappers import ResizingMapper, most_probable
from cropmap.mapping.matching import check_gaps
from cropmap.mapping.members import Member, ObjectMapper
from cropmap.mapping.model import Manifest, Model
from cropmap.mapping.parcel_table import ParcelJob
from cropmap.mapping.stages import map_scene
from cropmap.objects.exporting import write_ids, write_outlines
from cropmap.objects.feature_set import ObjectFeatures, choose_object_features
from cropmap.objects.hierarchy import Segments
from cropmap.objects.zones import Zones
from cropmap.recipes.recipe import Recipe
from cropmap.report.objects import objects_content
from cropmap.report.page import MapSection, write_report
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.tiles.vector_writer import Columns
from cropmap.workflows.results import PredictResult
from cropmap.workflows.run_folder import AREAS, CONFIDENCE, MAP, OBJECTS, PARCELS, REPORT, SEGMENTS


@dataclass(frozen=True)
class MapJob:
    model: Model
    scene: Scene
    working: Scene
    """The same at the model's pixel size."""
    zones: Zones | None
    levels: Sequence[Segments]
    """The segmentations to picture in the report."""
    parcels: ParcelJob | None
    polygons: bool
    notes: Sequence[str]
    trained_here: bool


def recipe_for_outputs(recipe: Recipe, polygons: bool) -> Recipe:
    """Outlines need one class for each whole object."""
    if polygons and recipe.unit == "pixel" and not recipe.segments:
        raise CropmapError(
            f"--polygons writes objects, but the method '{recipe.name}' classifies single pixels. "
            "Train with --method obia-rf, or add --set pool=true."
        )
    return recipe.model_copy(update={"pool": True}) if polygons and recipe.unit == "pixel" else recipe


def write_map(job: MapJob, scratch: Path, folder: Path, runner: Runner) -> PredictResult:
    """Stage the files in `scratch`; the result names them as they will be in `folder`."""
    manifest, scene = job.model.manifest, job.scene
    member = Member(
        recipe_for_outputs(manifest.recipe, job.polygons),
        manifest.features,
        job.model.classifier,
        len(manifest.trained),
        job.zones,
    )
    own = member.mapper(job.working, runner)
    mapper = own if job.working.grid == scene.grid else ResizingMapper(own, job.working, scene.grid)
    mapped = map_scene(scene, manifest, mapper, job.parcels, scratch / MAP, scratch / CONFIDENCE, runner)
    check_gaps(scene, manifest.imagery)
    write_areas(mapped.areas, scratch / AREAS)
    if job.parcels:
        classes = [manifest.legend[position] for position in manifest.trained]
        job.parcels.write(scratch / PARCELS, mapped.parcel_sums, classes, bool(scene.grid.crs))
    if isinstance(job.zones, Segments):
        write_ids(scratch / SEGMENTS, [job.zones], runner)
    if job.polygons and isinstance(own, ObjectMapper):
        _write_objects(scratch / OBJECTS, job.working, manifest, own, runner)
    notes = (*job.notes, *scene.notes_on_gaps, *(job.parcels.notes() if job.parcels else ()))
    objects = objects_content(job.working, manifest.objects, job.levels) if manifest.objects and job.zones else None
    write_report(scratch / REPORT, manifest, objects, MapSection(scene, mapped, notes, job.trained_here))
    segments, outlines, parcels = (folder / n if (scratch / n).exists() else None for n in (SEGMENTS, OBJECTS, PARCELS))
    return PredictResult(
        folder=folder,
        report=folder / REPORT,
        method=manifest.recipe.name,
        notes=notes,
        map=folder / MAP,
        confidence=folder / CONFIDENCE,
        areas=mapped.areas,
        segments=segments,
        objects=outlines,
        parcels=parcels,
    )


def _write_objects(path: Path, scene: Scene, manifest: Manifest, mapper: ObjectMapper, runner: Runner) -> None:
    names = np.array([manifest.legend[position].name for position in manifest.trained], object)

    def describe(ids: Array) -> Columns:
        outputs, best = most_probable(mapper.probabilities_of(ids))
        return {"class": names[outputs], "confidence": (100 * best.astype(float)).round(1)}

    features = manifest.features
    measures = features if isinstance(features, ObjectFeatures) else choose_object_features(scene, ["S8"])[0]
    write_outlines(path, "objects", scene, mapper.zones, measures, describe, runner)

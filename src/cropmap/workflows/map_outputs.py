"""Everything that `classify` and `predict` write once they have a model and a scene."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cropmap.arrays import Array
from cropmap.errors import counted
from cropmap.mapping.areas import write_areas
from cropmap.mapping.mappers import Mapper, ResizingMapper
from cropmap.mapping.matching import check_gaps
from cropmap.mapping.model import Model
from cropmap.mapping.outlines import write_objects, write_regions
from cropmap.mapping.parcel_table import ParcelJob
from cropmap.mapping.review import write_places_to_label
from cropmap.mapping.sieving import pixels_in, sieved
from cropmap.mapping.stages import map_scene
from cropmap.objects.exporting import write_ids
from cropmap.objects.feature_set import ObjectFeatures, choose_object_features
from cropmap.objects.hierarchy import Segments
from cropmap.objects.zones import Zones
from cropmap.report.objects import objects_content
from cropmap.report.page import MapSection, write_report
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.workflows.results import PredictResult
from cropmap.workflows.run_folder import AREAS, CONFIDENCE, FAMILIAR, MAP, OBJECTS, PARCELS, REPORT, REVIEW, SEGMENTS

_WORRYING_STRANGENESS = 0.25


@dataclass(frozen=True)
class MapJob:
    model: Model
    scene: Scene
    working: Scene
    """The same at the model's pixel size."""
    mapper: Mapper
    zones: Zones | None
    levels: Sequence[Segments]
    """The segmentations to picture in the report."""
    parcels: ParcelJob | None
    labelled: Array
    """The training labels on this scene, as shapes in pixels."""
    notes: Sequence[str]
    trained_here: bool


def write_map(job: MapJob, options: Mapping[str, Any], scratch: Path, folder: Path, runner: Runner) -> PredictResult:
    """Stage the files in `scratch`; the result names them as they will be in `folder`."""
    manifest, scene, notes = job.model.manifest, job.scene, list(job.notes)
    whole = job.mapper if job.working.grid == scene.grid else ResizingMapper(job.mapper, job.working, scene.grid)
    smallest, paths = pixels_in(options.get("min_area"), scene.grid), [scratch / n for n in (MAP, CONFIDENCE, FAMILIAR)]
    with (
        sieved(scene, whole, len(manifest.trained), smallest, scratch, runner)
        if smallest > 1
        else nullcontext(whole) as mapper
    ):
        mapped = map_scene(scene, job.model, mapper, job.parcels, paths, runner.here() if smallest > 1 else runner)
    check_gaps(scene, manifest.imagery)
    write_areas(mapped.areas, scratch / AREAS)
    write_places_to_label(scratch / REVIEW, scene.grid, mapped.preview, manifest.legend, job.labelled)
    if job.parcels:
        classes = [manifest.legend[position] for position in manifest.trained]
        job.parcels.write(scratch / PARCELS, mapped.parcel_sums, classes, bool(scene.grid.crs))
    if isinstance(job.zones, Segments):
        write_ids(scratch / SEGMENTS, [job.zones], runner)
    if options.get("polygons"):
        _write_polygons(job, scratch, runner)
    if smallest > 1:
        notes.append(f"Patches under {counted(smallest, 'pixel')} joined a neighbour, after the accuracy was measured.")
    if mapped.unfamiliar_share > _WORRYING_STRANGENESS:
        notes.append(
            f"{mapped.unfamiliar_share:.0%} of the map is unlike all the training labels, and its accuracy there is "
            f"unknown. {FAMILIAR} shows where."
        )
    notes += [*scene.notes_on_gaps, *(job.parcels.notes() if job.parcels else ())]
    objects = objects_content(job.working, manifest.objects, job.levels) if manifest.objects and job.zones else None
    write_report(scratch / REPORT, manifest, objects, MapSection(scene, mapped, notes, job.trained_here))
    segments, outlines, parcels = (folder / n if (scratch / n).exists() else None for n in (SEGMENTS, OBJECTS, PARCELS))
    return PredictResult(
        folder=folder,
        report=folder / REPORT,
        method=manifest.recipe.name,
        notes=tuple(notes),
        map=folder / MAP,
        confidence=folder / CONFIDENCE,
        familiar=folder / FAMILIAR,
        unfamiliar_share=mapped.unfamiliar_share,
        review=folder / REVIEW,
        areas=mapped.areas,
        segments=segments,
        objects=outlines,
        parcels=parcels,
    )


def _write_polygons(job: MapJob, scratch: Path, runner: Runner) -> None:
    manifest = job.model.manifest
    first, *others = manifest.members
    if others or manifest.finish.edge_radius or not (job.zones and first.recipe.keeps_objects_whole):
        write_regions(scratch / OBJECTS, scratch / MAP, job.scene.grid, manifest.legend)
        return
    own = first.features
    measures = own if isinstance(own, ObjectFeatures) else choose_object_features(job.working, ["S8"])[0]
    maps = scratch / MAP, scratch / CONFIDENCE
    write_objects(scratch / OBJECTS, maps, job.working, job.zones, measures, manifest.legend, runner)

"""`classify`: the main job."""

from pathlib import Path
from typing import Unpack

from cropmap.labels.vectors import ShapeSource
from cropmap.scene.finding import Images
from cropmap.workflows.map_outputs import MapJob, write_map
from cropmap.workflows.options import ClassifyOptions, refuse_unknown
from cropmap.workflows.results import ClassifyResult
from cropmap.workflows.run_folder import MODEL, Folder
from cropmap.workflows.train import training_run


def classify(images: Images, *, labels: ShapeSource, out: Folder, **options: Unpack[ClassifyOptions]) -> ClassifyResult:
    """Train on the labelled fields, measure the accuracy, map the images and write everything to `out`."""
    refuse_unknown(options, ClassifyOptions)
    with training_run(images, labels, out, options, options.get("min_area")) as (fitted, scratch, runner):
        evidence, scene = fitted.model.manifest.evidence, fitted.scene
        levels, labelled = fitted.levels.segments if fitted.levels else [], fitted.trial.labels.geometries
        job = MapJob(
            fitted.model,
            scene,
            scene,
            fitted.mapper(),
            fitted.zones,
            levels,
            fitted.parcels,
            labelled,
            evidence.notes,
            True,
        )
        mapped = write_map(job, options, scratch, Path(out), runner)
    return ClassifyResult(**vars(mapped), model=Path(out) / MODEL, accuracy=evidence.accuracy)

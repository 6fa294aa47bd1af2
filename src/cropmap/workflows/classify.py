"""`classify`: the main job."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from cropmap.errors import CropmapError
from cropmap.labels.labels import LabelSource
from cropmap.scene.finding import Images
from cropmap.workflows.map_outputs import MapJob, write_map
from cropmap.workflows.options import ClassifyOptions, PredictOptions, TrainOptions, pick, refuse_unknown
from cropmap.workflows.predict import predict_scenes, refuse_finished
from cropmap.workflows.results import ClassifyResult, ScenesResult
from cropmap.workflows.run_folder import MODEL, Folder
from cropmap.workflows.scenes import read_scenes
from cropmap.workflows.train import train, training_run


def classify(
    images: Images = (), *, out: Folder, labels: LabelSource | None = None, **options: Unpack[ClassifyOptions]
) -> ClassifyResult | ScenesResult:
    """Train on the labelled fields, measure the accuracy, map the images and write everything to `out`."""
    refuse_unknown(options, ClassifyOptions)
    if (source := options.get("scenes")) is not None:
        entries = read_scenes(source, images, labels)
        refuse_finished(entries, Path(out), options.get("overwrite", False))
        trained = train(out=out, **pick(options, TrainOptions))
        mapped = predict_scenes(trained.model, entries, Path(out), pick(options, PredictOptions))
        return replace(mapped, report=trained.report, notes=trained.notes, accuracy=trained.accuracy)
    if labels is None:
        raise CropmapError(
            "`classify` needs the known fields. Give them with --labels, or name several scenes with --scenes."
        )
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
        result = write_map(job, options, scratch, Path(out), runner)
    return ClassifyResult(**vars(result), model=Path(out) / MODEL, accuracy=evidence.accuracy)

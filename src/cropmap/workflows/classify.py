"""`classify`: the main job."""

from pathlib import Path
from typing import Unpack

from cropmap.labels.vectors import ShapeSource
from cropmap.scene.opening import Images
from cropmap.workflows.options import TrainOptions
from cropmap.workflows.predict import write_map
from cropmap.workflows.results import ClassifyResult
from cropmap.workflows.run_folder import MODEL, Folder
from cropmap.workflows.train import training_run


def classify(images: Images, *, labels: ShapeSource, out: Folder, **options: Unpack[TrainOptions]) -> ClassifyResult:
    """Train on the labelled fields, measure the accuracy, map the images and write everything to `out`."""
    with training_run(images, labels, out, options) as (scene, model, scratch, runner):
        evidence = model.manifest.evidence
        mapped = write_map(scene, model, scratch, Path(out), runner, evidence.notes, trained_here=True)
    return ClassifyResult(**vars(mapped), model=Path(out) / MODEL, accuracy=evidence.accuracy)

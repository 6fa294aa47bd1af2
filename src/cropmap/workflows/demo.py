"""`demo`: the main job on the bundled scene."""

from pathlib import Path
from typing import Unpack, cast

from cropmap.workflows.classify import classify
from cropmap.workflows.options import RunOptions, refuse_unknown
from cropmap.workflows.results import ClassifyResult
from cropmap.workflows.run_folder import Folder

_DATA = Path(__file__).parent.parent / "data"
IMAGE = _DATA / "indian_pines.tif"
LABELS = _DATA / "indian_pines_fields.geojson"


def demo(out: Folder = "cropmap-demo", **options: Unpack[RunOptions]) -> ClassifyResult:
    """Classify Indian Pines, a small real farm scene that comes with cropmap."""
    refuse_unknown(options, RunOptions)
    return cast(ClassifyResult, classify(IMAGE, labels=LABELS, out=out, **options))

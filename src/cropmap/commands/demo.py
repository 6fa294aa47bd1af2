"""`demo`: the main job on the bundled scene."""

from pathlib import Path

from cropmap.commands.classify import classify
from cropmap.library.results import ClassifyResult
from cropmap.outputs.folder import Folder
from cropmap.parameters import public
from cropmap.tiles.runner import Progress

_DATA = Path(__file__).parent.parent / "data"
IMAGE = _DATA / "indian_pines.tif"
LABELS = _DATA / "indian_pines_fields.geojson"


@public()
def demo(
    out: Folder = "cropmap-demo",
    *,
    workers: int | None = None,
    memory: float | str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> ClassifyResult:
    """Classify Indian Pines, a small real farm scene that comes with cropmap."""
    result = classify(
        IMAGE, labels=LABELS, out=out, workers=workers, memory=memory, overwrite=overwrite, progress=progress
    )
    assert isinstance(result, ClassifyResult)
    return result

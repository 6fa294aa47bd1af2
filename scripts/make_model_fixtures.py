"""Saves a small model of each learner kind, with the map that it gives, for the tests of the model format.

python scripts/make_model_fixtures.py

Run it for a new learner, and before a new format is released. It adds what the folder of today's format lacks.
"""

import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from scenes import make_farm

import cropmap
from cropmap.model.manifest import FORMAT

KINDS = {
    "forest": ("forest", {"trees": 3}),
    "tuned-forest": ("obia-rf", {"trees": 6, "scale": 8}),
    "svm": ("svm", {"samples_per_class": 30}),
    "max-likelihood": ("max-likelihood", {}),
    "linear": ("max-likelihood", {"learner": "linear"}),
    "elm": ("elm", {"width": 20}),
    "unet": ("unet", {"widths": "4,4,4,4", "steps": 100, "folds": 2}),
    "patch-net": ("dense", {"patch": 3, "features": "red,nir", "steps": 30, "head": "elm", "width": 20}),
    "blend": ("auto", {"trees": 3}),
}

target = Path(__file__).parents[1] / f"tests/models/format-{FORMAT}"
target.mkdir(exist_ok=True)
with tempfile.TemporaryDirectory() as folder:
    farm = make_farm(Path(folder), across=4, side=12)
    shutil.copy(farm.image, target / "scene.tif")
    for kind, (method, settings) in KINDS.items():
        if (target / f"{kind}.cropmap").exists():
            continue
        run = cropmap.classify(
            farm.image, labels=farm.labels, out=Path(folder) / kind, method=method, settings=settings, quick=True
        )
        shutil.copy(run.model, target / f"{kind}.cropmap")
        shutil.copy(run.map, target / f"{kind}.tif")

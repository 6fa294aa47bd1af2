"""Crop maps, hectares and honest accuracy from imagery and a few labelled fields.

    scene = cropmap.open("ortho.tif")
    model = cropmap.fit(scene, "fields.gpkg")
    model.predict(scene).save("run")

Each command of the command line is also a function of the same name.
"""

import importlib
from typing import TYPE_CHECKING, Any

from cropmap.errors import CropmapError
from cropmap.version import __version__

if TYPE_CHECKING:
    from cropmap.commands.assess import assess
    from cropmap.commands.classify import classify
    from cropmap.commands.demo import demo
    from cropmap.commands.inspect import inspect
    from cropmap.commands.methods import methods
    from cropmap.commands.predict import predict
    from cropmap.commands.sample import sample
    from cropmap.commands.search import search
    from cropmap.commands.segment import segment
    from cropmap.commands.select import select
    from cropmap.commands.stack import stack
    from cropmap.commands.study import study
    from cropmap.commands.train import train
    from cropmap.library.crop_map import CropMap
    from cropmap.library.crop_model import CropModel, load
    from cropmap.library.fitting import fit
    from cropmap.library.opening import open
    from cropmap.scene.scene import Scene
    from cropmap.validation.metrics import Accuracy

__all__ = [
    "Accuracy",
    "CropMap",
    "CropModel",
    "CropmapError",
    "Scene",
    "__version__",
    "assess",
    "classify",
    "demo",
    "fit",
    "inspect",
    "load",
    "methods",
    "open",
    "predict",
    "sample",
    "search",
    "segment",
    "select",
    "stack",
    "study",
    "train",
]
# Every other name is a command, in the module of its name.
_MODULES = {
    "open": "library.opening",
    "fit": "library.fitting",
    "load": "library.crop_model",
    "CropModel": "library.crop_model",
    "CropMap": "library.crop_map",
    "Scene": "scene.scene",
    "Accuracy": "validation.metrics",
}


def __getattr__(name: str) -> Any:
    """Each name loads on first use, so that a command imports only what it needs."""
    if name not in __all__:
        raise AttributeError(f"module 'cropmap' has no attribute '{name}'")
    module = _MODULES.get(name, f"commands.{name}")
    return getattr(importlib.import_module(f"cropmap.{module}"), name)


def __dir__() -> list[str]:
    return __all__

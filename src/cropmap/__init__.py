"""Crop maps, hectares and honest accuracy from imagery and a few labelled fields."""

import importlib
from typing import TYPE_CHECKING, Any

from cropmap.errors import CropmapError
from cropmap.version import __version__

if TYPE_CHECKING:
    from cropmap.workflows.assess import assess
    from cropmap.workflows.classify import classify
    from cropmap.workflows.demo import demo
    from cropmap.workflows.inspect import inspect
    from cropmap.workflows.methods import methods
    from cropmap.workflows.predict import predict
    from cropmap.workflows.sample import sample
    from cropmap.workflows.search import search
    from cropmap.workflows.segment import segment
    from cropmap.workflows.select import select
    from cropmap.workflows.stack import stack
    from cropmap.workflows.study import study
    from cropmap.workflows.train import train

__all__ = [
    "CropmapError",
    "__version__",
    "assess",
    "classify",
    "demo",
    "inspect",
    "methods",
    "predict",
    "sample",
    "search",
    "segment",
    "select",
    "stack",
    "study",
    "train",
]


def __getattr__(name: str) -> Any:
    """Each function loads on first use, which keeps `cropmap --help` instant."""
    if name not in __all__:
        raise AttributeError(f"module 'cropmap' has no attribute '{name}'")
    return getattr(importlib.import_module(f"cropmap.workflows.{name}"), name)


def __dir__() -> list[str]:
    return __all__

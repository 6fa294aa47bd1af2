"""What every learner and every fitted classifier provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from cropmap.arrays import Array
from cropmap.learners.training_set import TrainingSet
from cropmap.settings import Settings
from cropmap.validation.curves import Curve

Arrays = Mapping[str, Array]
Shapes = dict[str, tuple[str, tuple[int | str, ...]]]
"""The type and shape of each array."""
Tick = Callable[[float], None]
"""Called during a fit with the share of it that is done."""


@dataclass(frozen=True)
class Workplace:
    """Where a learner runs. It is no part of a recipe."""

    device: str = "auto"
    checkpoints: Path | None = None
    """A folder that outlasts an interruption."""


@dataclass(frozen=True)
class Findings:
    """What a fit has to show in the report."""

    curves: Sequence[Curve] = ()
    importance: Array | None = None
    """Each feature's mean decrease in accuracy, where the learner measures that itself."""


class Classifier(ABC):
    """A fitted learner. Its arrays are all its state; probabilities come as (classes, pixels)."""

    findings = Findings()

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays

    @abstractmethod
    def predict_image(self, values: Array, wanted: Array) -> Array:
        """For the `wanted` pixels of (features, rows, columns), whose edges lie on multiples of the stride."""

    @abstractmethod
    def predict_samples(self, data: TrainingSet, rows: Array) -> Array: ...

    def embed_samples(self, data: TrainingSet) -> Array:
        """(features, samples): what a head on this classifier sees."""
        return data.table


class TableClassifier(Classifier):
    """A classifier that looks at one pixel's features at a time."""

    @abstractmethod
    def predict(self, table: Array) -> Array:
        """For float32 (features, pixels)."""

    def predict_image(self, values: Array, wanted: Array) -> Array:
        table = values.reshape(len(values), -1)
        return self.predict(table if wanted.all() else table.compress(wanted.ravel(), axis=1))

    def predict_samples(self, data: TrainingSet, rows: Array) -> Array:
        return self.predict(data.table.take(rows, axis=1))


class Learner(Settings, ABC):
    stride: ClassVar[int] = 1
    """Windows start on multiples of this, so that pooling sees the same pixels in every tile."""
    clump: ClassVar[int] = 1
    """The side of the squares in which samples are drawn."""
    working_layers: ClassVar[int] = 0
    """The memory that prediction needs for each pixel, in float32 values."""

    @property
    def halo(self) -> int:
        """How far the classifier looks around a pixel."""
        return 0

    @property
    def pixel_budget(self) -> int | None:
        """The most pixels worth classifying one by one, where each is dear."""
        return None

    def at(self, workplace: Workplace) -> Self:
        return self

    def without_head(self) -> Self:
        return self

    def for_validation(self) -> Self:
        """The learner that the folds fit: the same, or a cheaper one that is no better."""
        return self

    @abstractmethod
    def fit(self, data: TrainingSet, rows: Array, seed: int, tick: Tick) -> Classifier:
        """Fit to these rows of the data only. They hold every class."""

    @abstractmethod
    def restore(self, arrays: Arrays, features: int, classes: int) -> Classifier:
        """The classifier for arrays from a file. Raises ValueError where they do not fit together."""


def prefixed(prefix: str, arrays: Arrays) -> dict[str, Array]:
    return {prefix + name: array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> dict[str, Array]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def check_arrays(arrays: Arrays, expected: Shapes) -> None:
    """Check types and shapes. A size given as a word may be anything, but the same wherever the word appears."""
    if set(arrays) != set(expected):
        raise ValueError(f"its arrays are not those of its learner ({', '.join(sorted(set(arrays) ^ set(expected)))})")
    sizes: dict[str, int] = {}
    for name, (dtype, shape) in expected.items():
        array = arrays[name]
        pairs = zip(shape, array.shape, strict=False)
        wanted = tuple(sizes.setdefault(size, actual) if isinstance(size, str) else size for size, actual in pairs)
        if array.dtype != dtype or array.ndim != len(shape) or array.shape != wanted or not array.size:
            raise ValueError(f"the array '{name}' has the wrong type or shape")
        if not np.isfinite(array).all():
            raise ValueError(f"the array '{name}' is not finite")

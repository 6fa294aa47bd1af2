"""What every fitted classifier provides, and helpers for its arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array
from cropmap.learners.training_set import TrainingSet
from cropmap.tiles.journal import Journal
from cropmap.validation.curves import Curve

Arrays = Mapping[str, Array]
Shapes = dict[str, tuple[str, tuple[int | str, ...]]]
"""The type and shape of each array."""
Tick = Callable[[float], None]
"""Called during a fit with the share of it that is done."""


def ignore_progress(share: float) -> None:
    """The `Tick` for a fit that nobody watches."""


@dataclass(frozen=True)
class Workplace:
    """Where a learner runs. It is no part of a recipe."""

    device: str = "auto"
    journal: Journal | None = None
    """Where a network keeps its progress, so that an interrupted fit can go on."""
    threads: int = 1
    """How many trees a forest grows at once. The forest is the same for any number."""


DEFAULT_WORKPLACE = Workplace()


@dataclass(frozen=True)
class Findings:
    """What a fit has to show in the report."""

    curves: Sequence[Curve] = ()
    importance: Array | None = None
    """Each feature's mean decrease in accuracy, where the learner measures that itself."""


class Classifier(ABC):
    """A fitted learner. Its arrays are what a model file keeps of it. Probabilities come as (classes, pixels)."""

    findings = Findings()

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays

    @abstractmethod
    def predict_image(self, values: Array, wanted: Array) -> Array:
        """The probabilities at the `wanted` pixels of (features, rows, columns).

        The edges of the image must lie on multiples of the learner's stride.
        """

    @abstractmethod
    def predict_samples(self, data: TrainingSet, rows: Array) -> Array:
        """The probabilities for these rows of the data."""

    def embed_samples(self, data: TrainingSet) -> Array:
        """The (features, samples) that a head on this classifier sees."""
        return data.table


class TableClassifier(Classifier):
    """A classifier that looks at one pixel's features at a time."""

    @abstractmethod
    def predict(self, table: Array) -> Array:
        """The probabilities for float32 (features, pixels)."""

    def predict_image(self, values: Array, wanted: Array) -> Array:
        table = values.reshape(len(values), -1)
        if not wanted.all():
            table = table.compress(wanted.ravel(), axis=1)
        return self.predict(table)

    def predict_samples(self, data: TrainingSet, rows: Array) -> Array:
        return self.predict(data.table.take(rows, axis=1))


def prefixed(prefix: str, arrays: Arrays) -> dict[str, Array]:
    return {prefix + name: array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> dict[str, Array]:
    """The arrays whose names start with the prefix, with the prefix removed."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def as_float32(arrays: Arrays) -> dict[str, Array]:
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def check_arrays(arrays: Arrays, expected: Shapes) -> None:
    """Check types and shapes. A size given as a word may be anything, but the same wherever the word appears."""
    mismatched = sorted(set(arrays) ^ set(expected))
    if mismatched:
        raise ValueError(f"its arrays are not those of its learner ({', '.join(mismatched)})")
    named_sizes: dict[str, int] = {}
    for name, (dtype, shape) in expected.items():
        array = arrays[name]
        if array.dtype != dtype or not array.size or not _has_shape(array, shape, named_sizes):
            raise ValueError(f"the array '{name}' has the wrong type or shape")
        if not np.isfinite(array).all():
            raise ValueError(f"the array '{name}' is not finite")


def _has_shape(array: Array, shape: tuple[int | str, ...], named_sizes: dict[str, int]) -> bool:
    """The first array to use a word enters its size in `named_sizes`."""
    if array.ndim != len(shape):
        return False
    for expected, actual in zip(shape, array.shape, strict=True):
        if isinstance(expected, str):
            expected = named_sizes.setdefault(expected, actual)
        if actual != expected:
            return False
    return True

"""Layers: bands, and what a formula makes of them, each in a period where the bands have one, as in ndvi@may."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array
from cropmap.features import formulas
from cropmap.features.indices import BUILT_IN, Index
from cropmap.scene import bands as vocabulary


@dataclass(frozen=True)
class Layers:
    bands: Sequence[str]
    formulas: Mapping[str, str]
    """The user's own, by name."""

    def index(self, name: str) -> Index | None:
        if name in self.formulas:
            formula = formulas.parse(self.formulas[name])
            return Index(formula, formula.roles)
        return BUILT_IN.get(name)

    def inputs(self, layer: str) -> list[str] | None:
        """The bands that a layer is made of; None where they are not there."""
        if layer in self.bands:
            return [layer]
        name, period = vocabulary.split(layer)
        if not (index := self.index(name)):
            return None
        available = vocabulary.in_period(self.bands, period)
        found = [available[band] for role in index.roles if (band := vocabulary.find(role, list(available)))]
        return found if len(found) == len(index.roles) else None

    def in_every_period(self, name: str) -> list[str]:
        """A band or index as one layer, or as one for each period."""
        if self.inputs(name):
            return [name]
        return [layer for period in vocabulary.periods_of(self.bands) if self.inputs(layer := f"{name}@{period}")]

    def behind(self, layers: Iterable[str]) -> tuple[str, ...]:
        """The bands that these layers need. Raises ValueError for one that cannot be had."""
        needed = set()
        for layer in layers:
            if not (inputs := self.inputs(layer)):
                raise ValueError(f"'{layer}' cannot be computed from the bands")
            needed.update(inputs)
        return tuple(band for band in self.bands if band in needed)

    def compute(self, layer: str, values: Mapping[str, Array]) -> Array:
        """Zero where a formula is undefined, as for a ratio over a black pixel."""
        if layer in values:
            return values[layer]
        index, inputs = self.index(vocabulary.split(layer)[0]), self.inputs(layer)
        assert index
        assert inputs
        with np.errstate(all="ignore"):
            computed = index.formula(*(values[band] for band in inputs))
        return np.where(np.isfinite(computed), computed, 0)

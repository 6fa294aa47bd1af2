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
    """Computes layers from a list of bands."""

    bands: Sequence[str]
    formulas: Mapping[str, str]
    """The user's formulas, by name."""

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
        index = self.index(name)
        if not index:
            return None
        available = vocabulary.in_period(self.bands, period)
        inputs = []
        for role in index.roles:
            band = vocabulary.find(role, list(available))
            if not band:
                return None
            inputs.append(available[band])
        return inputs

    def in_every_period(self, name: str) -> list[str]:
        """A band or index as one layer, or as one for each period."""
        if self.inputs(name):
            return [name]
        dated_layers = [f"{name}@{period}" for period in vocabulary.periods_of(self.bands)]
        return [layer for layer in dated_layers if self.inputs(layer)]

    def behind(self, layers: Iterable[str]) -> tuple[str, ...]:
        """The bands that these layers need. Raises ValueError for one that cannot be had."""
        needed = set()
        for layer in layers:
            inputs = self.inputs(layer)
            if not inputs:
                raise ValueError(f"'{layer}' cannot be computed from the bands")
            needed.update(inputs)
        return tuple(band for band in self.bands if band in needed)

    def compute(self, layer: str, values: Mapping[str, Array]) -> Array:
        """A layer's values, which are zero where a formula is undefined, as for a ratio over a black pixel."""
        if layer in values:
            return values[layer]
        name, _ = vocabulary.split(layer)
        index = self.index(name)
        inputs = self.inputs(layer)
        assert index
        assert inputs
        with np.errstate(all="ignore"):
            computed = index.formula(*(values[band] for band in inputs))
        return np.where(np.isfinite(computed), computed, 0)

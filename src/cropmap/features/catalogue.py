"""The bands, indices and formulas that a scene can give, by the names that users type."""

import re
from collections.abc import Sequence

import numpy as np

from cropmap.errors import CropmapError, listing
from cropmap.features import formulas
from cropmap.features.indices import BUILT_IN, INDICES
from cropmap.features.layers import Layers
from cropmap.scene import bands as vocabulary
from cropmap.scene.scene import Scene


class Catalogue:
    """Finds layers by name, and remembers the user's formulas and what had to be left out."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.formulas: dict[str, str] = {}
        self.layers = Layers(scene.readable, self.formulas)
        self._undated_bands = list(dict.fromkeys(vocabulary.split(band)[0] for band in scene.readable))
        # For each obstacle, the names that it rules out, in order.
        self._skipped: dict[str, dict[str, None]] = {}

    @property
    def notes(self) -> list[str]:
        """What `available` had to leave out."""
        has_known_bands = any(vocabulary.wavelength(band) or vocabulary.is_radar(band) for band in self._undated_bands)
        if self._skipped and not has_known_bands:
            return [f"No spectral indices were computed. {self.how_to_name}"]
        return [f"Left out {listing(names, 99)}: {obstacle}." for obstacle, names in self._skipped.items()]

    @property
    def how_to_name(self) -> str:
        return (
            f"The bands were read as {listing(self.scene.bands, 15)}. To say which is which, name them in order with "
            "`bands=` (Metashape writes blue,green,red,rededge,nir) or give `sensor=`."
        )

    def available(self, names: Sequence[str]) -> list[str]:
        """The layers for those of these bands and indices that the scene can give."""
        layers = []
        for name in names:
            if obstacle := self._obstacle(name):
                self._skipped.setdefault(obstacle, {})[name] = None
            else:
                layers += self._layers_of(name)
        return layers

    def required(self, typed: str, sets: Sequence[str]) -> list[str]:
        """The layers for a band, an index or NAME=FORMULA. `sets` are the other names that could have been meant."""
        if "=" in typed:
            name, _, formula = typed.partition("=")
            self._define(name.strip(), formula.strip())
            return self._layers_of(name.strip())
        name, period = vocabulary.split(typed)
        name = self._band(name) or name
        if not self._layers_of(name) and name not in BUILT_IN:
            raise CropmapError(
                f"There is no feature '{typed}'. Choose from the sets {listing(sets, 99)}; the bands "
                f"{listing(self._undated_bands, 15)}; the indices {listing(INDICES, 99)}; or give NAME=FORMULA. "
                "`sensor=` turns band numbers into names."
            )
        if obstacle := self._obstacle(name):
            raise CropmapError(f"The feature '{name}' cannot be computed: {obstacle}. {self.how_to_name}")
        layers = self._layers_of(name)
        if period and f"{name}@{period}" not in layers:
            raise CropmapError(f"There is no feature '{typed}', but there is {listing(layers, 15)}.")
        return [f"{name}@{period}"] if period else layers

    def _layers_of(self, name: str) -> list[str]:
        """A band or index in every period, and a radar band in both orbit directions too."""
        variants = [name]
        if name in vocabulary.RADAR:
            variants += [f"{name}-ascending", f"{name}-descending"]
        return [layer for variant in variants for layer in self.layers.in_every_period(variant)]

    def _band(self, typed: str) -> str | None:
        """The band that the user means by a name or by the sensor's band number."""
        name = vocabulary.normalise(typed) or typed
        if name not in self._undated_bands:
            name = self.scene.codes.get(name, name)
        return vocabulary.find(name, self._undated_bands)

    def _obstacle(self, name: str) -> str:
        """Why the scene cannot give this band or index; empty if it can."""
        if name in self._undated_bands:
            return ""
        index = self.layers.index(name)
        if not self._layers_of(name):
            roles = index.roles if index else (name,)
            missing = [role for role in roles if not vocabulary.find(role, self._undated_bands)]
            if not missing:
                return "the bands have no period in common"
            if missing[0] in (vocabulary.ELEVATION, *vocabulary.GRADIENTS):
                return "there is no georeferenced elevation model (give one with `dem=`)"
            return f"the image has no {missing[0]} band"
        if index and index.needs_reflectance and not self.scene.is_reflectance:
            return "the values are not known to be reflectance (`scale=` or `sensor=` can say so)"
        return ""

    def _define(self, name: str, text: str) -> None:
        """Add the user's formula under this name."""
        try:
            if not re.fullmatch(r"[^\W\d][\w-]*", name) or name in (*BUILT_IN, *self._undated_bands, *self.formulas):
                raise ValueError(f"'{name}' is taken or is not a plain word, so give it another name")
            formula = formulas.parse(text)
            bands = {role: self._band(role) or "" for role in formula.roles}
            unknown = [role for role, band in bands.items() if not band]
            if unknown:
                raise ValueError(f"{listing(unknown)} is not among the bands {listing(self._undated_bands, 15)}")
            spellable = {role: band for role, band in bands.items() if band.isidentifier()}
            self.formulas[name] = formula.renamed(spellable)
            if not self._layers_of(name):
                raise ValueError("its bands have no period in common")
        except ValueError as error:
            raise CropmapError(f"The formula {name}={text[:80]} cannot be used: {error}.") from error


def spread_over(layers: Sequence[str], most: int) -> list[str]:
    """At most this many of the layers, evenly spaced."""
    positions = np.linspace(0, len(layers) - 1, min(len(layers), most)).round().astype(int)
    return [layers[position] for position in positions]


def check_kept(kept: Sequence[str], names: Sequence[str]) -> None:
    """Refuse a recipe whose selected features are not all among `names`."""
    missing = [name for name in kept if name not in names]
    if missing:
        raise CropmapError(
            f"The recipe keeps {listing(missing)}, which these images do not give. Use the sources and `composite=` "
            "that it was selected on, or run `cropmap select` again."
        )

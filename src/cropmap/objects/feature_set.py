"""Which features are measured on objects, and their names."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from cropmap.errors import CropmapError, listing
from cropmap.features.catalogue import Catalogue, spread_over
from cropmap.features.greys import usual_range
from cropmap.features.indices import NORMALISED_DIFFERENCES
from cropmap.features.layers import Layers
from cropmap.objects.names import DIRECTIONS, GREYS, MEASURES, TEXTURE_STATISTICS
from cropmap.scene.scene import Scene

GROUPS = ("spectral", "indices", "texture", "geometry")
SCHEMES = {
    "s1": "spectral",
    "s2": "spectral texture",
    "s3": "spectral indices",
    "s4": "spectral geometry",
    "s5": "spectral texture indices",
    "s6": "spectral texture geometry",
    "s7": "spectral indices geometry",
    "s8": "spectral texture indices geometry",
}
_PER_DIRECTION = "texture-directions"
# A pixel recipe works on objects too, with the nearest thing that they have.
_ALIASES = SCHEMES | {
    "bands": "spectral",
    "spectrum": "spectral",
    "context": "texture",
    _PER_DIRECTION: f"texture {_PER_DIRECTION}",
}
_INDEX_SETS = {
    "differences": NORMALISED_DIFFERENCES,
    "indices": ("ndvi", "ndre", "gndvi", "rvi", "nirgr", "dvi", "dvigre", "mswi", "osavi", "ipvi", "evi", "bi"),
}
# Neighbouring channels have much the same texture, so more than this adds only time.
_MOST_TEXTURE_BANDS = 24
# Grey levels reach this share of a band's usual range beyond each of its ends.
_GREY_MARGIN = 0.25


class ObjectFeatures(BaseModel):
    """The features of objects, with all that it takes to measure them in the same way on another scene."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    kind: Literal["objects"] = "objects"
    bands: tuple[str, ...] = Field(min_length=1)
    spectral: bool
    indices: tuple[str, ...]
    """Computed from the objects' means."""
    greys: dict[str, tuple[float, PositiveFloat]]
    """For each band with texture, the value of grey level 0 and the step to the next."""
    per_direction: bool
    geometry: bool
    formulas: dict[str, str]
    kept: tuple[str, ...] = ()
    """The features to give out of those measured; all where there are none."""

    @model_validator(mode="after")
    def _is_computable(self) -> Self:
        self.layers.behind(self.indices)
        if not set(self.greys) <= set(self.bands):
            raise ValueError("it measures texture on a band that it does not read")
        return self

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def layers(self) -> Layers:
        return Layers(self.bands, self.formulas)

    @property
    def halo(self) -> int:
        return 0

    @cached_property
    def groups(self) -> dict[str, str]:
        """Each feature's group, by its name, in the order of the table."""
        return {name: group for name, group in self._measured() if not self.kept or name in self.kept}

    @cached_property
    def rows_kept(self) -> list[int]:
        """Where the features lie in the table of all that is measured."""
        rows = {name: row for row, (name, _) in enumerate(self._measured())}
        return [rows[name] for name in self.groups]

    def keeping(self, names: Collection[str]) -> "ObjectFeatures":
        """Only these features, in their present order. What none of them needs is no longer measured."""
        groups = {self.groups[name] for name in names}
        greys = {}
        for band, grey_scale in self.greys.items():
            if any(name.startswith(f"{band}_glcm_") for name in names):
                greys[band] = grey_scale
        return ObjectFeatures(
            bands=self.bands,
            spectral="spectral" in groups,
            indices=tuple(name for name in self.indices if name in names),
            greys=greys,
            per_direction=self.per_direction,
            geometry="geometry" in groups,
            formulas=self.formulas,
            kept=tuple(names),
        )

    def holds(self, other: "ObjectFeatures") -> bool:
        """Whether measuring these also gives all of the other's."""
        same_formulas = other.formulas.items() <= self.formulas.items()
        same_greys = other.greys.items() <= self.greys.items()
        return self.bands == other.bands and same_formulas and same_greys and set(other.names) <= set(self.names)

    def with_fewest_bands(self) -> Self:
        """No band can be dropped, because brightness and the segmentation take all of them."""
        return self

    def _measured(self) -> list[tuple[str, str]]:
        """The name and the group of everything that is measured, whether it is kept or not."""
        names: dict[str, list[str]] = {group: [] for group in GROUPS}
        if self.spectral:
            names["spectral"] += [f"{band}_mean" for band in self.bands]
            names["spectral"] += [f"{band}_sd" for band in self.bands]
            names["spectral"] += ["brightness", "max_diff"]
        names["indices"] += self.indices
        suffixes = [""]
        if self.per_direction:
            suffixes += [f"_{angle}" for angle in DIRECTIONS]
        for band in self.greys:
            for suffix in suffixes:
                names["texture"] += [f"{band}_glcm_{statistic}{suffix}" for statistic in TEXTURE_STATISTICS]
        if self.geometry:
            names["geometry"] += ["area", *MEASURES]
        return [(name, group) for group in GROUPS for name in names[group]]

    @property
    def names(self) -> list[str]:
        return list(self.groups)

    @property
    def importance_units(self) -> list[str]:
        return self.names


def choose_object_features(scene: Scene, wanted: Sequence[str]) -> tuple[ObjectFeatures, list[str]]:
    """The features, and notes on what was left out. A group gives what it can; a named index must exist."""
    names = []
    for typed in wanted:
        name = typed.strip().casefold()
        names += _ALIASES[name].split() if name in _ALIASES else [name]
    catalogue = Catalogue(scene)
    indices = []
    for name in names:
        if name in _INDEX_SETS:
            indices += catalogue.available(_INDEX_SETS[name])
        elif name not in (*GROUPS, _PER_DIRECTION):
            indices += catalogue.required(name, ["S1 to S8", *GROUPS, _PER_DIRECTION])
    notes = catalogue.notes
    textured = spread_over(scene.bands, _MOST_TEXTURE_BANDS) if "texture" in names else []
    if 0 < len(textured) < len(scene.bands):
        notes.append(f"Texture was measured on {len(textured)} bands, spread over the {len(scene.bands)}.")
    features = ObjectFeatures(
        bands=tuple(dict.fromkeys([*scene.bands, *catalogue.layers.behind(indices)])),
        formulas=catalogue.formulas,
        spectral="spectral" in names,
        indices=tuple(dict.fromkeys(indices)),
        greys={band: _grey_levels(scene, band) for band in textured},
        per_direction=_PER_DIRECTION in names,
        geometry="geometry" in names,
    )
    if not len(features):
        raise CropmapError(f"The features {listing(wanted)} give nothing for this image. {catalogue.how_to_name}")
    return features, notes


def _grey_levels(scene: Scene, band: str) -> tuple[float, float]:
    """The value of grey level 0, and the step to the next. Bytes are their own grey levels, as in other tools."""
    layer = scene.layers(band)[0]
    if layer.raster.dtype == np.uint8:
        return layer.calibration.offset, layer.calibration.scale
    dark, span = usual_range(scene, band)
    return dark - _GREY_MARGIN * span, (1 + 2 * _GREY_MARGIN) * span / (GREYS - 1)

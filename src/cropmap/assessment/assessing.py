"""Compares a map with reference labels of any shape. Those give its accuracy, but no estimate of the true areas."""

from dataclasses import dataclass, replace

import numpy as np
import shapely

from cropmap.arrays import Array
from cropmap.assessment.class_map import ClassMap
from cropmap.errors import CropmapError, counted, listing
from cropmap.labels.labels import Labels
from cropmap.labels.legend import positions_in
from cropmap.labels.samples import TESTED_PER_CLASS, draw_samples
from cropmap.model.areas import ClassArea
from cropmap.tiles.runner import Runner
from cropmap.validation.metrics import Accuracy, Validation
from cropmap.validation.scoring import accuracy_of, with_unknown_last

_HALF_A_PIXEL_DIAGONAL = 0.71


@dataclass(frozen=True)
class Assessment:
    accuracy: Accuracy
    areas: tuple[ClassArea, ...]
    """For each of the accuracy's classes."""
    notes: list[str]


def assess_by_pixels(mapped: ClassMap, labels: Labels, trained_on: Array, runner: Runner) -> Assessment:
    """`trained_on` has a point in each label that the map was made from."""
    seen, _ = shapely.STRtree(trained_on).query(labels.geometries, "dwithin", _HALF_A_PIXEL_DIAGONAL)
    seen = np.unique(seen)
    samples, census = draw_samples(mapped.scene, labels, runner, TESTED_PER_CLASS)
    samples = samples[~np.isin(samples.fields, seen)]
    if not len(samples):
        raise CropmapError(f"The map was trained on every label in {labels.name}, so they cannot test it.")
    positions, unknown_classes = match_classes(mapped, labels)
    validation = Validation(
        method="test labels",
        description=f"Measured on {labels.name}. These labels are no random sample of the map, so they give no area "
        "estimates; `cropmap sample` draws one.",
        caution=" ".join(cautions_about(unknown_classes)) or None,
    )
    accuracy = accuracy_of(
        reference=replace(samples, classes=positions[samples.classes]),
        mapped=mapped.classes_at(samples.rows, samples.cols),
        groups=samples.fields if labels.groups is None else labels.groups[samples.fields],
        legend=mapped.legend,
        validation=validation,
        unknown_classes=unknown_classes,
    )
    notes = [*labels.notes, *census.notes(labels.name)]
    if len(seen):
        notes.append(f"Left out {counted(len(seen), 'label')} that the map was trained on.")
    return Assessment(accuracy, mapped_areas(mapped, accuracy), notes)


def mapped_areas(mapped: ClassMap, accuracy: Accuracy) -> tuple[ClassArea, ...]:
    """A class that only the reference has was mapped nowhere."""
    unknown_count = len(accuracy.classes) - len(mapped.legend)
    pixels = np.pad(mapped.pixels, (0, unknown_count)).tolist()
    hectares = np.pad(mapped.sizes, (0, unknown_count)).tolist() if mapped.scene.grid.crs else [None] * len(pixels)
    return tuple(
        ClassArea(measured.value, measured.name, pixels[position], hectares[position])
        for position, measured in enumerate(accuracy.classes)
    )


def match_classes(mapped: ClassMap, labels: Labels) -> tuple[Array, list[str]]:
    """Each reference class's position in the map's legend, by name or by value; and the names of those it lacks."""
    names = [map_class.name for map_class in labels.legend]
    by_value = {str(int(value)): position for value, position in zip(mapped.values, mapped.positions, strict=True)}
    positions = positions_in(mapped.legend, names)
    positions = np.where(positions < 0, [by_value.get(name, -1) for name in names], positions)
    if (positions < 0).all():
        raise CropmapError(
            f"The classes of {labels.name} ({listing(names)}) match none of the map's "
            f"({listing(map_class.name for map_class in mapped.legend)}). "
            "Use the map's names or numbers, or match them with `legend=`."
        )
    return with_unknown_last(positions, names, mapped.legend)


def cautions_about(unknown_classes: list[str]) -> list[str]:
    if not unknown_classes:
        return []
    return [f"The map has no class {listing(unknown_classes)}, so it counts as wrong. Check the spelling."]

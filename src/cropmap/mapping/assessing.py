"""Compares a map with reference labels. Only a probability sample gives estimates of the true areas."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import shapely

from cropmap.arrays import Array
from cropmap.errors import CropmapError, counted, listing
from cropmap.labels.labels import LabelFile, Labels
from cropmap.labels.legend import Legend, class_name, positions_in
from cropmap.labels.samples import Samples, draw_samples
from cropmap.labels.vectors import Shapes
from cropmap.mapping.class_map import ClassMap
from cropmap.mapping.scoring import accuracy_of
from cropmap.tiles.runner import Runner
from cropmap.validation.areas import Estimate, StratifiedSample
from cropmap.validation.intervals import Interval
from cropmap.validation.metrics import Accuracy, Validation

Design = Literal["simple-random", "stratified"]

# Ten letters at most, so that they survive in a shapefile.
STRATUM, STRATUM_SIZE, WEIGHT, MAP_ID = "stratum", "strat_size", "weight", "map_id"
_SAMPLES_PER_CLASS = 200_000
_WORRYING_GAPS = 0.1
_SAME_AREA = 0.02


@dataclass(frozen=True)
class Assessment:
    accuracy: Accuracy
    areas: list[Estimate] | None
    """For each of the accuracy's classes."""
    notes: list[str]


def is_our_sample(shapes: Shapes) -> bool:
    titles = {name.casefold() for name in shapes.columns}
    if titles & {STRATUM_SIZE, MAP_ID} and (lost := {STRATUM, STRATUM_SIZE, MAP_ID} - titles):
        raise CropmapError(
            f"{shapes.name} is from `cropmap sample` but has lost {listing(sorted(lost))}. Join it back by id."
        )
    return STRATUM_SIZE in titles


def assess_by_pixels(mapped: ClassMap, labels: Labels, trained_on: Array, runner: Runner) -> Assessment:
    """`trained_on` has a point in each label that the map was made from."""
    seen = np.unique(shapely.STRtree(trained_on).query(labels.geometries, "dwithin", 0.71)[0])
    samples, census = draw_samples(mapped.scene, labels, runner, _SAMPLES_PER_CLASS)
    if not len(samples := samples[~np.isin(samples.fields, seen)]):
        raise CropmapError(f"The map was trained on every label in {labels.name}, so they cannot test it.")
    positions, unknown = _matched(mapped, labels)
    validation = Validation(
        method="test labels",
        description=f"Measured on {labels.name}. These labels are no random sample of the map, so they give no area "
        "estimates; `cropmap sample` draws one.",
        caution=_about(unknown),
    )
    found, groups = mapped.classes_at(samples.rows, samples.cols), labels.groups
    groups = samples.fields if groups is None else groups[samples.fields]
    reference = replace(samples, classes=positions[samples.classes])
    notes = [*labels.notes, *census.notes(labels.name)]
    notes += [f"Left out {counted(len(seen), 'label')} that the map was trained on."] * bool(len(seen))
    return Assessment(accuracy_of(reference, found, groups, mapped.legend, unknown, validation), None, notes)


def assess_by_sample(mapped: ClassMap, file: LabelFile, labels: Labels, design: Design | None) -> Assessment:
    """Without a design, the sample is ours and records its own."""
    points = labels.geometries
    if (shapely.get_dimensions(points) > 0).any() or (shapely.get_num_geometries(points) > 1).any():
        raise CropmapError(
            f"Area estimates need single points drawn at random, but {labels.name} has other shapes. Leave out "
            "--design to measure the accuracy alone, or draw a sample with `cropmap sample`."
        )
    cols, rows = np.floor([shapely.get_x(own := shapely.centroid(points)), shapely.get_y(own)]).clip(-1, 2**31)
    rows, cols = (np.nan_to_num(axis, nan=-1).astype(int) for axis in (rows, cols))
    found, notes = mapped.classes_at(rows, cols), list(labels.notes)
    if design is None:
        keys, sizes, how = _recorded_design(mapped, file, found, notes)
        keys = np.where(_repeats(rows, cols, labels, notes), "", keys)
    elif design == "stratified":
        keys = np.array([mapped.legend[position].name for position in found], object)
        sizes = {entry.name: size for entry, size in zip(mapped.legend, mapped.sizes, strict=True) if size}
        how = "stated to be a random sample stratified by this map's classes"
    else:
        keys, sizes, how = (
            np.full(len(found), "the map", object),
            {"the map": mapped.sizes.sum()},
            "stated to be a simple random sample",
        )
    used = (found >= 0) & (keys != "")
    notes += [f"Left out {counted(int((found < 0).sum()), 'point')} where the map has no class."] * bool(
        (found < 0).any()
    )
    pixel = mapped.sizes.sum() / mapped.pixels.sum()
    if thin := [key for key in sizes if (keys[used] == key).sum() < (1 if sizes[key] < 1.5 * pixel else 2)]:
        raise CropmapError(
            f"Every stratum needs two points with a class, but {listing(thin)} has fewer in {labels.name}."
        )
    positions, unknown = _matched(mapped, labels)
    strata = np.array([list(sizes).index(key) for key in keys[used]])
    sample = StratifiedSample(strata, np.array(list(sizes.values())), positions[labels.classes[used]], found[used])
    gaps = 1 - len(labels.classes) / len(file.shapes.geometries)
    doubt = f"{gaps:.0%} of the points have no class. The estimates hold only if those are like the others."
    validation = Validation(
        method="probability sample",
        description=f"Estimated from {counted(len(strata), 'point')} of {labels.name}, {how}.",
        caution=" ".join(filter(None, [_about(unknown), doubt * (gaps > _WORRYING_GAPS)])) or None,
    )
    accuracy = _accuracy(sample, mapped.legend, unknown, validation, mapped.pixels.sum())
    return Assessment(accuracy, [sample.area(n) for n in range(len(accuracy.classes))], notes)


def _repeats(rows: Array, cols: Array, labels: Labels, notes: list[str]) -> Array:
    """No pixel is drawn twice, so a second row of one is a copy."""
    _, first, place_of = np.unique(np.column_stack([rows, cols]), return_index=True, return_inverse=True, axis=0)
    if (labels.classes != labels.classes[first[place_of]]).any():
        raise CropmapError(f"{labels.name} has the same point twice, with different classes. Keep one row of each id.")
    if (repeats := first[place_of] != np.arange(len(rows))).any():
        notes.append(f"Left out {counted(int(repeats.sum()), 'repeated point')}.")
    return repeats


def _recorded_design(
    mapped: ClassMap, file: LabelFile, found: Array, notes: list[str]
) -> tuple[Array, dict[str, float], str]:
    shapes = file.shapes
    keys = np.array([class_name(key).casefold() for key in shapes.column(STRATUM, "the sample")], object)
    recorded = shapes.column(STRATUM_SIZE, "the sample")
    try:
        sizes = {key: float(str(size).replace(",", ".")) for key, size in zip(keys, recorded, strict=True) if key}
    except (TypeError, ValueError) as error:
        raise CropmapError(f"The column {STRATUM_SIZE} of {shapes.name} was changed. Restore it.") from error
    maps, keys = set(shapes.column(MAP_ID, "the sample")[keys != ""]), keys[file.rows]
    if len(maps) != 1 or not abs(sum(sizes.values()) / mapped.sizes.sum() - 1) < _SAME_AREA:
        raise CropmapError(
            f"{shapes.name} does not cover the ground of {mapped.name}: its strata sum to {sum(sizes.values()):,.6g} "
            f"and the map to {mapped.sizes.sum():,.6g}. It belongs to another area, or has lost a stratum."
        )
    if added := int((keys == "").sum()):
        notes.append(f"Left out {counted(added, 'point')} added by hand, which would bias the estimates.")
    if maps != {mapped.identity}:
        return keys, sizes, "a random sample stratified by another map of the same ground"
    drawn_on = positions_in(mapped.legend, [file.renaming.of(key) or key for key in keys])
    moved = (drawn_on != found) & (drawn_on >= 0) & (found >= 0)
    if moved.any():
        notes.append(f"Left out {counted(int(moved.sum()), 'point')} moved onto another mapped class.")
    return np.where(moved, "", keys), sizes, "a random sample stratified by the map's classes"


def _accuracy(
    sample: StratifiedSample, legend: Legend, unknown: list[str], validation: Validation, pixels: int
) -> Accuracy:
    points = np.arange(len(sample.strata))
    reference = Samples(points, points, sample.reference, points, sample.weights * pixels / sample.sizes.sum())
    accuracy = accuracy_of(reference, sample.mapped, None, legend, unknown, validation)
    accuracy.weighting = "Each point counts for the area that it stands for, so the figures are those of the whole map."
    accuracy.intervals = _intervals(overall_accuracy=sample.overall_accuracy())
    for position, entry in enumerate(accuracy.classes):
        users = sample.users_accuracy(position)
        entry.users_accuracy = users.value if users else None
        entry.intervals = _intervals(users_accuracy=users, producers_accuracy=sample.producers_accuracy(position))
    return accuracy


def _intervals(**shares: Estimate | None) -> dict[str, Interval | None]:
    return {name: share.within(0, 1) if share else None for name, share in shares.items()}


def _matched(mapped: ClassMap, labels: Labels) -> tuple[Array, list[str]]:
    """Each reference class's place in the map's legend, by name or by value; those it lacks follow after it."""
    names = [entry.name for entry in labels.legend]
    by_value = {str(int(value)): position for value, position in zip(mapped.values, mapped.positions, strict=True)}
    positions = positions_in(mapped.legend, names)
    positions = np.where(positions < 0, [by_value.get(name, -1) for name in names], positions)
    if (positions < 0).all():
        raise CropmapError(
            f"The classes of {labels.name} ({listing(names)}) match none of the map's "
            f"({listing(entry.name for entry in mapped.legend)}). "
            "Use the map's names or numbers, or match them with --legend."
        )
    unknown = [name for name, position in zip(names, positions, strict=True) if position < 0]
    positions[positions < 0] = len(mapped.legend) + np.arange(len(unknown))
    return positions, unknown


def _about(unknown: list[str]) -> str | None:
    return f"The map has no class {listing(unknown)}, so it counts as wrong. Check the spelling." if unknown else None

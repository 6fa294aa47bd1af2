"""Compares a map with a random sample of points, which also gives estimates of the true areas."""

from dataclasses import replace
from typing import Literal

import numpy as np
import shapely

from cropmap.arrays import Array
from cropmap.assessment.assessing import Assessment, cautions_about, mapped_areas, match_classes
from cropmap.assessment.class_map import ClassMap
from cropmap.errors import CropmapError, counted, listing
from cropmap.labels.labels import LabelFile, Labels
from cropmap.labels.legend import class_name, positions_in
from cropmap.labels.samples import Samples
from cropmap.labels.vectors import Shapes
from cropmap.validation.areas import Estimate, StratifiedSample
from cropmap.validation.intervals import Interval
from cropmap.validation.metrics import Accuracy, Validation
from cropmap.validation.scoring import accuracy_of

Design = Literal["simple-random", "stratified"]

# The columns in which our own sample records its design. Ten letters at most, so that they survive in a shapefile.
STRATUM = "stratum"
STRATUM_SIZE = "strat_size"
WEIGHT = "weight"
MAP_ID = "map_id"
# The stratum of a point that must not count.
_NONE = ""
_WORRYING_SHARE_WITHOUT_CLASS = 0.1
# Areas that differ by less than this share are the same ground.
_SAME_AREA = 0.02


def is_our_sample(shapes: Shapes) -> bool:
    titles = {name.casefold() for name in shapes.columns}
    lost = {STRATUM, STRATUM_SIZE, MAP_ID} - titles
    if lost and titles & {STRATUM_SIZE, MAP_ID}:
        raise CropmapError(
            f"{shapes.name} is from `cropmap sample` but has lost {listing(sorted(lost))}. Join it back by id."
        )
    return STRATUM_SIZE in titles


def assess_by_sample(mapped: ClassMap, file: LabelFile, labels: Labels, design: Design | None) -> Assessment:
    """Without a design, the sample is ours and records its own."""
    rows, cols = _pixels_of(labels)
    mapped_classes = mapped.classes_at(rows, cols)
    notes = list(labels.notes)
    if design is None:
        strata, sizes, how_drawn = _recorded_design(mapped, file, mapped_classes, notes)
        strata = np.where(_repeats(rows, cols, labels, notes), _NONE, strata)
    else:
        strata, sizes, how_drawn = _stated_design(mapped, mapped_classes, design)
    if unmapped := int((mapped_classes < 0).sum()):
        notes.append(f"Left out {counted(unmapped, 'point')} where the map has no class.")
    used = (mapped_classes >= 0) & (strata != _NONE)
    _require_two_points(strata[used], sizes, mapped, labels)

    positions, unknown_classes = match_classes(mapped, labels)
    number_of_stratum = {stratum: number for number, stratum in enumerate(sizes)}
    sample = StratifiedSample(
        strata=np.array([number_of_stratum[stratum] for stratum in strata[used]]),
        sizes=np.array(list(sizes.values())),
        reference=positions[labels.classes[used]],
        mapped=mapped_classes[used],
    )
    cautions = cautions_about(unknown_classes)
    share_without_class = 1 - len(labels.classes) / len(file.shapes.geometries)
    if share_without_class > _WORRYING_SHARE_WITHOUT_CLASS:
        cautions.append(
            f"{share_without_class:.0%} of the points have no class. The estimates hold only if those are like the "
            "others."
        )
    validation = Validation(
        method="probability sample",
        description=f"Estimated from {counted(int(used.sum()), 'point')} of {labels.name}, {how_drawn}.",
        caution=" ".join(cautions) or None,
    )
    accuracy = _accuracy(sample, mapped, unknown_classes, validation)
    areas = [
        replace(area, estimate=sample.area(position)) for position, area in enumerate(mapped_areas(mapped, accuracy))
    ]
    return Assessment(accuracy, tuple(areas), notes)


def _pixels_of(labels: Labels) -> tuple[Array, Array]:
    """Each point's row and column; -1 for one that has no place."""
    shapes = labels.geometries
    if (shapely.get_dimensions(shapes) > 0).any() or (shapely.get_num_geometries(shapes) > 1).any():
        raise CropmapError(
            f"Area estimates need single points drawn at random, but {labels.name} has other shapes. Leave out "
            "`design=` to measure the accuracy alone, or draw a sample with `cropmap sample`."
        )
    points = shapely.centroid(shapes)
    places = np.floor([shapely.get_y(points), shapely.get_x(points)]).clip(-1, 2**31)
    rows, cols = np.nan_to_num(places, nan=-1).astype(int)
    return rows, cols


def _stated_design(mapped: ClassMap, mapped_classes: Array, design: Design) -> tuple[Array, dict[str, float], str]:
    """Each point's stratum, each stratum's size, and how the points were drawn."""
    if design == "simple-random":
        strata = np.full(len(mapped_classes), "the map", object)
        return strata, {"the map": mapped.sizes.sum()}, "stated to be a simple random sample"
    names = np.array([map_class.name for map_class in mapped.legend], object)
    sizes = {name: size for name, size in zip(names, mapped.sizes, strict=True) if size}
    return names[mapped_classes], sizes, "stated to be a random sample stratified by this map's classes"


def _recorded_design(
    mapped: ClassMap, file: LabelFile, mapped_classes: Array, notes: list[str]
) -> tuple[Array, dict[str, float], str]:
    shapes = file.shapes
    all_strata = np.array([class_name(name).casefold() for name in shapes.column(STRATUM, "the sample")], object)
    recorded_sizes = zip(all_strata, shapes.column(STRATUM_SIZE, "the sample"), strict=True)
    try:
        sizes = {stratum: float(str(size).replace(",", ".")) for stratum, size in recorded_sizes if stratum}
    except (TypeError, ValueError) as error:
        raise CropmapError(f"The column {STRATUM_SIZE} of {shapes.name} was changed. Restore it.") from error
    map_ids = set(shapes.column(MAP_ID, "the sample")[all_strata != _NONE])
    if len(map_ids) != 1 or not abs(sum(sizes.values()) / mapped.sizes.sum() - 1) < _SAME_AREA:
        raise CropmapError(
            f"{shapes.name} does not cover the ground of {mapped.name}: its strata sum to {sum(sizes.values()):,.6g} "
            f"and the map to {mapped.sizes.sum():,.6g}. It belongs to another area, or has lost a stratum."
        )
    strata = all_strata[file.rows]
    if added := int((strata == _NONE).sum()):
        notes.append(f"Left out {counted(added, 'point')} added by hand, which would bias the estimates.")
    if map_ids != {mapped.identity}:
        return strata, sizes, "a random sample stratified by another map of the same ground"
    drawn_on = positions_in(mapped.legend, [file.renaming.of(stratum) or stratum for stratum in strata])
    moved = (drawn_on != mapped_classes) & (drawn_on >= 0) & (mapped_classes >= 0)
    if moved.any():
        notes.append(f"Left out {counted(int(moved.sum()), 'point')} moved onto another mapped class.")
    return np.where(moved, _NONE, strata), sizes, "a random sample stratified by the map's classes"


def _repeats(rows: Array, cols: Array, labels: Labels, notes: list[str]) -> Array:
    """No pixel is drawn twice, so a second row of one is a copy."""
    places = np.column_stack([rows, cols])
    _, first_at_place, place_of_point = np.unique(places, return_index=True, return_inverse=True, axis=0)
    originals = first_at_place[place_of_point]
    if (labels.classes != labels.classes[originals]).any():
        raise CropmapError(f"{labels.name} has the same point twice, with different classes. Keep one row of each id.")
    repeats = originals != np.arange(len(rows))
    if repeats.any():
        notes.append(f"Left out {counted(int(repeats.sum()), 'repeated point')}.")
    return repeats


def _require_two_points(strata: Array, sizes: dict[str, float], mapped: ClassMap, labels: Labels) -> None:
    """A stratum of a single pixel needs only one."""
    pixel_size = mapped.sizes.sum() / mapped.pixels.sum()
    needed = {stratum: 1 if size < 1.5 * pixel_size else 2 for stratum, size in sizes.items()}
    thin = [stratum for stratum, count in needed.items() if (strata == stratum).sum() < count]
    if thin:
        raise CropmapError(
            f"Every stratum needs two points with a class, but {listing(thin)} has fewer in {labels.name}."
        )


def _accuracy(
    sample: StratifiedSample, mapped: ClassMap, unknown_classes: list[str], validation: Validation
) -> Accuracy:
    points = np.arange(len(sample.strata))
    pixels_stood_for = sample.weights * mapped.pixels.sum() / sample.sizes.sum()
    reference = Samples(rows=points, cols=points, classes=sample.reference, fields=points, weights=pixels_stood_for)
    accuracy = accuracy_of(reference, sample.mapped, None, mapped.legend, validation, unknown_classes)
    accuracy.weighting = "Each point counts for the area that it stands for, so the figures are those of the whole map."
    accuracy.intervals = _intervals(overall_accuracy=sample.overall_accuracy())
    for position, measured in enumerate(accuracy.classes):
        users = sample.users_accuracy(position)
        measured.users_accuracy = users.value if users else None
        measured.intervals = _intervals(users_accuracy=users, producers_accuracy=sample.producers_accuracy(position))
    return accuracy


def _intervals(**shares: Estimate | None) -> dict[str, Interval | None]:
    return {name: share.within(0, 1) if share else None for name, share in shares.items()}

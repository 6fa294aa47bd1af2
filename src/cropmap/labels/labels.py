"""Labelled fields on a scene's grid."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np
import shapely

from cropmap.arrays import Array
from cropmap.errors import CropmapError, counted, listing
from cropmap.labels.legend import MAX_CLASSES, Legend, class_name, make_legend, positions_in
from cropmap.labels.rasters import read_label_raster
from cropmap.labels.vectors import Shapes, ShapeSource, read_shapes
from cropmap.scene.finding import RASTER_SUFFIXES
from cropmap.scene.grid import Grid
from cropmap.scene.raster import open_dataset

_BOOKKEEPING = re.compile(r"(ogc_)?fid|objectid|shape_(area|leng.*)|area(_.*)?|perimeter", re.IGNORECASE)


class LabelOptions(TypedDict, total=False):
    class_field: str | None
    group_field: str | None
    layer: str | None
    where: str | None
    encoding: str | None


@dataclass(frozen=True)
class Labels:
    """One entry for each field: a polygon, a point or a raster's region."""

    name: str
    legend: Legend
    geometries: Array
    """In pixel coordinates."""
    classes: Array
    """Positions in the legend."""
    groups: Array | None
    notes: tuple[str, ...]
    shape_numbers: Array | None = None
    """The row of its file that each field came from."""


def read_labels(
    source: ShapeSource, grid: Grid, layer_option: str = "--layer", **options: Unpack[LabelOptions]
) -> Labels:
    return labels_from(read_label_shapes(source, grid, layer_option, **options), grid, **options)


def labels_from(shapes: Shapes, grid: Grid, **options: Unpack[LabelOptions]) -> Labels:
    group_field = options.get("group_field")
    # A raster has its own legend, even where --class-field is there for the other label file.
    class_field = (None if shapes.numbers else options.get("class_field")) or _find_class_field(shapes, group_field)
    names = np.array([class_name(value) for value in shapes.column(class_field, "--class-field")], object)
    geometries = shapes.in_pixels(grid)
    named, drawn = names != "", ~(shapely.is_missing(shapes.geometries) | shapely.is_empty(shapes.geometries))
    kept = named & drawn
    notes = [
        f"Skipped {counted(int(skipped.sum()), 'label')} in {shapes.name} with no {what}."
        for what, skipped in (("class", ~named), ("shape", named & ~drawn))
        if skipped.any()
    ]
    if not kept.any():
        raise CropmapError(
            f"The field '{class_field}' of {shapes.name} is empty. Fill it in, or name another with --class-field."
        )
    if (distinct := len(set(names[kept]))) > MAX_CLASSES:
        raise CropmapError(
            f"The field '{class_field}' of {shapes.name} has {distinct:,} different values, so it is probably an id; "
            f"the limit is {MAX_CLASSES} classes. Name the field that holds the crop with --class-field."
        )
    shapes.require_on_image(geometries[kept], grid, "labels")
    legend = make_legend(names[kept], shapes.numbers, shapes.colours)
    groups = _groups(shapes, group_field, kept) if group_field else None
    classes = positions_in(legend, names[kept].tolist())
    if not options.get("class_field") and class_field.casefold() != "class":
        notes.append(
            f"The classes were taken from the field '{class_field}' of {shapes.name}; --class-field names another."
        )
    if all(entry.name.isdecimal() for entry in legend) and any(int(entry.name) != entry.value for entry in legend):
        notes.append("The map's values count from 1, since 0 marks nodata. areas.csv gives the class of each.")
    parts, owners = _undissolved(geometries[kept], classes)
    return Labels(
        shapes.name,
        legend,
        parts,
        classes[owners],
        None if groups is None else groups[owners],
        tuple(notes),
        np.flatnonzero(kept)[owners],
    )


def _undissolved(geometries: Array, classes: Array) -> tuple[Array, Array]:
    """A class that is all one feature was dissolved, and its parts are its fields. Also gives each one's feature."""
    alone = (np.bincount(classes)[classes] == 1) & (shapely.get_num_geometries(geometries) > 1)
    parts, owners = shapely.get_parts(geometries[alone], return_index=True)
    return np.concatenate([geometries[~alone], parts]), np.concatenate(
        [np.flatnonzero(~alone), np.flatnonzero(alone)[owners]]
    )


def read_label_shapes(
    source: ShapeSource, grid: Grid, layer_option: str = "--layer", **options: Unpack[LabelOptions]
) -> Shapes:
    if hasattr(source, "read_masks"):
        return read_label_raster(source)
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in RASTER_SUFFIXES:
        with open_dataset(os.fspath(source)) as dataset:
            return read_label_raster(dataset)
    return read_shapes(source, options.get("layer"), options.get("where"), options.get("encoding"), layer_option)


def _find_class_field(shapes: Shapes, group_field: str | None) -> str:
    """The field called "class" or "crop", or else the only one whose values could be classes."""
    for usual in ("class", "crop"):
        for name in shapes.columns:
            if name.casefold() == usual:
                return name
    distinct = {
        name: sorted({class_name(value) for value in values} - {""})
        for name, values in shapes.columns.items()
        if name.casefold() != (group_field or "").casefold() and not _BOOKKEEPING.fullmatch(name)
    }
    filled = [name for name, values in distinct.items() if values]
    candidates = [name for name in filled if _could_be_classes(distinct[name], len(shapes.geometries))] or filled
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        raise CropmapError(f"{shapes.name} has no field with classes. Add one called 'class' and fill in the crops.")
    examples = "; ".join(f"{name} ({listing(distinct[name], 3)})" for name in candidates[:20])
    raise CropmapError(f"Several fields of {shapes.name} could hold the class: {examples}. Choose with --class-field.")


def _could_be_classes(values: list[str], shapes: int) -> bool:
    measured = any(re.fullmatch(r"-?\d+\.\d+(e-?\d+)?", value) for value in values)
    # With a handful of labels, each may well have a class of its own.
    serial = len(values) == shapes and (shapes > 12 or all(value.isdigit() for value in values))
    return 2 <= len(values) <= MAX_CLASSES and not measured and not serial


def _groups(shapes: Shapes, group_field: str, kept: Array) -> Array:
    keys = np.array([class_name(value).casefold() for value in shapes.column(group_field, "--group-field")[kept]])
    if missing := int((keys == "").sum()):
        raise CropmapError(
            f"The field '{group_field}' is empty for {counted(missing, 'label')} of {shapes.name}. "
            "Give every label a group, or leave out --group-field."
        )
    return np.unique(keys, return_inverse=True)[1]

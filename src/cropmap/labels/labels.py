"""Labelled fields on a scene's grid."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np
import shapely

from cropmap.arrays import Array
from cropmap.errors import CropmapError, counted, listing
from cropmap.labels.class_field import find_class_field
from cropmap.labels.legend import MAX_CLASSES, Legend, class_name, make_legend, positions_in
from cropmap.labels.reading import read_label_shapes
from cropmap.labels.tables import Renaming, read_legend
from cropmap.labels.vectors import Shapes, ShapeSource
from cropmap.scene.grid import Grid

LabelSource = ShapeSource | Sequence[ShapeSource]


class LabelOptions(TypedDict, total=False):
    class_field: str | None
    group_field: str | None
    layer: str | None
    where: str | None
    encoding: str | None
    shrink: float | None
    legend: str | os.PathLike[str] | None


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
    twins: Array | None = None
    """The same number for labels that cover the same ground in several scenes."""


@dataclass(frozen=True)
class LabelFile:
    """One file's usable labels, before they share a legend with others."""

    shapes: Shapes
    rows: Array
    """Each label's row in the file."""
    geometries: Array
    names: Array
    groups: Array | None
    notes: list[str]
    renaming: Renaming


def read_labels(source: LabelSource, grid: Grid, **options: Unpack[LabelOptions]) -> Labels:
    return joined(read_label_files(source, grid, {"": grid}, options))


def read_label_files(
    source: LabelSource, grid: Grid, frames: Mapping[str, Grid], options: LabelOptions, layer_option: str = "--layer"
) -> list[LabelFile]:
    """`frames` are the grids that labels in pixel coordinates may have been drawn on."""
    sources = [file for own in (source if isinstance(source, list | tuple) else [source]) for file in _files_in(own)]
    if not sources:
        raise CropmapError("No labels were given. Name at least one file.")
    legend, encoding = options.get("legend"), options.get("encoding")
    renaming = read_legend(Path(legend), encoding) if legend else Renaming({}, {}, {})
    found = (
        read_label_shapes(own, frames, options.get("layer"), options.get("where"), encoding, layer_option)
        for own in sources
    )
    return [_usable(shapes, grid, renaming, options, len(sources) > 1) for shapes in found]


def joined(files: Sequence[LabelFile]) -> Labels:
    names, title = (
        np.concatenate([own.names for own in files]),
        listing(dict.fromkeys(own.shapes.name for own in files), 3),
    )
    if len(set(names)) > MAX_CLASSES:
        raise CropmapError(f"{title} have {len(set(names)):,} classes together; the limit is {MAX_CLASSES}.")
    renaming = files[0].renaming
    numbers = {renaming.of(name).casefold(): value for own in files for name, value in own.shapes.numbers.items()}
    colours = {renaming.of(name).casefold(): colour for own in files for name, colour in own.shapes.colours.items()}
    legend = make_legend(names, numbers, colours | renaming.colours, renaming.numbers)
    notes = [note for own in files for note in own.notes]
    if all(entry.name.isdecimal() for entry in legend) and any(int(entry.name) != entry.value for entry in legend):
        notes.append("The map's values count from 1, since 0 marks nodata. areas.csv gives the class of each.")
    known = (
        {class_name(value).casefold() for own in files for column in own.shapes.columns.values() for value in column}
        if renaming.names
        else set()
    )
    if idle := sorted(set(renaming.names) - known):
        notes.append(f"The legend names {listing(idle)}, which no label has.")
    keys = [own.groups for own in files if own.groups is not None]
    groups = np.unique(np.concatenate(keys), return_inverse=True)[1] if keys else None
    geometries = np.concatenate([own.geometries for own in files])
    return Labels(title, legend, geometries, positions_in(legend, names.tolist()), groups, tuple(notes))


def _files_in(source: ShapeSource) -> list[ShapeSource]:
    """A folder stands for its LabelMe files that have shapes."""
    is_folder = isinstance(source, str | os.PathLike) and Path(source).is_dir()
    files = sorted(Path(source).glob("[!.]*.json")) if is_folder else []
    return [*(own for own in files if not re.search(rb'"shapes":\s*\[\s*\]', own.read_bytes()))] or [source]


def _usable(shapes: Shapes, grid: Grid, renaming: Renaming, options: LabelOptions, one_of_several: bool) -> LabelFile:
    group_field, given = options.get("group_field"), None if shapes.has_own_classes else options.get("class_field")
    titles = {title.casefold() for title in shapes.columns}
    if one_of_several and given and given.casefold() not in titles and "class" in titles:
        given = None
    if not (field := given or find_class_field(shapes, group_field, needed=not one_of_several)):
        # People often keep one file for each crop.
        field = "file name"
        shapes = replace(
            shapes, columns=shapes.columns | {field: np.full(len(shapes.geometries), Path(shapes.name).stem)}
        )
    written = [class_name(value) for value in shapes.column(field, "--class-field")]
    names, geometries = np.array([renaming.of(name) for name in written], object), shapes.in_pixels(grid)
    named, drawn = names != "", ~(shapely.is_missing(shapes.geometries) | shapely.is_empty(shapes.geometries))
    reasons = {
        "with no class": np.equal(written, ""),
        "with no shape": named & ~drawn,
        "by the legend": ~named & np.not_equal(written, ""),
    }
    notes = [
        f"Skipped {counted(int(own.sum()), 'label')} in {shapes.name} {why}."
        for why, own in reasons.items()
        if own.any()
    ]
    if not len(rows := np.flatnonzero(named & drawn)):
        raise CropmapError(
            f"The field '{field}' of {shapes.name} is empty. Fill it in, or name another with --class-field."
        )
    if (distinct := len(set(names[rows]))) > MAX_CLASSES:
        raise CropmapError(
            f"The field '{field}' of {shapes.name} has {distinct:,} different values, so it is probably an id; "
            f"the limit is {MAX_CLASSES} classes. Name the field that holds the crop with --class-field."
        )
    shapes.require_on_image(geometries[rows], grid, "labels")
    if not given and field.casefold() != "class":
        notes.append(f"The classes were taken from the field '{field}' of {shapes.name}; --class-field names another.")
    parts, owners = _undissolved(geometries[rows], np.array([name.casefold() for name in names[rows]]))
    rows = rows[owners]
    if metres := options.get("shrink"):
        polygons, parts = (shapely.get_dimensions(parts) == 2).sum(), _shrunk(parts, metres, grid)
        if lost := int(polygons - (shapely.get_dimensions(parts) == 2).sum()):
            notes.append(f"--shrink {metres:g} leaves only one pixel of {counted(lost, 'polygon')} in {shapes.name}.")
    return LabelFile(
        shapes, rows, parts, names[rows], _groups(shapes, group_field, rows) if group_field else None, notes, renaming
    )


def _undissolved(geometries: Array, names: Array) -> tuple[Array, Array]:
    """A class that is all one feature was dissolved, and its parts are its fields. Also gives each one's feature."""
    _, classes, sizes = np.unique(names, return_inverse=True, return_counts=True)
    alone = (sizes[classes] == 1) & (shapely.get_num_geometries(geometries) > 1)
    parts, owners = shapely.get_parts(geometries[alone], return_index=True)
    return np.concatenate([geometries[~alone], parts]), np.concatenate(
        [np.flatnonzero(~alone), np.flatnonzero(alone)[owners]]
    )


def _shrunk(geometries: Array, metres: float, grid: Grid) -> Array:
    """A polygon with nothing left keeps a point inside it."""
    if not 0 < metres < 1e6 or not grid.pixel_size:
        raise CropmapError(f"--shrink takes a positive number of metres, on a georeferenced image; not {metres:g}.")
    size = np.array(grid.pixel_size)
    inner = shapely.transform(
        shapely.buffer(shapely.transform(geometries, size.__mul__), -metres), lambda xy: xy / size
    )
    inner = np.where(shapely.is_empty(inner), shapely.point_on_surface(geometries), inner)
    return np.where(shapely.get_dimensions(geometries) == 2, inner, geometries)


def _groups(shapes: Shapes, group_field: str, rows: Array) -> Array:
    keys = np.array([class_name(value).casefold() for value in shapes.column(group_field, "--group-field")[rows]])
    if missing := int((keys == "").sum()):
        raise CropmapError(
            f"The field '{group_field}' is empty for {counted(missing, 'label')} of {shapes.name}. "
            "Give every label a group, or leave out --group-field."
        )
    return keys

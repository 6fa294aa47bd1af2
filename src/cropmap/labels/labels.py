"""Labelled fields on a scene's grid."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely

from cropmap.addresses import each_of, is_path
from cropmap.arrays import Array
from cropmap.errors import CropmapError, counted, listing
from cropmap.labels.class_field import find_class_field
from cropmap.labels.legend import MAX_CLASSES, Legend, class_name, make_legend, positions_in
from cropmap.labels.options import LabelOptions
from cropmap.labels.reading import read_label_shapes
from cropmap.labels.tables import Renaming, read_legend
from cropmap.labels.vectors import Shapes, ShapeSource, is_polygonal
from cropmap.scene.frames import Frames
from cropmap.scene.grid import Grid
from cropmap.scene.scene import Scene

# A path, a GeoDataFrame, an open raster, an xarray or NumPy array; or a list of these.
LabelSource = ShapeSource | Sequence[ShapeSource]

_NO_OPTIONS = LabelOptions()
# How R, pandas, databases and spreadsheets write a missing value.
_NO_CLASS = {"na", "<na>", "n/a", "#n/a", "nan", "null"}
_FILE_NAME_FIELD = "file name"
_NO_LABELME_SHAPES = re.compile(rb'"shapes":\s*\[\s*\]')


@dataclass(frozen=True, kw_only=True)
class Labels:
    """Shapes with their classes. Each array has one entry for each label: a polygon, a point or a raster's region."""

    name: str
    legend: Legend
    grid: Grid
    geometries: Array
    """In the pixels of `grid`."""
    classes: Array
    """Positions in the legend."""
    ids: Array
    """A GeoDataFrame's index, a vector file's feature ids, or else row numbers.

    The parts of a dissolved feature share its id, and labels from different files may have the same one.
    """
    groups: Array | None = None
    notes: tuple[str, ...] = ()
    twins: Array | None = None
    """The same number for labels that cover the same ground in several scenes."""


@dataclass(frozen=True)
class LabelFile:
    """One file's usable labels, before they share a legend with others."""

    shapes: Shapes
    grid: Grid
    rows: Array
    """Each label's row in the file."""
    geometries: Array
    """In the pixels of `grid`."""
    names: Array
    groups: Array | None
    notes: list[str]
    renaming: Renaming


def read_labels(
    source: LabelSource, scene: Scene, options: LabelOptions = _NO_OPTIONS, layer_keyword: str = "layer"
) -> Labels:
    """Read labels of any kind, and place them on the scene's grid."""
    return joined(read_label_files(source, scene.grid, scene.frames, options, layer_keyword))


def read_label_files(
    source: LabelSource, grid: Grid, frames: Frames, options: LabelOptions, layer_keyword: str = "layer"
) -> list[LabelFile]:
    """Read each source by itself.

    `layer_keyword` is the keyword that an error names for choosing a layer.
    """
    sources = [file for file_or_folder in each_of(source) for file in _files_in(file_or_folder)]
    if not sources:
        raise CropmapError("No labels were given. Name at least one file.")
    renaming = read_legend({} if options.legend is None else options.legend, options.encoding)
    files = []
    for file_source in sources:
        shapes = read_label_shapes(file_source, frames, options, layer_keyword)
        files.append(_usable_labels(shapes, grid, renaming, options, one_of_several=len(sources) > 1))
    _require_one_picture([file.shapes for file in files], frames)
    return files


def _require_one_picture(files: Sequence[Shapes], frames: Frames) -> None:
    """An unknown picture is taken for a copy of the image, but among several pictures it is likely another place."""
    pictures = {shapes.picture for shapes in files if shapes.picture}
    strangers = [shapes for shapes in files if shapes.picture and shapes.picture not in frames.pictures]
    if strangers and len(pictures) > 1:
        raise CropmapError(
            f"The labels were drawn on several pictures, and that of {listing(shapes.name for shapes in strangers)} "
            "is not among the images. Give only the label files that were drawn on these images, or on one copy."
        )


def joined(files: Sequence[LabelFile]) -> Labels:
    """The labels of all the files under one legend. They take the first file's grid."""
    title = listing(dict.fromkeys(file.shapes.name for file in files), 3)
    names = np.concatenate([file.names for file in files])
    if len(set(names)) > MAX_CLASSES:
        raise CropmapError(f"{title} have {len(set(names)):,} classes together; the limit is {MAX_CLASSES}.")
    legend = _shared_legend(files, names)

    group_keys = [file.groups for file in files if file.groups is not None]
    groups = None
    if group_keys:
        _, groups = np.unique(np.concatenate(group_keys), return_inverse=True)

    file_notes = [note for file in files for note in file.notes]
    return Labels(
        name=title,
        legend=legend,
        grid=files[0].grid,
        geometries=np.concatenate([file.geometries for file in files]),
        classes=positions_in(legend, names.tolist()),
        ids=np.concatenate([file.shapes.row_ids[file.rows] for file in files]),
        groups=groups,
        notes=(*file_notes, *_notes_on_legend(legend, files)),
    )


def _shared_legend(files: Sequence[LabelFile], names: Array) -> Legend:
    """The values and colours in the user's legend come before those that the files bring."""
    renaming = files[0].renaming
    numbers = {}
    colours = {}
    for file in files:
        for name, number in file.shapes.numbers.items():
            numbers[renaming.of(name).casefold()] = number
        for name, colour in file.shapes.colours.items():
            colours[renaming.of(name).casefold()] = colour
    return make_legend(names, numbers=numbers, colours=colours | renaming.colours, demanded=renaming.numbers)


def _notes_on_legend(legend: Legend, files: Sequence[LabelFile]) -> list[str]:
    notes = []
    classes_are_numbers = all(map_class.name.isdecimal() for map_class in legend)
    if classes_are_numbers and any(int(map_class.name) != map_class.value for map_class in legend):
        notes.append("The map's values count from 1, since 0 marks nodata. areas.csv gives the class of each.")

    unused_names = set(files[0].renaming.names)
    for file in files:
        for column in file.shapes.columns.values():
            if unused_names:
                unused_names -= {class_name(value).casefold() for value in column}
    if unused_names:
        notes.append(f"The legend names {listing(sorted(unused_names))}, which no label has.")
    return notes


def _files_in(source: ShapeSource) -> list[ShapeSource]:
    """A folder stands for its LabelMe files that have shapes."""
    if not is_path(source) or not Path(source).is_dir():
        return [source]
    paths = sorted(Path(source).glob("[!.]*.json"))
    with_shapes: list[ShapeSource] = [path for path in paths if not _NO_LABELME_SHAPES.search(path.read_bytes())]
    return with_shapes or [source]


def _usable_labels(
    shapes: Shapes, grid: Grid, renaming: Renaming, options: LabelOptions, one_of_several: bool
) -> LabelFile:
    """The shapes that have a class and a geometry, in pixels."""
    named_field = _named_class_field(shapes, options.class_field, one_of_several)
    field = named_field or find_class_field(shapes, options.group_field, needed=not one_of_several)
    if not field:
        # People often keep one file for each crop.
        field = _FILE_NAME_FIELD
        file_names = np.full(len(shapes.geometries), Path(shapes.name).stem)
        shapes = replace(shapes, columns=shapes.columns | {field: file_names})

    written_names = [class_name(value) for value in shapes.column(field, "`class_field=`")]
    no_class = _NO_CLASS - set(renaming.names)
    written_names = ["" if name.casefold() in no_class else name for name in written_names]
    names = np.array([renaming.of(name) for name in written_names], object)
    in_pixels = shapes.in_pixels(grid)
    rows, notes = _usable_rows(shapes, written_names, names)
    _require_classes(names[rows], field, shapes.name)
    shapes.require_on_image(in_pixels[rows], grid, "labels")
    if not named_field and field.casefold() != "class":
        notes.append(f"The classes were taken from the field '{field}' of {shapes.name}; `class_field=` names another.")

    geometries, feature_of_part = _undissolved(in_pixels[rows], names[rows])
    rows = rows[feature_of_part]
    if options.shrink:
        polygons_before = is_polygonal(geometries).sum()
        geometries = _shrunk(geometries, options.shrink, grid)
        vanished = int(polygons_before - is_polygonal(geometries).sum())
        if vanished:
            notes.append(
                f"`shrink={options.shrink:g}` leaves only one pixel of {counted(vanished, 'polygon')} in {shapes.name}."
            )
    return LabelFile(
        shapes=shapes,
        grid=grid,
        rows=rows,
        geometries=geometries,
        names=names[rows],
        groups=_group_keys(shapes, options.group_field, rows) if options.group_field else None,
        notes=notes,
        renaming=renaming,
    )


def _named_class_field(shapes: Shapes, class_field: str | None, one_of_several: bool) -> str | None:
    """The field that the user named, unless it was evidently meant for another file."""
    if not class_field or shapes.has_own_classes:
        return None
    fields = {field.casefold() for field in shapes.columns}
    if one_of_several and class_field.casefold() not in fields and "class" in fields:
        return None
    return class_field


def _usable_rows(shapes: Shapes, written_names: list[str], names: Array) -> tuple[Array, list[str]]:
    """The rows to use, and notes on the others. `names` are what the legend makes of `written_names`."""
    is_blank = np.equal(written_names, "")
    has_class = names != ""
    has_shape = ~(shapely.is_missing(shapes.geometries) | shapely.is_empty(shapes.geometries))
    skipped_by_reason = {
        "with no class": is_blank,
        "with no shape": has_class & ~has_shape,
        "by the legend": ~has_class & ~is_blank,
    }
    notes = []
    for reason, skipped in skipped_by_reason.items():
        if skipped.any():
            notes.append(f"Skipped {counted(int(skipped.sum()), 'label')} in {shapes.name} {reason}.")
    return np.flatnonzero(has_class & has_shape), notes


def _require_classes(names: Array, field: str, file_name: str) -> None:
    class_count = len(set(names))
    if not class_count:
        raise CropmapError(
            f"The field '{field}' of {file_name} is empty. Fill it in, or name another with `class_field=`."
        )
    if class_count > MAX_CLASSES:
        raise CropmapError(
            f"The field '{field}' of {file_name} has {class_count:,} different values, so it is probably an id; "
            f"the limit is {MAX_CLASSES} classes. Name the field that holds the crop with `class_field=`."
        )


def _undissolved(geometries: Array, names: Array) -> tuple[Array, Array]:
    """Split any class that is all one feature into its parts, since its fields were dissolved.

    Returns the geometries, and for each the position of the feature that it came from.
    """
    folded_names = np.array([name.casefold() for name in names])
    _, classes, features_in_class = np.unique(folded_names, return_inverse=True, return_counts=True)
    dissolved = (features_in_class[classes] == 1) & (shapely.get_num_geometries(geometries) > 1)
    parts, feature_of_part = shapely.get_parts(geometries[dissolved], return_index=True)
    features = np.concatenate([np.flatnonzero(~dissolved), np.flatnonzero(dissolved)[feature_of_part]])
    return np.concatenate([geometries[~dissolved], parts]), features


def _shrunk(geometries: Array, metres: float, grid: Grid) -> Array:
    """Move the edges of polygons inwards. A polygon with nothing left keeps a point inside it."""
    if not 0 < metres < 1e6 or not grid.pixel_size:
        raise CropmapError(f"`shrink=` takes a positive number of metres, on a georeferenced image; not {metres:g}.")
    pixel_size = np.array(grid.pixel_size)
    in_metres = shapely.transform(geometries, lambda points: points * pixel_size)
    shrunk = shapely.transform(shapely.buffer(in_metres, -metres), lambda points: points / pixel_size)
    shrunk = np.where(shapely.is_empty(shrunk), shapely.point_on_surface(geometries), shrunk)
    return np.where(is_polygonal(geometries), shrunk, geometries)


def _group_keys(shapes: Shapes, group_field: str, rows: Array) -> Array:
    values = shapes.column(group_field, "`group_field=`")[rows]
    keys = np.array([class_name(value).casefold() for value in values])
    missing = int((keys == "").sum())
    if missing:
        raise CropmapError(
            f"The field '{group_field}' is empty for {counted(missing, 'label')} of {shapes.name}. "
            "Give every label a group, or leave out `group_field=`."
        )
    return keys

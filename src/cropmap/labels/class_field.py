"""Finds the field that holds the class, where the user has not named it."""

import re

from cropmap.errors import CropmapError, listing
from cropmap.labels.legend import MAX_CLASSES, class_name
from cropmap.labels.vectors import Shapes

_USUAL_FIELDS = ("class", "crop", "class_name")
_BOOKKEEPING = re.compile(r"(ogc_)?fid|objectid|shape_(area|leng.*)|area(_.*)?|perimeter", re.IGNORECASE)
_NUMBER = re.compile(r"[-\d.e]+")
_MEASUREMENT = re.compile(r"-?\d+\.\d+(e-?\d+)?")
# With so few labels, each may well have a class of its own.
_HANDFUL = 12


def find_class_field(shapes: Shapes, group_field: str | None, needed: bool = True) -> str | None:
    """The field called "class" or "crop", or else the only way in which other fields divide the labels into classes."""
    for usual in _USUAL_FIELDS:
        for field in shapes.columns:
            if field.casefold() == usual:
                return field

    distinct = _distinct_values(shapes, group_field)
    candidates = [field for field, values in distinct.items() if _could_be_classes(values, len(shapes.geometries))]
    if not candidates:
        # A file may hold one class only, but an id, a measurement or a year is none.
        candidates = [field for field, values in distinct.items() if not all(map(_NUMBER.fullmatch, values))]
    if candidates and _divide_alike(shapes, candidates):
        return max(candidates, key=lambda field: _fitness_as_names(distinct[field]))
    if candidates:
        examples = "; ".join(f"{field} ({listing(distinct[field], 3)})" for field in candidates[:20])
        raise CropmapError(
            f"Several fields of {shapes.name} could hold the class: {examples}. Choose with `class_field=`."
        )
    if needed:
        raise CropmapError(
            f"No field of {shapes.name} ({listing(shapes.columns) or 'it has none'}) looks like classes. Name one with "
            "`class_field=`, or add one called 'class' and fill in the crops."
        )
    return None


def _distinct_values(shapes: Shapes, group_field: str | None) -> dict[str, list[str]]:
    """The values of each field that is filled in and has no other purpose."""
    distinct = {}
    for field, column in shapes.columns.items():
        if field.casefold() == (group_field or "").casefold() or _BOOKKEEPING.fullmatch(field):
            continue
        values = {class_name(value) for value in column} - {""}
        if values:
            distinct[field] = sorted(values)
    return distinct


def _divide_alike(shapes: Shapes, fields: list[str]) -> bool:
    """Whether the fields are only other names for the same classes, and leave the same labels without one."""
    columns = [[class_name(value) for value in shapes.columns[field]] for field in fields]
    rows = set(zip(*columns, strict=True))
    blank_together = all(all(row) or not any(row) for row in rows)
    # Where every label has a value of its own, any two fields agree by chance.
    has_repeats = len(fields) == 1 or len(rows) < len(shapes.geometries)
    return blank_together and has_repeats and all(len(set(column)) == len(rows) for column in columns)


def _fitness_as_names(values: list[str]) -> tuple[bool, int]:
    """Words come before codes, numbers and colours, and long words before short ones."""
    are_colours = all(value.startswith("#") for value in values)
    return not are_colours, sum(map(str.isalpha, "".join(values)))


def _could_be_classes(values: list[str], shape_count: int) -> bool:
    is_measurement = any(_MEASUREMENT.fullmatch(value) for value in values)
    all_different = len(values) == shape_count
    is_id = all_different and (shape_count > _HANDFUL or all(value.isdigit() for value in values))
    return 2 <= len(values) <= MAX_CLASSES and not is_measurement and not is_id

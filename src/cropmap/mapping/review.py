"""What to look at next: the labels that held-out models dispute, and the places where a label would teach most."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import shapely
from affine import Affine

from cropmap.arrays import Array
from cropmap.features.context import window_sums
from cropmap.labels.legend import Legend
from cropmap.labels.vectors import LABEL_NEXT
from cropmap.mapping.preview import Preview
from cropmap.mapping.trial import Trial
from cropmap.scene.grid import Grid, in_map_units
from cropmap.tiles.vector_writer import VectorWriter, on_map

TRAINED_ON = "trained_on"
_PLACES = 60
# Every so many places, one goes to ground that is unlike all the labels.
_UNFAMILIAR_TURN = 5
_SHORTLIST = 20_000


def write_doubtful_labels(
    path: Path, trial: Trial, rows: Array, probabilities: Array, sites: Mapping[str, tuple[Grid, int]]
) -> int:
    """A layer for each of the `sites`, given by its grid and first row. Returns how many labels there are."""
    tested, names = trial.samples[rows], np.array(trial.names, object)
    fields, first, field_of = np.unique(tested.fields, return_index=True, return_inverse=True)
    means = np.array([np.bincount(field_of, own, len(fields)) for own in probabilities]) / np.bincount(field_of)
    given, likeliest = tested.classes[first], means.argmax(axis=0)
    own, rival = means[given, np.arange(len(fields))], means.max(axis=0)
    order = np.argsort(own - rival, kind="stable")[: (rival > own).sum()]
    columns = {
        "rank": np.arange(1, len(order) + 1),
        "class": names[given[order]],
        "looks_like": names[likeliest[order]],
        "class_percent": (100 * own[order]).round(1),
        "looks_like_percent": (100 * rival[order]).round(1),
    }
    shapes = trial.labels.geometries[fields[order]]
    for name, (grid, top) in sites.items():
        here = (tested.rows[first[order]] >= top) & (tested.rows[first[order]] < top + grid.height)
        writer = VectorWriter(path, f"recheck {name}".strip(), grid.crs, "Unknown")
        moved = in_map_units(shapes[here], Affine.translation(0, -top))
        writer.add(on_map(moved, grid), {title: values[here] for title, values in columns.items()})
        writer.flush()
    return len(order)


def write_places_to_label(path: Path, grid: Grid, preview: Preview, legend: Legend, labelled: Array) -> None:
    """`labelled` holds the shapes, in pixels, that the model learnt from. A point of each is kept for `assess`."""
    labelled = labelled[shapely.intersects(labelled, grid.outline)]
    rows, cols, strange = _places(preview, shapely.STRtree(labelled))
    names = {entry.value: entry.name for entry in legend}
    columns = {
        "rank": np.arange(1, len(rows) + 1),
        "class": np.ma.masked_all(len(rows), object),
        "mapped_as": np.array([names[value] for value in preview.values[rows, cols].tolist()], object),
        "confidence": preview.confidence[rows, cols].astype(np.int32),
        "reason": np.where(strange, "unlike the labels", "uncertain").astype(object),
    }
    if len(labelled):
        writer = VectorWriter(path, TRAINED_ON, grid.crs, "Point")
        writer.add(on_map(shapely.point_on_surface(labelled), grid), {"id": np.arange(1, len(labelled) + 1)})
        writer.flush()
    writer = VectorWriter(path, LABEL_NEXT, grid.crs, "Point")
    writer.add(on_map(shapely.points(cols * preview.step + 0.5, rows * preview.step + 0.5), grid), columns)
    writer.flush()


def _places(preview: Preview, labelled: shapely.STRtree) -> tuple[Array, Array, Array]:
    """The mapped classes take turns, each with its least sure patch that is far from the places before."""
    mapped = preview.values > 0
    # A lone unsure pixel is mostly a mixed one on a border, which nobody can label.
    doubt = window_sums(np.where(mapped, 100 - preview.confidence.astype(np.float32), 0)[None], 1).ravel()
    strangeness = window_sums((preview.familiar[None] == 0) * np.float32(1 / 25), 2).ravel()
    queues = [_shortlist(doubt, np.flatnonzero(preview.values == value)) for value in np.unique(preview.values[mapped])]
    strange = _shortlist(strangeness, np.flatnonzero((strangeness > 0.9) & mapped.ravel()))
    spacing, width = max((mapped.sum() / _PLACES) ** 0.5 / 3, 1), mapped.shape[1]
    free, found, turn = mapped.copy(), [], 0
    for number in range(4 * _PLACES):
        is_strange = number % _UNFAMILIAR_TURN == _UNFAMILIAR_TURN - 1
        turn += not is_strange
        queue = strange if is_strange else queues[turn % len(queues)]
        rows, cols = np.divmod(queue[free.ravel()[queue]][:200], width)
        taken = labelled.query(shapely.points(cols * preview.step + 0.5, rows * preview.step + 0.5), "dwithin", 1)[0]
        free[rows[taken], cols[taken]] = False
        if len(left := np.setdiff1d(np.arange(len(rows)), taken)):
            row, col, reach = rows[left[0]], cols[left[0]], round(spacing)
            free[max(row - reach, 0) : row + reach + 1, max(col - reach, 0) : col + reach + 1] = False
            found.append((row, col, is_strange))
        if len(found) == _PLACES:
            break
    rows, cols, reasons = np.array(found, int).reshape(-1, 3).T
    return rows, cols, reasons > 0


def _shortlist(scores: Array, places: Array) -> Array:
    if len(places) > _SHORTLIST:
        places = np.sort(places[np.argpartition(-scores[places], _SHORTLIST)[:_SHORTLIST]])
    return places[np.argsort(-scores[places], kind="stable")]

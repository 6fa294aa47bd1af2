"""What to look at next: the labels that held-out models dispute, and the places where a label would teach most."""

import itertools
from pathlib import Path

import numpy as np
import shapely
from affine import Affine

from cropmap.arrays import Array
from cropmap.features.context import window_sums
from cropmap.labels.legend import Legend
from cropmap.labels.vectors import LABEL_NEXT
from cropmap.model.map import NO_VALUE
from cropmap.model.model import CrossValidation
from cropmap.outputs.preview import Preview
from cropmap.scene.grid import Grid, in_map_units
from cropmap.tiles.vector_writer import Columns, VectorWriter, on_map
from cropmap.training.dataset import Dataset
from cropmap.units.probabilities import summed_by

TRAINED_ON = "trained_on"
_PLACES = 60
# A class may run out of places, so there are more turns than places.
_MOST_TURNS = 4 * _PLACES
# Every so many turns, one goes to ground that is unlike all the labels.
_UNFAMILIAR_TURN = 5
# Such ground fills at least this share of the 5 x 5 pixels around the place.
_UNFAMILIAR_SHARE = 0.9
_SHORTLIST = 20_000
_CANDIDATES_AT_ONCE = 200


def write_doubtful_labels(path: Path, dataset: Dataset, validation: CrossValidation) -> int:
    """A layer for each site, the most doubtful label first. Returns how many labels there are."""
    tested = dataset.samples[validation.rows]
    fields, first_samples, field_of_sample = np.unique(tested.fields, return_index=True, return_inverse=True)
    means = summed_by(field_of_sample, validation.probabilities()) / np.bincount(field_of_sample)
    given_class = tested.classes[first_samples]
    of_given = means[given_class, np.arange(len(fields))]
    of_likeliest = means.max(axis=0)
    doubtful = np.argsort(of_given - of_likeliest, kind="stable")[: (of_likeliest > of_given).sum()]
    names = np.array(dataset.class_names, object)
    columns = {
        "rank": np.arange(1, len(doubtful) + 1),
        "label_id": dataset.labels.ids[fields[doubtful]].astype(str).astype(object),
        "class": names[given_class[doubtful]],
        "looks_like": names[means.argmax(axis=0)[doubtful]],
        "class_percent": (100 * of_given[doubtful]).round(1),
        "looks_like_percent": (100 * of_likeliest[doubtful]).round(1),
    }
    shapes = dataset.labels.geometries[fields[doubtful]]
    rows = tested.rows[first_samples[doubtful]]
    for site in dataset.sites:
        grid = site.scene.grid
        here = (rows >= site.top) & (rows < site.top + grid.height)
        on_site = in_map_units(shapes[here], Affine.translation(0, -site.top))
        of_site = {title: values[here] for title, values in columns.items()}
        write_layer(path, f"recheck {site.name}".strip(), grid, on_site, of_site)
    return len(doubtful)


def write_places_to_label(path: Path, grid: Grid, preview: Preview, legend: Legend, labelled: Array) -> None:
    """`labelled` holds the shapes, in pixels, that the model learnt from. A point of each is kept for `assess`."""
    labelled = labelled[shapely.intersects(labelled, grid.outline)]
    if len(labelled):
        ids = np.arange(1, len(labelled) + 1)
        write_layer(path, TRAINED_ON, grid, shapely.point_on_surface(labelled), {"id": ids}, "Point")
    rows, cols, is_unfamiliar = _places(preview, shapely.STRtree(labelled))
    name_of_value = {map_class.value: map_class.name for map_class in legend}
    columns = {
        "rank": np.arange(1, len(rows) + 1),
        "class": np.ma.masked_all(len(rows), object),
        "mapped_as": np.array([name_of_value[value] for value in preview.values[rows, cols].tolist()], object),
        "confidence": preview.confidence[rows, cols].astype(np.int32),
        "reason": np.where(is_unfamiliar, "unlike the labels", "uncertain").astype(object),
    }
    write_layer(path, LABEL_NEXT, grid, _points(preview, rows, cols), columns, "Point")


def write_layer(
    path: Path, layer: str, grid: Grid, shapes: Array, columns: Columns, geometry_type: str = "Unknown"
) -> None:
    """For shapes in the grid's pixels."""
    writer = VectorWriter(path, layer, grid.crs, geometry_type)
    writer.add(on_map(shapes, grid), columns)
    writer.flush()


def _points(preview: Preview, rows: Array, cols: Array) -> Array:
    return shapely.points(cols * preview.step + 0.5, rows * preview.step + 0.5)


def _places(preview: Preview, labelled: shapely.STRtree) -> Array:
    """Rows, columns and whether each is unfamiliar.

    The mapped classes take turns, each with its least sure patch that is far from the places before.
    """
    mapped = preview.values != NO_VALUE
    # A lone unsure pixel is mostly a mixed one on a border, which nobody can label.
    doubt = window_sums(np.where(mapped, 100 - preview.confidence.astype(np.float32), 0)[None], 1).ravel()
    queues = [_shortlist(doubt, np.flatnonzero(preview.values == value)) for value in np.unique(preview.values[mapped])]
    class_turns = itertools.cycle([*queues[1:], *queues[:1]])
    unfamiliar = window_sums((preview.familiar[None] == 0) * np.float32(1 / 25), 2).ravel()
    unfamiliar_queue = _shortlist(unfamiliar, np.flatnonzero((unfamiliar > _UNFAMILIAR_SHARE) & mapped.ravel()))
    spacing = round(max((mapped.sum() / _PLACES) ** 0.5 / 3, 1))
    free = mapped.copy()
    places = []
    for turn in range(1, _MOST_TURNS + 1):
        is_unfamiliar = turn % _UNFAMILIAR_TURN == 0
        queue = unfamiliar_queue if is_unfamiliar else next(class_turns, unfamiliar_queue)
        rows, cols = np.divmod(queue[free.ravel()[queue]][:_CANDIDATES_AT_ONCE], mapped.shape[1])
        on_labels, _ = labelled.query(_points(preview, rows, cols), "dwithin", 1)
        free[rows[on_labels], cols[on_labels]] = False
        unlabelled = np.flatnonzero(free[rows, cols])
        if len(unlabelled):
            row, col = rows[unlabelled[0]], cols[unlabelled[0]]
            free[max(row - spacing, 0) : row + spacing + 1, max(col - spacing, 0) : col + spacing + 1] = False
            places.append((row, col, is_unfamiliar))
        if len(places) == _PLACES:
            break
    return np.array(places, int).reshape(-1, 3).T


def _shortlist(scores: Array, places: Array) -> Array:
    """The places with the highest scores, the highest first."""
    if len(places) > _SHORTLIST:
        places = np.sort(places[np.argpartition(-scores[places], _SHORTLIST)[:_SHORTLIST]])
    return places[np.argsort(-scores[places], kind="stable")]

"""How a sample of the scene segments at every scale: the evidence for choosing one."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from cropmap.arrays import Array
from cropmap.objects.graph import MergedWindow, merge_window
from cropmap.objects.merging import cut
from cropmap.objects.segmenter import Segmenter
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.validation.curves import Curve

# One candidate is sought between each two of these mean sizes, in pixels.
_SIZE_RANGES = (8, 32, 128, 512, 2048, 8192)
# With fewer objects than this, their statistics are noise.
_FEWEST_OBJECTS = 12
# About how many scales the curves are drawn at.
_ESP_STEPS = 100


@dataclass(frozen=True)
class Shortlist:
    """The scales worth trying, and the curves on which they were found."""

    scales: list[float]
    curves: list[Curve]


class Survey:
    """Every merge in a sample of the scene, from which any scale's statistics can be read."""

    def __init__(self, scene: Scene, segmenter: Segmenter, side: int, pixels: int, runner: Runner) -> None:
        """Merge scattered windows, with about this many valid pixels in all, until nothing is left to merge."""

        def merge(window: Window) -> tuple[Array, MergedWindow]:
            levels, valid = segmenter.read(scene, window)
            return levels, merge_window(levels, valid, window, window, segmenter.criterion(math.inf))

        self._weights = segmenter.criterion(1).band_weights
        self._windows: list[tuple[Array, MergedWindow]] = []
        self.pixels = 0
        tiles = scene.grid.window.scattered(side)
        while tiles and self.pixels < 0.8 * pixels:
            wanted = math.ceil((pixels - self.pixels) / side**2)
            for levels, merged in runner.map("Trying scales", merge, tiles[:wanted]):
                valid_count = len(merged.tree.heights)
                if valid_count:
                    self._windows.append((levels, merged))
                    self.pixels += valid_count
            tiles = tiles[wanted:]
        if not self.pixels:
            raise scene.no_data_error()
        heights = np.concatenate([merged.tree.heights for _, merged in self._windows])
        merge_count = np.isfinite(heights).sum()
        order = np.argsort(heights)[:merge_count]
        self._heights = heights[order]
        changes = np.concatenate([merged.tree.spread_changes for _, merged in self._windows])
        self._spreads = np.append(0, np.cumsum(changes[order], dtype=np.float64))

    def mean_sizes(self, scales: Array) -> Array:
        merges = np.searchsorted(self._heights, np.square(scales))
        return self.pixels / (self.pixels - merges)

    def local_variances(self, scales: Array) -> Array:
        """ESP2's measure: the mean, over objects and bands, of the objects' standard deviations."""
        merges = np.searchsorted(self._heights, np.square(scales))
        return np.maximum(self._spreads[merges], 0) / (self.pixels - merges)

    def scale_for(self, size: float) -> float:
        """The scale at which objects have this mean size in pixels."""
        merges = min(round(self.pixels * (1 - 1 / size)), len(self._heights) - 1)
        return math.sqrt(max(self._heights[merges], 0.01)) if merges >= 0 else 1.0

    def shortlist(self) -> Shortlist:
        """The highest peak of the rate of change in each range of object sizes, and where ESP2 itself would stop."""
        scales = self._curve_scales()
        variances = self.local_variances(scales)
        sizes = self.mean_sizes(scales)
        previous = variances[:-1]
        rates = 100 * np.divide(np.diff(variances), previous, out=np.zeros(len(previous)), where=previous > 0)

        # The first scale has no rate, and the smallest objects are of no use.
        shown = sizes[1:] >= min(_SIZE_RANGES[0], sizes[-1])
        scales = scales[1:][shown]
        variances = variances[1:][shown]
        sizes = sizes[1:][shown]
        rates = rates[shown]

        marks = scales[_peaks(rates, sizes)].tolist()
        variance_curve = Curve(
            x_title="Scale", y_title="Local variance", x=scales.tolist(), y=variances.tolist(), marks=marks
        )
        rate_curve = Curve(
            x_title="Scale",
            y_title="Rate of change, %",
            x=scales.tolist(),
            y=rates.tolist(),
            y_limit=2 * abs(float(np.percentile(rates, 85))),
            marks=marks,
        )
        return Shortlist(marks, [variance_curve, rate_curve])

    def _curve_scales(self) -> Array:
        """Round, evenly spaced scales, up to that of the largest useful objects."""
        largest_size = max(min(_SIZE_RANGES[-1], self.pixels / _FEWEST_OBJECTS), 2)
        largest_scale = self.scale_for(largest_size)
        step = float(f"{largest_scale / _ESP_STEPS:.1g}")
        return (step * np.arange(1, largest_scale // step + 1)).round(6)

    def johnson_scores(self, scales: Sequence[float]) -> Array:
        """Scores that are high where objects are uniform and unlike their neighbours, relative to the other scales."""
        measures = np.array([self._variance_and_moran(scale) for scale in scales])
        spans = np.ptp(measures, axis=0)
        goodness = np.divide(measures.max(axis=0) - measures, spans, out=np.ones_like(measures), where=spans > 0)
        uniform, distinct = goodness.T
        return 2 * uniform * distinct / np.maximum(uniform + distinct, 1e-12)

    def _variance_and_moran(self, scale: float) -> tuple[float, float]:
        """The variance within objects, and Moran's I between neighbours, both averaged over the bands."""
        labels, bands, pairs = self._objects_at(scale)
        first, second = np.divmod(pairs, 2**32)
        sizes = np.bincount(labels)
        measures = []
        for band in bands:
            offsets = np.bincount(labels, band) / sizes - band.mean()
            variance_within = band.var() - sizes @ offsets**2 / len(band)
            neighbour_covariance = offsets[first] @ offsets[second] / max(len(first), 1)
            measures.append((variance_within, neighbour_covariance / (np.mean(offsets**2) or 1)))
        variance, moran = np.average(measures, axis=0, weights=self._weights)
        return variance, moran

    def _objects_at(self, scale: float) -> tuple[Array, Array, Array]:
        """Each valid pixel's object, its values as (bands, pixels), and each pair of neighbours as one number."""
        labels = []
        values = []
        pairs = []
        object_count = 0
        for levels, merged in self._windows:
            window_labels, count = cut(merged.tree.parents, merged.tree.heights, scale**2)
            # A pixel without data has the entry -1, which picks the -1 at the end.
            image = np.append(window_labels.astype(np.int64) + object_count, -1)[merged.entries]
            labels.append(image[image >= 0])
            values.append(levels[:, image >= 0])
            for first, second in ((image[1:], image[:-1]), (image[:, 1:], image[:, :-1])):
                touching = (first != second) & (first >= 0) & (second >= 0)
                lower = np.minimum(first, second)[touching]
                higher = np.maximum(first, second)[touching]
                pairs.append(lower << 32 | higher)
            object_count += count
        return np.concatenate(labels), np.concatenate(values, axis=1), np.unique(np.concatenate(pairs))


def _peaks(rates: Array, sizes: Array) -> list[int]:
    """The positions on the curve of the scales to shortlist."""
    # The rate falls steeply as objects grow, so a peak is measured against its surroundings.
    prominence = rates - scipy.ndimage.median_filter(rates, 7, mode="nearest")
    peaks = set()
    for smallest, largest in itertools.pairwise(_SIZE_RANGES):
        in_range = np.flatnonzero((smallest <= sizes) & (sizes < largest))
        if len(in_range):
            peaks.add(_most_prominent(in_range, prominence))
    if not peaks:
        peaks.add(len(rates) - 1)
    # ESP2 stops where the objects still grow but their variance no longer does.
    stops = np.flatnonzero((rates[1:] <= 0) & (np.diff(sizes) > 0))
    if len(stops):
        peaks.add(int(stops[0]))
    return sorted(peaks)


def _most_prominent(positions: Array, prominence: Array) -> int:
    """Where nothing stands out, it is the middle one."""
    if prominence[positions].max() > 0:
        return int(positions[prominence[positions].argmax()])
    return int(positions[len(positions) // 2])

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
_FEWEST_OBJECTS = 12
_ESP_STEPS = 100


@dataclass(frozen=True)
class Shortlist:
    scales: list[float]
    curves: list[Curve]


class Survey:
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
            wanted = -(-(pixels - self.pixels) // side**2)
            self._windows += [
                found for found in runner.map("Trying scales", merge, tiles[:wanted]) if len(found[1].tree.heights)
            ]
            self.pixels = sum(len(merged.tree.heights) for _, merged in self._windows)
            tiles = tiles[wanted:]
        if not self.pixels:
            raise scene.no_data_error()
        heights = np.concatenate([merged.tree.heights for _, merged in self._windows])
        order = np.argsort(heights)[: np.isfinite(heights).sum()]
        self._heights = heights[order]
        changes = np.concatenate([merged.tree.spread_changes for _, merged in self._windows])
        self._spreads = np.append(0, np.cumsum(changes[order], dtype=np.float64))

    def mean_sizes(self, scales: Array) -> Array:
        return self.pixels / (self.pixels - np.searchsorted(self._heights, np.square(scales)))

    def local_variances(self, scales: Array) -> Array:
        """ESP2's measure: the mean, over objects and bands, of the objects' standard deviations."""
        merges = np.searchsorted(self._heights, np.square(scales))
        return np.maximum(self._spreads[merges], 0) / (self.pixels - merges)

    def scale_for(self, size: float) -> float:
        merges = min(round(self.pixels * (1 - 1 / size)), len(self._heights) - 1)
        return math.sqrt(max(self._heights[merges], 0.01)) if merges >= 0 else 1.0

    def shortlist(self) -> Shortlist:
        """The highest peak of the rate of change in each range of object sizes, and where ESP2 itself would stop."""
        largest = max(min(_SIZE_RANGES[-1], self.pixels / _FEWEST_OBJECTS), 2)
        top = self.scale_for(largest)
        step = float(f"{top / _ESP_STEPS:.1g}")
        scales = (step * np.arange(1, top // step + 1)).round(6)
        variances, sizes = self.local_variances(scales), self.mean_sizes(scales)
        rates = 100 * np.divide(np.diff(variances), variances[:-1], np.zeros(len(scales) - 1), where=variances[:-1] > 0)
        shown = sizes[1:] >= min(_SIZE_RANGES[0], sizes[-1])
        scales, variances, sizes, rates = scales[1:][shown], variances[1:][shown], sizes[1:][shown], rates[shown]
        # The rate falls steeply as objects grow, so a peak is measured against its surroundings.
        prominence = rates - scipy.ndimage.median_filter(rates, 7, mode="nearest")
        ranges = [np.flatnonzero((low <= sizes) & (sizes < high)) for low, high in itertools.pairwise(_SIZE_RANGES)]
        peaks = {_highest(own, prominence) for own in ranges if len(own)} or {len(scales) - 1}
        peaks |= set(np.flatnonzero((rates[1:] <= 0) & (np.diff(sizes) > 0))[:1].tolist())
        marks = scales[sorted(peaks)].tolist()
        variance = Curve(
            x_title="Scale", y_title="Local variance", x=scales.tolist(), y=variances.tolist(), marks=marks
        )
        rate = {
            "y_title": "Rate of change, %",
            "y": rates.tolist(),
            "y_limit": 2 * abs(float(np.percentile(rates, 85))),
        }
        return Shortlist(marks, [variance, variance.model_copy(update=rate)])

    def johnson_scores(self, scales: Sequence[float]) -> Array:
        """High where objects are uniform and unlike their neighbours, relative to the other scales given."""
        measures = np.array([self._variance_and_moran(scale) for scale in scales])
        spans = np.ptp(measures, axis=0)
        uniform, distinct = np.divide(measures.max(axis=0) - measures, spans, np.ones_like(measures), where=spans > 0).T
        return 2 * uniform * distinct / np.maximum(uniform + distinct, 1e-12)

    def _variance_and_moran(self, scale: float) -> tuple[float, float]:
        labels, values, pairs, count = [], [], [], 0
        for levels, merged in self._windows:
            own, objects = cut(merged.tree.parents, merged.tree.heights, scale**2)
            image = np.append(own.astype(np.int64) + count, -1)[merged.entries]
            labels.append(image[image >= 0])
            values.append(levels[:, image >= 0])
            for first, second in ((image[1:], image[:-1]), (image[:, 1:], image[:, :-1])):
                touching = (first != second) & (first >= 0) & (second >= 0)
                pairs.append(np.minimum(first, second)[touching] << 32 | np.maximum(first, second)[touching])
            count += objects
        label, (first, second) = np.concatenate(labels), np.divmod(np.unique(np.concatenate(pairs)), 2**32)
        sizes, measures = np.bincount(label), []
        for band in np.concatenate(values, axis=1):
            offsets = np.bincount(label, band) / sizes - band.mean()
            products = offsets[first] @ offsets[second] / max(len(first), 1)
            measures.append((band.var() - sizes @ offsets**2 / len(band), products / (np.mean(offsets**2) or 1)))
        variance, moran = np.average(measures, axis=0, weights=self._weights)
        return variance, moran


def _highest(places: Array, prominence: Array) -> int:
    """Where nothing stands out, the middle."""
    return int(places[prominence[places].argmax()] if prominence[places].max() > 0 else places[len(places) // 2])

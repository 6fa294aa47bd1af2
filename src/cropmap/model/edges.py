"""Smoothing that stops at edges: a neighbour counts as far as the image stays alike along the way to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array, kernel
from cropmap.features.catalogue import spread_over
from cropmap.features.context import window_sums
from cropmap.scene.bands import sees_clouds
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene, valid_pixels
from cropmap.units.mapper import Excerpt, Mapper, WrappingMapper

_MOST_GUIDING_BANDS = 32
# A step of this many times the usual one between neighbours lets about a third through.
_TOLERANCE = 1.75
# Each round sweeps across and then down. The second lets a neighbour be reached around a corner.
_ROUNDS = 2
# The usual step is measured in this many windows of this side.
_SURVEY_WINDOWS = 16
_SURVEY_SIDE = 64
# Pixels that are swept at once, which stay in the processor's cache.
_CHUNK = 1024


def measure_edges(scene: Scene) -> dict[str, float]:
    """For each guiding band, the factor that turns a step between neighbours into the strength of an edge."""
    optical_bands = [band for band in scene.bands if sees_clouds(band)]
    bands = spread_over(optical_bands or scene.bands, _MOST_GUIDING_BANDS)
    spans = [scene.ranges[band][2] - scene.ranges[band][0] for band in bands]
    factors = np.array([1 / span if span else 0.0 for span in spans])
    surveyed: list[Array] = []
    for window in scene.grid.window.scattered(_SURVEY_SIDE):
        squares = _squared_steps(scene.read(window, bands), factors, 1)
        if (squares > 0).any():
            surveyed.append(squares[squares > 0])
        if len(surveyed) == _SURVEY_WINDOWS:
            break
    usual_step = np.median(np.concatenate(surveyed)) ** 0.5 if surveyed else 1
    return dict(zip(bands, (factors / usual_step / _TOLERANCE).tolist(), strict=True))


@dataclass(frozen=True)
class EdgeMapper(WrappingMapper):
    """Gives the inner mapper's layers once for each radius."""

    inner: Mapper
    edges: Mapping[str, float]
    radii: Sequence[int]

    @property
    def reach(self) -> int:
        return _ROUNDS * max(self.radii)

    def window_to_read(self, window: Window) -> Window:
        return self.inner.window_to_read(window.padded(self.reach))

    def predict(self, excerpt: Excerpt, window: Window, wanted: Array) -> Array:
        box = Window.of_mask(wanted).shifted(window.top, window.left)
        outer = box.padded(self.reach)
        wanted_in_outer = np.pad(wanted[box.within(window)], self.reach)
        bands = excerpt.bands_in(outer)
        needed = valid_pixels(bands)
        if not wanted[box.within(window)].all():
            needed &= window_sums(wanted_in_outer[None].astype(np.float32), self.reach)[0] > 0
        layers = self.inner.predict(excerpt, outer, needed)
        if not needed.all():
            layers = _with_zeros_between(layers, needed)
        guiding_bands = bands[[excerpt.scene.bands.index(band) for band in self.edges]]
        guide = np.where(needed, guiding_bands, np.nan)
        by_radius = smooth(layers, guide, np.array(list(self.edges.values())), self.radii)
        return np.concatenate([smoothed.compress(wanted_in_outer.ravel(), axis=1) for smoothed in by_radius])


def smooth(layers: Array, guide: Array, factors: Array, radii: Sequence[int]) -> list[Array]:
    """For (layers, pixels) of the image `guide`. Nothing passes a pixel where that is NaN."""
    across, down = 1, guide.shape[2]
    links = {step: np.exp(-np.fmin(_squared_steps(guide, factors, step), 30)) for step in (across, down)}
    # The end of a row is no neighbour of the start of the next.
    links[across][down - 1 :: down] = 0
    by_radius = []
    for radius in radii:
        smoothed = np.ascontiguousarray(layers, np.float32)
        if radius:
            for step in (across, down) * _ROUNDS:
                smoothed = _sweep(smoothed, links[step], step, radius)
        by_radius.append(smoothed)
    return by_radius


def _with_zeros_between(layers: Array, present: Array) -> Array:
    filled = np.zeros((len(layers), present.size), np.float32)
    filled[:, present.ravel()] = layers
    return filled


def _squared_steps(guide: Array, factors: Array, step: int) -> Array:
    """From each pixel to the one `step` further on in raster order."""
    squares = np.zeros(guide[0].size, np.float32)
    for layer, factor in zip(guide.reshape(len(guide), -1), factors.tolist(), strict=True):
        squares[:-step] += np.square((layer[step:] - layer[:-step]) * factor)
    return squares


@kernel
def _sweep(layers: Array, links: Array, step: int, radius: int) -> Array:
    """Each pixel's weighted mean with those up to `radius` steps away. A weight is the product of the links to it."""
    size = layers.shape[1]
    means = layers.copy()
    weights = np.empty(_CHUNK, np.float32)
    totals = np.empty(_CHUNK, np.float32)
    for start in range(0, size, _CHUNK):
        count = min(_CHUNK, size - start)
        totals[:] = 1
        for direction in (step, -step):
            weights[:] = 1
            for distance in range(1, radius + 1):
                shift = direction * distance
                # The pixels of the chunk whose neighbour at this shift exists.
                low = max(-start - shift, 0)
                high = min(count, size - start - shift)
                if low >= high:
                    break
                link = links[start + low + min(shift, shift - direction) :]
                weight = weights[low:]
                total = totals[low:]
                for pixel in range(high - low):
                    passed = weight[pixel] * link[pixel]
                    # Denormal numbers would be very slow.
                    weight[pixel] = passed if passed > np.float32(1e-6) else np.float32(0)
                    total[pixel] += weight[pixel]
                for layer in range(len(layers)):
                    source = layers[layer, start + low + shift :]
                    target = means[layer, start + low :]
                    for pixel in range(high - low):
                        target[pixel] += weight[pixel] * source[pixel]
        for layer in range(len(layers)):
            target = means[layer, start:]
            for pixel in range(count):
                target[pixel] /= totals[pixel]
    return means

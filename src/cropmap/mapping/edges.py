"""Smoothing that stops at edges: a neighbour counts as far as the image stays alike along the way to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array, kernel
from cropmap.features.catalogue import spread_over
from cropmap.features.context import window_sums
from cropmap.mapping.mappers import Mapper
from cropmap.scene.bands import sees_clouds
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene, valid_pixels

_MOST_BANDS = 32
# A step of this many times the usual one between neighbours lets about a third through.
_TOLERANCE = 1.75
_ROUNDS = 2
_SURVEY_SIDE, _SURVEY_WINDOWS = 64, 16
_CHUNK = 1024


def measure_edges(scene: Scene) -> dict[str, float]:
    """For each guiding band, the factor that turns a step between neighbours into the strength of an edge."""
    bands = spread_over([band for band in scene.bands if sees_clouds(band)] or scene.bands, _MOST_BANDS)
    factors = np.array([1 / (scene.ranges[band][2] - scene.ranges[band][0] or np.inf) for band in bands])
    steps: list[Array] = []
    for window in scene.grid.window.scattered(_SURVEY_SIDE):
        squares = _squared_steps(scene.read(window, bands), factors, 1)
        steps += [found] if len(found := squares[squares > 0]) else []
        if len(steps) == _SURVEY_WINDOWS:
            break
    usual = np.median(np.concatenate(steps)) ** 0.5 if steps else 1
    return dict(zip(bands, (factors / usual / _TOLERANCE).tolist(), strict=True))


@dataclass(frozen=True)
class EdgeMapper(Mapper):
    """Gives the inner mapper's layers once for each radius."""

    inner: Mapper
    bands: Sequence[str]
    edges: Mapping[str, float]
    radii: Sequence[int]

    @property
    def tile_side(self) -> int:
        return self.inner.tile_side

    def window_to_read(self, window: Window) -> Window:
        return self.inner.window_to_read(window.padded(_ROUNDS * max(self.radii)))

    def predict(self, bands: Array, covered: Window, window: Window, wanted: Array) -> Array:
        reach, box = _ROUNDS * max(self.radii), Window.of_mask(wanted).shifted(window.top, window.left)
        outer = box.padded(reach)
        mask, values = np.pad(wanted[box.within(window)], reach), bands[:, *outer.within(covered)]
        around = valid_pixels(values)
        if not mask[box.within(outer)].all():
            around &= window_sums(mask[None].astype(np.float32), reach)[0] > 0
        layers = self.inner.predict(bands, covered, outer, around)
        if not around.all():
            found, layers = layers, np.zeros((len(layers), around.size), np.float32)
            layers[:, around.ravel()] = found
        guide = np.where(around, values[[self.bands.index(band) for band in self.edges]], np.nan)
        smoothed = smooth(layers, guide, np.array(list(self.edges.values())), self.radii)
        return np.concatenate([own.compress(mask.ravel(), axis=1) for own in smoothed])


def smooth(layers: Array, guide: Array, factors: Array, radii: Sequence[int]) -> list[Array]:
    """For (layers, pixels) of the image `guide`. Nothing passes a pixel where that is NaN."""
    width = guide.shape[2]
    links = {step: np.exp(-np.fmin(_squared_steps(guide, factors, step), 30)) for step in (1, width)}
    links[1][width - 1 :: width] = 0
    results = []
    for radius in radii:
        own = np.ascontiguousarray(layers, np.float32)
        for step in (1, width) * _ROUNDS if radius else ():
            own = _sweep(own, links[step], step, radius)
        results.append(own)
    return results


def _squared_steps(guide: Array, factors: Array, step: int) -> Array:
    """From each pixel to the one `step` further on in raster order."""
    squares = np.zeros(guide[0].size, np.float32)
    for layer, factor in zip(guide.reshape(len(guide), -1), factors.tolist(), strict=True):
        squares[:-step] += np.square((layer[step:] - layer[:-step]) * factor)
    return squares


@kernel
def _sweep(layers: Array, links: Array, step: int, radius: int) -> Array:
    size = layers.shape[1]
    means, weights, totals = layers.copy(), np.empty(_CHUNK, np.float32), np.empty(_CHUNK, np.float32)
    for start in range(0, size, _CHUNK):
        count = min(_CHUNK, size - start)
        totals[:] = 1
        for direction in (step, -step):
            weights[:] = 1
            for distance in range(1, radius + 1):
                shift = direction * distance
                low, high = max(-start - shift, 0), min(count, size - start - shift)
                if low >= high:
                    break
                link, weight, total = links[start + low + min(shift, shift - direction) :], weights[low:], totals[low:]
                for pixel in range(high - low):
                    passed = weight[pixel] * link[pixel]
                    # Denormal numbers would be very slow.
                    weight[pixel] = passed if passed > np.float32(1e-6) else np.float32(0)
                    total[pixel] += weight[pixel]
                for layer in range(len(layers)):
                    source, target = layers[layer, start + low + shift :], means[layer, start + low :]
                    for pixel in range(high - low):
                        target[pixel] += weight[pixel] * source[pixel]
        for layer in range(len(layers)):
            target = means[layer, start:]
            for pixel in range(count):
                target[pixel] /= totals[pixel]
    return means

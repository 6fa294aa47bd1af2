"""Fits and runs a network that gives every pixel of a crop a class."""

from collections.abc import Iterator

import numpy as np
import torch

from cropmap.arrays import Array, softmax
from cropmap.learners.base import Arrays, Classifier, Tick, check_arrays
from cropmap.learners.nets.training import IGNORED, as_tensor, initialise, train, use_one_thread
from cropmap.learners.nets.unet import UNet
from cropmap.learners.nets.unet_layers import UNetLayers
from cropmap.learners.scaling import fit_scaling, scaling_shapes, standardise
from cropmap.learners.training_set import TrainingSet
from cropmap.scene.grid import Window
from cropmap.tiles.plan import pixels_by_tile

CROP = 48
_CROP_MARGIN = 8
_SAMPLE_TILE = 64


class DenseClassifier(Classifier):
    def __init__(self, settings: UNet, arrays: Arrays, features: int, classes: int) -> None:
        super().__init__(arrays)
        self._settings, self._classes = settings, classes
        self._network = UNetLayers(features, classes, settings.widths, folded=True)
        weights = {name: ("float32", tuple(tensor.shape)) for name, tensor in self._network.state_dict().items()}
        check_arrays(arrays, scaling_shapes(features) | weights)
        self._network.load_state_dict({name: torch.tensor(arrays[name]) for name in weights})
        self._network.to(memory_format=torch.channels_last).eval()  # type: ignore[call-overload]

    def predict_image(self, values: Array, wanted: Array) -> Array:
        scores = self._scores(values.transpose(1, 2, 0)).reshape(-1, self._classes)
        return softmax(np.ascontiguousarray(scores.compress(wanted.ravel(), axis=0).T), axis=0)

    def predict_samples(self, data: TrainingSet, rows: Array) -> Array:
        assert data.surroundings
        samples = data.samples[rows]
        scores = np.empty((len(rows), self._classes), np.float32)
        for own in pixels_by_tile(samples.rows, samples.cols, _SAMPLE_TILE):
            ys, xs = samples.rows[own], samples.cols[own]
            # Few distinct sizes, because the convolution library prepares and caches a plan for each.
            window = Window.around(ys, xs).snapped(2 * self._settings.stride).padded(self._settings.halo)
            crop = data.surroundings.crops(np.array([window.top]), np.array([window.left]), max(window.shape))[0]
            scores[own] = self._scores(crop)[ys - window.top, xs - window.left]
        return softmax(scores.T, axis=0)

    def _scores(self, image: Array) -> Array:
        use_one_thread()
        with torch.inference_mode():
            return self._network(as_tensor(standardise(image, self.arrays)[None]))[0].permute(1, 2, 0).numpy()


def fit_dense(settings: UNet, data: TrainingSet, rows: Array, seed: int, tick: Tick) -> DenseClassifier:
    use_one_thread()
    scaling = fit_scaling(data.table[:, rows])
    network = UNetLayers(len(data.table), data.class_count, settings.widths, folded=False)
    initialise(network, seed)
    batches = _batches(settings, data, rows, scaling, np.random.default_rng(seed))
    seen = train(network, batches, settings.steps, settings.learning_rate, tick)
    network.fold()
    # Balanced crops teach rare classes best, but would map them too often. Shift the odds back to the labels' own.
    labelled = np.bincount(data.samples.classes[rows], data.samples.weights[rows])
    network.shift_odds(np.log(labelled / labelled.sum() / seen))
    weights = {name: tensor.contiguous().numpy() for name, tensor in network.state_dict().items()}
    return DenseClassifier(settings, scaling | weights, len(data.table), data.class_count)


def _batches(
    settings: UNet, data: TrainingSet, rows: Array, scaling: Arrays, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Crops around training samples, as often for one class as for another, flipped, turned and jittered."""
    assert data.surroundings
    samples = data.samples[rows]
    # Held-out samples may lie in a crop, and are as unlabelled as any other pixel. So is the last entry, for -1.
    targets_of = np.full(len(data.samples) + 1, IGNORED, np.int64)
    targets_of[rows] = samples.classes
    chances = np.cumsum(1 / np.bincount(samples.classes)[samples.classes])
    while True:
        anchors = np.searchsorted(chances, rng.uniform(0, chances[-1], settings.batch))
        tops, lefts = (
            axis[anchors] - rng.integers(_CROP_MARGIN, CROP - _CROP_MARGIN, settings.batch)
            for axis in (samples.rows, samples.cols)
        )
        images = data.surroundings.crops(tops, lefts, CROP)
        present = ~np.isnan(images)
        images = standardise(images, scaling)
        shared, own = (rng.standard_normal((settings.batch, 1, 1, n), np.float32) for n in (1, images.shape[-1]))
        images += present * (settings.jitter * (shared + own / 2))
        targets = targets_of[data.surroundings.samples_in(tops, lefts, CROP)]
        for image, target, turn in zip(images, targets, rng.integers(8, size=settings.batch), strict=True):
            for array in (image, target):
                array[:] = np.rot90(array[::-1] if turn >= 4 else array, turn)
        yield images, targets

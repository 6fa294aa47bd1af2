"""Fits and runs a network that gives every pixel of a crop a class."""

from typing import Any

import numpy as np
import torch

from cropmap.arrays import Array, softmax
from cropmap.learners.base import Arrays, Classifier, Tick
from cropmap.learners.nets.augmenting import IGNORED
from cropmap.learners.nets.devices import as_tensor, choose_device, load_arrays, placed, saved_arrays, seeded
from cropmap.learners.nets.folding import fold_batch_norms
from cropmap.learners.nets.training import shift_to_labels, train
from cropmap.learners.nets.unet import UNet
from cropmap.learners.nets.unet_layers import UNetLayers
from cropmap.learners.scaling import fit_scaling, standardise
from cropmap.learners.training_set import TrainingSet
from cropmap.scene.grid import Window
from cropmap.tiles.plan import pixels_by_tile

CROP = 48
_CROP_MARGIN = 8
_SAMPLE_TILE = 64


class DenseClassifier(Classifier):
    def __init__(self, settings: UNet, arrays: Arrays, features: int, classes: int) -> None:
        super().__init__(arrays)
        self._settings, self._features, self._classes = settings, features, classes
        self._device = choose_device(settings.workplace.device)
        with seeded(0):
            self._network = UNetLayers(features, classes, settings.widths)
        load_arrays(self._network, arrays, features)
        fold_batch_norms(self._network, torch.zeros(1, features, CROP, CROP))
        placed(self._network, self._device)

    def __reduce__(self) -> tuple[Any, ...]:
        return DenseClassifier, (self._settings, self.arrays, self._features, self._classes)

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
        torch.set_num_threads(1)
        with torch.inference_mode():
            scores = self._network(as_tensor(standardise(image, self.arrays)[None], self._device))
        return scores[0].permute(1, 2, 0).cpu().numpy()


def fit_dense(settings: UNet, data: TrainingSet, rows: Array, seed: int, tick: Tick) -> DenseClassifier:
    scaling, samples = fit_scaling(data.table[:, rows]), data.samples
    with seeded(seed):
        network = UNetLayers(len(data.table), data.class_count, settings.widths)

    def cut(anchors: Array, labelled: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Held-out samples may lie in a crop, and are as unlabelled as any other pixel."""
        assert data.surroundings
        tops, lefts = (
            axis[anchors] - rng.integers(_CROP_MARGIN, CROP - _CROP_MARGIN, len(anchors))
            for axis in (samples.rows, samples.cols)
        )
        targets = data.surroundings.samples_in(tops, lefts, CROP).astype(np.int64)
        found = targets[targets >= 0]
        known = labelled.take(np.searchsorted(labelled, found), mode="clip") == found
        targets[targets >= 0] = np.where(known, samples.classes[found], IGNORED)
        return standardise(data.surroundings.crops(tops, lefts, CROP), scaling), targets

    counted, findings = train(settings, network, cut, data, np.sort(rows), seed, tick)
    assert network.head.bias is not None
    network.head.bias.data += settings.label_odds * shift_to_labels(data, rows, counted)
    classifier = DenseClassifier(settings, scaling | saved_arrays(network), len(data.table), data.class_count)
    classifier.findings = findings
    return classifier

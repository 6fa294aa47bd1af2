"""Fits and runs the U-Net, which gives every pixel of a crop a class."""

from typing import Any

import numpy as np
import torch

from cropmap.arrays import Array, softmax
from cropmap.learners.base import Arrays, Classifier, Tick, Workplace
from cropmap.learners.scaling import fit_scaling, standardise
from cropmap.learners.training_set import TrainingSet
from cropmap.nets.augmenting import IGNORED
from cropmap.nets.devices import as_tensor, choose_device, load_arrays, placed, saved_arrays, seeded
from cropmap.nets.folding import fold_batch_norms
from cropmap.nets.training import shift_to_labels, train
from cropmap.nets.unet_layers import UNetLayers
from cropmap.recipes.networks import UNet
from cropmap.scene.grid import Window
from cropmap.tiles.plan import pixels_by_tile

# The side of a training crop. It is a multiple of the stride, and lies within the halo of its sample.
CROP = 48
# The sample around which a crop is cut lies at least this far inside it, so that it has context on all sides.
_CROP_MARGIN = 8
# Samples in one square of this side are classified from one crop.
_SAMPLE_TILE = 64


def fit(
    learner: UNet, data: TrainingSet, rows: Array, seed: int, tick: Tick, workplace: Workplace
) -> "DenseClassifier":
    features = len(data.table)
    scaling = fit_scaling(data.table[:, rows])
    with seeded(seed):
        network = UNetLayers(features, data.class_count, learner.widths)

    def cut(anchors: Array, labelled_rows: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        assert data.surroundings
        tops = data.samples.rows[anchors] - rng.integers(_CROP_MARGIN, CROP - _CROP_MARGIN, len(anchors))
        lefts = data.samples.cols[anchors] - rng.integers(_CROP_MARGIN, CROP - _CROP_MARGIN, len(anchors))
        targets = _targets(data.surroundings.samples_in(tops, lefts, CROP), labelled_rows, data.samples.classes)
        return standardise(data.surroundings.crops(tops, lefts, CROP), scaling), targets

    counted, findings = train(learner, network, cut, data, np.sort(rows), seed=seed, tick=tick, workplace=workplace)
    assert network.head.bias is not None
    network.head.bias.data += learner.label_odds * shift_to_labels(data, rows, counted)
    classifier = restore(learner, scaling | saved_arrays(network), features, data.class_count, workplace)
    classifier.findings = findings
    return classifier


def restore(learner: UNet, arrays: Arrays, features: int, classes: int, workplace: Workplace) -> "DenseClassifier":
    return DenseClassifier(learner, arrays, features, classes, workplace.device)


def _targets(sample_numbers: Array, labelled_rows: Array, classes: Array) -> Array:
    """The class at each pixel that holds one of the labelled rows, which must be sorted.

    Held-out samples may lie in a crop, and are as unlabelled as any other pixel.
    """
    has_sample = sample_numbers >= 0
    rows = sample_numbers[has_sample]
    is_labelled = labelled_rows.take(np.searchsorted(labelled_rows, rows), mode="clip") == rows
    targets = np.full(sample_numbers.shape, IGNORED, np.int64)
    targets[has_sample] = np.where(is_labelled, classes[rows], IGNORED)
    return targets


class DenseClassifier(Classifier):
    def __init__(self, learner: UNet, arrays: Arrays, features: int, classes: int, device: str) -> None:
        super().__init__(arrays)
        self._made_from = (learner, arrays, features, classes, device)
        self._learner = learner
        self._classes = classes
        self._device = choose_device(device)
        with seeded(0):
            self._network = UNetLayers(features, classes, learner.widths)
        load_arrays(self._network, arrays, features)
        fold_batch_norms(self._network, torch.zeros(1, features, CROP, CROP))
        placed(self._network, self._device)

    def __reduce__(self) -> tuple[Any, ...]:
        """A cluster's worker builds it anew, on the device that it has."""
        return DenseClassifier, self._made_from

    def predict_image(self, values: Array, wanted: Array) -> Array:
        scores = self._scores(values.transpose(1, 2, 0)).reshape(-1, self._classes)
        wanted_scores = scores.compress(wanted.ravel(), axis=0)
        return softmax(np.ascontiguousarray(wanted_scores.T), axis=0)

    def predict_samples(self, data: TrainingSet, rows: Array) -> Array:
        assert data.surroundings
        samples = data.samples[rows]
        scores = np.empty((len(rows), self._classes), np.float32)
        for positions in pixels_by_tile(samples.rows, samples.cols, _SAMPLE_TILE):
            nearby = samples[positions]
            # Few distinct sizes, because the convolution library prepares and caches a plan for each.
            window = Window.around(nearby.rows, nearby.cols).snapped(2 * self._learner.stride)
            window = window.padded(self._learner.halo)
            crop = data.surroundings.crops(np.array([window.top]), np.array([window.left]), max(window.shape))[0]
            scores[positions] = self._scores(crop)[nearby.rows - window.top, nearby.cols - window.left]
        return softmax(scores.T, axis=0)

    def _scores(self, image: Array) -> Array:
        """(rows, columns, classes) for (rows, columns, features)."""
        torch.set_num_threads(1)
        batch = standardise(image, self.arrays)[None]
        with torch.inference_mode():
            scores = self._network(as_tensor(batch, self._device))
        return scores[0].permute(1, 2, 0).cpu().numpy()

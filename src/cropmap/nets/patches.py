"""Fits and runs a patch network. Patches are cut from memory as they are needed."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from cropmap.arrays import Array, softmax
from cropmap.learners.base import Arrays, Classifier, TableClassifier, Tick, Workplace, prefixed, under
from cropmap.learners.fitting import fit_classifier, restore_classifier
from cropmap.learners.scaling import fit_scaling, standardise
from cropmap.learners.selection import thinned
from cropmap.learners.training_set import TrainingSet
from cropmap.nets.backbones import load_pretrained
from cropmap.nets.devices import (
    as_tensor,
    check_weights,
    choose_device,
    load_arrays,
    mixed_precision,
    placed,
    saved_arrays,
    seeded,
)
from cropmap.nets.folding import fold_batch_norms
from cropmap.nets.patch_layers import PatchLayers
from cropmap.nets.size import hollow
from cropmap.nets.training import shift_to_labels, train
from cropmap.recipes.networks import PatchNet

_HEAD = "head/"
# About this many input pixels go through the network at once: enough to fill the cores' vectors, or a GPU.
_PIXELS_AT_ONCE = {"cpu": 2**17, "cuda": 2**22, "mps": 2**20}
# A smaller patch counts as this large, because its layers take more memory than its pixels do.
_SMALLEST_SIDE = 16
# A call of a deep network costs as much as several patches, so a batch below this gets up to four times the room.
_EFFICIENT_BATCH = 64
# Batches are padded to a multiple of this, because the convolution library prepares and caches a plan for each size.
_BATCH_MULTIPLE = 8


def fit(
    learner: PatchNet, data: TrainingSet, rows: Array, seed: int, tick: Tick, workplace: Workplace
) -> "PatchClassifier":
    features = len(data.table)
    classes = data.class_count
    scaling = fit_scaling(data.table[:, rows])
    with seeded(seed):
        network = PatchLayers(learner, features, classes)
        if learner.pretrained or learner.weights:
            load_pretrained(network.backbone, learner, data.names)

    def cut(anchors: Array, labelled_rows: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        patches = _patches_around(data, anchors, learner.patch + 2 * learner.margin, scaling)
        return patches, data.samples.classes[anchors]

    counted, findings = train(learner, network, cut, data, rows, seed=seed, tick=tick, workplace=workplace)
    network.classify.bias.data += learner.label_odds * shift_to_labels(data, rows, counted)
    arrays = scaling | saved_arrays(network)
    classifier = restore(learner.without_head(), arrays, features, classes, workplace)
    if learner.head:
        subset = thinned(data, rows)
        embedded = TrainingSet(subset.samples, classifier.embed_samples(subset))
        head_rows = np.arange(len(subset.samples))
        head = fit_classifier(learner.head, embedded, head_rows, seed, tick=lambda _: tick(1), workplace=workplace)
        classifier = restore(learner, arrays | prefixed(_HEAD, head.arrays), features, classes, workplace)
    classifier.findings = findings
    return classifier


def restore(learner: PatchNet, arrays: Arrays, features: int, classes: int, workplace: Workplace) -> "PatchClassifier":
    return PatchClassifier(learner, arrays, features, classes, workplace.device)


class PatchClassifier(Classifier):
    def __init__(self, learner: PatchNet, arrays: Arrays, features: int, classes: int, device: str) -> None:
        super().__init__(arrays)
        self._made_from = (learner, arrays, features, classes, device)
        self._patch = learner.patch
        self._device = choose_device(device)
        self._batch_size = _batch_size(learner, self._device)
        network_arrays = {name: array for name, array in arrays.items() if not name.startswith(_HEAD)}
        # A file could name a huge network, so its arrays are checked before any memory is taken.
        check_weights(hollow(learner, features, classes), network_arrays, features)
        with seeded(0):
            self._network = PatchLayers(learner, features, classes)
        load_arrays(self._network, network_arrays, features)
        fold_batch_norms(self._network, torch.zeros(1, features, learner.patch, learner.patch))
        placed(self._network, self._device)
        self._head = None
        if learner.head:
            width = self._network.classify.in_features
            self._head = restore_classifier(learner.head, under(_HEAD, arrays), features=width, classes=classes)

    def __reduce__(self) -> tuple[Any, ...]:
        """A cluster's worker builds it anew, on the device that it has."""
        return PatchClassifier, self._made_from

    def predict_image(self, values: Array, wanted: Array) -> Array:
        image = standardise(values.transpose(1, 2, 0), self.arrays)
        # A view of (top, left, rows, columns, features).
        patches = sliding_window_view(image, (self._patch, self._patch), axis=(0, 1)).transpose(0, 1, 3, 4, 2)
        rows, cols = np.nonzero(wanted)
        tops = rows - self._patch // 2
        lefts = cols - self._patch // 2

        def cut(batch: slice) -> Array:
            return np.ascontiguousarray(patches[tops[batch], lefts[batch]])

        return self._in_batches(self._probabilities, cut, count=len(tops))

    def predict_samples(self, data: TrainingSet, rows: Array) -> Array:
        return self._on_samples(self._probabilities, data, rows)

    def embed_samples(self, data: TrainingSet) -> Array:
        return self._on_samples(self._embeddings, data, np.arange(len(data.samples)))

    def _on_samples(self, run: Callable[[torch.Tensor], Array], data: TrainingSet, rows: Array) -> Array:
        def cut(batch: slice) -> Array:
            return _patches_around(data, rows[batch], self._patch, self.arrays)

        return self._in_batches(run, cut, count=len(rows))

    def _in_batches(self, run: Callable[[torch.Tensor], Array], cut: Callable[[slice], Array], count: int) -> Array:
        """What `run` gives for `count` patches, as one column for each."""
        torch.set_num_threads(1)
        outputs = []
        with torch.inference_mode(), mixed_precision(self._device):
            for start in range(0, count, self._batch_size):
                patches = cut(slice(start, start + self._batch_size))
                missing = -len(patches) % _BATCH_MULTIPLE
                padded = np.pad(patches, ((0, missing), (0, 0), (0, 0), (0, 0)))
                output = run(as_tensor(padded, self._device))
                outputs.append(output[:, : len(patches)])
        return np.concatenate(outputs, axis=1)

    def _embeddings(self, patches: torch.Tensor) -> Array:
        embeddings, _ = self._network.embed(patches)
        return embeddings.float().cpu().numpy().T

    def _probabilities(self, patches: torch.Tensor) -> Array:
        if isinstance(self._head, TableClassifier):
            return self._head.predict(self._embeddings(patches))
        scores = self._network(patches).float().cpu().numpy()
        return softmax(scores.T, axis=0)


def _batch_size(learner: PatchNet, device: torch.device) -> int:
    size = _PIXELS_AT_ONCE[device.type] // max(learner.side_seen, _SMALLEST_SIDE) ** 2
    if size < _EFFICIENT_BATCH:
        size = min(4 * size, _EFFICIENT_BATCH)
    return max(size // _BATCH_MULTIPLE, 1) * _BATCH_MULTIPLE


def _patches_around(data: TrainingSet, rows: Array, side: int, scaling: Arrays) -> Array:
    assert data.surroundings
    tops = data.samples.rows[rows] - side // 2
    lefts = data.samples.cols[rows] - side // 2
    return standardise(data.surroundings.crops(tops, lefts, side), scaling)

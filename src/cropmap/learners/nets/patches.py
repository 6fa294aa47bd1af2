"""Fits and runs a patch network. Patches are cut from memory as they are needed."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from cropmap.arrays import Array, softmax
from cropmap.learners.base import Arrays, Classifier, TableClassifier, Tick, prefixed, under
from cropmap.learners.nets.backbones import load_pretrained
from cropmap.learners.nets.devices import (
    as_tensor,
    check_weights,
    choose_device,
    load_arrays,
    mixed_precision,
    placed,
    saved_arrays,
    seeded,
)
from cropmap.learners.nets.folding import fold_batch_norms
from cropmap.learners.nets.patch_layers import PatchLayers
from cropmap.learners.nets.patch_net import PatchNet
from cropmap.learners.nets.size import hollow
from cropmap.learners.nets.training import shift_to_labels, train
from cropmap.learners.scaling import fit_scaling, standardise
from cropmap.learners.selection import thinned
from cropmap.learners.training_set import TrainingSet

_HEAD = "head/"
# About this many input pixels go through the network at once: enough to fill the cores' vectors, or a GPU.
_PIXELS_AT_ONCE = {"cpu": 2**17, "cuda": 2**22, "mps": 2**20}


class PatchClassifier(Classifier):
    def __init__(self, settings: PatchNet, arrays: Arrays, features: int, classes: int) -> None:
        super().__init__(arrays)
        self._patch, self._device = settings.patch, choose_device(settings.workplace.device)
        fitting = _PIXELS_AT_ONCE[self._device.type] // max(settings.side_seen, 16) ** 2
        # A call of a deep network costs as much as several patches, so large ones get up to four times the room.
        self._batch = max(fitting, min(4 * fitting, 64), 8) // 8 * 8
        self._made_from = settings, arrays, features, classes
        own = {name: array for name, array in arrays.items() if not name.startswith(_HEAD)}
        # A file could name a huge network, so its arrays are checked before any memory is taken.
        check_weights(hollow(settings, features, classes), own, features)
        with seeded(0):
            self._network = PatchLayers(settings, features, classes)
        load_arrays(self._network, own, features)
        fold_batch_norms(self._network, torch.zeros(1, features, settings.patch, settings.patch))
        placed(self._network, self._device)
        width = self._network.classify.in_features
        self._head = settings.head and settings.head.restore(under(_HEAD, arrays), width, classes)

    def __reduce__(self) -> tuple[Any, ...]:
        """A cluster's worker builds it anew, on a device of its own."""
        return PatchClassifier, self._made_from

    def predict_image(self, values: Array, wanted: Array) -> Array:
        image = standardise(values.transpose(1, 2, 0), self.arrays)
        patches = sliding_window_view(image, (self._patch, self._patch), axis=(0, 1)).transpose(0, 1, 3, 4, 2)
        tops, lefts = (axis - self._patch // 2 for axis in np.nonzero(wanted))
        return self._run(
            len(tops), lambda own: np.ascontiguousarray(patches[tops[own], lefts[own]]), self._probabilities
        )

    def predict_samples(self, data: TrainingSet, rows: Array) -> Array:
        return self._run(len(rows), lambda own: _cut(data, rows[own], self._patch, self.arrays), self._probabilities)

    def embed_samples(self, data: TrainingSet) -> Array:
        rows = np.arange(len(data.samples))
        return self._run(len(rows), lambda own: _cut(data, rows[own], self._patch, self.arrays), self._embeddings)

    def _run(self, count: int, patches: Callable[[slice], Array], function: Callable[[torch.Tensor], Array]) -> Array:
        torch.set_num_threads(1)
        parts = []
        with torch.inference_mode(), mixed_precision(self._device):
            for start in range(0, count, self._batch):
                own = patches(slice(start, start + self._batch))
                # Few distinct sizes, because the convolution library prepares and caches a plan for each.
                padded = np.pad(own, ((0, -len(own) % 8), (0, 0), (0, 0), (0, 0)))
                parts.append(function(as_tensor(padded, self._device))[:, : len(own)])
        return np.concatenate(parts, axis=1)

    def _embeddings(self, patches: torch.Tensor) -> Array:
        return self._network.embed(patches)[0].float().cpu().numpy().T

    def _probabilities(self, patches: torch.Tensor) -> Array:
        if isinstance(self._head, TableClassifier):
            return self._head.predict(self._embeddings(patches))
        return softmax(self._network(patches).float().cpu().numpy().T, axis=0)


def fit_patches(settings: PatchNet, data: TrainingSet, rows: Array, seed: int, tick: Tick) -> PatchClassifier:
    scaling, shape = fit_scaling(data.table[:, rows]), (len(data.table), data.class_count)
    with seeded(seed):
        network = PatchLayers(settings, *shape)
        if settings.pretrained or settings.weights:
            load_pretrained(network.backbone, settings, data.names)

    def cut(anchors: Array, _: Array, __: np.random.Generator) -> tuple[Array, Array]:
        return _cut(data, anchors, settings.patch + 2 * settings.margin, scaling), data.samples.classes[anchors]

    counted, findings = train(settings, network, cut, data, rows, seed, tick)
    network.classify.bias.data += settings.label_odds * shift_to_labels(data, rows, counted)
    classifier = PatchClassifier(settings.without_head(), arrays := scaling | saved_arrays(network), *shape)
    if settings.head:
        few = thinned(data, rows)
        embedded = TrainingSet(few.samples, classifier.embed_samples(few))
        head = settings.head.fit(embedded, np.arange(len(few.samples)), seed, lambda _: tick(1))
        classifier = PatchClassifier(settings, arrays | prefixed(_HEAD, head.arrays), *shape)
    classifier.findings = findings
    return classifier


def _cut(data: TrainingSet, rows: Array, side: int, scaling: Arrays) -> Array:
    assert data.surroundings
    corners = (axis[rows] - side // 2 for axis in (data.samples.rows, data.samples.cols))
    return standardise(data.surroundings.crops(next(corners), next(corners), side), scaling)

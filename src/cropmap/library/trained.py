"""A model with its evidence. Whatever costs time is worked out when it is first needed, and once."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from cropmap.labels.parcels import Parcels
from cropmap.model.evidence import Evidence
from cropmap.model.map import Map
from cropmap.model.model import CrossValidation, Model
from cropmap.outputs.parcels import ParcelCounter
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.training.dataset import Dataset
from cropmap.training.describing import gather_evidence
from cropmap.training.evaluate import evaluate, mapped_proportions
from cropmap.training.fit import fit_folds, validated
from cropmap.validation.scoring import Evaluation


class Trained:
    """One that was loaded comes with its evidence, and one that was just fitted with its dataset."""

    def __init__(
        self,
        model: Model,
        runner: Runner,
        *,
        inputs: Sequence[object] = (),
        path: Path | None = None,
        evidence: Evidence | None = None,
        dataset: Dataset | None = None,
        quick: bool = False,
    ) -> None:
        self.model = model
        """Its classes are final. Its confidence is, once `calibrate` has been called."""
        self.runner = runner
        self.inputs = inputs
        """The files that it was fitted from."""
        self.path = path
        """The file that it was loaded from."""
        self.dataset = dataset
        self.known_evidence = evidence
        self._quick = quick
        self._training_map: Map | None = None

    def calibrate(self) -> None:
        if self.dataset and self.dataset.source.files.closed and not self.known_evidence:
            self.dataset = self.dataset.reopened()
            self._training_map = None
        if self.dataset and not self.model.validation:
            self.model = validated(self.model, self.dataset, self.runner)
            self._training_map = None

    @cached_property
    def evaluation(self) -> Evaluation:
        self.calibrate()
        assert self.dataset
        return evaluate(self.model, self.dataset, self.map_of(self.dataset.source))

    @property
    def evidence(self) -> Evidence:
        if not self.known_evidence:
            accuracy = self.evaluation.accuracy
            assert self.dataset
            self.known_evidence = gather_evidence(self.model, self.dataset, accuracy, self._quick, self.runner)
        return self.known_evidence

    def dataset_on(self, scene: Scene) -> Dataset | None:
        """The dataset, if this is the very scene that it was drawn from."""
        return self.dataset if self.dataset and self.dataset.source.key == scene.key else None

    def parcels_on(self, scene: Scene) -> Parcels | None:
        """Those that were given for training, if it was on this scene."""
        dataset = self.dataset_on(scene)
        return dataset.parcels.parcels if dataset and dataset.parcels else None

    def map_of(self, scene: Scene, parcels: Parcels | None = None) -> Map:
        """The map of the training scene is made once, for the accuracy and the user alike."""
        if not self.dataset_on(scene) or parcels not in (None, self.parcels_on(scene)):
            return self.model.predict(scene, self.runner, parcels)
        if not self._training_map:
            self._training_map = self.model.predict(scene, self.runner, self.parcels_on(scene))
        return self._training_map

    def parcel_counter(self, scene: Scene, parcels: Parcels) -> ParcelCounter:
        dataset = self.dataset_on(scene)
        if not dataset:
            return ParcelCounter.without_folds(parcels, self.model, scene)
        self.calibrate()
        validation = self.model.validation
        assert validation
        if parcels is not self.parcels_on(scene):
            around_parcels = dataset.with_parcels(parcels)
            assert around_parcels.parcels
            if len(around_parcels.parcels.numbers) and not self._has_folds_of(around_parcels, validation):
                validation = fit_folds(around_parcels, self.model.recipe, self.runner)
            dataset = around_parcels
        return ParcelCounter.with_folds(
            dataset, validation, mapped_proportions(self.model, self.map_of(scene)), self.runner
        )

    def _has_folds_of(self, other: Dataset, validation: CrossValidation) -> bool:
        """Whether the folds that were fitted are those of another split of the same samples."""
        assert self.dataset
        folds = other.tested_folds(self.model.recipe)
        if len(folds) != len(validation.blends):
            return False
        pairs = [(self.dataset.folds[fold], other.folds[fold]) for fold in folds]
        return all(
            np.array_equal(old.held_out, new.held_out) and np.array_equal(old.training, new.training)
            for old, new in pairs
        )

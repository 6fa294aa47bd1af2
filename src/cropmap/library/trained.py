"""A model with its evidence. Whatever costs time is worked out when it is first needed, and once."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from cropmap.errors import CropmapError
from cropmap.labels.parcels import Parcels
from cropmap.model.evidence import Evidence
from cropmap.model.map import Map
from cropmap.model.model import CrossValidation, Model
from cropmap.outputs.folder import describe_inputs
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
        evidence: Evidence | None = None,
        dataset: Dataset | None = None,
        quick: bool = False,
    ) -> None:
        self.model = model
        """Its classes are final. Its confidence is, once `calibrate` has been called."""
        self.runner = runner
        self.inputs = inputs
        """The files that it was fitted from."""
        self.dataset = dataset
        self.known_evidence = evidence
        self._quick = quick
        self._training_map: Map | None = None
        self.file_stamps: list[str] = []
        """Of the files that it was loaded from or saved to, as they were then."""

    def note_file(self, path: Path) -> None:
        self.file_stamps.append(describe_inputs([path]))

    def is_saved_as(self, path: Path) -> bool:
        return describe_inputs([path]) in self.file_stamps

    def calibrate(self) -> None:
        """Fit the folds, if that has not been done."""
        if not self.model.validation and self.dataset:
            self.model = validated(self.model, self._open_dataset(), self.runner)
            self._training_map = None

    def _open_dataset(self) -> Dataset:
        """The dataset, on its images opened anew if the user has closed the scene."""
        assert self.dataset
        closed = self.dataset.source
        if closed.files.closed:
            assert closed.reopen
            source = closed.reopen()
            if source.grid != closed.grid or not self.model.was_trained_on(source):
                raise CropmapError("The training images have changed since the model was fitted. Fit it again.")
            self.dataset = self.dataset.on(source)
            self._training_map = None
        return self.dataset

    @cached_property
    def evaluation(self) -> Evaluation:
        self.calibrate()
        dataset = self._open_dataset()
        return evaluate(self.model, dataset, self.map_of(dataset.source))

    @property
    def evidence(self) -> Evidence:
        if not self.known_evidence:
            accuracy = self.evaluation.accuracy
            self.known_evidence = gather_evidence(self.model, self._open_dataset(), accuracy, self._quick, self.runner)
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

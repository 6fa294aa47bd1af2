"""The model that `fit` and `load` give."""

import os
from pathlib import Path

from cropmap.addresses import are_paths
from cropmap.errors import CropmapError, counted
from cropmap.labels.legend import Legend
from cropmap.labels.vectors import ShapeSource
from cropmap.library.crop_map import CropMap
from cropmap.library.opening import input_files, open_for_reuse
from cropmap.library.running import RunOptions
from cropmap.library.trained import Trained
from cropmap.model.file import load_model, require_savable, save_model
from cropmap.outputs.folder import MODEL, describe_inputs, file_in, run_folder
from cropmap.parameters import public
from cropmap.report.rendering import as_html
from cropmap.scene.finding import Images
from cropmap.scene.options import ImageOptions
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Progress, Runner
from cropmap.validation.metrics import Accuracy


class CropModel:
    """What was learnt from labels. It maps any scene that has the same bands."""

    def __init__(self, trained: Trained, own_scene: Scene | None = None) -> None:
        """`own_scene` is the training scene, if `fit` opened it from paths, so that nobody else can close it."""
        self._trained = trained
        self._own_scenes = {describe_inputs(input_files(own_scene)): own_scene} if own_scene else {}

    @property
    def accuracy(self) -> Accuracy:
        """On fields of the training scene that were held out. It is measured when it is first asked for."""
        return self._trained.evidence.accuracy

    @property
    def legend(self) -> Legend:
        """Each class's `value`, `name` and `colour`."""
        return self._trained.model.legend

    @property
    def bands(self) -> tuple[str, ...]:
        """The bands that a scene must have."""
        return self._trained.model.imagery.bands

    @property
    def method(self) -> str:
        return self._trained.model.recipe.name

    @property
    def notes(self) -> tuple[str, ...]:
        """What was chosen or skipped in training, and why."""
        dataset = self._trained.dataset
        return tuple(dataset.notes if dataset else self._trained.evidence.notes)

    @public(
        scene="From `cropmap.open`, or anything that it opens without options.",
        parcels="For a method that classifies parcels: a file or a GeoDataFrame of them.",
    )
    def predict(self, scene: Scene | Images, *, parcels: ShapeSource | None = None) -> CropMap:
        """The map of a scene. The scene is checked now, and mapped when and where the map is read."""
        trained = self._trained
        opened = open_for_reuse(scene, ImageOptions(), trained.runner.memory, trained.model.imagery.season)
        if are_paths(scene):
            # The files that it was fitted to have their features and folds already.
            opened = self._own_scenes.get(describe_inputs(input_files(opened)), opened)
        return CropMap(trained, opened, parcels)

    @public(path="The file to write, such as beet.cropmap.")
    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the model with its accuracy, for `cropmap.load` and `predict`."""
        trained = self._trained
        path = Path(path)
        require_savable(trained.model.recipe)
        if not path.name:
            raise CropmapError(f"A model is saved as one file, such as beet.cropmap, and not as {path}.")
        with run_folder(
            path.parent, trained.runner, overwrite=overwrite, inputs=trained.inputs, replaced=[path.name]
        ) as scratch:
            evidence = trained.evidence
            save_model(scratch / path.name, trained.model, evidence)
        trained.note_file(path)
        return path

    def __repr__(self) -> str:
        return (
            f"<CropModel {self.method}: {counted(len(self.legend), 'class')} from {counted(len(self.bands), 'band')}>"
        )

    def _repr_html_(self) -> str:
        trained = self._trained
        # Showing a model must not start minutes of validation.
        is_measured = trained.known_evidence or trained.model.validation
        return as_html("notebook_model.html", model=trained.model, accuracy=self.accuracy if is_measured else None)


@public(path="A model file, or the folder of a run that holds one.")
def load(
    path: str | os.PathLike[str],
    *,
    workers: int | None = None,
    memory: float | str | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> CropModel:
    """Open a saved model. Nothing in the file is run, so one from anybody is safe to open."""
    return CropModel(load_trained(file_in(path, MODEL), RunOptions.among(locals()).runner()))


def load_trained(path: Path, runner: Runner) -> Trained:
    model, evidence = load_model(path, runner.device)
    trained = Trained(model, runner, evidence=evidence)
    trained.note_file(path)
    return trained

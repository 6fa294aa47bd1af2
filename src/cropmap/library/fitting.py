"""`fit`: from a scene and labels to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cropmap.addresses import are_paths
from cropmap.labels.labels import Labels, LabelSource, read_labels
from cropmap.labels.options import LabelOptions, LegendSource
from cropmap.labels.parcels import read_parcels
from cropmap.labels.vectors import ShapeSource
from cropmap.library.crop_model import CropModel
from cropmap.library.opening import input_files, open_for_reuse
from cropmap.library.running import RunOptions
from cropmap.library.trained import Trained
from cropmap.parameters import public
from cropmap.recipes.loading import AUTO, Method, MethodOptions, load_recipe
from cropmap.recipes.recipe import Recipe
from cropmap.scene.finding import Images
from cropmap.scene.options import ImageOptions
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Progress, Runner
from cropmap.training.dataset import Dataset
from cropmap.training.fit import fit as fit_model
from cropmap.training.sites import Site
from cropmap.training.suiting import suited


@dataclass(frozen=True, kw_only=True)
class FitOptions(LabelOptions, MethodOptions):
    method: Method = AUTO
    seed: int = 0
    test_labels: LabelSource | None = None
    test_layer: str | None = None
    parcels: ShapeSource | None = None
    parcel_layer: str | None = None

    @property
    def sources(self) -> list[object]:
        """Those that may name a file."""
        return [self.method, self.legend, self.test_labels, self.parcels]


@public(
    scene="From `cropmap.open`, or anything that it opens without options. An open scene keeps its features, so "
    "fitting to it again with other labels is quick.",
    test_labels="Measure the accuracy on these labels instead of by cross-validation.",
)
def fit(
    scene: Scene | Images,
    labels: LabelSource,
    *,
    method: Method = AUTO,
    features: str | Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    quick: bool = False,
    seed: int = 0,
    segment_scale: float | str | Sequence[float] | None = None,
    object_size: int | None = None,
    class_field: str | None = None,
    group_field: str | None = None,
    layer: str | None = None,
    where: str | None = None,
    shrink: float | None = None,
    legend: LegendSource | None = None,
    encoding: str | None = None,
    test_labels: LabelSource | None = None,
    test_layer: str | None = None,
    parcels: ShapeSource | None = None,
    parcel_layer: str | None = None,
    workers: int | None = None,
    memory: float | str | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> CropModel:
    """Fit a model to the labels. Nothing is written, and a single method is validated only once that is needed."""
    options = FitOptions.among(locals())
    runner = RunOptions.among(locals()).runner()
    recipe = load_recipe(options.method, options)
    opened = open_for_reuse(scene, ImageOptions(), runner.memory, labels=[labels, test_labels])
    inputs = input_files(opened, labels, *options.sources)
    trained = fit_on(opened, read_labels(labels, opened, options), recipe, options, runner, inputs=inputs)
    return CropModel(trained, own_scene=opened if are_paths(scene) else None)


def fit_on(
    scene: Scene,
    labels: Labels,
    recipe: Recipe,
    options: FitOptions,
    runner: Runner,
    *,
    inputs: Sequence[object] = (),
    sites: Sequence[Site] = (),
    validate: bool = False,
) -> Trained:
    parcels = None
    if options.parcels is not None:
        parcels = read_parcels(options.parcels, scene.grid, options.parcel_layer, options.encoding)
    test_labels = None
    if options.test_labels is not None:
        for_test = replace(options, layer=options.test_layer, where=None, group_field=None)
        test_labels = read_labels(options.test_labels, scene, for_test, layer_keyword="test_layer")
    recipe, notes = suited(recipe, scene, labels, runner, has_parcels=bool(parcels))
    dataset = Dataset.build(
        scene,
        labels,
        recipe.members,
        runner,
        folds=recipe.folds,
        seed=options.seed,
        parcels=parcels,
        test_labels=test_labels,
        sites=sites,
        notes=notes,
    )
    model = fit_model(dataset, recipe, runner, validate)
    return Trained(model, runner, inputs=inputs, dataset=dataset, quick=options.quick)

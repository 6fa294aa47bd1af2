"""`select`: compare the feature selectors, and write a recipe with the best subset."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cropmap.errors import CropmapError
from cropmap.features.feature_set import FeatureSet
from cropmap.labels.labels import LabelSource, read_labels
from cropmap.labels.options import LabelOptions, LegendSource
from cropmap.labels.vectors import ShapeSource
from cropmap.library.opening import input_files, open_for_one_run
from cropmap.library.results import SelectResult
from cropmap.library.running import RunOptions
from cropmap.outputs.folder import RECIPE, REPORT, RESULTS, Folder, run_folder
from cropmap.outputs.tables import as_spreadsheet_text, write_table
from cropmap.parameters import public
from cropmap.recipes.loading import Method, MethodOptions, load_single
from cropmap.recipes.recipe import Recipe
from cropmap.recipes.selection import Selection
from cropmap.report.selection import write_selection_report
from cropmap.scene.finding import Images
from cropmap.scene.options import ImageOptions
from cropmap.scene.scene import Scene
from cropmap.studies.selectors import SelectorResult, compare_selectors
from cropmap.tiles.runner import Progress
from cropmap.training.dataset import Dataset
from cropmap.training.lessons import FINAL, prepare_lessons
from cropmap.units.choosing import unit_of

# Pixels of all the classes together.
_MOST_PIXELS = 6000
_MOST_FOLDS = 3


@public(method="The method or recipe whose features are ranked.")
def select(
    images: Images | Scene,
    *,
    labels: LabelSource,
    out: Folder,
    method: Method = "forest",
    bands: str | Sequence[str] | None = None,
    sensor: str | None = None,
    scale: float | None = None,
    offset: float | None = None,
    dem: Images | None = None,
    dates: str | None = None,
    composite: str | None = None,
    boundary: ShapeSource | None = None,
    class_field: str | None = None,
    group_field: str | None = None,
    layer: str | None = None,
    where: str | None = None,
    shrink: float | None = None,
    legend: LegendSource | None = None,
    encoding: str | None = None,
    features: str | Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    quick: bool = False,
    segment_scale: float | str | Sequence[float] | None = None,
    object_size: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    memory: float | str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> SelectResult:
    """Rank the method's features with four selectors, and write their curves and the best one's recipe to `out`."""
    keywords = locals()
    runner = RunOptions.among(keywords).runner()
    folder = Path(out)
    recipe = load_single(method, MethodOptions.among(keywords))
    (member,) = recipe.members
    if unit_of(member).needs_parcels:
        raise CropmapError(
            '`select` works on pixels or objects. With parcels, add `settings={"selector": "rf-rfe"}` to `classify`.'
        )
    with open_for_one_run(images, ImageOptions.among(keywords), runner, labels=[labels]) as scene:
        inputs = input_files(scene, labels, legend, method)
        with run_folder(out, runner, overwrite=overwrite, inputs=inputs, replaced=(REPORT, RECIPE, RESULTS)) as scratch:
            known = read_labels(labels, scene, LabelOptions.among(keywords))
            per_class = member.samples_per_class
            if unit_of(member).extractor_type is FeatureSet:
                per_class = min(per_class, _MOST_PIXELS // len(known.legend))
            plain = member.model_copy(update={"pool": False, "smoothing": 0, "samples_per_class": per_class})
            dataset = Dataset.build(scene, known, [plain], runner, folds=min(recipe.folds, _MOST_FOLDS), seed=seed)
            if not dataset.split:
                raise CropmapError(
                    f"{known.name} cannot compare selectors: that takes two classes with two separate fields each."
                )
            (lesson,) = prepare_lessons(dataset, plain, [FINAL], runner)
            results = compare_selectors(lesson.examples, dataset.folds, member.selection, seed, runner)
            (scratch / RECIPE).write_text(_keeping(recipe, results[0]).to_toml(), "utf-8")
            _write_results(scratch / RESULTS, results)
            write_selection_report(scratch / REPORT, scene, results, dataset.split, dataset.notes)
    return SelectResult(
        folder=folder,
        report=folder / REPORT,
        notes=tuple(dataset.notes),
        recipe=folder / RECIPE,
        results=folder / RESULTS,
        selectors=tuple(results),
    )


def _keeping(recipe: Recipe, best: SelectorResult) -> Recipe:
    member = recipe.members[0].model_copy(update={"keep": best.features, "selection": Selection()})
    description = f"{recipe.name}, on the {best.count} of {len(best.ranking)} features that {best.name} selected."
    return recipe.model_copy(
        update={"name": f"{recipe.name}-selected", "description": description, "members": (member,)}
    )


def _write_results(path: Path, results: Sequence[SelectorResult]) -> None:
    rows = []
    for result in results:
        selected = as_spreadsheet_text(",".join(result.features))
        rows.append([result.name, result.count, f"{result.kappa:.4f}", f"{result.spread:.4f}", selected])
    write_table(path, ["variant", "features", "kappa_mean", "kappa_spread", "selected"], rows)

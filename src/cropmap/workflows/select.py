"""`select`: compare the feature selectors, and write a recipe with the best subset."""

import csv
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from cropmap.errors import CropmapError
from cropmap.labels.labels import LabelOptions, read_labels
from cropmap.labels.samples import draw_samples
from cropmap.labels.vectors import ShapeSource
from cropmap.learners.selection import Selection
from cropmap.mapping.areas import as_spreadsheet_text
from cropmap.mapping.comparing import SelectorResult, compare_selectors
from cropmap.mapping.splitting import split_labels
from cropmap.mapping.units import prepare_units
from cropmap.recipes.loading import RecipeOptions, load_recipe
from cropmap.report.selection import write_selection_report
from cropmap.scene.finding import Images
from cropmap.tiles.runner import Runner
from cropmap.workflows.imagery import input_files, open_images
from cropmap.workflows.options import SelectOptions, checked_seed, pick, refuse_unknown
from cropmap.workflows.results import SelectResult
from cropmap.workflows.run_folder import RECIPE, REPORT, RESULTS, Folder, run_folder

_METHOD = "forest"
_SAMPLES = 6000
_MOST_FOLDS = 3


def select(images: Images, *, labels: ShapeSource, out: Folder, **options: Unpack[SelectOptions]) -> SelectResult:
    """Rank the method's features with four selectors, and write their curves and the best one's recipe to `out`."""
    refuse_unknown(options, SelectOptions)
    runner, folder, seed = Runner(options.get("workers"), options.get("progress")), Path(out), checked_seed(options)
    recipe = load_recipe(options.get("method") or _METHOD, **pick(options, RecipeOptions))
    if recipe.unit == "parcel":
        raise CropmapError(
            "`select` works on pixels or objects. With parcels, add --set selector=rf-rfe to `classify`."
        )
    with (
        open_images(images, options) as scene,
        run_folder(
            out, options.get("overwrite", False), input_files(scene, options, labels), (REPORT, RECIPE, RESULTS)
        ) as scratch,
    ):
        fields = read_labels(labels, scene.grid, **pick(options, LabelOptions))
        features, notes = recipe.choose_features(scene)
        scene = replace(scene, bands=features.bands)
        per_class = recipe.samples_per_class if recipe.unit == "object" else _SAMPLES // len(fields.legend)
        samples, census = draw_samples(scene, fields, runner, min(per_class, recipe.samples_per_class), seed=seed)
        samples = replace(samples, classes=np.unique(samples.classes, return_inverse=True)[1])
        if not (
            split := split_labels(
                scene, samples, fields.groups, min(recipe.folds, _MOST_FOLDS), features.halo, seed, runner
            )
        ):
            raise CropmapError(
                f"{fields.name} cannot compare selectors: that takes two classes with two separate fields each."
            )
        plain = recipe.model_copy(update={"pool": False})
        units = prepare_units(scene, plain, features, samples, split.folds, None, seed, scratch, runner)
        results = compare_selectors(units.examples[0], features.names, split.folds, recipe.selection, seed, runner)
        best = results[0]
        described = f"{recipe.name}, on the {best.count} of {len(features)} features that {best.name} selected."
        changes = {
            "name": f"{recipe.name}-selected",
            "description": described,
            "keep": best.features,
            "selection": Selection(),
        }
        (scratch / RECIPE).write_text(recipe.model_copy(update=changes).to_toml(), "utf-8")
        _write_results(results, scratch / RESULTS)
        notes = [*scene.notes, *fields.notes, *census.notes(fields.name), *notes]
        write_selection_report(scratch / REPORT, scene, results, split, notes)
    return SelectResult(
        folder=folder,
        report=folder / REPORT,
        notes=tuple(notes),
        recipe=folder / RECIPE,
        results=folder / RESULTS,
        selectors=tuple(results),
    )


def _write_results(results: Sequence[SelectorResult], path: Path) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        table = csv.writer(file)
        table.writerow(["variant", "features", "kappa_mean", "kappa_spread", "selected"])
        for result in results:
            figures = f"{result.kappa:.4f}", f"{result.spreads[result.count - 1]:.4f}"
            table.writerow([result.name, result.count, *figures, as_spreadsheet_text(",".join(result.features))])

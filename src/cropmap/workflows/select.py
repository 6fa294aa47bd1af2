"""`select`: compare the feature selectors, and write a recipe with the best subset."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from cropmap.errors import CropmapError
from cropmap.labels.labels import LabelSource
from cropmap.learners.selection import Selection
from cropmap.mapping.areas import as_spreadsheet_text, write_table
from cropmap.mapping.comparing import SelectorResult, compare_selectors
from cropmap.mapping.trial import Trial
from cropmap.mapping.units import Store
from cropmap.recipes.loading import RecipeOptions, load_recipe
from cropmap.report.selection import write_selection_report
from cropmap.scene.finding import Images
from cropmap.workflows.imagery import input_files, labels_on, open_images
from cropmap.workflows.options import SelectOptions, checked_seed, pick, refuse_unknown, running
from cropmap.workflows.results import SelectResult
from cropmap.workflows.run_folder import RECIPE, REPORT, RESULTS, Folder, run_folder

_METHOD = "forest"
_SAMPLES = 6000
_MOST_FOLDS = 3


def select(images: Images, *, labels: LabelSource, out: Folder, **options: Unpack[SelectOptions]) -> SelectResult:
    """Rank the method's features with four selectors, and write their curves and the best one's recipe to `out`."""
    refuse_unknown(options, SelectOptions)
    folder, seed = Path(out), checked_seed(options)
    recipe = load_recipe(options.get("method") or _METHOD, **pick(options, RecipeOptions))
    if recipe.unit == "parcel":
        raise CropmapError(
            "`select` works on pixels or objects. With parcels, add --set selector=rf-rfe to `classify`."
        )
    with (
        running(options) as runner,
        open_images(images, options, labels=labels) as scene,
        run_folder(
            out, options.get("overwrite", False), input_files(scene, options, labels), (REPORT, RECIPE, RESULTS)
        ) as scratch,
    ):
        fields = labels_on(scene, labels, options)
        features, notes = recipe.choose_features(scene)
        scene = replace(scene, bands=features.bands)
        per_class = recipe.samples_per_class if recipe.unit == "object" else _SAMPLES // len(fields.legend)
        plain = recipe.model_copy(update={"pool": False, "samples_per_class": min(per_class, recipe.samples_per_class)})
        trial = Trial.draw(scene, fields, (plain.samples_per_class, plain.learner.clump), seed, runner)
        trial = trial.divided(min(recipe.folds, _MOST_FOLDS), features.halo, runner)
        if not (split := trial.split):
            raise CropmapError(
                f"{fields.name} cannot compare selectors: that takes two classes with two separate fields each."
            )
        units = Store(scratch, runner).prepare(trial, plain, features)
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
        notes = [*trial.notes, *notes]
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
    rows = (
        [
            own.name,
            own.count,
            f"{own.kappa:.4f}",
            f"{own.spreads[own.count - 1]:.4f}",
            as_spreadsheet_text(",".join(own.features)),
        ]
        for own in results
    )
    write_table(path, ["variant", "features", "kappa_mean", "kappa_spread", "selected"], rows)

"""Runs each plan with each seed. A finished run is kept, and a failing one stops no other."""

import hashlib
import logging
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError

import numpy as np
from pydantic import BaseModel

from cropmap.arrays import Array
from cropmap.errors import CropmapError, counted
from cropmap.model.blend import Blend
from cropmap.model.finish import FinishedMapper
from cropmap.scene.grid import Window
from cropmap.studies.planning import Plan
from cropmap.tiles.runner import Runner
from cropmap.training.cross_validation import cross_validate
from cropmap.training.member_fits import fit_members
from cropmap.units.mapper import Mapper
from cropmap.units.pixel_mapper import LatticeMapper
from cropmap.units.probabilities import NO_CLASS, most_probable
from cropmap.validation.curves import Curve
from cropmap.validation.proportions import Proportions

_PATCHES_ACROSS_THE_EXCERPT = 24
_log = logging.getLogger("cropmap")


class Run(BaseModel):
    """What one variant did with one seed."""

    mapped: list[int] = []
    """For each tested sample, in the order of the folds."""
    excerpt: list[list[int]] = []
    curves: list[Curve] = []
    importance: dict[str, float] = {}
    seconds: float = 0
    failure: str = ""


def run_plans(
    plans: Sequence[Plan], seeds: Sequence[int], excerpt: Window | None, inputs: str, runner: Runner
) -> list[list[Run]]:
    """For each plan, its runs by seed. `inputs` changes whenever the images, labels or split do."""

    def run(job: tuple[int, int]) -> Run:
        number, seed = job
        is_pictured = seed == seeds[0] and plans[number].split == plans[0].split
        return _attempt(plans[number], seed, excerpt if is_pictured else None, runner.for_one_job())

    journal = runner.journal
    assert journal
    jobs = [(number, seed) for seed in seeds for number in range(len(plans))]
    keys = {(number, seed): _key(plans[number], seed, seed == seeds[0], inputs) for number, seed in jobs}
    records = {job: journal.recall(keys[job]) for job in jobs}
    runs = {job: Run.model_validate_json(record) for job, record in records.items() if record}
    left = [job for job in jobs if job not in runs]
    guesses = [plans[number].seconds for number, _ in left]
    resumed = f", after {len(runs)} that an earlier start finished" if runs else ""
    _log.info(f"{counted(len(left), 'run')} to do{resumed}: roughly {_duration(sum(guesses) / runner.slots)}.")
    started = time.monotonic()
    for done, (job, result) in enumerate(zip(left, runner.anywhere("Running variants", run, left), strict=True), 1):
        runs[job] = result
        if not result.failure:
            journal.keep(keys[job], result.model_dump_json().encode())
        if done in (runner.slots, len(plans)) and done < len(left):
            pace = (time.monotonic() - started) / sum(guesses[:done])
            _log.info(f"{done} of {len(left)} done: about {_duration(pace * sum(guesses[done:]))} left.")
    return [[runs[number, seed] for seed in seeds] for number in range(len(plans))]


def _duration(seconds: float) -> str:
    minutes = seconds / 60
    return f"{minutes / 60:.1f} hours" if minutes > 100 else counted(max(round(minutes), 1), "minute")


def _key(plan: Plan, seed: int, is_first_seed: bool, inputs: str) -> str:
    folds = hashlib.sha256()
    for fold in plan.dataset.folds[: plan.tested_folds]:
        folds.update(fold.training.tobytes() + b"|" + fold.held_out.tobytes())
    return f"study {inputs} {plan.recipe.model_dump_json()} {seed} {is_first_seed} {folds.hexdigest()}"


def _attempt(plan: Plan, seed: int, excerpt: Window | None, runner: Runner) -> Run:
    try:
        return _run(plan, seed, excerpt, runner)
    except CancelledError:
        raise
    except CropmapError as error:
        return Run(failure=str(error))
    except Exception as error:
        # Whatever one variant's library may raise, hours of other runs must not be lost to it.
        return Run(failure=f"{type(error).__name__}: {error}")


def _run(plan: Plan, seed: int, excerpt: Window | None, runner: Runner) -> Run:
    started = time.monotonic()
    fits = fit_members(plan.lessons, seed, runner, explain=False)
    validation = cross_validate(plan.dataset, plan.recipe, plan.lessons, fits, runner)
    blends = validation.blends[: plan.tested_folds]
    proportions = [
        blend.mapper(plan.dataset.scene, runner).proportions if blend.finish.corrects_proportions else None
        for blend in blends
    ]
    by_fold = [blend.finish.apply(validation.smoothed[fold], proportions[fold]) for fold, blend in enumerate(blends)]
    outputs, _ = most_probable(np.hstack(by_fold))
    seconds = time.monotonic() - started
    first_member = fits[0]
    importance = {
        name: float(np.mean([fitted.importance.get(name, 0) for fitted in first_member]))
        for name in first_member[0].importance
    }
    return Run(
        mapped=outputs.clip(0).tolist(),
        excerpt=_classes_in(excerpt, plan, blends[0], proportions[0], runner).tolist() if excerpt else [],
        curves=list(first_member[0].curves),
        importance=importance,
        seconds=seconds,
    )


def _classes_in(window: Window, plan: Plan, blend: Blend, proportions: Proportions | None, runner: Runner) -> Array:
    scene = plan.dataset.scene
    smoothed = blend.smoothed_mapper(scene, runner, only=lambda zones: np.unique(zones.read(window)))
    mapper: Mapper = FinishedMapper(smoothed, blend.finish, proportions)
    if plan.size and not blend.members[0].member.smoothing:
        mapper = LatticeMapper(mapper, max(max(window.shape) // _PATCHES_ACROSS_THE_EXCERPT, 1))
    classes = np.full(window.shape, NO_CLASS)
    if predicted := mapper.read_and_predict(scene, window):
        _, valid, probabilities = predicted
        classes[valid], _ = most_probable(probabilities)
    return classes

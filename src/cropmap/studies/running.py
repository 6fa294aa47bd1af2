"""Runs each plan with each seed. A finished run is kept, and a failing one stops no other."""

import hashlib
import logging
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from cropmap.arrays import Array
from cropmap.errors import CropmapError, counted
from cropmap.learners.base import Workplace
from cropmap.mapping.cross_validation import Outcome, cross_validate
from cropmap.mapping.finish import FinishedMapper
from cropmap.mapping.mappers import LatticeMapper, Mapper, most_probable
from cropmap.scene.grid import Window
from cropmap.studies.planning import Plan
from cropmap.tiles.runner import Runner
from cropmap.validation.curves import Curve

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


@dataclass(frozen=True)
class Bench:
    seeds: Sequence[int]
    workplace: Workplace
    excerpt: Window | None
    kept: Path
    inputs: str
    """Changes whenever the images, labels or split do."""


def run_plans(plans: Sequence[Plan], bench: Bench, runner: Runner) -> list[list[Run]]:
    """For each plan, its runs by seed."""
    jobs = [(number, seed) for seed in bench.seeds for number in range(len(plans))]
    paths = {job: _path(plans[job[0]], job[1], bench) for job in jobs}
    runs = {job: run for job in jobs if (run := _load(paths[job]))}
    left = [job for job in jobs if job not in runs]
    clock = _Clock([plans[number].seconds for number, _ in left], runner.slots)
    resumed = f", after {len(runs)} that an earlier start finished" if runs else ""
    _log.info(f"{counted(len(left), 'run')} to do{resumed}: roughly {clock.left(0)}.")
    results = runner.anywhere("Running variants", partial(_run, plans, bench, runner), left)
    for done, (job, run) in enumerate(zip(left, results, strict=True), 1):
        runs[job] = run
        if not run.failure:
            bench.kept.mkdir(parents=True, exist_ok=True)
            paths[job].write_text(run.model_dump_json(), "utf-8")
        if done in (runner.slots, len(plans)) and done < len(left):
            _log.info(f"{done} of {len(left)} done: about {clock.left(done)} left.")
    return [[runs[number, seed] for seed in bench.seeds] for number in range(len(plans))]


class _Clock:
    """Corrects the plans' guesses by how long the finished ones took."""

    def __init__(self, guesses: Sequence[float], slots: int) -> None:
        self._guesses, self._slots, self._started = guesses, slots, time.monotonic()

    def left(self, done: int) -> str:
        pace = (time.monotonic() - self._started) / sum(self._guesses[:done]) if done else 1 / self._slots
        minutes = pace * sum(self._guesses[done:]) / 60
        return f"{minutes / 60:.1f} hours" if minutes > 100 else counted(max(round(minutes), 1), "minute")


def _path(plan: Plan, seed: int, bench: Bench) -> Path:
    digest = hashlib.sha256(f"{bench.inputs} {plan.recipe.model_dump_json()} {seed} {seed == bench.seeds[0]}".encode())
    for fold in plan.trial.folds[: plan.tested_folds]:
        digest.update(fold.training.tobytes() + b"|" + fold.held_out.tobytes())
    return bench.kept / f"{digest.hexdigest()[:24]}.json"


def _load(path: Path) -> Run | None:
    try:
        return Run.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return None


def _run(plans: Sequence[Plan], bench: Bench, outer: Runner, job: tuple[int, int]) -> Run:
    plan, seed, runner, started = plans[job[0]], job[1], outer.for_one_job(), time.monotonic()
    try:
        numbers = range(1, plan.fitted_folds + 1)
        outcome = cross_validate(
            plan.trial, plan.recipe, plan.units, numbers, bench.workplace, seed, runner, explain=False
        )
        mappers = [_finished(plan, outcome, fold, runner) for fold in range(plan.tested_folds)]
        blended = (fold.blended for fold in outcome.folds)
        found = np.hstack(
            [own.finish.apply(layers, own.proportions) for own, layers in zip(mappers, blended, strict=False)]
        )
        seconds, fits = time.monotonic() - started, [own[0] for own in outcome.fits.values()]
        shown = bench.excerpt if seed == bench.seeds[0] and plan.split == plans[0].split else None
        return Run(
            mapped=most_probable(found)[0].clip(0).tolist(),
            excerpt=_excerpt(plan, outcome, mappers[0], shown, runner).tolist() if shown else [],
            curves=list(fits[0].findings.curves),
            importance={
                name: float(np.mean([fit.importance.get(name, 0) for fit in fits])) for name in fits[0].importance
            },
            seconds=seconds,
        )
    except CancelledError:
        raise
    except Exception as error:
        # Whatever one variant's library may raise, hours of other runs must not be lost to it.
        return Run(failure=str(error) if isinstance(error, CropmapError) else f"{type(error).__name__}: {error}")


def _finished(plan: Plan, outcome: Outcome, fold: int, runner: Runner) -> FinishedMapper:
    scene, own = plan.trial.scene, outcome.folds[fold]
    blended = own.mapper(scene.bands)
    return FinishedMapper(
        blended, own.finish, own.finish.survey(scene, blended, runner) if own.finish.corrects_proportions else None
    )


def _excerpt(plan: Plan, outcome: Outcome, tested: Mapper, window: Window, runner: Runner) -> Array:
    """The first fold's classes there; -1 where there is no data."""
    mapper, member, scene = tested, outcome.fits[1][0].member, plan.trial.scene
    if member.zones and not plan.recipe.chooses:
        mapper = member.mapper(scene, runner, np.unique(member.zones.read(window)))
    elif plan.size and not member.recipe.smoothing:
        mapper = LatticeMapper(mapper, max(max(window.shape) // _PATCHES_ACROSS_THE_EXCERPT, 1))
    classes = np.full(window.shape, -1)
    if predicted := mapper.read_and_predict(scene, window):
        classes[predicted[1]] = most_probable(predicted[2])[0]
    return classes

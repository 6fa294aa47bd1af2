"""Fits every member to all the labels and to each fold's, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cropmap.learners.base import Findings, Learner, Tick, Workplace
from cropmap.learners.subsets import fit_subset
from cropmap.mapping.importance import importance_of
from cropmap.mapping.members import Member
from cropmap.mapping.units import Units
from cropmap.tiles.runner import Runner
from cropmap.validation.curves import Curve
from cropmap.validation.folds import Fold

FINAL = 0


@dataclass(frozen=True)
class Fit:
    member: Member
    findings: Findings
    importance: dict[str, float]
    """The learner's own measure, or else what a fold's held-out labels lose."""


def fit_members(
    members: Sequence[Units], numbers: Sequence[int], workplace: Workplace, seed: int, runner: Runner, explain: bool
) -> dict[int, list[Fit]]:
    """The members' fits by number: FINAL, or a fold counted from 1. `explain` also measures importance."""
    jobs = [(units, number) for units in members for number in numbers]
    done = np.zeros(len(jobs))
    # A network takes far longer than the rest, and the bar should move with the time.
    sizes = np.array([20 if units.part.learner.halo else 1 for units, _ in jobs])
    stage = "Training and validating" if max(numbers) else "Training"

    def fit(job: int) -> Fit:
        def tick(share: float) -> None:
            done[job] = share
            runner.report(stage, done @ sizes, sizes.sum())

        fitted = _fit(*jobs[job], workplace, seed, explain, lambda share: tick(0.95 * share))
        tick(1)
        return fitted

    runner.report(stage, 0, sizes.sum())
    fits = list(runner.map("", fit, range(len(jobs)), ahead=len(jobs)))
    return {number: fits[place :: len(numbers)] for place, number in enumerate(numbers)}


def _fit(units: Units, number: int, workplace: Workplace, seed: int, explain: bool, tick: Tick) -> Fit:
    part, features, examples = units.part, units.features, units.examples[number]
    everything = Fold(np.arange(len(examples.of_sample)), np.arange(0))
    data, rows = examples.data, examples.rows_of((everything, *units.folds)[number])
    learner: Learner = (part.learner.for_validation() if number else part.learner).at(workplace)
    selection = part.selection.for_validation() if number else part.selection
    if selection.selector != "none" and len(rows.training):
        columns = np.sort(selection.select(data, rows.training, seed))
        features, data = features.keeping([features.names[column] for column in columns]), data.keeping(columns)
        tick(0)
    searches: list[Curve] = []
    if part.tuning.tuner != "none" and len(rows.training):
        learner, searches = part.tuning.tune(learner, data, rows.training, seed, tick)
    classifier = fit_subset(learner, data, rows.training, seed, tick)
    found, importance = classifier.findings, {}
    if found.importance is not None:
        importance = dict(zip(features.names, found.importance.tolist(), strict=True))
    elif explain and len(rows.held_out):
        importance = importance_of(classifier, features.importance_units, data, rows.held_out, learner.clump, seed)
    member = Member(
        part.model_copy(update={"learner": learner}),
        features,
        classifier,
        data.class_count,
        examples.zones,
        examples.measured(data),
    )
    return Fit(member, Findings([*found.curves, *searches], found.importance), importance)

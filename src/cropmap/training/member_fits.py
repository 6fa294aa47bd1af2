"""Fits members to their lessons, side by side."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cropmap.learners.base import Tick, Workplace
from cropmap.learners.fitting import fit_classifier
from cropmap.learners.selection import select_features
from cropmap.model.blend import FittedMember
from cropmap.recipes.learners import Learner
from cropmap.tiles.runner import Runner
from cropmap.training.importance import importance_of
from cropmap.training.lessons import FINAL, Lesson
from cropmap.validation.curves import Curve

# A network takes about this many times as long as another learner, and the bar should move with the time.
_NETWORK_EFFORT = 20
# The share of a job's bar that the fit takes. The rest is for measuring importance.
_FITTING_SHARE = 0.95


def fit_members(
    lessons: Sequence[Sequence[Lesson]], seed: int, runner: Runner, explain: bool = True
) -> list[list[FittedMember]]:
    """For each member's lessons, the fitted members. `explain` measures importance on what a fold holds out."""
    jobs = [lesson for of_member in lessons for lesson in of_member]
    if not jobs:
        return [[] for _ in lessons]
    efforts = np.array([_NETWORK_EFFORT if lesson.member.learner.halo else 1 for lesson in jobs])
    shares_done = np.zeros(len(jobs))
    stage = "Training" if all(lesson.fold is FINAL for lesson in jobs) else "Training and validating"
    workplace = Workplace(runner.device, runner.journal, threads=max(runner.workers // len(jobs), 1))

    def fit(job: int) -> FittedMember:
        def tick(share: float) -> None:
            shares_done[job] = share
            runner.report(stage, shares_done @ efforts, efforts.sum())

        fitted = _fit(jobs[job], workplace, seed, explain, lambda share: tick(_FITTING_SHARE * share))
        tick(1)
        return fitted

    runner.report(stage, 0, efforts.sum())
    fitted = iter(list(runner.map("", fit, range(len(jobs)), ahead=len(jobs))))
    return [[next(fitted) for _ in of_member] for of_member in lessons]


def _fit(lesson: Lesson, workplace: Workplace, seed: int, explain: bool, tick: Tick) -> FittedMember:
    """Selection and tuning see the lesson's training rows only."""
    member = lesson.member
    examples = lesson.examples
    rows = lesson.rows
    learner: Learner = member.learner if lesson.fold is FINAL else member.learner.for_validation()
    selection = member.selection if lesson.fold is FINAL else member.selection.for_validation()
    if selection.selector != "none" and len(rows.training):
        positions = select_features(selection, examples.data, rows.training, seed)
        names = examples.features.names
        examples = examples.narrowed(examples.features.keeping([names[position] for position in np.sort(positions)]))
        tick(0)
    searches: list[Curve] = []
    if member.tuning.tuner != "none" and len(rows.training):
        from cropmap.learners.tuning import tune

        learner, searches = tune(member.tuning, learner, examples.data, rows.training, seed, tick, workplace)
    classifier = fit_classifier(learner, examples.data, rows.training, seed, tick, workplace)
    fitted = FittedMember(
        member=member.model_copy(update={"learner": learner}),
        features=examples.features,
        classifier=classifier,
        scale=lesson.scale,
        curves=[*classifier.findings.curves, *searches],
    )
    if classifier.findings.importance is not None:
        measured_itself = zip(examples.features.names, classifier.findings.importance.tolist(), strict=True)
        return replace(fitted, importance=dict(measured_itself))
    if explain and len(rows.held_out):
        return replace(fitted, importance=importance_of(classifier, examples, rows.held_out, learner.clump, seed))
    return fitted

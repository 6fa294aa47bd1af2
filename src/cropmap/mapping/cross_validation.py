"""Fits a recipe on a trial, and gives each held-out pixel the answer of a model that owes nothing to its label."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array
from cropmap.learners.base import Workplace
from cropmap.mapping.edges import EdgeMapper, measure_edges
from cropmap.mapping.finish import Finish
from cropmap.mapping.finish_choice import Chooser, score
from cropmap.mapping.mappers import Mapper, probabilities_at
from cropmap.mapping.member_fits import FINAL, Fit, fit_members
from cropmap.mapping.members import Member
from cropmap.mapping.model import MemberTried
from cropmap.mapping.stacking import StackMapper, mixed
from cropmap.mapping.trial import Trial
from cropmap.mapping.units import Units
from cropmap.objects.zones import Zones
from cropmap.recipes.blend import AnyRecipe
from cropmap.tiles.runner import Runner
from cropmap.validation.proportions import Proportions


@dataclass(frozen=True)
class FoldResult:
    mappers: Sequence[Mapper]
    """One for each member."""
    finish: Finish
    """Chosen on the other folds."""
    blended: Array
    """(classes, held-out pixels)"""

    def mapper(self, bands: Sequence[str]) -> Mapper:
        return self.finish.blended([own for own, w in zip(self.mappers, self.finish.weights, strict=True) if w], bands)


@dataclass(frozen=True)
class Outcome:
    fits: dict[int, list[Fit]]
    finish: Finish
    rows: Array
    """Of the trial's samples, those that were tested, fold after fold."""
    folds: Sequence[FoldResult]
    ranking: list[MemberTried]

    def held_out(self, proportions: Proportions | None) -> Array:
        parts = [fold.finish.apply(fold.blended, proportions) for fold in self.folds]
        return np.hstack([np.zeros((len(self.finish.biases), 0), np.float32), *parts])


def cross_validate(
    trial: Trial,
    recipe: AnyRecipe,
    members: Sequence[Units],
    numbers: Sequence[int],
    workplace: Workplace,
    seed: int,
    runner: Runner,
    also_wanted: Callable[[Zones, int], Array] | None = None,
    explain: bool = True,
) -> Outcome:
    """`numbers` are FINAL and the folds from 1. `also_wanted` gives further objects that a fold must classify."""
    scene, radii = trial.scene, recipe.edge_radii
    fits = fit_members(members, numbers, workplace, seed, runner, explain)
    rows, fold_of = trial.tested(max(numbers))
    tested, edges = trial.samples[rows], measure_edges(scene) if any(radii) else {}

    def mapper_of(member: Member, fold: int) -> Mapper:
        if not member.zones or any(radii) or recipe.proportions:
            return member.mapper(scene, runner)
        wanted = np.unique(member.zones.at(tested.rows[fold_of == fold], tested.cols[fold_of == fold]))
        return member.mapper(
            scene, runner, np.union1d(wanted, also_wanted(member.zones, fold)) if also_wanted else wanted
        )

    mappers = [[mapper_of(fit.member, number - 1) for fit in fits[number]] for number in numbers if number != FINAL]
    stacks = [StackMapper.of(own) for own in mappers]
    stacks = [EdgeMapper(stack, scene.bands, edges, radii) for stack in stacks] if any(radii) else stacks
    shape = len(radii), len(members), len(trial.trained)
    layers = probabilities_at(scene, stacks, fold_of, tested, int(np.prod(shape)), runner, trial.batch_rows)
    layers = layers.reshape(*shape, len(rows))
    chooser, groups = Chooser.for_trial(recipe, trial, edges), trial.groups[rows]
    finish, folds = chooser.choose(layers, tested, groups), []
    for number, own in enumerate(mappers):
        others = np.flatnonzero(fold_of != number)
        blind = chooser.choose(layers[..., others], tested[others], groups[others])
        blended = mixed(layers[radii.index(blind.edge_radius)][..., fold_of == number], blind.weights)
        folds.append(FoldResult(own, blind, blended))
    ranking = [
        MemberTried(
            name=part.name,
            description=part.description,
            weight=weight,
            macro_f1=score(own, tested) if len(rows) else None,
        )
        for part, weight, own in zip(recipe.parts, finish.weights, layers[radii.index(finish.edge_radius)], strict=True)
    ]
    return Outcome(fits, finish, rows, folds, sorted(ranking, key=lambda entry: -(entry.macro_f1 or 0)))

"""Chooses the blend, the smoothing and the calibration on held-out labels. Few fields sway it little."""

from dataclasses import dataclass

import numpy as np
import scipy

from cropmap.arrays import Array
from cropmap.labels.samples import Samples
from cropmap.mapping.finish import Finish
from cropmap.mapping.stacking import mixed
from cropmap.mapping.trial import Trial
from cropmap.recipes.blend import AnyRecipe, Blend
from cropmap.validation.calibration import fit_calibration
from cropmap.validation.metrics import class_f1, confusion, macro_f1

_FEW_FIELDS, _MANY_FIELDS = 3, 12
# For a single held-out group: the pull of the weights towards the recipe's, and the lead that another radius needs.
# Where a class has few fields, holding one out also skews the test against learners that weigh classes by size.
_PULL_WITH_FEW, _PULL_WITH_MANY, _LEAD = 60, 15, 0.1
# A class with this many fields counts half as much as one with very many.
_HALF_WEIGHT_FIELDS = 10
# A lighter member is not worth its time.
_LIGHTEST = 0.1
# A class's share is trusted from the first to the second of these: the map's skill beyond chance, or its own F1.
_SKILLS, _CLASS_SCORES = (0.5, 0.7), (0.75, 0.9)


@dataclass(frozen=True)
class Chooser:
    recipe: AnyRecipe
    edges: dict[str, float]
    classes: int
    plenty: float
    """From 0 with few fields of a class to 1 with many."""
    usual_radius: int

    @classmethod
    def for_trial(cls, recipe: AnyRecipe, trial: Trial, edges: dict[str, float]) -> "Chooser":
        typical = np.median([count.fields for count in trial.census.classes if count.fields])
        plenty = np.clip(np.log(typical / _FEW_FIELDS) / np.log(_MANY_FIELDS / _FEW_FIELDS), 0, 1)
        sizes = np.bincount(trial.samples.fields, trial.samples.weights)
        # Half the side of a usual label; points say nothing about the size of fields.
        reach = max(np.median(sizes[sizes > 0]) ** 0.5 / 2, 3)
        radius = min(recipe.edge_radii, key=lambda radius: abs(radius - reach))
        return cls(recipe, edges, len(trial.trained), float(plenty), radius)

    def choose(self, layers: Array, tested: Samples, groups: Array) -> Finish:
        """`layers` are the (radii, members, classes, samples) probabilities of the tested samples, if there are any."""
        recipe, fields, independent = self.recipe, len(np.unique(tested.fields)), len(np.unique(groups))
        weights, radius, temperature = self._prior(), self.usual_radius, 1.0
        biases, trust = np.zeros((2, self.classes))
        if len(np.unique(tested.classes)) > 1:
            if len(weights) > 1:
                pull = float(np.interp(self.plenty, (0, 1), (_PULL_WITH_FEW, _PULL_WITH_MANY))) / independent
                weights = _best_weights(layers[recipe.edge_radii.index(radius)], tested, weights, pull)
            blends = {
                own: mixed(members, weights.tolist()) for own, members in zip(recipe.edge_radii, layers, strict=True)
            }
            lead = {radius: _LEAD / independent**0.5}
            radius = max(blends, key=lambda own: score(blends[own], tested) + lead.get(own, 0))
            trust = recipe.proportions * self.plenty * _distinctness(blends[radius], tested)
            if recipe.calibrate or trust.any():
                temperature, biases = fit_calibration(blends[radius], tested.classes, tested.fields, bool(trust.any()))
        return Finish(
            weights=weights.tolist(),
            edge_radius=radius,
            edges=self.edges if radius else {},
            temperature=temperature,
            biases=biases.tolist(),
            trust=trust.tolist(),
            rarest=1 / (fields + self.classes),
        )

    def _prior(self) -> Array:
        if not isinstance(self.recipe, Blend):
            return np.ones(1)
        trust = np.array([member.trust for member in self.recipe.members]) @ [1 - self.plenty, self.plenty] + 1e-9
        return trust / trust.sum()


def score(probabilities: Array, tested: Samples) -> float:
    return macro_f1(confusion(tested.classes, probabilities.argmax(axis=0), tested.weights, len(probabilities))) or 0


def _distinctness(probabilities: Array, tested: Samples) -> Array:
    """From 0 for a class that is much confused with others to 1 for one that stands apart."""
    matrix = confusion(tested.classes, probabilities.argmax(axis=0), tested.weights, len(probabilities))
    scores, present = class_f1(matrix), matrix.any(axis=1)
    skill = (scores[present].mean() - 1 / present.sum()) / (1 - 1 / present.sum())
    return np.maximum(np.interp(skill, _SKILLS, (0, 1)), np.interp(scores, _CLASS_SCORES, (0, 1)))


def _best_weights(members: Array, tested: Samples, prior: Array, pull: float) -> Array:
    """The least squared error over all the classes, which is far steadier than a count of hits."""

    fields = np.bincount(tested.classes[np.unique(tested.fields, return_index=True)[1]], minlength=members.shape[1])
    shares = (fields / (fields + _HALF_WEIGHT_FIELDS))[tested.classes] / np.bincount(tested.classes)[tested.classes]
    errors = (members - np.eye(members.shape[1])[tested.classes].T) * np.sqrt(shares / shares.sum())
    errors = errors.reshape(len(members), -1)
    squares, axes = np.linalg.eigh(errors @ errors.T)
    # The last row makes the weights sum to 1.
    rows = [np.sqrt(squares.clip(0))[:, None] * axes.T, pull**0.5 * np.eye(len(prior)), np.full(len(prior), 100)]
    weights = scipy.optimize.nnls(np.vstack(rows), np.r_[0 * prior, pull**0.5 * prior, 100])[0]
    weights[weights < min(_LIGHTEST, weights.max())] = 0
    return weights / weights.sum()

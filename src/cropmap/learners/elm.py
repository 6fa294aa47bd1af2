"""The regularised extreme learning machine: one random hidden layer, and ridge regression on it."""

from typing import Literal

import numpy as np
from pydantic import Field

from cropmap.arrays import Array, softmax
from cropmap.learners.base import Arrays, Learner, TableClassifier, Tick, check_arrays
from cropmap.learners.scaling import fit_scaling, scaling_shapes, standardise
from cropmap.learners.training_set import TrainingSet

_VALUES_AT_ONCE = 2**17
_MOST_CALIBRATION_SAMPLES = 4000
_SHARPNESSES = np.geomspace(0.25, 32, 57)
_MOST_REMEMBERED = 4


class Elm(Learner):
    kind: Literal["elm"] = "elm"
    width: int = Field(default=1000, ge=1, le=20_000, description="Hidden units.")
    c: float = Field(default=1.0, gt=0, description="The inverse of the penalty on the output weights.")
    gain: float = Field(default=1.0, gt=0, description="Scales the random weights; higher bends the boundaries more.")
    area_weight: float = Field(
        default=0, ge=0, le=1, description="How much large classes count: 0 equally, 1 by their number of samples."
    )
    sharpness: float = Field(
        default=0, ge=0, description="Scales scores into log odds; 0 fits it to the leave-one-out scores."
    )

    def fit(self, data: TrainingSet, rows: Array, seed: int, tick: Tick) -> "FittedElm":
        key = (self.width, self.gain, self.area_weight, seed, rows.tobytes())
        if key not in data.memo:
            classes = data.samples.classes[rows]
            weights = np.bincount(classes)[classes] ** (self.area_weight - 1.0)
            weights *= len(rows) / weights.sum()
            if len(data.memo) >= _MOST_REMEMBERED:
                data.memo.clear()
            solver = ElmSolver(data.table.take(rows, axis=1).T, classes, weights, self.width, self.gain, seed)
            data.memo[key] = solver
        else:
            solver = data.memo[key]
        tick(1)
        return FittedElm({name: own.astype(np.float32) for name, own in solver.solve(self.c, self.sharpness).items()})

    def restore(self, arrays: Arrays, features: int, classes: int) -> "FittedElm":
        shapes = {
            "inputs": (features, self.width),
            "biases": (self.width,),
            "outputs": (self.width, classes),
            "sharpness": (1,),
        }
        check_arrays(arrays, scaling_shapes(features) | {name: ("float32", shape) for name, shape in shapes.items()})
        return FittedElm(arrays)


class ElmSolver:
    """One factorisation of the hidden layer, from which each penalty's solution costs only a product."""

    def __init__(self, table: Array, classes: Array, weights: Array, width: int, gain: float, seed: int) -> None:
        """For (samples, features), whose classes count from 0."""
        rng, features = np.random.default_rng(seed), table.shape[1]
        # Divided by the root of their number, standardised features do not saturate the sigmoid.
        self.layer = fit_scaling(table.T) | {
            "inputs": (gain * rng.uniform(-1, 1, (features, width)) / features**0.5).astype(table.dtype),
            "biases": rng.uniform(0, 1, width).astype(table.dtype),
        }
        roots = np.sqrt(weights)[:, None]
        hidden, targets = roots * hidden_layer(table, self.layer), 2 * np.eye(classes.max() + 1)[classes] - 1
        wide = width > len(hidden)
        squares, axes = np.linalg.eigh(hidden @ hidden.T if wide else hidden.T @ hidden)
        kept = squares > max(squares[-1], 1e-300) * 1e-14
        self._squares, axes = squares[kept], axes[:, kept]
        self._axes = hidden.T @ (axes / np.sqrt(self._squares)) if wide else axes
        self._pull = self._axes.T @ (hidden.T @ (roots * targets))
        few = rng.permutation(np.flatnonzero(weights > 0))[:_MOST_CALIBRATION_SAMPLES]
        self._checked = hidden[few] @ self._axes, roots[few], targets[few]

    def solve(self, c: float, sharpness: float = 0) -> dict[str, Array]:
        shrinking = 1 / (self._squares + 1 / c)
        solution = shrinking[:, None] * self._pull
        fitted = np.array([sharpness or self._fit_sharpness(shrinking, solution)])
        return self.layer | {"outputs": self._axes @ solution, "sharpness": fitted}

    def _fit_sharpness(self, shrinking: Array, solution: Array) -> float:
        """Ridge regression gives each sample's score without that sample in closed form."""
        projected, roots, targets = self._checked
        leverage = (projected**2 @ shrinking)[:, None]
        unseen = targets - (targets - projected @ solution / roots) / np.maximum(1 - leverage, 1e-9)

        def surprise(sharpness: float) -> float:
            return -float(np.log(softmax(sharpness * unseen, axis=1)[targets > 0] + 1e-9) @ roots[:, 0] ** 2)

        return min(_SHARPNESSES, key=surprise)


def hidden_layer(table: Array, arrays: Arrays) -> Array:
    """(samples, width). The sigmoid is written with tanh, which cannot overflow."""
    values = standardise(table, arrays) / 2 @ arrays["inputs"]
    values += arrays["biases"] / 2
    np.tanh(values, out=values)
    values += 1
    values *= 0.5
    return values


class FittedElm(TableClassifier):
    def predict(self, table: Array) -> Array:
        return softmax(self.arrays["sharpness"] * self.scores(table), axis=0)

    def scores(self, table: Array) -> Array:
        """(classes, pixels), near 1 for the class and -1 for the others."""
        outputs = self.arrays["outputs"]
        scores = np.empty((table.shape[1], outputs.shape[1]), outputs.dtype)
        step = max(_VALUES_AT_ONCE // len(outputs), 64)
        for start in range(0, len(scores), step):
            scores[start : start + step] = hidden_layer(table[:, start : start + step].T, self.arrays) @ outputs
        return np.ascontiguousarray(scores.T)

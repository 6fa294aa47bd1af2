"""The regularised extreme learning machine: one random hidden layer, and ridge regression on it."""

import numpy as np

from cropmap.arrays import Array, softmax
from cropmap.learners.base import Arrays, Shapes, TableClassifier, Tick, Workplace, as_float32, check_arrays
from cropmap.learners.scaling import fit_scaling, scaling_shapes, standardise
from cropmap.learners.training_set import TrainingSet
from cropmap.recipes.learners import Elm

# Half a megabyte of hidden values stays in the processor's cache.
_VALUES_AT_ONCE = 2**17
# Smaller matrix products cost more in calls than in arithmetic.
_FEWEST_PIXELS_AT_ONCE = 64
# Plenty for fitting one number.
_MOST_CALIBRATION_SAMPLES = 4000
# The log odds per unit of score that are tried.
_SHARPNESSES = np.geomspace(0.25, 32, 57)
# A solver holds matrices as large as the width squared, so only a few are kept.
_MOST_REMEMBERED = 4
# Eigenvalues below this share of the largest are rounding error.
_NEGLIGIBLE = 1e-14


def fit(learner: Elm, data: TrainingSet, rows: Array, seed: int, tick: Tick, workplace: Workplace) -> "FittedElm":
    solver = _solver_for(learner, data, rows, seed)
    tick(1)
    return FittedElm(as_float32(solver.solve(learner.c, learner.sharpness)))


def restore(learner: Elm, arrays: Arrays, features: int, classes: int, workplace: Workplace) -> "FittedElm":
    shapes: Shapes = {
        "inputs": ("float32", (features, learner.width)),
        "biases": ("float32", (learner.width,)),
        "outputs": ("float32", (learner.width, classes)),
        "sharpness": ("float32", (1,)),
    }
    check_arrays(arrays, scaling_shapes(features) | shapes)
    return FittedElm(arrays)


def _solver_for(learner: Elm, data: TrainingSet, rows: Array, seed: int) -> "ElmSolver":
    """The data remembers its last few solvers, so that tuning the penalty factorises only once."""
    key = (learner.width, learner.gain, learner.area_weight, seed, rows.tobytes())
    solver = data.memo.get(key)
    if solver is not None:
        return solver
    if len(data.memo) >= _MOST_REMEMBERED:
        data.memo.clear()
    table = data.table.take(rows, axis=1).T
    classes = data.samples.classes[rows]
    weights = np.bincount(classes)[classes] ** (learner.area_weight - 1.0)
    weights *= len(rows) / weights.sum()
    solver = ElmSolver(table, classes, weights, width=learner.width, gain=learner.gain, seed=seed)
    data.memo[key] = solver
    return solver


class ElmSolver:
    """One factorisation of the hidden layer, from which each penalty's solution costs only a product."""

    def __init__(self, table: Array, classes: Array, weights: Array, width: int, gain: float, seed: int) -> None:
        """The table is (samples, features), and the classes count from 0."""
        rng = np.random.default_rng(seed)
        self.layer = _random_layer(table, width, gain, rng)
        root_weights = np.sqrt(weights)[:, None]
        hidden = root_weights * hidden_layer(table, self.layer)
        # 1 for a sample's class, and -1 for the others.
        targets = 2 * np.eye(classes.max() + 1)[classes] - 1
        self._eigenvalues, self._axes = _principal_axes(hidden)
        self._projected_targets = self._axes.T @ (hidden.T @ (root_weights * targets))
        calibration_rows = rng.permutation(np.flatnonzero(weights > 0))[:_MOST_CALIBRATION_SAMPLES]
        self._calibration_projections = hidden[calibration_rows] @ self._axes
        self._calibration_root_weights = root_weights[calibration_rows]
        self._calibration_targets = targets[calibration_rows]

    def solve(self, c: float, sharpness: float = 0) -> dict[str, Array]:
        """The machine's arrays for a penalty of 1 / c. A sharpness of 0 is replaced by a fitted one."""
        shrinkage = 1 / (self._eigenvalues + 1 / c)
        solution = shrinkage[:, None] * self._projected_targets
        if not sharpness:
            sharpness = self._fit_sharpness(shrinkage, solution)
        return self.layer | {"outputs": self._axes @ solution, "sharpness": np.array([sharpness])}

    def _fit_sharpness(self, shrinkage: Array, solution: Array) -> float:
        """Ridge regression gives each sample's score without that sample in closed form."""
        projections = self._calibration_projections
        root_weights = self._calibration_root_weights
        targets = self._calibration_targets
        leverage = (projections**2 @ shrinkage)[:, None]
        residuals = targets - projections @ solution / root_weights
        left_out_scores = targets - residuals / np.maximum(1 - leverage, 1e-9)

        def log_loss(sharpness: float) -> float:
            of_true_class = softmax(sharpness * left_out_scores, axis=1)[targets > 0]
            return -float(np.log(of_true_class + 1e-9) @ root_weights[:, 0] ** 2)

        return min(_SHARPNESSES, key=log_loss)


def _random_layer(table: Array, width: int, gain: float, rng: np.random.Generator) -> dict[str, Array]:
    features = table.shape[1]
    # Divided by the root of their number, standardised features do not saturate the sigmoid.
    inputs = gain * rng.uniform(-1, 1, (features, width)) / features**0.5
    biases = rng.uniform(0, 1, width)
    return fit_scaling(table.T) | {"inputs": inputs.astype(table.dtype), "biases": biases.astype(table.dtype)}


def _principal_axes(hidden: Array) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of hidden.T @ hidden, by way of the smaller of the two Gram matrices."""
    samples, width = hidden.shape
    is_wide = width > samples
    gram = hidden @ hidden.T if is_wide else hidden.T @ hidden
    eigenvalues, axes = np.linalg.eigh(gram)
    kept = eigenvalues > max(eigenvalues[-1], 1e-300) * _NEGLIGIBLE
    eigenvalues = eigenvalues[kept]
    axes = axes[:, kept]
    if is_wide:
        axes = hidden.T @ (axes / np.sqrt(eigenvalues))
    return eigenvalues, axes


def hidden_layer(table: Array, arrays: Arrays) -> Array:
    """The hidden values as (samples, width). The sigmoid is written with tanh, which cannot overflow."""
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
        """The scores as (classes, pixels). They are near 1 for a pixel's class and near -1 for the others."""
        outputs = self.arrays["outputs"]
        scores = np.empty((table.shape[1], outputs.shape[1]), outputs.dtype)
        step = max(_VALUES_AT_ONCE // len(outputs), _FEWEST_PIXELS_AT_ONCE)
        for start in range(0, len(scores), step):
            pixels = table[:, start : start + step].T
            scores[start : start + step] = hidden_layer(pixels, self.arrays) @ outputs
        return np.ascontiguousarray(scores.T)

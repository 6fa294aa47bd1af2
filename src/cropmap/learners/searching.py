"""Minimises a function inside a box: the marine predators algorithm (Faramarzi et al. 2020), and random search."""

import math
from collections.abc import Callable

import numpy as np

from cropmap.arrays import Array

Cost = Callable[[Array], float]

# The paper's P, which scales every step.
_STEP = 0.5
# The paper's chance of a long jump, which it ascribes to fish aggregating devices (FADs).
_FADS = 0.2
# The deviation of the numerator in Mantegna's Lévy steps, for an exponent of 1.5.
_LEVY_SPREAD = 0.696575
# The paper's population.
_MOST_AGENTS = 25


def marine_predators(
    cost: Cost, low: Array, high: Array, evaluations: int, rng: np.random.Generator, start: Array | None = None
) -> tuple[Array, float]:
    """The best point and its cost after exactly this many evaluations.

    25,000 evaluations give the published 25 agents and 500 iterations.
    """
    agents = round((evaluations / 3) ** 0.5)
    agents = min(max(agents, 2), _MOST_AGENTS)
    # Each iteration has two turns, a hunt and a drift, and every agent is evaluated in both.
    iterations = math.ceil(evaluations / (2 * agents))
    prey = rng.uniform(low, high, (agents, len(low)))
    if start is not None:
        prey[0] = start
    best_points = prey.copy()
    best_costs = np.full(agents, np.inf)
    for turn in range(2 * iterations):
        evaluations_left = max(evaluations - turn * agents, 0)
        for agent, point in enumerate(np.clip(prey, low, high)[:evaluations_left]):
            point_cost = cost(point)
            if point_cost <= best_costs[agent]:
                best_points[agent] = point
                best_costs[agent] = point_cost
        done = turn // 2 / iterations
        damping = (1 - done) ** (2 * done)
        if turn % 2 == 0:
            prey = _hunt(best_points, elite=best_points[best_costs.argmin()], done=done, damping=damping, rng=rng)
        else:
            prey = _drift(best_points, low=low, high=high, damping=damping, rng=rng)
    return best_points[best_costs.argmin()], float(best_costs.min())


def _hunt(prey: Array, elite: Array, done: float, damping: float, rng: np.random.Generator) -> Array:
    """The prey take Brownian steps at first, and the predator Lévy steps at the end. In between, each moves half."""
    uniform = rng.random(prey.shape)
    brownian = rng.standard_normal(prey.shape)
    levy = 0.05 * rng.normal(0, _LEVY_SPREAD, prey.shape) / np.abs(rng.standard_normal(prey.shape)) ** (2 / 3)

    def flee(steps: Array) -> Array:
        return prey + _STEP * uniform * steps * (elite - steps * prey)

    def chase(steps: Array) -> Array:
        return elite + _STEP * damping * steps * (steps * elite - prey)

    if done < 1 / 3:
        return flee(brownian)
    if done < 2 / 3:
        in_first_half = np.arange(len(prey))[:, None] < len(prey) // 2
        return np.where(in_first_half, flee(levy), chase(brownian))
    return chase(levy)


def _drift(prey: Array, low: Array, high: Array, damping: float, rng: np.random.Generator) -> Array:
    """Either a long jump along a few axes, or a step along the line between two other agents."""
    if rng.random() < _FADS:
        jumps = damping * rng.uniform(low, high, prey.shape)
        jumping = rng.random(prey.shape) < _FADS
        return prey + jumps * jumping
    reach = _FADS + (1 - _FADS) * rng.random()
    return prey + reach * (rng.permutation(prey) - rng.permutation(prey))


def random_search(
    cost: Cost, low: Array, high: Array, evaluations: int, rng: np.random.Generator, start: Array | None = None
) -> tuple[Array, float]:
    """The best of this many random points, and its cost."""
    points = rng.uniform(low, high, (evaluations, len(low)))
    if start is not None:
        points[0] = start
    costs = [cost(point) for point in points]
    return points[np.argmin(costs)], min(costs)


SEARCHES = {"marine-predators": marine_predators, "random": random_search}

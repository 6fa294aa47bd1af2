"""Minimises a function inside a box: the marine predators algorithm (Faramarzi et al. 2020), and random search."""

from collections.abc import Callable

import numpy as np

from cropmap.arrays import Array

Cost = Callable[[Array], float]

_STEP = 0.5
_FADS = 0.2
_LEVY_SPREAD = 0.696575
_MOST_AGENTS = 25


def marine_predators(
    cost: Cost, low: Array, high: Array, evaluations: int, rng: np.random.Generator, start: Array | None = None
) -> tuple[Array, float]:
    """The best point and its cost after exactly this many evaluations. 25,000 give the published 25 agents x 500."""
    agents = min(max(round((evaluations / 3) ** 0.5), 2), _MOST_AGENTS)
    iterations = -(-evaluations // (2 * agents))
    prey = rng.uniform(low, high, (agents, len(low)))
    if start is not None:
        prey[0] = start
    remembered, costs = prey.copy(), np.full(agents, np.inf)
    for turn in range(2 * iterations):
        for agent, point in enumerate(np.clip(prey, low, high)[: max(evaluations - turn * agents, 0)]):
            if (found := cost(point)) <= costs[agent]:
                remembered[agent], costs[agent] = point, found
        done = turn // 2 / iterations
        damping = (1 - done) ** (2 * done)
        if turn % 2 == 0:
            prey = _hunt(remembered, remembered[costs.argmin()], done, damping, rng)
        elif rng.random() < _FADS:
            prey = remembered + damping * rng.uniform(low, high, prey.shape) * (rng.random(prey.shape) < _FADS)
        else:
            reach = _FADS + (1 - _FADS) * rng.random()
            prey = remembered + reach * (rng.permutation(remembered) - rng.permutation(remembered))
    return remembered[costs.argmin()], float(costs.min())


def _hunt(prey: Array, elite: Array, done: float, damping: float, rng: np.random.Generator) -> Array:
    """Brownian steps of the prey first, Lévy steps of the predator last, and half of each in between."""
    uniform, brownian = rng.random(prey.shape), rng.standard_normal(prey.shape)
    levy = 0.05 * rng.normal(0, _LEVY_SPREAD, prey.shape) / np.abs(rng.standard_normal(prey.shape)) ** (2 / 3)

    def flee(steps: Array) -> Array:
        return prey + _STEP * uniform * steps * (elite - steps * prey)

    def chase(steps: Array) -> Array:
        return elite + _STEP * damping * steps * (steps * elite - prey)

    if done < 1 / 3:
        return flee(brownian)
    if done < 2 / 3:
        return np.where(np.arange(len(prey))[:, None] < len(prey) // 2, flee(levy), chase(brownian))
    return chase(levy)


def random_search(
    cost: Cost, low: Array, high: Array, evaluations: int, rng: np.random.Generator, start: Array | None = None
) -> tuple[Array, float]:
    points = rng.uniform(low, high, (evaluations, len(low)))
    if start is not None:
        points[0] = start
    costs = [cost(point) for point in points]
    return points[np.argmin(costs)], min(costs)


SEARCHES = {"marine-predators": marine_predators, "random": random_search}

"""Estimates the classes' shares of a scene from its probabilities (Saerens et al. 2002), and maps them at that size.

Where classes overlap, whatever sets the scene apart from the labels is taken for a change in proportions, and whole
classes vanish. Their sum is still sound, so the classes that are not trusted are corrected together, as one.
"""

from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array

_ROUNDS = 60
_MOST_FAVOUR = 2.0


@dataclass(frozen=True)
class Proportions:
    shares: Array
    """Of the map that results."""
    log_odds: Array
    favour: Array
    """Factors on the probabilities when a class is chosen. The likeliest class alone would map rare ones too seldom."""


def estimate_proportions(probabilities: Array, biases: Array, trust: Array, rarest: float) -> Proportions:
    """For (classes, pixels), which the log odds `biases` would suit to equal classes. `trust` is for each class."""
    count, implied = len(probabilities), np.exp(-biases)
    even, shares = probabilities / implied[:, None], np.full(count, 1 / count)
    for _ in range(_ROUNDS):
        shares = (shares * (even @ (1 / (shares @ even))) / even.shape[1] + rarest) / (1 + count * rarest)

    def gap(wanted: Array, found: Array) -> Array:
        doubt = 1 - trust + 1e-9
        return trust * np.log(wanted / found) + doubt * np.log(doubt @ wanted / (doubt @ found))

    log_odds = gap(shares, implied)
    posterior = probabilities * np.exp(log_odds)[:, None]
    posterior /= posterior.sum(axis=0)
    expected, logs, favour = posterior.mean(axis=1), np.log(posterior.T + 1e-300, order="C"), np.zeros(count)

    def mapped() -> Array:
        return np.bincount((logs + favour).argmax(axis=1), minlength=count) / len(logs) + rarest / 10

    for turn in range(_ROUNDS if trust.any() else 0):
        favour += 0.5 * 0.96**turn * np.clip(gap(expected + rarest / 10, mapped()), -1, 1)
        favour = np.clip(favour - expected @ favour, -_MOST_FAVOUR, _MOST_FAVOUR)
    # Left to run, even a little trust would match the areas in full.
    favour *= trust.max()
    return Proportions(mapped() / mapped().sum(), log_odds, np.exp(favour).astype(np.float32))

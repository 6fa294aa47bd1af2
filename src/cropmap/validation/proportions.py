"""Estimates the classes' shares of a scene from its probabilities (Saerens et al. 2002), and maps them at that size."""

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


def estimate_proportions(even: Array, trust: float, rarest: float) -> Proportions:
    """`even` has (classes, pixels) probabilities for equal classes. A `trust` of 0 would change nothing."""
    count, even = len(even), even.astype(float)
    shares = np.full(count, 1 / count)
    for _ in range(_ROUNDS):
        shares = (shares * (even @ (1 / (shares @ even))) / even.shape[1] + rarest) / (1 + count * rarest)
    log_odds = trust * np.log(shares * count)
    posterior = even * np.exp(log_odds)[:, None]
    posterior /= posterior.sum(axis=0)
    expected, logs, favour = posterior.mean(axis=1), np.log(posterior.T + 1e-300, order="C"), np.zeros(count)
    for turn in range(_ROUNDS):
        mapped = np.bincount((logs + favour).argmax(axis=1), minlength=count) / len(logs)
        favour += 0.5 * 0.96**turn * np.clip(np.log((expected + rarest / 10) / (mapped + rarest / 10)), -1, 1)
        favour = np.clip(favour - expected @ favour, -_MOST_FAVOUR, _MOST_FAVOUR)
    mapped = np.bincount((logs + trust * favour).argmax(axis=1), minlength=count) / len(logs) + rarest / 10
    return Proportions(mapped / mapped.sum(), log_odds, np.exp(trust * favour).astype(np.float32))

"""Estimates the classes' shares of a scene from its probabilities (Saerens et al. 2002), and maps them at that size.

Where classes overlap, whatever sets the scene apart from the labels is taken for a change in proportions, and whole
classes vanish. Their sum is still sound, so the classes with little correction of their own move together, as one.
"""

from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array

# Enough for the shares and the favours to settle.
_ROUNDS = 60
# In log odds. Beyond this, a class would win pixels where it is plainly unlikely.
_MOST_FAVOUR = 2.0


@dataclass(frozen=True)
class Proportions:
    shares: Array
    """Each class's share of the map that results."""
    log_odds: Array
    """Added to the probabilities' logarithms, to suit them to the scene."""
    favour: Array
    """Factors on the probabilities when a class is chosen. The likeliest class alone would map rare ones too seldom."""


def estimate_proportions(probabilities: Array, biases: Array, correction: Array, rarest: float) -> Proportions:
    """Estimate the proportions from probabilities as (classes, pixels).

    `biases` are the log odds that would suit the probabilities to equal classes. `correction` says how far each class's
    odds follow its own share, from 0 to 1. `rarest` is added to every share, so that no class vanishes.
    """
    implied_shares = np.exp(-biases)
    shares = _likeliest_shares(probabilities / implied_shares[:, None], rarest)
    log_odds = _log_ratios(shares, implied_shares, correction)
    posterior = probabilities * np.exp(log_odds)[:, None]
    posterior /= posterior.sum(axis=0)

    expected_shares = posterior.mean(axis=1)
    log_posterior = np.log(posterior.T + 1e-300, order="C")
    floor = rarest / 10
    favour = np.zeros(len(probabilities))
    if correction.any():
        for round_number in range(_ROUNDS):
            mapped_shares = _winning_shares(log_posterior + favour) + floor
            shortfall = _log_ratios(expected_shares + floor, mapped_shares, correction)
            step = 0.5 * 0.96**round_number
            favour += step * np.clip(shortfall, -1, 1)
            favour = np.clip(favour - expected_shares @ favour, -_MOST_FAVOUR, _MOST_FAVOUR)
    # Left to run, even a little correction would match the areas in full.
    favour *= correction.max()
    mapped_shares = _winning_shares(log_posterior + favour) + floor
    return Proportions(
        shares=mapped_shares / mapped_shares.sum(), log_odds=log_odds, favour=np.exp(favour).astype(np.float32)
    )


def _likeliest_shares(likelihoods: Array, rarest: float) -> Array:
    """The shares that best explain (classes, pixels) likelihoods, by expectation and maximisation."""
    class_count, pixel_count = likelihoods.shape
    shares = np.full(class_count, 1 / class_count)
    for _ in range(_ROUNDS):
        evidence = shares @ likelihoods
        mean_posterior = shares * (likelihoods @ (1 / evidence)) / pixel_count
        shares = (mean_posterior + rarest) / (1 + class_count * rarest)
    return shares


def _log_ratios(wanted: Array, present: Array, correction: Array) -> Array:
    """The log odds that lead from the present shares to the wanted ones: partly for each class, and partly pooled."""
    pooling = 1 - correction + 1e-9
    pooled_log_ratio = np.log(pooling @ wanted / (pooling @ present))
    return correction * np.log(wanted / present) + pooling * pooled_log_ratio


def _winning_shares(scores: Array) -> Array:
    """The share of (pixels, classes) in which each class has the highest score."""
    pixel_count, class_count = scores.shape
    return np.bincount(scores.argmax(axis=1), minlength=class_count) / pixel_count

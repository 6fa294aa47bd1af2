"""Operations on (classes, pixels) probabilities."""

import numpy as np

from cropmap.arrays import Array

NO_CLASS = -1


def most_probable(probabilities: Array) -> tuple[Array, Array]:
    """argmax and max along the classes, several times faster than NumPy's strided argmax; NO_CLASS where all are 0."""
    best = probabilities.max(axis=0)
    outputs = np.zeros(len(best), np.intp)
    for output in reversed(range(len(probabilities))):
        np.putmask(outputs, probabilities[output] == best, output)
    np.putmask(outputs, best == 0, NO_CLASS)
    return outputs, best


def favouring(probabilities: Array, outputs: Array) -> Array:
    """With any likelier class cut to just below the given one, which so keeps its probability and wins."""
    favoured = np.take_along_axis(probabilities, outputs[None], axis=0)
    cut = np.minimum(probabilities, favoured * np.float32(0.999))
    np.put_along_axis(cut, outputs[None], favoured, axis=0)
    return cut


def summed_by(owners: Array, probabilities: Array, count: int = 0) -> Array:
    """(classes, owners), given the number of each pixel's owner."""
    return np.array([np.bincount(owners, of_class, count) for of_class in probabilities])

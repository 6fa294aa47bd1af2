"""Random changes to training images that leave their classes as they are."""

import numpy as np
import torch
from torch.nn import functional

from cropmap.arrays import Array
from cropmap.recipes.networks import Network

IGNORED = -1
"""The target of a pixel that has no label."""

# Four right angles, each with and without a mirror.
_ORIENTATIONS = 8
# A smaller deviation leaves an image as it is.
_LEAST_BLUR = 0.1


def augment(learner: Network, images: Array, targets: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Change standardised (images, rows, columns, channels), which have a target each or one for each pixel.

    The arguments may be changed in place.
    """
    count = len(images)
    targets_are_pixels = targets.ndim > 1
    _jitter(images, learner.jitter, rng)
    orientations = rng.integers(_ORIENTATIONS, size=count)
    if learner.flips:
        _orient(images, orientations)
        if targets_are_pixels:
            _orient(targets, orientations)
    if learner.rotation:
        angles = np.radians(rng.uniform(-learner.rotation, learner.rotation, count))
        images = _turned(images, angles, "bilinear")
        if targets_are_pixels:
            targets = _turned_targets(targets, angles)
    if learner.blur:
        deviations = rng.uniform(min(_LEAST_BLUR, learner.blur), learner.blur, (count, 1, 1, 1))
        images = _blurred(images, deviations)
    return images, targets


def _jitter(images: Array, strength: float, rng: np.random.Generator) -> None:
    brightness = rng.standard_normal((len(images), 1, 1, 1), np.float32)
    tint = rng.standard_normal((len(images), 1, 1, images.shape[-1]), np.float32)
    # Exactly 0 is what stands in for missing data.
    has_data = images != 0
    images += has_data * (strength * (brightness + tint / 2))


def _orient(images: Array, orientations: Array) -> None:
    for orientation in range(1, _ORIENTATIONS):
        chosen = orientations == orientation
        mirrored, right_angles = divmod(orientation, 4)
        oriented = images[chosen]
        if mirrored:
            oriented = oriented[:, ::-1]
        images[chosen] = np.rot90(oriented, right_angles, axes=(1, 2))


def _turned(images: Array, angles: Array, mode: str) -> Array:
    cosines = np.cos(angles)
    sines = np.sin(angles)
    zeros = np.zeros_like(angles)
    matrices = torch.tensor(np.array([[cosines, -sines, zeros], [sines, cosines, zeros]]), dtype=torch.float32)
    layers = torch.from_numpy(images).permute(0, 3, 1, 2)
    grid = functional.affine_grid(matrices.permute(2, 0, 1), list(layers.shape), align_corners=False)
    return functional.grid_sample(layers, grid, mode, align_corners=False).permute(0, 2, 3, 1).numpy()


def _turned_targets(targets: Array, angles: Array) -> Array:
    # Turning fills the corners with 0, so the targets are shifted for that to mean IGNORED.
    shifted = (targets - IGNORED).astype(np.float32)
    turned = _turned(shifted[..., None], angles, "nearest")[..., 0]
    return turned.astype(np.int64) + IGNORED


def _blurred(images: Array, deviations: Array) -> Array:
    """A Gaussian blur over 3 x 3 pixels, first down and then across."""
    neighbour_weight = np.exp(-0.5 / deviations**2).astype(np.float32)
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)), "edge")
    down = padded[:, 1:-1] + neighbour_weight * (padded[:, :-2] + padded[:, 2:])
    across = down[:, :, 1:-1] + neighbour_weight * (down[:, :, :-2] + down[:, :, 2:])
    return across / (1 + 2 * neighbour_weight) ** 2

"""Random changes to training images that leave their classes as they are."""

import numpy as np
import torch
from torch.nn import functional

from cropmap.arrays import Array
from cropmap.learners.nets.settings import Network

IGNORED = -1


def augment(settings: Network, images: Array, targets: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """For standardised (images, rows, columns, channels), with a class for each image or for each pixel."""
    count, dense = len(images), targets.ndim > 1
    shared, own = (rng.standard_normal((count, 1, 1, n), np.float32) for n in (1, images.shape[-1]))
    # Exactly 0 is what stands in for missing data.
    images += (images != 0) * (settings.jitter * (shared + own / 2))
    turns = rng.integers(8, size=count)
    for turn in range(1, 8 if settings.flips else 0):
        for array in (images, targets) if dense else (images,):
            array[turns == turn] = np.rot90(array[turns == turn][:, :: -1 if turn >= 4 else 1], turn, axes=(1, 2))
    if settings.rotation:
        angles = np.radians(rng.uniform(-settings.rotation, settings.rotation, count))
        images = _turned(images, angles, "bilinear")
        if dense:
            shifted = _turned((targets - IGNORED).astype(np.float32)[..., None], angles, "nearest")
            targets = shifted[..., 0].astype(np.int64) + IGNORED
    if settings.blur:
        side = np.exp(-0.5 / rng.uniform(min(0.1, settings.blur), settings.blur, (count, 1, 1, 1)) ** 2).astype(
            np.float32
        )
        padded = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)), "edge")
        down = padded[:, 1:-1] + side * (padded[:, :-2] + padded[:, 2:])
        images = (down[:, :, 1:-1] + side * (down[:, :, :-2] + down[:, :, 2:])) / (1 + 2 * side) ** 2
    return images, targets


def _turned(images: Array, angles: Array, mode: str) -> Array:
    cosines, sines, zeros = np.cos(angles), np.sin(angles), np.zeros_like(angles)
    matrices = torch.tensor(np.array([[cosines, -sines, zeros], [sines, cosines, zeros]]), dtype=torch.float32)
    layers = torch.from_numpy(images).permute(0, 3, 1, 2)
    grid = functional.affine_grid(matrices.permute(2, 0, 1), list(layers.shape), align_corners=False)
    return functional.grid_sample(layers, grid, mode, align_corners=False).permute(0, 2, 3, 1).numpy()

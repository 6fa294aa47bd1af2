"""How large a patch network is."""

import math
from typing import Any

import torch
from torch import nn

from cropmap.nets.devices import seeded
from cropmap.nets.patch_layers import PatchLayers
from cropmap.recipes.networks import PatchNet

# A batch norm subtracts, divides, multiplies and adds.
_PER_NORMALISED_VALUE = 4


def hollow(learner: PatchNet, features: int, classes: int) -> PatchLayers:
    """The network with the shapes of its weights, but no memory for them."""
    with seeded(0), torch.device("meta"):
        return PatchLayers(learner, features, classes).eval()


def network_size(learner: PatchNet, features: int, classes: int) -> tuple[int, int]:
    """The number of parameters, and of operations for one patch: multiply-accumulates, and those of batch norms."""
    network = hollow(learner, features, classes)
    operations = []

    def count(layer: Any, inputs: object, output: torch.Tensor) -> None:
        is_norm = isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)
        per_output = _PER_NORMALISED_VALUE if is_norm else math.prod(layer.weight.shape[1:])
        operations.append(output.numel() * per_output)

    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear | nn.BatchNorm1d | nn.BatchNorm2d):
            layer.register_forward_hook(count)
    network(torch.zeros(1, features, learner.patch, learner.patch, device="meta"))
    return sum(weights.numel() for weights in network.parameters()), sum(operations)

"""How large a patch network is."""

import math
from typing import Any

import torch
from torch import nn

from cropmap.learners.nets.devices import seeded
from cropmap.learners.nets.patch_layers import PatchLayers
from cropmap.learners.nets.patch_net import PatchNet

_PER_NORMALISED_VALUE = 4


def hollow(settings: PatchNet, features: int, classes: int) -> PatchLayers:
    """With the shapes of its weights, but no memory for them."""
    with seeded(0), torch.device("meta"):
        return PatchLayers(settings, features, classes).eval()


def network_size(settings: PatchNet, features: int, classes: int) -> tuple[int, int]:
    """Parameters, and operations for one patch: multiply-accumulates, and four for each batch norm's output."""
    network, operations = hollow(settings, features, classes), []

    def count(layer: Any, _: object, output: torch.Tensor) -> None:
        is_norm = isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)
        operations.append(output.numel() * (_PER_NORMALISED_VALUE if is_norm else math.prod(layer.weight.shape[1:])))

    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear | nn.BatchNorm1d | nn.BatchNorm2d):
            layer.register_forward_hook(count)
    network(torch.zeros(1, features, settings.patch, settings.patch, device="meta"))
    return sum(weights.numel() for weights in network.parameters()), sum(operations)

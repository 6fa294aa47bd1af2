"""SimAM (Yang et al. 2021): attention without parameters, which favours values that stand out in their channel."""

import torch
from torch import Tensor, nn

# The paper's regulariser, which keeps a flat channel from dividing by zero.
_LAMBDA = 1e-4


def simam(values: Tensor) -> Tensor:
    squares = (values - values.mean(dim=(2, 3), keepdim=True)).square()
    variance = squares.sum(dim=(2, 3), keepdim=True) / max(values.shape[2] * values.shape[3] - 1, 1)
    return values * torch.sigmoid(squares * (0.25 / (variance + _LAMBDA)) + 0.5)


def add_simam(efficientnet: nn.Module, place: str) -> None:
    """Put SimAM before a batch norm of every block, which soon undoes its shrinking.

    It is added as a hook, so that the weights keep their ImageNet names.
    """
    for stage in efficientnet.get_submodule("blocks").children():
        for block in stage.children():
            norms = [layer for layer in block.children() if isinstance(layer, nn.BatchNorm2d)]
            norm = norms[0] if place == "first" else norms[-1]
            norm.register_forward_pre_hook(_attend)


def _attend(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return simam(inputs[0])

"""The layers of the small U-Net."""

import itertools
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from cropmap.arrays import Array


class Convolution(nn.Module):
    """Convolution, batch norm and ReLU. After training the norm is folded into the convolution."""

    def __init__(self, inputs: int, outputs: int, folded: bool, size: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=folded)
        self.norm = None if folded else nn.BatchNorm2d(outputs)

    def fold(self) -> None:
        if self.norm:
            self.conv, self.norm = fuse_conv_bn_eval(self.conv, self.norm), None

    def forward(self, values: Tensor) -> Tensor:
        values = self.conv(values)
        return (self.norm(values) if self.norm else values).relu_()


class UNetLayers(nn.Module):
    """Four levels with summed skip connections, which cost far less than concatenated ones."""

    def __init__(self, features: int, classes: int, widths: Sequence[int], folded: bool) -> None:
        super().__init__()
        steps = list(itertools.pairwise(widths))
        self.stem = Convolution(features, widths[0], folded)
        self.down = nn.ModuleList(
            nn.Sequential(Convolution(fine, coarse, folded, stride=2), Convolution(coarse, coarse, folded))
            for fine, coarse in steps
        )
        self.narrow = nn.ModuleList(Convolution(coarse, fine, folded, size=1) for fine, coarse in reversed(steps))
        self.blend = nn.ModuleList(Convolution(fine, fine, folded) for fine, _ in reversed(steps))
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        levels = [self.stem(image)]
        for down in self.down:
            levels.append(down(levels[-1]))
        values = levels.pop()
        for narrow, blend in zip(self.narrow, self.blend, strict=True):
            values = blend(functional.interpolate(narrow(values), scale_factor=2).add_(levels.pop()))
        return self.head(values)

    def shift_odds(self, log_odds: Array) -> None:
        assert self.head.bias is not None
        self.head.bias.data += Tensor(log_odds)

    def fold(self) -> None:
        for module in list(self.eval().modules()):
            if isinstance(module, Convolution):
                module.fold()

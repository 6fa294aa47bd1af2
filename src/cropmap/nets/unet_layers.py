"""The layers of the small U-Net."""

import itertools
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional


def _convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class UNetLayers(nn.Module):
    """Four levels with summed skip connections, which cost far less than concatenated ones."""

    def __init__(self, features: int, classes: int, widths: Sequence[int]) -> None:
        super().__init__()
        width_pairs = list(itertools.pairwise(widths))
        self.stem = _convolution(features, widths[0])
        self.down = nn.ModuleList(
            nn.Sequential(_convolution(fine, coarse, stride=2), _convolution(coarse, coarse))
            for fine, coarse in width_pairs
        )
        self.narrow = nn.ModuleList(_convolution(coarse, fine, size=1) for fine, coarse in reversed(width_pairs))
        self.blend = nn.ModuleList(_convolution(fine, fine) for fine, _ in reversed(width_pairs))
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        levels = [self.stem(image)]
        for down in self.down:
            levels.append(down(levels[-1]))
        values = levels.pop()
        for narrow, blend in zip(self.narrow, self.blend, strict=True):
            enlarged = functional.interpolate(narrow(values), scale_factor=2)
            enlarged += levels.pop()
            values = blend(enlarged)
        return self.head(values)

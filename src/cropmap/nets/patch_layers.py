"""A backbone with the papers' modules on it: pyramid pooling and the heads of Xu 2025, FGMF and CGAR of Miao 2025."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cropmap.errors import CropmapError
from cropmap.nets.backbones import build_backbone
from cropmap.nets.devices import Dropout
from cropmap.recipes.networks import PatchNet

# The units in the head's hidden layer.
_HIDDEN = 512
# The channels in which FGMF fuses its strides.
_FUSED = 128
# The channels in which CGAR compares the maps with its first guess.
_GUIDE = 64
# The cells along each side at the levels of the pyramid.
_PYRAMID_CELLS = (1, 2, 3, 6)


class PyramidPooling(nn.Module):
    """Adds the means over ever finer cells to the maps, which about doubles their channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        branch_channels = channels // len(_PYRAMID_CELLS)
        self.branches = nn.ModuleList(nn.Conv2d(channels, branch_channels, 1) for _ in _PYRAMID_CELLS)
        self.out_channels = channels + branch_channels * len(_PYRAMID_CELLS)

    def forward(self, maps: Tensor) -> Tensor:
        levels = [maps]
        for branch, cells in zip(self.branches, _PYRAMID_CELLS, strict=True):
            pooled = branch(functional.adaptive_avg_pool2d(maps, cells))
            levels.append(_resized(pooled, maps.shape[2:]))
        return torch.cat(levels, dim=1).relu()


class FineGrainedFusion(nn.Module):
    """FGMF: a learnt mean of the maps at several strides, at the resolution of the finest."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(nn.Conv2d(tap_channels, _FUSED, 1, bias=False), nn.BatchNorm2d(_FUSED), nn.SiLU())
            for tap_channels in channels
        )
        self.shares = nn.Parameter(torch.zeros(len(channels)))
        self.blend = nn.Conv2d(_FUSED, _FUSED, 3, padding=1, groups=_FUSED)

    def forward(self, taps: Sequence[Tensor]) -> Tensor:
        finest = taps[0].shape[2:]
        weighted = []
        for share, branch, tap in zip(self.shares.softmax(0), self.branches, taps, strict=True):
            weighted.append(_resized(share * branch(tap), finest))
        return self.blend(sum(weighted))


class GuidedAttention(nn.Module):
    """CGAR: a first guess at the class decides where to look."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.guess = nn.Linear(channels, classes)
        self.embed = nn.Linear(classes, _GUIDE)
        self.narrow = nn.Conv2d(channels, _GUIDE, 1)
        self.attend = nn.Conv2d(_GUIDE, 1, 1)

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        guess = self.guess(maps.mean(dim=(2, 3)))
        narrowed = self.narrow(maps)
        guide = self.embed(guess.softmax(1))[..., None, None]
        attention = self.attend((narrowed + guide).relu()).sigmoid()
        return maps * (1 + attention), guess


class PatchLayers(nn.Module):
    """A whole patch network. The names of its attributes are those of the arrays in a model file."""

    def __init__(self, learner: PatchNet, features: int, classes: int) -> None:
        super().__init__()
        self._patch = learner.patch
        self._side = learner.side_seen
        self._fuses = learner.fgmf
        self._needs_maps = learner.pyramid or learner.fgmf or learner.cgar
        self.backbone = build_backbone(learner, features).eval()
        channels = self._tap_channels(learner, features)
        self.fusion = FineGrainedFusion(channels) if learner.fgmf else None
        width = _FUSED if learner.fgmf else channels[-1]
        self.attention = GuidedAttention(width, classes) if learner.cgar else None
        self.on_maps = nn.Sequential()
        self.head = nn.Sequential()
        if learner.pyramid:
            pyramid = PyramidPooling(width)
            self.on_maps.append(pyramid)
            width = pyramid.out_channels
        if learner.hidden:
            self.head.extend([nn.Linear(width, _HIDDEN), nn.ReLU()])
            width = _HIDDEN
        if learner.batch_norm and learner.pyramid and not learner.hidden:
            self.on_maps.append(nn.BatchNorm2d(width))
        elif learner.batch_norm:
            self.head.append(nn.BatchNorm1d(width))
        self.head.append(Dropout(learner.dropout))
        self.classify = nn.Linear(width, classes)

    def embed(self, patches: Tensor) -> tuple[Tensor, Tensor | None]:
        """What the last layer sees, and CGAR's first guess if there is one."""
        taps = self._taps(patches)
        values = self.fusion(taps) if self.fusion else taps[-1]
        guess = None
        if self.attention:
            values, guess = self.attention(values)
        if self._needs_maps:
            values = self.on_maps(values).mean(dim=(2, 3))
        return self.head(values), guess

    def forward(self, patches: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        """The scores. In training, CGAR's first guess comes with them."""
        embeddings, guess = self.embed(patches)
        scores = self.classify(embeddings)
        if self.training and guess is not None:
            return scores, guess
        return scores

    def _tap_channels(self, learner: PatchNet, features: int) -> list[int]:
        """Run an empty patch through the backbone, which also shows whether it takes one of this size."""
        try:
            with torch.no_grad():
                taps = self._taps(torch.zeros(1, features, self._patch, self._patch))
        except (RuntimeError, AssertionError, AttributeError, ValueError) as error:
            raise CropmapError(
                f"{learner.network} cannot take {self._side} pixels with these settings ({str(error)[:200]}). "
                'Try a larger input, such as `settings={"input_size": 224}`, which most networks were made for.'
            ) from error
        return [tap.shape[1] for tap in taps]

    def _taps(self, patches: Tensor) -> list[Tensor]:
        """What the later layers take from the backbone: its vector, its last maps, or its maps at three strides."""
        # Training patches come with a margin, so that turning them leaves no empty corners.
        margin = (patches.shape[2] - self._patch) // 2
        inside = slice(margin, margin + self._patch)
        images = _resized(patches[..., inside, inside], (self._side, self._side))
        if not self._needs_maps:
            return [self.backbone(images)]
        if not self._fuses:
            return [self.backbone.forward_features(images)]
        last, stages = self.backbone.forward_intermediates(images)
        strides = [stage["reduction"] for stage in self.backbone.feature_info][-len(stages) :]
        return [stages[strides.index(4)], stages[strides.index(8)], last]


def _resized(maps: Tensor, shape: Sequence[int]) -> Tensor:
    if tuple(maps.shape[2:]) == tuple(shape):
        return maps
    return functional.interpolate(maps, tuple(shape), mode="bilinear")

"""A backbone with the papers' modules on it: pyramid pooling and the heads of Xu 2025, FGMF and CGAR of Miao 2025."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cropmap.errors import CropmapError
from cropmap.learners.nets.backbones import build_backbone
from cropmap.learners.nets.devices import Dropout
from cropmap.learners.nets.patch_net import PatchNet

_HIDDEN = 512
_FUSED = 128
_GUIDE = 64
_PYRAMID_CELLS = (1, 2, 3, 6)


class PyramidPooling(nn.Module):
    """Doubles the channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(nn.Conv2d(channels, channels // len(_PYRAMID_CELLS), 1) for _ in _PYRAMID_CELLS)

    def forward(self, maps: Tensor) -> Tensor:
        pooled = (
            branch(functional.adaptive_avg_pool2d(maps, n))
            for branch, n in zip(self.branches, _PYRAMID_CELLS, strict=True)
        )
        return torch.cat([maps, *(_resized(own, maps.shape[2:]) for own in pooled)], dim=1).relu()


class FineGrainedFusion(nn.Module):
    """FGMF: a learnt mean of several strides, at the finest."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(nn.Conv2d(own, _FUSED, 1, bias=False), nn.BatchNorm2d(_FUSED), nn.SiLU()) for own in channels
        )
        self.shares = nn.Parameter(torch.zeros(len(channels)))
        self.blend = nn.Conv2d(_FUSED, _FUSED, 3, padding=1, groups=_FUSED)

    def forward(self, taps: Sequence[Tensor]) -> Tensor:
        parts = zip(self.shares.softmax(0), self.branches, taps, strict=True)
        return self.blend(sum(_resized(share * branch(tap), taps[0].shape[2:]) for share, branch, tap in parts))


class GuidedAttention(nn.Module):
    """CGAR: a first guess at the class decides where to look."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.guess, self.embed = nn.Linear(channels, classes), nn.Linear(classes, _GUIDE)
        self.narrow, self.attend = nn.Conv2d(channels, _GUIDE, 1), nn.Conv2d(_GUIDE, 1, 1)

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        guess = self.guess(maps.mean(dim=(2, 3)))
        attention = self.attend((self.narrow(maps) + self.embed(guess.softmax(1))[..., None, None]).relu()).sigmoid()
        return maps * (1 + attention), guess


class PatchLayers(nn.Module):
    def __init__(self, settings: PatchNet, features: int, classes: int) -> None:
        super().__init__()
        self._patch, self._side, self._fuses = settings.patch, settings.side_seen, settings.fgmf
        self._needs_maps = settings.pyramid or settings.fgmf or settings.cgar
        self.backbone = build_backbone(settings, features).eval()
        try:
            with torch.no_grad():
                channels = [tap.shape[1] for tap in self._taps(torch.zeros(1, features, self._patch, self._patch))]
        except (RuntimeError, AssertionError, AttributeError, ValueError) as error:
            raise CropmapError(
                f"{settings.network} cannot take {self._side} pixels with these settings ({str(error)[:200]}). "
                "Try a larger --set input_size=N, such as the 224 that most networks were made for."
            ) from error
        self.fusion = FineGrainedFusion(channels) if settings.fgmf else None
        width = _FUSED if settings.fgmf else channels[-1]
        self.attention = GuidedAttention(width, classes) if settings.cgar else None
        self.on_maps, head = nn.Sequential(), nn.Sequential()
        if settings.pyramid:
            self.on_maps.append(PyramidPooling(width))
            width += width // len(_PYRAMID_CELLS) * len(_PYRAMID_CELLS)
        if settings.hidden:
            head.extend([nn.Linear(width, _HIDDEN), nn.ReLU()])
            width = _HIDDEN
        if settings.batch_norm and settings.pyramid and not settings.hidden:
            self.on_maps.append(nn.BatchNorm2d(width))
        elif settings.batch_norm:
            head.append(nn.BatchNorm1d(width))
        self.head, self.classify = head.append(Dropout(settings.dropout)), nn.Linear(width, classes)

    def embed(self, patches: Tensor) -> tuple[Tensor, Tensor | None]:
        """What the last layer sees, and CGAR's first guess."""
        taps, guess = self._taps(patches), None
        values = self.fusion(taps) if self.fusion else taps[-1]
        if self.attention:
            values, guess = self.attention(values)
        return self.head(self.on_maps(values).mean(dim=(2, 3)) if self._needs_maps else values), guess

    def forward(self, patches: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        values, guess = self.embed(patches)
        return (self.classify(values), guess) if self.training and guess is not None else self.classify(values)

    def _taps(self, patches: Tensor) -> list[Tensor]:
        # Training patches come with a margin, so that turning them leaves no empty corners.
        margin = (patches.shape[2] - self._patch) // 2
        images = _resized(patches[..., margin : margin + self._patch, margin : margin + self._patch], (self._side,) * 2)
        if not self._fuses:
            return [self.backbone.forward_features(images) if self._needs_maps else self.backbone(images)]
        last, stages = self.backbone.forward_intermediates(images)
        strides = [stage["reduction"] for stage in self.backbone.feature_info][-len(stages) :]
        return [stages[strides.index(4)], stages[strides.index(8)], last]


def _resized(maps: Tensor, shape: Sequence[int]) -> Tensor:
    return (
        maps if tuple(maps.shape[2:]) == tuple(shape) else functional.interpolate(maps, tuple(shape), mode="bilinear")
    )

"""The networks that turn a patch into features, and their pretrained weights."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import nn

from cropmap.errors import CropmapError, listing
from cropmap.learners.nets.devices import Dropout
from cropmap.learners.nets.patch_net import BACKBONES, PatchNet
from cropmap.learners.nets.simam import add_simam
from cropmap.scene import bands as vocabulary

_COLOURS = ("red", "green", "blue")


def build_backbone(settings: PatchNet, channels: int) -> Any:
    """With random weights. Called on patches, it gives one vector for each."""
    name = BACKBONES.get(settings.network, settings.network)
    if name == "lcnet-27":
        return _lcnet(
            *(nn.Conv2d(channels, 32, 5, padding=2), nn.MaxPool2d(3, 2), nn.ReLU()),
            *(nn.Conv2d(32, 64, 3, padding=1), nn.MaxPool2d(3, 2), nn.ReLU()),
            *(nn.Conv2d(64, 64, 3, padding=1), nn.MaxPool2d(3, 1, 1), nn.ReLU()),
        )
    if name == "lcnet-13":
        return _lcnet(nn.Conv2d(channels, 32, 3, 2), nn.ReLU(), nn.Conv2d(32, 64, 3, padding=1), nn.ReLU())
    if name == "dense":
        first, second = nn.Linear(channels * settings.side_seen**2, 512), nn.Linear(512, 256)
        return nn.Sequential(nn.Flatten(), first, nn.BatchNorm1d(512), nn.ReLU(), second, nn.ReLU())
    if name == "alexnet":
        return _alexnet(channels, settings.response_norm)
    import timm

    if not timm.is_model(name):
        raise CropmapError(
            f"There is no network '{name}'. Choose {listing(BACKBONES, 99)}, or a name from timm.list_models()."
        )
    backbone = timm.create_model(name, in_chans=channels, num_classes=0)
    if settings.simam != "none":
        add_simam(backbone, settings.simam)
    return backbone


def load_pretrained(backbone: nn.Module, settings: PatchNet, features: Sequence[str]) -> None:
    """Stops where the weights cannot be had."""
    name = BACKBONES.get(settings.network, settings.network)
    try:
        state = _from_file(Path(settings.weights)) if settings.weights else _downloaded(name)
        own = backbone.state_dict()
        # The layers that read the image are those whose shape changes with its number of channels.
        with torch.device("meta"):
            wider = build_backbone(settings, len(features) + 1).state_dict()
        mixing = colour_mixing(features)
        adapted = {
            key: torch.einsum("ocyx,cf->ofyx", state[key].float(), mixing)
            if wider[key].shape != own[key].shape
            else state[key]
            for key in own
            if not key.endswith("num_batches_tracked")
        }
        backbone.load_state_dict(own | adapted)
    except (OSError, RuntimeError, KeyError, ValueError, UnpicklingError, SafetensorError, EOFError) as error:
        source = settings.weights or "the model hub"
        raise CropmapError(
            f"The pretrained weights of {settings.network} cannot be had from {source} ({type(error).__name__}: "
            f"{str(error)[:200]}). Give a file with --set weights=FILE, or do without: --set pretrained=false."
        ) from error
    # Other bands have no filters of their own until the first layer has learnt some.
    if settings.frozen and sorted(features) == sorted(_COLOURS):
        _freeze(backbone, settings.frozen)


def _freeze(backbone: Any, stages: int) -> None:
    last = backbone.feature_info[min(stages, len(backbone.feature_info)) - 1]["module"]
    names = [name for name, _ in backbone.named_modules()]
    for name in names[1 : names.index(last) + 1]:
        if not last.startswith(f"{name}."):
            backbone.get_submodule(name).requires_grad_(False)


def colour_mixing(features: Sequence[str]) -> torch.Tensor:
    """(3, features): red, green and blue keep their own filters, and others get the mean. Grey input is unchanged."""
    names = [vocabulary.split(feature)[0] for feature in features]
    own = [vocabulary.find(colour, names) for colour in _COLOURS]
    mixing = torch.tensor([[float(name == band) if name in own else 1 / 3 for name in names] for band in own])
    mixing[mixing.sum(dim=1) == 0] = 1
    return mixing / mixing.sum(dim=1, keepdim=True)


def _from_file(path: Path) -> dict[str, torch.Tensor]:
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    return torch.load(path, map_location="cpu", weights_only=True)


@lru_cache(1)
def _downloaded(name: str) -> dict[str, torch.Tensor]:
    if name == "alexnet":
        from torchvision.models import AlexNet_Weights

        return AlexNet_Weights.IMAGENET1K_V1.get_state_dict(progress=False, check_hash=True, weights_only=True)
    import timm

    return timm.create_model(name, pretrained=True).state_dict()


def _lcnet(*convolutions: nn.Module) -> nn.Module:
    """Pooling before the ReLU gives the same as after it, on a quarter of the values."""
    return nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(64 * 6 * 6, 256), nn.ReLU())


def _alexnet(channels: int, response_norm: bool) -> nn.Module:
    """Changed in place, so that its weights keep torchvision's names."""
    from torchvision.models import alexnet

    network = alexnet()
    network.features[0] = nn.Conv2d(channels, 64, 11, 4, 2)
    for place in (1, 4) if response_norm else ():
        network.features[place] = nn.Sequential(nn.ReLU(), nn.LocalResponseNorm(5, k=2))
    network.classifier[0], network.classifier[3], network.classifier[6] = Dropout(0.5), Dropout(0.5), nn.Identity()
    # PyTorch's default weights fade through seven layers without normalisation, and learning never starts.
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_uniform_(layer.weight)
    return network

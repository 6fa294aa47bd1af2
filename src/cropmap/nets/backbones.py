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
from cropmap.nets.devices import Dropout
from cropmap.nets.simam import add_simam
from cropmap.recipes.networks import BACKBONES, PatchNet
from cropmap.scene import bands as vocabulary

_COLOURS = ("red", "green", "blue")


def build_backbone(learner: PatchNet, channels: int) -> Any:
    """A network with random weights that gives one vector for each patch."""
    name = BACKBONES.get(learner.network, learner.network)
    if name == "lcnet-27":
        return _lcnet_27(channels)
    if name == "lcnet-13":
        return _lcnet_13(channels)
    if name == "dense":
        return _fully_connected(channels * learner.side_seen**2)
    if name == "alexnet":
        return _alexnet(channels, learner.response_norm)
    import timm

    if not timm.is_model(name):
        raise CropmapError(
            f"There is no network '{name}'. Choose {listing(BACKBONES, 99)}, or a name from timm.list_models()."
        )
    backbone = timm.create_model(name, in_chans=channels, num_classes=0)
    if learner.simam != "none":
        add_simam(backbone, learner.simam)
    return backbone


def load_pretrained(backbone: nn.Module, learner: PatchNet, features: Sequence[str]) -> None:
    """Give the backbone its ImageNet weights, adapted to these features. Raises CropmapError if they cannot be had."""
    name = BACKBONES.get(learner.network, learner.network)
    try:
        pretrained = _from_file(Path(learner.weights)) if learner.weights else _downloaded(name)
        backbone.load_state_dict(_adapted(pretrained, backbone, learner, features))
    except (OSError, RuntimeError, KeyError, ValueError, UnpicklingError, SafetensorError, EOFError) as error:
        source = learner.weights or "the model hub"
        raise CropmapError(
            f"The pretrained weights of {learner.network} cannot be had from {source} "
            f"({type(error).__name__}: {str(error)[:200]}). "
            'Give a file with `settings={"weights": "FILE"}`, or do without: `settings={"pretrained": False}`.'
        ) from error
    # Other bands have no fitting filters until the first layer has learnt some.
    if learner.frozen and sorted(features) == sorted(_COLOURS):
        _freeze(backbone, learner.frozen)


def _adapted(
    pretrained: dict[str, torch.Tensor], backbone: nn.Module, learner: PatchNet, features: Sequence[str]
) -> dict[str, torch.Tensor]:
    """The backbone's state with the pretrained weights, whose filters for colours become filters for the features."""
    # The layers that read the image are those whose shape changes with its number of channels.
    with torch.device("meta"):
        wider_state = build_backbone(learner, len(features) + 1).state_dict()
    mixing = colour_mixing(features)
    state = dict(backbone.state_dict())
    for name, initial in state.items():
        if name.endswith("num_batches_tracked"):
            continue
        reads_image = wider_state[name].shape != initial.shape
        if reads_image:
            state[name] = torch.einsum("ocyx,cf->ofyx", pretrained[name].float(), mixing)
        else:
            state[name] = pretrained[name]
    return state


def _freeze(backbone: Any, stages: int) -> None:
    """Stop the training of every module up to the end of this many stages."""
    stages = min(stages, len(backbone.feature_info))
    last_frozen = backbone.feature_info[stages - 1]["module"]
    # The first module is the backbone itself.
    names = [name for name, _ in backbone.named_modules()][1:]
    for name in names[: names.index(last_frozen) + 1]:
        # A module that contains the last one may contain later ones too.
        if not last_frozen.startswith(f"{name}."):
            backbone.get_submodule(name).requires_grad_(False)


def colour_mixing(features: Sequence[str]) -> torch.Tensor:
    """How much of each colour's filter each feature gets, as (3, features).

    Red, green and blue keep their filters, and other features get the mean. The response to grey is unchanged.
    """
    bands = [vocabulary.split(feature)[0] for feature in features]
    colour_bands = [vocabulary.find(colour, bands) for colour in _COLOURS]
    mixing = torch.zeros(len(_COLOURS), len(bands))
    for feature, band in enumerate(bands):
        if band not in colour_bands:
            mixing[:, feature] = 1 / len(_COLOURS)
        for colour, colour_band in enumerate(colour_bands):
            if band == colour_band:
                mixing[colour, feature] = 1
    # A colour that no feature stands for is spread over all of them.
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


def _lcnet_27(channels: int) -> nn.Module:
    """Pooling before the ReLU gives the same as after it, on a quarter of the values."""
    return nn.Sequential(
        nn.Conv2d(channels, 32, kernel_size=5, padding=2),
        nn.MaxPool2d(kernel_size=3, stride=2),
        nn.ReLU(),
        nn.Conv2d(32, 64, kernel_size=3, padding=1),
        nn.MaxPool2d(kernel_size=3, stride=2),
        nn.ReLU(),
        nn.Conv2d(64, 64, kernel_size=3, padding=1),
        nn.MaxPool2d(kernel_size=3, stride=1, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(64 * 6 * 6, 256),
        nn.ReLU(),
    )


def _lcnet_13(channels: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, 32, kernel_size=3, stride=2),
        nn.ReLU(),
        nn.Conv2d(32, 64, kernel_size=3, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(64 * 6 * 6, 256),
        nn.ReLU(),
    )


def _fully_connected(inputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(inputs, 512),
        nn.BatchNorm1d(512),
        nn.ReLU(),
        nn.Linear(512, 256),
        nn.ReLU(),
    )


def _alexnet(channels: int, response_norm: bool) -> nn.Module:
    """torchvision's AlexNet. Its layers are replaced in place, so that the weights keep their names."""
    from torchvision.models import alexnet

    network = alexnet()
    network.features[0] = nn.Conv2d(channels, 64, kernel_size=11, stride=4, padding=2)
    if response_norm:
        # The first two activations.
        for position in (1, 4):
            network.features[position] = nn.Sequential(nn.ReLU(), nn.LocalResponseNorm(5, k=2))
    network.classifier[0] = Dropout(0.5)
    network.classifier[3] = Dropout(0.5)
    network.classifier[6] = nn.Identity()
    # PyTorch's default weights fade through seven layers without normalisation, and learning never starts.
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_uniform_(layer.weight)
    return network

"""What every network needs from PyTorch: a device, repeatable random numbers, and its weights as arrays."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch
from torch import nn

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.learners.base import Arrays, check_arrays
from cropmap.learners.scaling import scaling_shapes

_GLOBAL_GENERATOR = threading.RLock()


def choose_device(name: str) -> torch.device:
    present = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    wanted = {"auto": present[0], "cuda": "cuda:0"}.get(name, name)
    if wanted not in present:
        raise CropmapError(f"--device {name} is not available. This computer's PyTorch offers {', '.join(present)}.")
    return torch.device(wanted)


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """Only where bfloat16 has instructions of its own; emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.autocast("cuda", torch.bfloat16, enabled=torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    native = device.type == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return torch.autocast("cpu", torch.bfloat16, enabled=native)


def placed(network: nn.Module, device: torch.device) -> nn.Module:
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def as_tensor(images: Array, device: torch.device) -> torch.Tensor:
    """From (images, rows, columns, channels), without reordering: channels-last is the fast layout."""
    return torch.from_numpy(images).to(device).permute(0, 3, 1, 2)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For building a network: layers draw their first weights from one global generator, which folds would share."""
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class Dropout(nn.Module):
    """With a generator of its own, which the training loop seeds for each step."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share, self.generator = share, torch.Generator()

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        if not (self.training and self.share):
            return values
        kept = torch.rand(values.shape, generator=self.generator) >= self.share
        return values * kept.to(values.device) / (1 - self.share)


def saved_arrays(network: nn.Module) -> dict[str, Array]:
    return {name: np.atleast_1d(tensor.contiguous().numpy()) for name, tensor in network.state_dict().items()}


def check_weights(network: nn.Module, arrays: Arrays, features: int) -> None:
    """Raises ValueError unless these are the network's weights and the scaling of its inputs."""
    own = network.state_dict().items()
    shapes = {name: (str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape) or (1,)) for name, tensor in own}
    check_arrays(arrays, scaling_shapes(features) | shapes)


def load_arrays(network: nn.Module, arrays: Arrays, features: int) -> None:
    check_weights(network, arrays, features)
    network.load_state_dict(
        {name: torch.tensor(arrays[name]).view_as(old) for name, old in network.state_dict().items()}
    )
    network.eval()

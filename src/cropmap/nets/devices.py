"""What every network needs from PyTorch: a device, repeatable random numbers, and its weights as arrays."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from torch import nn

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.learners.base import Arrays, Shapes, check_arrays
from cropmap.learners.scaling import scaling_shapes

_GLOBAL_GENERATOR = threading.RLock()


def choose_device(name: str) -> torch.device:
    """The device of this name. For "auto" it is the first CUDA device, or else the CPU."""
    available = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    available.append("cpu")
    if torch.backends.mps.is_available():
        available.append("mps")
    aliases = {"auto": available[0], "cuda": "cuda:0"}
    wanted = aliases.get(name, name)
    if wanted not in available:
        raise CropmapError(
            f'`device="{name}"` is not available. This computer\'s PyTorch offers {", ".join(available)}.'
        )
    return torch.device(wanted)


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """Compute in bfloat16 where the device has instructions for it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        # PyTorch answers for the current device, which need not be this one.
        with torch.cuda.device(device):
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.autocast("cuda", torch.bfloat16) if native else nullcontext()
    capabilities = torch.cpu.get_capabilities()
    native = device.type == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return torch.autocast("cpu", torch.bfloat16, enabled=native)


def placed(network: nn.Module, device: torch.device) -> nn.Module:
    return network.to(device, memory_format=_memory_format(device))  # type: ignore[call-overload]


def _memory_format(device: torch.device) -> torch.memory_format:
    """Channels-last is faster, but on MPS it is reported to give wrong gradients."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def ready_to_train(network: nn.Module, device: torch.device) -> nn.Module:
    for layer in network.modules():
        if not isinstance(layer, nn.Conv2d) or layer.stride == (1, 1):
            continue
        is_centred = layer.kernel_size[0] % 2 and layer.padding == (layer.kernel_size[0] // 2,) * 2
        if is_centred:
            layer.register_forward_pre_hook(_with_lone_pixel_padded)
    return placed(network, device).train()


def _with_lone_pixel_padded(_: nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    """In bfloat16 on a CPU, a strided convolution of one pixel gets stray memory as the gradient of its outer weights.

    With zeros beside the pixel its output is the same, and the gradient is right.
    """
    (images,) = inputs
    return nn.functional.pad(images, (0, 1, 0, 1)) if images.shape[2:] == (1, 1) else images


def as_tensor(images: Array, device: torch.device) -> torch.Tensor:
    """A tensor for (images, rows, columns, channels)."""
    tensor = torch.from_numpy(images).to(device).permute(0, 3, 1, 2)
    return tensor.contiguous() if _memory_format(device) == torch.contiguous_format else tensor


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Build a network inside this. Layers draw their first weights from one global generator, which folds share."""
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class Dropout(nn.Module):
    """Dropout with a separate generator, which the training loop seeds for each step."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share
        # It stays on the CPU, so that every device drops the same values.
        self.generator = torch.Generator()

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        if not (self.training and self.share):
            return values
        kept = torch.rand(values.shape, generator=self.generator) >= self.share
        return values * kept.to(values.device) / (1 - self.share)


def saved_arrays(network: nn.Module) -> dict[str, Array]:
    return {name: np.atleast_1d(tensor.cpu().contiguous().numpy()) for name, tensor in network.state_dict().items()}


def check_weights(network: nn.Module, arrays: Arrays, features: int) -> None:
    """Raise ValueError unless these are the network's weights and the scaling of its inputs."""
    shapes: Shapes = scaling_shapes(features)
    for name, tensor in network.state_dict().items():
        dtype = str(tensor.dtype).removeprefix("torch.")
        # A single number is saved as an array of one.
        shapes[name] = (dtype, tuple(tensor.shape) or (1,))
    check_arrays(arrays, shapes)


def load_arrays(network: nn.Module, arrays: Arrays, features: int) -> None:
    check_weights(network, arrays, features)
    state = {name: torch.tensor(arrays[name]).view_as(tensor) for name, tensor in network.state_dict().items()}
    network.load_state_dict(state)
    network.eval()

"""The training loop."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from cropmap.arrays import Array
from cropmap.learners.base import Tick

IGNORED = -1
_WARM_UP = 0.1


def use_one_thread() -> None:
    """Folds and tiles already fill the cores, and a fixed order of sums keeps results the same for any `workers`."""
    torch.set_num_threads(1)


def as_tensor(images: Array) -> torch.Tensor:
    """From (images, rows, columns, channels), without a copy: channels-last is the fast layout on a CPU."""
    return torch.from_numpy(images).permute(0, 3, 1, 2)


def initialise(network: nn.Module, seed: int) -> None:
    """From a generator of its own, since folds train side by side and PyTorch's global one is shared."""
    generator = torch.Generator().manual_seed(seed)
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.kaiming_uniform_(module.weight, a=math.sqrt(5), generator=generator)
            if module.bias is not None:
                nn.init.zeros_(module.bias)


def train(network: nn.Module, batches: Iterator[tuple[Array, Array]], steps: int, rate: float, tick: Tick) -> Array:
    """AdamW with a warm-up and a cosine decay. Returns each class's share of the targets that were not IGNORED."""
    network.to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(network.parameters(), rate, weight_decay=0.05, fused=True)
    mixed, seen = _has_fast_bfloat16(), np.ones(1)
    for step, (images, targets) in zip(range(1, steps + 1), batches, strict=False):
        done = step / steps
        optimiser.param_groups[0]["lr"] = rate * min(done / _WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2
        labelled = np.flatnonzero(targets != IGNORED)
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            scores = network(as_tensor(images))
        scores, truth = scores.movedim(1, -1).flatten(0, -2)[labelled].float(), targets.ravel()[labelled]
        loss = nn.functional.cross_entropy(scores, torch.from_numpy(truth))
        seen = seen + np.bincount(truth, minlength=scores.shape[1]) / len(truth)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        tick(done)
    return seen / seen.sum()


def _has_fast_bfloat16() -> bool:
    """Without these instructions bfloat16 is emulated, and slower than float32."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))

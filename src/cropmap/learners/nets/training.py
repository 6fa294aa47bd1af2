"""The one training loop of every network."""

import copy
import hashlib
import math
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
import torch
from torch import nn

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.learners.base import Findings, Tick
from cropmap.learners.nets.augmenting import IGNORED, augment
from cropmap.learners.nets.devices import Dropout, as_tensor, choose_device, mixed_precision, placed
from cropmap.learners.nets.settings import Network
from cropmap.learners.training_set import TrainingSet
from cropmap.validation.curves import Curve

Cutter = Callable[[Array, Array, np.random.Generator], tuple[Array, Array]]
"""Gives standardised images and targets around some samples, labelling only the rows of the second argument."""

_WARM_UP = 0.1
_CHECKS = 20
_CHECK_SAMPLES = 192
_SET_ASIDE = 6
_FOCAL_GAMMA = 2
_FIRST_GUESS_WEIGHT = 0.3
_SECONDS_BETWEEN_SAVES = 60


@dataclass
class _Progress:
    """Everything besides the network and its optimiser that it takes to go on after an interruption."""

    step: int = 0
    seen: list[float] = field(default_factory=list)
    fits: list[tuple[float, float]] = field(default_factory=list)
    """The loss and the accuracy of each step."""
    checks: list[tuple[int, float, float]] = field(default_factory=list)
    best: dict[str, torch.Tensor] | None = None


def train(
    settings: Network, network: nn.Module, cut: Cutter, data: TrainingSet, rows: Array, seed: int, tick: Tick
) -> tuple[Array, Findings]:
    """Leaves the network on the CPU. Returns how much each class counted in training, and the curves."""
    torch.set_num_threads(settings.threads)
    device, classes = choose_device(settings.workplace.device), data.samples.classes
    rows, aside = data.set_aside(rows, _SET_ASIDE, seed) if settings.patience else (rows, rows[:0])
    steps = math.ceil(settings.epochs * len(rows) / settings.batch) or settings.steps
    counts = np.bincount(classes[rows])
    chances = np.cumsum(1 / counts[classes[rows]] if settings.balanced else np.ones(len(rows)))
    rarity = counts.mean() / counts if settings.loss == "focal" and not settings.balanced else np.ones(len(counts))
    weights = torch.tensor(rarity, dtype=torch.float32, device=device)
    optimiser = _optimiser(settings, placed(network, device).train())
    checkpoint = _Checkpoint(settings, data, rows, seed, network, optimiser)
    progress = checkpoint.load() or _Progress(seen=[1.0] * len(counts))

    def batch(step: int) -> tuple[Array, Array]:
        # Seeded by the step, so that a resumed run goes on exactly as an unbroken one.
        rng = np.random.default_rng([seed, step])
        anchors = rows[np.searchsorted(chances, rng.uniform(0, chances[-1], settings.batch))]
        return augment(settings, *cut(anchors, rows, rng), rng)

    def loss_on(images: Array, targets: Array) -> tuple[torch.Tensor, float]:
        """With the share of the targets that it gets right."""
        with mixed_precision(device):
            outputs = network(as_tensor(images, device))
        scores, *guess = outputs if isinstance(outputs, tuple) else [outputs]
        losses = [_loss(own, targets, weights, settings.loss == "focal") for own in (scores, *guess)]
        labelled = targets != IGNORED
        guessed = scores.detach().movedim(1, -1)[torch.from_numpy(labelled)].argmax(dim=1).cpu().numpy()
        hits = (guessed == targets[labelled]).sum() / max(labelled.sum(), 1)
        return losses[0] + _FIRST_GUESS_WEIGHT * sum(losses[1:]), float(hits)

    def check() -> tuple[float, float]:
        rng = np.random.default_rng(seed)
        odds = 1 / np.bincount(classes[aside])[classes[aside]]
        anchors = rng.choice(aside, (math.ceil(_CHECK_SAMPLES / settings.batch), settings.batch), p=odds / odds.sum())
        network.eval()
        with torch.no_grad():
            losses, hits = zip(*(loss_on(*cut(own, aside, rng)) for own in anchors), strict=True)
        network.train()
        return torch.stack(losses).mean().item(), float(np.mean(hits))

    dropouts = [module for module in network.modules() if isinstance(module, Dropout)]
    # An accelerator would idle while the next batch is cut.
    with ThreadPoolExecutor(1) as ahead:
        coming = ahead.submit(batch, progress.step)
        while progress.step < steps and not _has_stalled(progress, settings.patience):
            images, targets = coming.result()
            coming = ahead.submit(batch, progress.step + 1)
            for number, dropout in enumerate(dropouts):
                dropout.generator.manual_seed(hash((seed, progress.step, number)) % 2**32)
            optimiser.param_groups[0]["lr"] = settings.learning_rate * _rate(settings, (progress.step + 0.5) / steps)
            optimiser.zero_grad()
            loss, hits = loss_on(images, targets)
            loss.backward()
            optimiser.step()
            _record(progress, loss.item(), hits, targets)
            if len(aside) and progress.step * _CHECKS // steps > (progress.step - 1) * _CHECKS // steps:
                progress.checks.append((progress.step, *check()))
                if progress.checks[-1][1] <= min(value for _, value, _ in progress.checks):
                    progress.best = copy.deepcopy(network.state_dict())
            try:
                tick(progress.step / steps)
            except (CancelledError, KeyboardInterrupt):
                checkpoint.save(progress)
                raise
            checkpoint.save_if_due(
                progress, finished=progress.step == steps or _has_stalled(progress, settings.patience)
            )
    if progress.best:
        network.load_state_dict(progress.best)
    network.cpu().eval()
    return np.array(progress.seen) * rarity, Findings(_curves(progress))


def shift_to_labels(data: TrainingSet, rows: Array, counted: Array) -> torch.Tensor:
    """Balanced batches teach rare classes best, but would map them too often. These log odds undo that."""
    labelled = np.bincount(data.samples.classes[rows], data.samples.weights[rows])
    return torch.tensor(np.log(labelled / labelled.sum() / (counted / counted.sum())), dtype=torch.float32)


def _optimiser(settings: Network, network: nn.Module) -> torch.optim.Optimizer:
    weights = [own for own in network.parameters() if own.requires_grad]
    shared: dict[str, Any] = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay, "fused": True}
    if settings.optimiser == "sgd":
        return torch.optim.SGD(weights, momentum=0.9, **shared)
    return (torch.optim.AdamW if settings.optimiser == "adamw" else torch.optim.Adam)(weights, **shared)


def _rate(settings: Network, done: float) -> float:
    if settings.schedule == "cosine":
        return min(done / _WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2
    return 0.1**done if settings.schedule == "tenth" else 1.0


def _loss(scores: torch.Tensor, targets: Array, weights: torch.Tensor, focal: bool) -> torch.Tensor:
    labelled = np.flatnonzero(targets != IGNORED)
    truth = torch.from_numpy(targets.ravel()[labelled]).to(scores.device, torch.int64)
    surprise = nn.functional.cross_entropy(
        scores.movedim(1, -1).flatten(0, -2)[labelled].float(), truth, reduction="none"
    )
    losses = weights[truth] * (1 - torch.exp(-surprise)) ** _FOCAL_GAMMA * surprise if focal else surprise
    return losses.sum() / max(len(labelled), 1)


def _record(progress: _Progress, loss: float, hits: float, targets: Array) -> None:
    if not math.isfinite(loss):
        raise CropmapError(f"Training diverged at step {progress.step + 1}. Lower the rate with --set learning_rate=N.")
    counts = np.bincount(targets[targets != IGNORED], minlength=len(progress.seen))
    progress.step, progress.seen = progress.step + 1, (progress.seen + counts / max(counts.sum(), 1)).tolist()
    progress.fits.append((loss, hits))


def _has_stalled(progress: _Progress, patience: int) -> bool:
    losses = [value for _, value, _ in progress.checks]
    return bool(losses) and len(losses) - 1 - int(np.argmin(losses)) >= patience


def _curves(progress: _Progress) -> list[Curve]:
    spans = np.array_split(np.arange(progress.step), min(progress.step, 2 * _CHECKS))
    means = np.array([np.mean(progress.fits[own[0] : own[-1] + 1], axis=0) for own in spans]).T.tolist()
    ends = [own[-1] + 1 for own in spans]
    advice = "If the loss is still falling steeply at the end, more steps would help."
    curves = [
        Curve(x_title="Steps", y_title="Training loss", x=ends, y=means[0], marks=[], caption=advice),
        Curve(x_title="Steps", y_title="Training accuracy", x=ends, y=means[1], marks=[]),
    ]
    if progress.checks:
        steps, *measured = np.array(progress.checks).T.tolist()
        best, kept = steps[int(np.argmin(measured[0]))], "The weights at the dashed line were kept."
        curves += [
            Curve(
                x_title="Steps", y_title=f"{name} on the fields set aside", x=steps, y=own, marks=[best], caption=kept
            )
            for name, own in zip(("Loss", "Accuracy"), measured, strict=True)
        ]
    return curves


class _Checkpoint:
    """Named by everything that decides the result, so that only the very same job resumes from it."""

    def __init__(
        self,
        settings: Network,
        data: TrainingSet,
        rows: Array,
        seed: int,
        network: nn.Module,
        optimiser: torch.optim.Optimizer,
    ) -> None:
        digest = hashlib.sha256(f"{settings.model_dump_json()} {seed}".encode())
        for array in (
            data.table[:, rows],
            data.samples.classes[rows],
            data.samples.rows[rows],
            data.samples.cols[rows],
        ):
            digest.update(array.tobytes())
        folder = settings.workplace.checkpoints
        self._path: Path | None = folder / f"{digest.hexdigest()[:24]}.pt" if folder else None
        self._network, self._optimiser, self._started = network, optimiser, time.monotonic()
        self._saved = self._started

    def load(self) -> _Progress | None:
        with suppress(OSError, RuntimeError, EOFError, UnpicklingError):
            if self._path:
                saved = torch.load(self._path, map_location="cpu", weights_only=True)
                self._network.load_state_dict(saved["network"])
                self._optimiser.load_state_dict(saved["optimiser"])
                return _Progress(**saved["progress"])
        return None

    def save_if_due(self, progress: _Progress, finished: bool) -> None:
        if time.monotonic() - (self._started if finished else self._saved) > _SECONDS_BETWEEN_SAVES:
            self.save(progress)

    def save(self, progress: _Progress) -> None:
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            state = {
                "network": self._network.state_dict(),
                "optimiser": self._optimiser.state_dict(),
                "progress": vars(progress),
            }
            torch.save(state, unfinished := self._path.with_suffix(".part"))
            unfinished.replace(self._path)
            self._saved = time.monotonic()

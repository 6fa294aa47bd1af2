"""The one training loop of every network."""

import math
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import nn

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.learners.base import Findings, Tick, Workplace
from cropmap.learners.training_set import TrainingSet
from cropmap.nets.augmenting import IGNORED, augment
from cropmap.nets.devices import Dropout, as_tensor, choose_device, mixed_precision, ready_to_train
from cropmap.nets.progress import Checkpoint, Progress, checkpoint_key
from cropmap.recipes.networks import Network

Cutter = Callable[[Array, Array, np.random.Generator], tuple[Array, Array]]
"""Gives standardised images and targets around some samples, labelling only the rows of the second argument."""

# The share of the steps over which the cosine schedule rises to its full rate.
_WARM_UP = 0.1
# With patience, one field in this many is set aside.
_SET_ASIDE = 6
# How often in a whole training those fields are checked.
_CHECKS = 20
# Few, so that all the checks together cost little beside the training.
_CHECK_SAMPLES = 192
# The usual exponent of the focal loss.
_FOCAL_GAMMA = 2
# CGAR's first guess has to be learnt too, but matters less than the final scores.
_FIRST_GUESS_WEIGHT = 0.3


def train(
    learner: Network,
    network: nn.Module,
    cut: Cutter,
    data: TrainingSet,
    rows: Array,
    *,
    seed: int,
    tick: Tick,
    workplace: Workplace,
) -> tuple[Array, Findings]:
    """Train the network and leave it on the CPU. Returns how much each class counted in training, and the curves."""
    torch.set_num_threads(learner.threads)
    device = choose_device(workplace.device)
    aside = rows[:0]
    if learner.patience:
        rows, aside = data.set_aside(rows, _SET_ASIDE, seed)
    steps = math.ceil(learner.epochs * len(rows) / learner.batch) if learner.epochs else learner.steps
    trainer = _Trainer(learner, network, cut, classes=data.samples.classes, rows=rows, seed=seed, device=device)
    checkpoint = Checkpoint(workplace.journal, checkpoint_key(learner, data, rows, seed), network, trainer.optimiser)
    # The exposure starts at 1, so that a class that is never drawn still has finite odds.
    progress = checkpoint.load() or Progress(class_exposure=[1.0] * len(trainer.class_weights))

    def is_finished() -> bool:
        return progress.step >= steps or progress.has_stalled(learner.patience)

    # An accelerator would idle while the next batch is cut.
    with ThreadPoolExecutor(1) as pool:
        next_batch = pool.submit(trainer.batch, progress.step)
        while not is_finished():
            images, targets = next_batch.result()
            next_batch = pool.submit(trainer.batch, progress.step + 1)
            loss, accuracy = trainer.learn(images, targets, step=progress.step, steps=steps)
            progress.record_step(loss, accuracy, targets[targets != IGNORED])
            if len(aside) and _is_check_due(progress.step, steps):
                check_loss, check_accuracy = trainer.check(aside)
                progress.record_check(check_loss, check_accuracy, network)
            try:
                tick(progress.step / steps)
            except (CancelledError, KeyboardInterrupt):
                checkpoint.save(progress)
                raise
            checkpoint.save_if_due(progress, finished=is_finished())
    if progress.best_weights:
        network.load_state_dict(progress.best_weights)
    network.cpu().eval()
    return np.array(progress.class_exposure) * trainer.class_weights, Findings(progress.curves())


def shift_to_labels(data: TrainingSet, rows: Array, counted: Array) -> torch.Tensor:
    """Balanced batches teach rare classes best, but would map them too often. These log odds undo that."""
    areas = np.bincount(data.samples.classes[rows], data.samples.weights[rows])
    labelled_shares = areas / areas.sum()
    trained_shares = counted / counted.sum()
    return torch.tensor(np.log(labelled_shares / trained_shares), dtype=torch.float32)


class _Trainer:
    """A network on its device, with the means to draw a batch, learn from it, and check what it has learnt."""

    def __init__(
        self,
        learner: Network,
        network: nn.Module,
        cut: Cutter,
        *,
        classes: Array,
        rows: Array,
        seed: int,
        device: torch.device,
    ) -> None:
        self._learner = learner
        self._network = ready_to_train(network, device)
        self._cut = cut
        self._classes = classes
        self._rows = rows
        self._seed = seed
        self._device = device
        self._dropouts = [module for module in network.modules() if isinstance(module, Dropout)]
        self.optimiser = _optimiser(learner, self._network)

        class_sizes = np.bincount(classes[rows])
        chances = 1 / class_sizes[classes[rows]] if learner.balanced else np.ones(len(rows))
        self._cumulative_chances = np.cumsum(chances)
        self.class_weights = np.ones(len(class_sizes))
        if learner.loss == "focal" and not learner.balanced:
            self.class_weights = class_sizes.mean() / class_sizes
        self._weights_on_device = torch.tensor(self.class_weights, dtype=torch.float32, device=device)

    def batch(self, step: int) -> tuple[Array, Array]:
        """The images and targets of a step."""
        # Seeded by the step, so that a resumed run goes on exactly as an unbroken one.
        rng = np.random.default_rng([self._seed, step])
        lots = rng.uniform(0, self._cumulative_chances[-1], self._learner.batch)
        anchors = self._rows[np.searchsorted(self._cumulative_chances, lots)]
        images, targets = self._cut(anchors, self._rows, rng)
        return augment(self._learner, images, targets, rng)

    def learn(self, images: Array, targets: Array, step: int, steps: int) -> tuple[float, float]:
        """Take one step. Returns the batch's loss and accuracy from before it."""
        for number, dropout in enumerate(self._dropouts):
            dropout.generator.manual_seed(hash((self._seed, step, number)) % 2**32)
        rate = self._learner.learning_rate
        self.optimiser.param_groups[0]["lr"] = rate * _share_of_rate(self._learner, done=(step + 0.5) / steps)
        self.optimiser.zero_grad()
        loss, accuracy = self._loss_and_accuracy(images, targets)
        loss.backward()
        self.optimiser.step()
        loss_value = loss.item()
        if not math.isfinite(loss_value):
            raise CropmapError(
                f"Training diverged at step {step + 1}. "
                f'Try a lower rate, such as `settings={{"learning_rate": {rate / 10:g}}}`.'
            )
        return loss_value, accuracy

    def check(self, aside: Array) -> tuple[float, float]:
        """The loss and accuracy on the rows set aside. Every check draws the same samples, evenly from the classes."""
        rng = np.random.default_rng(self._seed)
        classes = self._classes[aside]
        chances = 1 / np.bincount(classes)[classes]
        batch_count = math.ceil(_CHECK_SAMPLES / self._learner.batch)
        batches = rng.choice(aside, (batch_count, self._learner.batch), p=chances / chances.sum())
        losses = []
        accuracies = []
        self._network.eval()
        with torch.no_grad():
            for anchors in batches:
                images, targets = self._cut(anchors, aside, rng)
                loss, accuracy = self._loss_and_accuracy(images, targets)
                losses.append(loss)
                accuracies.append(accuracy)
        self._network.train()
        return torch.stack(losses).mean().item(), float(np.mean(accuracies))

    def _loss_and_accuracy(self, images: Array, targets: Array) -> tuple[torch.Tensor, float]:
        with mixed_precision(self._device):
            outputs = self._network(as_tensor(images, self._device))
        scores, first_guess = outputs if isinstance(outputs, tuple) else (outputs, None)
        focal = self._learner.loss == "focal"
        loss = _loss(scores, targets, self._weights_on_device, focal)
        if first_guess is not None:
            loss = loss + _FIRST_GUESS_WEIGHT * _loss(first_guess, targets, self._weights_on_device, focal)
        return loss, _accuracy(scores, targets)


def _optimiser(learner: Network, network: nn.Module) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    shared: dict[str, Any] = {"lr": learner.learning_rate, "weight_decay": learner.weight_decay, "fused": True}
    if learner.optimiser == "sgd":
        return torch.optim.SGD(parameters, momentum=0.9, **shared)
    if learner.optimiser == "adam":
        return torch.optim.Adam(parameters, **shared)
    return torch.optim.AdamW(parameters, **shared)


def _share_of_rate(learner: Network, done: float) -> float:
    """The share of the highest learning rate to use, when this share of the steps is done."""
    if learner.schedule == "cosine":
        warmth = min(done / _WARM_UP, 1)
        return warmth * (1 + math.cos(math.pi * done)) / 2
    if learner.schedule == "tenth":
        return 0.1**done
    return 1.0


def _is_check_due(step: int, steps: int) -> bool:
    checks_due = step * _CHECKS // steps
    checks_due_before = (step - 1) * _CHECKS // steps
    return checks_due > checks_due_before


def _loss(scores: torch.Tensor, targets: Array, weights: torch.Tensor, focal: bool) -> torch.Tensor:
    """The mean over the labelled targets. Only the focal loss uses the classes' weights."""
    labelled_scores, classes = _labelled(scores, targets)
    losses = nn.functional.cross_entropy(labelled_scores.float(), classes, reduction="none")
    if focal:
        doubt = 1 - torch.exp(-losses)
        losses = weights[classes] * doubt**_FOCAL_GAMMA * losses
    return losses.sum() / max(len(classes), 1)


def _accuracy(scores: torch.Tensor, targets: Array) -> float:
    labelled_scores, classes = _labelled(scores.detach(), targets)
    hits = int((labelled_scores.argmax(dim=1) == classes).sum())
    return hits / max(len(classes), 1)


def _labelled(scores: torch.Tensor, targets: Array) -> tuple[torch.Tensor, torch.Tensor]:
    """The scores as (labelled targets, classes), and those targets, both on the scores' device."""
    positions = np.flatnonzero(targets != IGNORED)
    classes = torch.from_numpy(targets.ravel()[positions]).to(scores.device, torch.int64)
    scores_by_target = scores.movedim(1, -1).flatten(0, -2)
    return scores_by_target[torch.from_numpy(positions).to(scores.device)], classes

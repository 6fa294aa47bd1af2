"""How far a network's training has come: its record, its curves, and its checkpoints."""

import hashlib
import io
import time
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn

from cropmap.arrays import Array
from cropmap.learners.training_set import TrainingSet
from cropmap.recipes.networks import Network
from cropmap.tiles.journal import Journal
from cropmap.validation.curves import Curve

# Single steps are noisy, so the training curves show the means over this many spans.
_CURVE_POINTS = 40
# An interruption loses at most this much, and a shorter training writes nothing.
_SECONDS_BETWEEN_SAVES = 60


@dataclass
class Progress:
    """Everything besides the network and its optimiser that it takes to go on after an interruption.

    It holds only plain values and tensors, which PyTorch loads without running any code from the file.
    """

    class_exposure: list[float]
    """Each class's share of the targets, summed over the steps."""
    losses: list[float] = field(default_factory=list)
    accuracies: list[float] = field(default_factory=list)
    check_steps: list[int] = field(default_factory=list)
    """The steps after which the network was checked on the fields set aside."""
    check_losses: list[float] = field(default_factory=list)
    check_accuracies: list[float] = field(default_factory=list)
    best_weights: dict[str, torch.Tensor] | None = None

    @property
    def step(self) -> int:
        """How many steps are done."""
        return len(self.losses)

    def record_step(self, loss: float, accuracy: float, classes: Array) -> None:
        counts = np.bincount(classes, minlength=len(self.class_exposure))
        shares = counts / max(counts.sum(), 1)
        self.class_exposure = (np.array(self.class_exposure) + shares).tolist()
        self.losses.append(loss)
        self.accuracies.append(accuracy)

    def record_check(self, loss: float, accuracy: float, network: nn.Module) -> None:
        self.check_steps.append(self.step)
        self.check_losses.append(loss)
        self.check_accuracies.append(accuracy)
        if loss <= min(self.check_losses):
            self.best_weights = {name: tensor.to("cpu", copy=True) for name, tensor in network.state_dict().items()}

    def has_stalled(self, patience: int) -> bool:
        if not self.check_losses:
            return False
        checks_since_best = len(self.check_losses) - 1 - int(np.argmin(self.check_losses))
        return checks_since_best >= patience

    def curves(self) -> list[Curve]:
        spans = np.array_split(np.arange(self.step), min(self.step, _CURVE_POINTS))
        span_ends = [span[-1] + 1 for span in spans]
        history = np.column_stack([self.losses, self.accuracies])
        losses, accuracies = np.array([history[span].mean(axis=0) for span in spans]).T.tolist()
        advice = "If the loss is still falling steeply at the end, more steps would help."
        curves = [
            Curve(x_title="Steps", y_title="Training loss", x=span_ends, y=losses, marks=[], caption=advice),
            Curve(x_title="Steps", y_title="Training accuracy", x=span_ends, y=accuracies, marks=[]),
        ]
        if self.check_steps:
            curves.append(self._check_curve("Loss", self.check_losses))
            curves.append(self._check_curve("Accuracy", self.check_accuracies))
        return curves

    def _check_curve(self, measure: str, values: list[float]) -> Curve:
        return Curve(
            x_title="Steps",
            y_title=f"{measure} on the fields set aside",
            x=list(self.check_steps),
            y=values,
            marks=[self.check_steps[int(np.argmin(self.check_losses))]],
            caption="The weights at the dashed line were kept.",
        )


def checkpoint_key(learner: Network, data: TrainingSet, rows: Array, seed: int) -> str:
    """It holds everything that decides the result, so that only the very same job resumes."""
    samples = data.samples[rows]
    digest = hashlib.sha256()
    for array in (data.table[:, rows], samples.classes, samples.rows, samples.cols):
        digest.update(array.tobytes())
    return f"network {learner.model_dump_json()} {seed} {digest.hexdigest()}"


class Checkpoint:
    """One training's record in the journal. Without a journal it keeps nothing."""

    def __init__(self, journal: Journal | None, key: str, network: nn.Module, optimiser: torch.optim.Optimizer) -> None:
        self._journal = journal
        self._key = key
        self._network = network
        self._optimiser = optimiser
        self._started_at = time.monotonic()
        self._saved_at = self._started_at

    def load(self) -> Progress | None:
        """Put the network and its optimiser back as they were saved, if they were."""
        record = self._journal.recall(self._key) if self._journal else None
        if record is None:
            return None
        # It may have been saved on another device. Loading the states moves each tensor to its parameter's.
        state = torch.load(io.BytesIO(record), map_location="cpu", weights_only=True)
        self._network.load_state_dict(state["network"])
        self._optimiser.load_state_dict(state["optimiser"])
        return Progress(**state["progress"])

    def save_if_due(self, progress: Progress, finished: bool) -> None:
        """The end of a long training is always saved, because the rest of the run may still be interrupted."""
        since = self._started_at if finished else self._saved_at
        if time.monotonic() - since > _SECONDS_BETWEEN_SAVES:
            self.save(progress)

    def save(self, progress: Progress) -> None:
        if self._journal is None:
            return
        state = {
            "network": self._network.state_dict(),
            "optimiser": self._optimiser.state_dict(),
            "progress": vars(progress),
        }
        record = io.BytesIO()
        torch.save(state, record)
        self._journal.keep(self._key, record.getvalue())
        self._saved_at = time.monotonic()

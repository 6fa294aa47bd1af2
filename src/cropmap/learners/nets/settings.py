"""What a recipe says about training any network."""

from typing import Literal, Self

from pydantic import Field, PrivateAttr

from cropmap.learners.base import Learner, Workplace


class Network(Learner):
    steps: int = Field(default=1200, ge=1, description="Training steps.")
    epochs: int = Field(
        default=0, ge=0, description="Passes over the samples, in place of steps; 0 leaves it to steps."
    )
    batch: int = Field(default=16, ge=2, le=4096, description="Crops or patches in each step.")
    optimiser: Literal["adamw", "adam", "sgd"] = Field(
        default="adamw", description="adamw, adam, or sgd with momentum 0.9."
    )
    learning_rate: float = Field(default=0.004, gt=0, le=1, description="At its highest.")
    schedule: Literal["cosine", "tenth", "constant"] = Field(
        default="cosine", description="cosine warms up and falls to 0; tenth falls steadily to a tenth; or constant."
    )
    weight_decay: float = Field(default=0.05, ge=0, le=1, description="Pull of the weights towards 0.")
    loss: Literal["cross-entropy", "focal"] = Field(
        default="cross-entropy", description="cross-entropy, or focal with gamma 2 and weights for rare classes."
    )
    balanced: bool = Field(default=True, description="Draw every class equally often.")
    label_odds: float = Field(
        default=1, ge=0, le=1, description="How far to shift the trained odds to the labels' own proportions."
    )
    flips: bool = Field(default=True, description="Flip and turn by right angles at random.")
    rotation: float = Field(default=0, ge=0, le=45, description="Also turn by up to this many degrees.")
    blur: float = Field(default=0, ge=0, le=5, description="Blur over 3 x 3 pixels, with a deviation of up to this.")
    jitter: float = Field(default=0.05, ge=0, le=1, description="Random change of brightness, in standard deviations.")
    patience: int = Field(
        default=0,
        ge=0,
        description="Set a sixth of the fields aside, check on them 20 times, and stop after this many checks without "
        "gain. 0 trains on all of them to the end.",
    )
    threads: int = Field(default=1, ge=1, le=256, description="CPU threads for training one network.")
    _workplace: Workplace = PrivateAttr(Workplace())

    @property
    def workplace(self) -> Workplace:
        return self._workplace

    def at(self, workplace: Workplace) -> Self:
        placed = self.model_copy()
        placed._workplace = workplace
        return placed

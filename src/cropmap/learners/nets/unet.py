"""A small fully convolutional network, trained on sparse labels."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from cropmap.arrays import Array
from cropmap.learners.base import Arrays, Classifier, Learner, Tick
from cropmap.learners.training_set import TrainingSet

Width = Annotated[int, Field(ge=1, le=512)]


class UNet(Learner):
    halo: ClassVar[int] = 40
    stride: ClassVar[int] = 8
    clump: ClassVar[int] = 16
    working_layers: ClassVar[int] = 64

    kind: Literal["unet"] = "unet"
    widths: tuple[Width, Width, Width, Width] = Field((16, 32, 48, 64), description="Channels at the four levels.")
    steps: int = Field(1200, ge=10, description="Training steps.")
    batch: int = Field(16, ge=2, le=1024, description="Crops of 48 x 48 pixels in each step.")
    learning_rate: float = Field(0.004, gt=0, le=1, description="The peak of the one-cycle schedule.")
    jitter: float = Field(0.05, ge=0, le=1, description="Random change of brightness, in standard deviations.")

    def fit(self, data: TrainingSet, rows: Array, seed: int, tick: Tick) -> Classifier:
        from cropmap.learners.nets.dense import fit_dense

        return fit_dense(self, data, rows, seed, tick)

    def restore(self, arrays: Arrays, features: int, classes: int) -> Classifier:
        from cropmap.learners.nets.dense import DenseClassifier

        return DenseClassifier(self, arrays, features, classes)

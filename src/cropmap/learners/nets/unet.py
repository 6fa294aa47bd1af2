"""A small fully convolutional network, trained on sparse labels."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from cropmap.arrays import Array
from cropmap.learners.base import Arrays, Classifier, Tick
from cropmap.learners.nets.settings import Network
from cropmap.learners.training_set import TrainingSet

Width = Annotated[int, Field(ge=1, le=512)]


class UNet(Network):
    stride: ClassVar[int] = 8
    clump: ClassVar[int] = 16
    working_layers: ClassVar[int] = 64

    kind: Literal["unet"] = "unet"
    widths: tuple[Width, Width, Width, Width] = Field((16, 32, 48, 64), description="Channels at the four levels.")

    @property
    def halo(self) -> int:
        return 40

    def fit(self, data: TrainingSet, rows: Array, seed: int, tick: Tick) -> Classifier:
        from cropmap.learners.nets.dense import fit_dense

        return fit_dense(self, data, rows, seed, tick)

    def restore(self, arrays: Arrays, features: int, classes: int) -> Classifier:
        from cropmap.learners.nets.dense import DenseClassifier

        return DenseClassifier(self, arrays, features, classes)

"""A network that gives a pixel its class from the patch around it."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cropmap.arrays import Array
from cropmap.learners.base import Arrays, Classifier, Tick
from cropmap.learners.nets.settings import Network
from cropmap.learners.tables import TableLearner
from cropmap.learners.training_set import TrainingSet

# The papers' names for the networks that they compare, and timm's.
BACKBONES = {
    "resnet-18": "resnet18",
    "resnet-50": "resnet50",
    "densenet-121": "densenet121",
    "darknet-53": "darknet53",
    "efficientnet-b0": "efficientnet_b0",
    "vgg-16": "vgg16",
    "repvgg": "repvgg_a0",
    "alexnet": "alexnet",
}
_OWN_INPUT_SIZES = {"lcnet-27": 27, "lcnet-13": 13}


class PatchNet(Network):
    kind: Literal["patch-net"] = "patch-net"
    # No colon, with which timm would fetch a model's definition from wherever a model file said.
    network: str = Field(
        default="resnet-18", pattern=r"^[\w.-]+$", description="lcnet-27, lcnet-13, dense, alexnet or a timm model."
    )
    patch: int = Field(default=57, ge=1, le=255, description="Side of the patch around a pixel.")
    input_size: int = Field(default=0, ge=0, le=512, description="Side to which a patch is resized; 0 leaves it.")
    pretrained: bool = Field(default=False, description="Start from ImageNet weights.")
    weights: str = Field(default="", description="A file with those weights, in place of the download.")
    pyramid: bool = Field(default=False, description="Pyramid pooling over 1, 2, 3 and 6 cells before the head.")
    hidden: bool = Field(default=False, description="A hidden layer of 512 units in the head.")
    batch_norm: bool = Field(default=False, description="Batch normalisation in the head.")
    dropout: float = Field(default=0.5, ge=0, lt=1, description="Before the last layer.")
    fgmf: bool = Field(default=False, description="Fine-grained multi-scale fusion of strides 4, 8 and 32.")
    cgar: bool = Field(default=False, description="Attention guided by a first guess at the class.")
    response_norm: bool = Field(default=False, description="AlexNet's local response normalisation.")
    simam: Literal["none", "first", "last"] = Field(
        default="none", description="SimAM after the first or the last convolution of each EfficientNet block."
    )
    frozen: int = Field(
        default=0, ge=0, le=4, description="Leading stages that keep their pretrained weights, on plain RGB only."
    )
    exact: bool = Field(default=False, description="Map with one patch for every pixel, however long that takes.")
    patch_budget: int = Field(
        default=40_000,
        ge=100,
        description="A scene with more pixels than this is mapped by segments, with about as many patches.",
    )
    head: Annotated[TableLearner, Field(discriminator="kind")] | None = Field(
        default=None, description="A learner that classifies the trained network's features."
    )

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        if self.network in (*_OWN_INPUT_SIZES, "dense") and (self.pretrained or self.weights):
            raise ValueError(f"{self.network} has no pretrained weights")
        if self.network in (*_OWN_INPUT_SIZES, "dense", "alexnet") and (
            self.pyramid or self.fgmf or self.cgar or self.frozen
        ):
            raise ValueError("pyramid, fgmf, cgar and frozen need a timm model")
        if self.simam != "none" and "efficientnet" not in self.network:
            raise ValueError("simam needs an EfficientNet")
        return self

    @property
    def margin(self) -> int:
        """What a turned patch needs around it."""
        angle = math.radians(self.rotation)
        return math.ceil(self.patch * (math.cos(angle) + math.sin(angle) - 1) / 2)

    @property
    def halo(self) -> int:
        return max(self.patch // 2 + self.margin, 1)

    @property
    def side_seen(self) -> int:
        return _OWN_INPUT_SIZES.get(self.network) or self.input_size or self.patch

    @property
    def pixel_budget(self) -> int | None:
        return None if self.exact else self.patch_budget

    def without_head(self) -> Self:
        return self.model_copy(update={"head": None})

    def fit(self, data: TrainingSet, rows: Array, seed: int, tick: Tick) -> Classifier:
        from cropmap.learners.nets.patches import fit_patches

        return fit_patches(self, data, rows, seed, tick)

    def restore(self, arrays: Arrays, features: int, classes: int) -> Classifier:
        from cropmap.learners.nets.patches import PatchClassifier

        return PatchClassifier(self, arrays, features, classes)

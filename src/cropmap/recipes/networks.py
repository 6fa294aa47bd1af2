"""The settings of the networks, and the union of all learners."""

import math
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from cropmap.recipes.learners import Estimator, Learner, TableLearner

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
# These end in a fully connected layer that fits only one size of input.
_FIXED_INPUT_SIZES = {"lcnet-27": 27, "lcnet-13": 13}
_NEVER_PRETRAINED = ("lcnet-27", "lcnet-13", "dense")
_NOT_FROM_TIMM = (*_NEVER_PRETRAINED, "alexnet")

Width = Annotated[int, Field(ge=1, le=512)]


class Network(Learner):
    """How any network is trained."""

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


class UNet(Network):
    """A small fully convolutional network, trained on sparse labels."""

    module: ClassVar[str] = "cropmap.nets.dense"
    stride: ClassVar[int] = 8
    clump: ClassVar[int] = 16
    working_layers: ClassVar[int] = 64

    kind: Literal["unet"] = "unet"
    widths: tuple[Width, Width, Width, Width] = Field(
        default=(16, 32, 48, 64), description="Channels at the four levels."
    )

    @property
    def halo(self) -> int:
        return 40


class PatchNet(Network):
    """A network that gives a pixel its class from the patch around it."""

    module: ClassVar[str] = "cropmap.nets.patches"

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
        if self.network in _NEVER_PRETRAINED and (self.pretrained or self.weights):
            raise ValueError(f"{self.network} has no pretrained weights")
        needs_timm = self.pyramid or self.fgmf or self.cgar or self.frozen
        if needs_timm and self.network in _NOT_FROM_TIMM:
            raise ValueError("pyramid, fgmf, cgar and frozen need a timm model")
        if self.simam != "none" and "efficientnet" not in self.network:
            raise ValueError("simam needs an EfficientNet")
        return self

    @property
    def margin(self) -> int:
        """The pixels that a patch needs around it, so that turning it leaves no empty corners."""
        angle = math.radians(self.rotation)
        return math.ceil(self.patch * (math.cos(angle) + math.sin(angle) - 1) / 2)

    @property
    def halo(self) -> int:
        return max(self.patch // 2 + self.margin, 1)

    @property
    def side_seen(self) -> int:
        """The side of a patch once it has been resized for the backbone."""
        if self.network in _FIXED_INPUT_SIZES:
            return _FIXED_INPUT_SIZES[self.network]
        return self.input_size or self.patch

    @property
    def pixel_budget(self) -> int | None:
        return None if self.exact else self.patch_budget

    def without_head(self) -> Self:
        return self.model_copy(update={"head": None})


AnyLearner = Annotated[TableLearner | UNet | PatchNet | Estimator, Field(discriminator="kind")]

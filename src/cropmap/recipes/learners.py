"""The settings of the learners that see one row of features at a time.

To add a learner, write its settings here, add them to `TableLearner`, and write the module that they name.
"""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_serializer, field_validator

from cropmap.errors import CropmapError
from cropmap.settings import Settings

# Fewer trees leave many samples without an out-of-bag vote.
_FEWEST_TUNING_TREES = 5


class Learner(Settings):
    """The settings of one way to fit classes to features. Each subclass has a `kind`, its name in recipes."""

    module: ClassVar[str]
    """The module whose functions `fit` and `restore` implement the learner. It is imported on first use."""
    stride: ClassVar[int] = 1
    """Windows start on multiples of this, so that pooling sees the same pixels in every tile."""
    clump: ClassVar[int] = 1
    """The side of the squares in which samples are drawn."""
    working_layers: ClassVar[int] = 0
    """The memory that prediction needs for each pixel, in float32 values."""

    @property
    def halo(self) -> int:
        """How far the classifier looks around a pixel."""
        return 0

    @property
    def pixel_budget(self) -> int | None:
        """The most pixels worth classifying one by one, for a learner that is slow on each."""
        return None

    def without_head(self) -> Self:
        """The learner without the second one that classifies its features, if it has one."""
        return self

    def for_validation(self) -> Self:
        """The learner that the folds fit: the same, or a cheaper one that is no better."""
        return self


class Forest(Learner):
    """A random forest, or extremely randomised trees."""

    module: ClassVar[str] = "cropmap.learners.forest"

    kind: Literal["forest"] = "forest"
    trees: int = Field(default=100, ge=1, le=10_000, description="Number of trees.")
    validation_trees: int = Field(default=40, ge=1, description="Most trees in the forests that measure the accuracy.")
    features_per_split: float = Field(
        default=0,
        ge=0,
        description="Features tried at a split: a number, a share below 1, or 0 for the root of their number.",
    )
    thresholds: Literal["best", "random"] = Field(
        default="best", description="'best' is Breiman's forest; 'random' gives extremely randomised trees."
    )
    discriminants: bool = Field(
        default=False, description="Also split on linear discriminants between pairs of classes."
    )
    leaf_size: int = Field(default=1, ge=1, description="Fewest samples in a leaf.")
    max_depth: int = Field(default=0, ge=0, description="Most splits from root to leaf; 0 sets no limit.")
    bag: float = Field(default=1.0, gt=0, le=1, description="Size of each tree's bootstrap, as a share of the samples.")
    max_bag: int = Field(default=0, ge=0, description="Most draws in a bootstrap; 0 sets no limit.")
    balance: bool = Field(
        default=True, description="Draw samples by area_weight; false draws all of them equally often."
    )
    area_weight: float = Field(
        default=0.5,
        ge=0,
        le=1,
        description="How much large classes and fields count: 0 equally, 1 by their labelled area.",
    )

    def for_validation(self) -> Self:
        return self.model_copy(update={"trees": min(self.trees, self.validation_trees)})


class TunedForest(Forest):
    """A forest that is tuned on its out-of-bag error."""

    module: ClassVar[str] = "cropmap.learners.tuned_forest"

    kind: Literal["tuned-forest"] = "tuned-forest"  # type: ignore[assignment]
    search: Literal["quick", "exhaustive"] = Field(
        default="quick",
        description="'quick' doubles the features per split while that helps, and keeps the trees that it takes for "
        "the error to settle. 'exhaustive' tries every number of both, and takes the lowest error.",
    )
    tuning_trees: int = Field(
        default=40, ge=_FEWEST_TUNING_TREES, le=10_000, description="Trees for each number of features per split."
    )

    def for_validation(self) -> Self:
        most_tuning_trees = max(self.validation_trees // 2, _FEWEST_TUNING_TREES)
        return super().for_validation().model_copy(update={"tuning_trees": min(self.tuning_trees, most_tuning_trees)})


class Svm(Learner):
    """A support vector machine with a Gaussian kernel."""

    module: ClassVar[str] = "cropmap.learners.svm"

    kind: Literal["svm"] = "svm"
    c: float = Field(default=10.0, gt=0, description="Penalty on training errors; lower gives smoother boundaries.")
    gamma: float = Field(default=0.2, gt=0, description="Narrowness of the kernel, in units of 1 / number of features.")


class MaxLikelihood(Learner):
    """Gaussian maximum likelihood with equal priors."""

    module: ClassVar[str] = "cropmap.learners.gaussian"

    kind: Literal["max-likelihood"] = "max-likelihood"
    pooling: float = Field(
        default=1.0,
        ge=0,
        description="Pull of a class's covariance to the shared one, in samples per feature; 0 is the textbook.",
    )
    ridge: float = Field(default=1e-4, ge=1e-9, description="Added to the variances of the standardised features.")


class Linear(Learner):
    """Regularised linear discriminant analysis."""

    module: ClassVar[str] = "cropmap.learners.linear"

    kind: Literal["linear"] = "linear"
    ridge: float = Field(default=0.003, ge=1e-9, description="Added to the variances of the standardised features.")
    softening: float = Field(
        default=4, gt=0, description="Divides the log odds: fields differ far more than one field's pixels do."
    )


class Elm(Learner):
    """A regularised extreme learning machine."""

    module: ClassVar[str] = "cropmap.learners.elm"

    kind: Literal["elm"] = "elm"
    width: int = Field(default=1000, ge=1, le=20_000, description="Hidden units.")
    c: float = Field(default=1.0, gt=0, description="The inverse of the penalty on the output weights.")
    gain: float = Field(default=1.0, gt=0, description="Scales the random weights; higher bends the boundaries more.")
    area_weight: float = Field(
        default=0, ge=0, le=1, description="How much large classes count: 0 equally, 1 by their number of samples."
    )
    sharpness: float = Field(
        default=0, ge=0, description="Scales scores into log odds; 0 fits it to the leave-one-out scores."
    )


class Estimator(Learner):
    """Any scikit-learn classifier or pipeline. It is a Python object, so no file can hold it."""

    module: ClassVar[str] = "cropmap.learners.estimator"

    kind: Literal["scikit-learn"] = "scikit-learn"
    estimator: Any = Field(description="A scikit-learn classifier. Each fit works on a clone of it.")

    @field_validator("estimator")
    @classmethod
    def _is_a_classifier(cls, estimator: Any) -> Any:
        # Whatever a file holds is plain data, which has no such method. Pydantic reports it as an invalid setting.
        if not hasattr(estimator, "fit"):
            raise ValueError("a scikit-learn learner needs a classifier object from Python, so no file can name one")
        if isinstance(estimator, type):
            raise CropmapError(f"{estimator.__name__} is a class. Give an instance of it: {estimator.__name__}().")
        if not (hasattr(estimator, "predict") and hasattr(estimator, "get_params")):
            raise not_a_classifier(estimator)
        return estimator

    @field_serializer("estimator", when_used="json")
    def _described(self, estimator: Any) -> str:
        """JSON only describes the estimator, and cannot be read back."""
        return repr(estimator)


def not_a_classifier(estimator: object) -> CropmapError:
    return CropmapError(
        f"This {type(estimator).__name__} is not a scikit-learn classifier. "
        "Give one such as KNeighborsClassifier(), or a Pipeline that ends in one."
    )


TableLearner = Forest | TunedForest | Svm | MaxLikelihood | Linear | Elm
"""The learners that see one row of features at a time and can be saved. Any of them can be a network's head."""

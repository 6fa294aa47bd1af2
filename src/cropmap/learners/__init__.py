"""Learners: how classes are fitted to features. To add one, write its module and name it here."""

from typing import Annotated

from pydantic import Field

from cropmap.learners.forest import Forest
from cropmap.learners.gaussian import MaxLikelihood
from cropmap.learners.nets.patch_net import PatchNet
from cropmap.learners.nets.unet import UNet
from cropmap.learners.svm import Svm
from cropmap.learners.tuned_forest import TunedForest

AnyLearner = Annotated[Forest | TunedForest | Svm | MaxLikelihood | UNet | PatchNet, Field(discriminator="kind")]

"""Learners: how classes are fitted to features. To add one, write its module and name it here or in `tables`."""

from typing import Annotated

from pydantic import Field

from cropmap.learners.nets.patch_net import PatchNet
from cropmap.learners.nets.unet import UNet
from cropmap.learners.tables import TableLearner

AnyLearner = Annotated[TableLearner | UNet | PatchNet, Field(discriminator="kind")]

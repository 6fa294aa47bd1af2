"""The learners that see one row of features at a time, and so can also be a network's head."""

from cropmap.learners.elm import Elm
from cropmap.learners.forest import Forest
from cropmap.learners.gaussian import MaxLikelihood
from cropmap.learners.linear import Linear
from cropmap.learners.svm import Svm
from cropmap.learners.tuned_forest import TunedForest

TableLearner = Forest | TunedForest | Svm | MaxLikelihood | Linear | Elm

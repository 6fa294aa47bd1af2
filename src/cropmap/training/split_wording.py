"""Says how a dataset's folds test a model, and what to beware of."""

import numpy as np

from cropmap.errors import counted, listing
from cropmap.scene.grid import describe_length
from cropmap.training.dataset import Dataset
from cropmap.validation.folds import Split
from cropmap.validation.metrics import Validation

_WORRYING_POSITION_KAPPA = 0.4
_FEW_FIELDS = 3


def describe_split(dataset: Dataset, fold_count: int) -> Validation:
    """For a test on the first `fold_count` folds."""
    split = dataset.split
    if split is None:
        return Validation(
            method="none",
            description="Accuracy could not be measured: that takes at least two classes with two separate fields or "
            "groups each. Label more fields, or give `test_labels=`.",
        )
    rows, _ = dataset.held_out(fold_count)
    is_complete = fold_count == len(split.folds)
    if is_complete:
        test = f"{fold_count}-fold cross-validation over"
    else:
        test = f"A test on {len(np.unique(dataset.groups[rows])) / split.groups:.0%} of the"
    description = (
        f"{test} {split.groups:,} {split.grouping}: each was classified by a model that had seen none of its labels"
    )
    if split.gap:
        description += f", nor any within {_describe_gap(dataset, split.gap)} of them"
    tested_outputs = dataset.samples.classes[rows]
    untested = [name for output, name in enumerate(dataset.class_names) if output not in tested_outputs]
    cautions = [f"No label of {listing(untested)} could be tested, so the figures leave it out."] if untested else []
    cautions += _cautions(dataset, split)
    return Validation(
        method="cross-validation" if is_complete else "hold-out",
        description=f"{description}.",
        held_out=split.grouping,
        folds=fold_count,
        groups=split.groups,
        gap_pixels=split.gap,
        position_kappa=split.position_kappa,
        caution=" ".join(cautions) or None,
    )


def _describe_gap(dataset: Dataset, gap: int) -> str:
    pixel_size = dataset.scene.grid.pixel_size
    pixels = counted(gap, "pixel")
    return f"{pixels} ({describe_length(gap * max(pixel_size))})" if pixel_size else pixels


def _cautions(dataset: Dataset, split: Split) -> list[str]:
    if split.position_kappa > _WORRYING_POSITION_KAPPA:
        return [
            f"Position alone predicts these labels (kappa {split.position_kappa:.2f}), because each class was labelled "
            "in its own part of the scene. Elsewhere the accuracy may be lower: label each class in more places."
        ]
    if np.median(dataset.samples.fields_per_class(len(dataset.legend_positions))) <= _FEW_FIELDS:
        return [
            f"Most classes have {_FEW_FIELDS} fields or fewer. Holding one out takes away much of what the map learnt "
            "from, so these figures are rough and tend to be too low. Label five or more fields of each class."
        ]
    return []

"""Which of the user's parcels are training labels. Those must be classified by a model that never saw them."""

from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array, components
from cropmap.labels.labels import Labels
from cropmap.labels.parcels import Parcels
from cropmap.labels.samples import Samples


@dataclass(frozen=True)
class LabelledParcels:
    parcels: Parcels
    numbers: Array
    fields: Array
    """With `numbers`, the pairs of a parcel and a label on it."""

    @classmethod
    def find(cls, parcels: Parcels, labels: Labels, samples: Samples) -> "LabelledParcels":
        used = np.unique(samples.fields)
        numbers, fields = parcels.labelled_by(labels.geometries[used], labels.classes[used])
        return cls(parcels, numbers, used[fields])

    def joined(self, groups: Array) -> Array:
        """Each label's group, after joining the groups that share a parcel."""
        # The parcels are numbered after the groups, and link those that lie on them.
        linked = components(len(groups) + len(self.parcels), groups[self.fields], len(groups) + self.numbers)
        return linked[groups]

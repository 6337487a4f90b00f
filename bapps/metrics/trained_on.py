"""What a learnt metric remembers of its training rows, so that it is never scored on them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

Header = dict[str, Any]
"""The JSON in a metric file: how the metric was made."""


@dataclass(frozen=True, eq=False)
class TrainedOn:
    """The rows of every run that the weights went through. Adding two joins them."""

    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """Hashes of the rows' pixels: see `bapps.evaluation.fairness`."""
    version_1: tuple[Header, ...] = ()
    """The headers of runs that were saved in format version 1, which has no keys."""

    def __add__(self, other: "TrainedOn") -> "TrainedOn":
        return TrainedOn(np.union1d(self.keys, other.keys), self.version_1 + other.version_1)

"""What a learnt metric remembers of its training rows, so that it is never scored on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Header = dict[str, Any]
"""The JSON in a metric file: how the metric was made."""


@dataclass(frozen=True, eq=False)
class TrainedOn:
    """The rows of every run that the weights went through. Adding two joins them."""

    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """Hashes of the rows' pixels: see `bapps.evaluation.leakage`."""
    version_1: tuple[Header, ...] = ()
    """The headers of runs that were saved in format version 1, which has no keys."""

    def __add__(self, other: "TrainedOn") -> "TrainedOn":
        return TrainedOn(np.union1d(self.keys, other.keys), self.version_1 + other.version_1)

    def note_use(self) -> None:
        """Tell any open `watching` block that a metric with this training is being called."""
        for used in _watchers:
            used.add(self)


# Not a context variable: a wrapper may call a metric in another thread, as DataParallel does.
_watchers: list[set[TrainedOn]] = []


@contextmanager
def watching() -> Iterator[set[TrainedOn]]:
    """Collect the training of every metric that is called within the block, through any wrapper."""
    used: set[TrainedOn] = set()
    _watchers.append(used)
    try:
        yield used
    finally:
        _watchers[:] = [other for other in _watchers if other is not used]

"""Triplets from any number of subsets and datasets, read as one sequence."""

import functools
import hashlib
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from bapps.evaluation.candidates import candidate
from bapps.evaluation.distances import measure, read_batches, subset_of, view_of
from bapps.evaluation.leakage import triplet_keys
from bapps.metrics import Metric
from bapps.metrics.trained_on import Header
from bapps.store.index import Shape
from bapps.store.rows import Positions, Rows
from bapps.store.views import NATIVE


class Triplets:
    """Each of `parts` holds rows of one subset. `as_published` puts native ones in that view."""

    def __init__(self, parts: Iterable[Rows], as_published: bool = False) -> None:
        self.parts, self.as_published = [part for part in parts if len(part)], as_published
        self._starts = np.cumsum([0, *map(len, self.parts)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    @property
    def shape(self) -> Shape:
        return self.parts[0].shape

    @functools.cached_property
    def labels(self) -> np.ndarray:
        return np.concatenate([part.table["label"] for part in self.parts])

    @functools.cached_property
    def keys(self) -> np.ndarray:
        """What recognises these rows in any copy of their datasets."""
        return np.unique(np.concatenate([triplet_keys(part) for part in self.parts]))

    def divide(self, values: np.ndarray) -> list[np.ndarray]:
        """Cut an array with an entry for each row into one for each part."""
        return np.split(values, self._starts[1:-1])

    def take(self, mask: np.ndarray) -> "Triplets":
        parts = zip(self.parts, self.divide(mask), strict=True)
        return Triplets((part.take(marked) for part, marked in parts), self.as_published)

    def read(self, positions: Positions, device: torch.device | str = "cpu") -> list[Tensor]:
        """Read the references and both sides, each as N×3×H×W."""
        positions = np.asarray(positions)
        owners = np.searchsorted(self._starts, positions, side="right") - 1
        patches = np.empty((3, len(positions), *self.shape, 3), np.uint8)
        for number in np.unique(owners):
            part, ours = self.parts[number], np.flatnonzero(owners == number)
            found = read_batches(part, positions[ours] - self._starts[number], self._converts(part))
            # NumPy copies, because torch's threads would go on spinning while the metric runs.
            for column, batch in zip(patches, found, strict=True):
                column[ours] = batch.permute(0, 2, 3, 1).numpy()
        return list(torch.from_numpy(patches).permute(0, 1, 4, 2, 3).to(device))

    def distances(self, metric: Metric) -> np.ndarray:
        """Measure every row: N×2."""
        ready = candidate(metric)
        return np.concatenate(
            [measure(ready, part, as_published=self._converts(part)) for part in self.parts]
        )

    def describe(self) -> Header:
        """Identify the rows and their labels, for a metric's record."""
        digest = hashlib.sha256(self.labels.tobytes())
        digest.update("\0".join(row for part in self.parts for row in part.ids()).encode())
        subsets = [subset_of(part) for part in self.parts]
        return {"subsets": subsets, "rows": len(self), "rows_sha256": digest.hexdigest()}

    def _converts(self, part: Rows) -> bool:
        return self.as_published and view_of(part) == NATIVE

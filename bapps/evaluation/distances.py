"""A metric's distances on the rows of a dataset."""

from collections.abc import Callable

import numpy as np
import torch

from bapps._support.errors import BappsError
from bapps.evaluation.candidates import MetricLike, candidate
from bapps.evaluation.scores import Floats
from bapps.loading.dataset import Dataset
from bapps.store.rows import Positions

# Pixels of one side in a batch. Our metrics cut batches down further; a user's gets them whole.
OUR_BATCH_PIXELS = 256 * 64**2
USER_BATCH_PIXELS = 50 * 64**2


def row_distances(
    metric: MetricLike,
    dataset: Dataset,
    rows: Positions | None = None,
    *,
    advance: Callable[[int], None] | None = None,
) -> Floats:
    """Return `(d0, d1)` for each 2AFC row, or `(d,)` for each JND row. Labels play no part.

    Args:
        metric: Anything that `candidate` takes. A user's callable gets patches as `dataset`
            gives them, so in its `value_range` if it has one.
        dataset: From `bapps.load`.
        rows: Positions in the dataset; all of them by default.
        advance: Called with the number of rows done since its last call.
    """
    chosen = candidate(metric)
    positions = np.arange(len(dataset)) if rows is None else np.asarray(rows)
    budget = OUR_BATCH_PIXELS if chosen.is_ours else USER_BATCH_PIXELS
    step = max(1, budget // dataset.rows.size**2)
    distances = np.empty((len(positions), len(dataset.rows.columns) - 1))
    for start in range(0, len(positions), step):
        batch = positions[start : start + step]
        pixels = dataset.rows.pixels(batch)
        sides = (torch.from_numpy(side).permute(0, 3, 1, 2) for side in pixels.values())
        values = chosen.distances(*sides, value_range=dataset.value_range)
        failed = np.isnan(values).any(axis=1)
        if failed.any():
            raise BappsError(f"{chosen.name} gave NaN on row {dataset.rows.ids(batch[failed])[0]}")
        distances[start : start + step] = values
        if advance:
            advance(len(values))
    return distances

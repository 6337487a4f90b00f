"""From rows to distances. Scoring, labelling, training and the report all come through here."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from bapps._support.ranges import ValueRange
from bapps.evaluation.candidates import Candidate, MetricLike, candidate
from bapps.evaluation.scores import Floats
from bapps.evaluation.trial import NotANumber
from bapps.loading.dataset import Dataset, load
from bapps.loading.opening import DatasetLike
from bapps.store import views
from bapps.store.rows import Positions, Rows

# Pixels of one side in a batch. Our metrics cut batches down further; a user's gets them whole.
OUR_BATCH_PIXELS = 256 * 64**2
USER_BATCH_PIXELS = 50 * 64**2


def row_distances(
    metric: MetricLike, source: DatasetLike, *, value_range: ValueRange | None = None
) -> Floats:
    """Measure every row of a dataset. Labels play no part.

    Args:
        metric: One metric, in any form that `evaluate` takes.
        source: A dataset of one kind of row, or a selection.
        value_range: The range that your own callable expects, unless it or the dataset states one.

    Returns:
        `(d0, d1)` for each 2AFC row, or `(d,)` for each JND row, in order. Lower is closer.

    Example:
        >>> bapps.evaluation.row_distances("ssim", bapps.load("data", "2afc/val/*")).shape
        (24, 2)
    """
    dataset = source if isinstance(source, Dataset) else load(source)
    return measure(candidate(metric).within(value_range or dataset.value_range), dataset.rows)


def measure(
    metric: Candidate,
    rows: Rows,
    advance: Callable[[int], None] | None = None,
    *,
    as_published: bool = False,
) -> Floats:
    """Return the N×K distances of these rows, and tell `advance` of each batch that is done."""
    distances = np.empty((len(rows), len(rows.kind.distances)))
    for span in rows.spans(OUR_BATCH_PIXELS if metric.is_ours else USER_BATCH_PIXELS):
        distances[span] = metric.distances(*read_batches(rows, span, as_published))
        if len(failed := span[np.isnan(distances[span]).any(axis=1)]):
            raise NotANumber(f"{metric.name} gave NaN on row {rows.ids(failed)[0]}")
        if advance:
            advance(len(span))
    return distances


def read_batches(rows: Rows, positions: Positions, as_published: bool = False) -> list[Tensor]:
    """Read an N×3×H×W `uint8` batch for each patch column. `as_published` blurs native rows."""
    columns = rows.pixels(positions).values()
    patches = map(views.published, columns) if as_published else columns
    return [torch.from_numpy(column).permute(0, 3, 1, 2) for column in patches]


def view_of(rows: Rows) -> str:
    """The view of some rows of one subset."""
    return rows.index.subsets[subset_of(rows)].view


def subset_of(rows: Rows) -> str:
    """The name of the one subset that these rows are of."""
    return rows.subsets[rows.table["subset"][0]]

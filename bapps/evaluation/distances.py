"""From rows to distances. Scoring, labelling, training and the report all come through here."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from bapps._support.parts import in_parts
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
    """Return the N×K distances of these rows, and tell `advance` of the rows that are done."""
    units, places = _units(rows)
    distances, done = np.empty((len(units), units.shape[1] - 1)), 0
    pixels = OUR_BATCH_PIXELS if metric.is_ours else USER_BATCH_PIXELS
    for span in in_parts(np.arange(len(units)), pixels // rows.shape.area):
        distances[span] = metric.distances(*_as_batches(rows.read(units[span].T), as_published))
        if len(failed := span[np.isnan(distances[span]).any(axis=1)]):
            row = np.isin(places // distances.shape[1], failed).any(axis=1).argmax()
            raise NotANumber(f"{metric.name} gave NaN on row {rows.ids([int(row)])[0]}")
        before, done = done, int(span[-1] + 1) * len(rows) // len(units)
        if advance:
            advance(done - before)
    return distances.ravel()[places]


def _units(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The addresses of the images to compare, and where each row's distances are in the results.

    A unit is a row, whose reference is read once. Where rows share so many images that it is less
    work, it is a distinct pair.
    """
    addresses, count = rows.addresses, len(rows.kind.distances)
    if len(rows) and rows.reuse_images():
        pairs = np.column_stack([addresses[:, 0].repeat(count), addresses[:, 1:].ravel()])
        distinct, places = np.unique(pairs, axis=0, return_inverse=True)
        if distinct.size < addresses.size:
            return distinct, places.reshape(-1, count)
    return addresses, np.arange(len(rows) * count).reshape(-1, count)


def read_batches(rows: Rows, positions: Positions, as_published: bool = False) -> list[Tensor]:
    """Read an N×3×H×W `uint8` batch for each patch column. `as_published` blurs native rows."""
    return _as_batches(rows.read(rows.addresses[positions].T), as_published)


def _as_batches(columns: np.ndarray, as_published: bool) -> list[Tensor]:
    patches = map(views.published, columns) if as_published else columns
    return [torch.from_numpy(column).permute(0, 3, 1, 2) for column in patches]


def view_of(rows: Rows) -> str:
    """The view of some rows of one subset."""
    return rows.index.subsets[subset_of(rows)].view


def subset_of(rows: Rows) -> str:
    """The name of the one subset that these rows are of."""
    return rows.subsets[rows.table["subset"][0]]

"""Counting and measuring what a reader wants to know first of each subset."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bapps.loading.examples import draw
from bapps.photos.photo import BLANK_DEVIATION
from bapps.reporting import reference
from bapps.reporting.reference import Strength
from bapps.store.folder import Store
from bapps.store.rows import Rows
from bapps.store.views import NATIVE, PATCH_SIZE, PUBLISHED

# Rows of 64 px that are sampled, shared among the subsets.
_ROWS = 2000
_MOST_ROWS_A_SUBSET = 600


@dataclass(frozen=True)
class Census:
    """One subset. Photos and scenes are counted over all its rows, and the rest over a sample."""

    rows: int
    photos: Counter[str]
    """How many rows were cut from each. Imported rows may name none."""
    scenes: set[str]
    sampled: int
    references: int
    """How many different ones the sample has."""
    contrast: float
    """The median of the references', as `reference.CONTRAST` defines it."""
    blank: float
    """The share of references that show next to nothing."""
    twins: float
    """The share of rows whose two sides have the same pixels."""
    strength: Strength | None
    """Measured if real BAPPS has a subset to compare with, and LPIPS-Alex needs no download."""


def sample_size(store: Store, subset: str, rows: int = _ROWS) -> int:
    """A subset's share of so many rows. Larger patches get fewer, which bounds the work."""
    share = min(1, (PATCH_SIZE / store.index.subsets[subset].size) ** 2)
    return int(np.clip(rows * share / len(store.index.subsets), 2, _MOST_ROWS_A_SUBSET))


def take_census(
    store: Store, rows_a_subset: int | None = None, *, strength: bool = True
) -> dict[str, Census]:
    """Labels play no part, so a dataset's report and its card agree.

    Measuring the `strength` loads torch, and takes some seconds.
    """
    return {
        subset: _census(store, subset, rows_a_subset or sample_size(store, subset), strength)
        for subset in store.index.subsets
    }


def beside_real(census: Mapping[str, Census]) -> dict[str, tuple[Strength, Strength]]:
    """By subset: how strong its distortions are, and how strong those of its real namesake."""
    return {
        subset: (each.strength, real)
        for subset, each in census.items()
        if each.strength and (real := reference.real_strength(subset))
    }


def is_comparable(store: Store, subset: str) -> bool:
    """Whether real BAPPS has a subset of this name, with patches like these."""
    entry = store.index.subsets[subset]
    is_alike = entry.size == PATCH_SIZE and entry.view in (NATIVE, PUBLISHED)
    return is_alike and reference.real_strength(subset) is not None


def _census(store: Store, subset: str, count: int, strength: bool) -> Census:
    rows, photos, scenes = store.unlabelled(subset), Counter[str](), set()
    for told in rows.each_provenance():
        if photo := told.get("photo_sha256") or told.get("photo"):
            photos[str(photo)] += 1
            scenes.add(str(told.get("scene") or photo))
    sample = draw(rows, count)
    contrast, deviation, twins = np.hstack([_looks(sample, span) for span in sample.spans()])
    view = store.index.subsets[subset].view
    return Census(
        rows=len(rows),
        photos=photos,
        scenes=scenes,
        sampled=len(sample),
        references=len(set(sample.hashes(sample.columns[:1]))),
        contrast=float(np.median(contrast)),
        blank=float(np.mean(deviation < BLANK_DEVIATION)),
        twins=float(twins.mean()),
        strength=_strength(sample, view) if strength and is_comparable(store, subset) else None,
    )


def _looks(rows: Rows, positions: np.ndarray) -> np.ndarray:
    """For each row: its reference's contrast and deviation, and whether its sides are the same."""
    pixels = rows.pixels(positions)
    grey = pixels[rows.columns[0]].sum(axis=3, dtype=np.int16)
    steps = sum(np.abs(np.diff(grey, axis=axis)).sum(axis=(1, 2)) for axis in (1, 2))
    neighbours = max(1, 2 * rows.size * (rows.size - 1))
    twins = (pixels["p0"] == pixels["p1"]).all(axis=(1, 2, 3))
    return np.stack([steps / (3 * neighbours), grey.std(axis=(1, 2)) / 3, twins])


def _strength(sample: Rows, view: str) -> Strength | None:
    # These need torch, which an export need not wait for.
    from bapps import metrics
    from bapps.evaluation import candidate
    from bapps.evaluation.distances import measure

    if not metrics.at_hand(reference.METRIC):
        return None
    distances = measure(candidate(reference.METRIC), sample, as_published=view == NATIVE)
    quantiles = tuple(np.quantile(distances, reference.QUANTILES).tolist())
    return Strength(quantiles, float(np.median(np.abs(np.diff(np.log(distances + 0.01))))))

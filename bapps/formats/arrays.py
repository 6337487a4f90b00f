"""`bapps.write`: rows that a program holds as arrays."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from bapps._support.errors import BappsError, unknown
from bapps._support.files import AnyPath, as_path
from bapps.formats.catalog import PROVENANCE
from bapps.formats.importing import Imported, import_subsets
from bapps.formats.merging import Merge, merging
from bapps.formats.reader import Incoming, Reader, Written
from bapps.formats.resampling import MOST_SIZE
from bapps.formats.sharding import SHARD_PIXELS, named_by_content
from bapps.store.index import Subset
from bapps.store.labels import HUMAN
from bapps.store.shards import write_shard
from bapps.store.subsets import Kind, check_name, kind_of, row_name
from bapps.store.views import NATIVE

_WRITTEN = "arrays given to bapps.write"
_OLD_SUBSET = re.compile(f"^({'|'.join(Kind)})/[^/]+/[^/]+/")
"""How the id of a row from `bapps.load` begins."""


def write(
    out: AnyPath, subset: str, rows: Iterable[Mapping[str, Any]], *, labels: str = HUMAN
) -> Imported:
    """Store rows of your own as a subset of a new or existing dataset.

    Args:
        out: A new or empty folder, or a dataset to add to.
        subset: A name such as `2afc/val/mine`. It starts with the kind of row, `2afc` or `jnd`.
        rows: Any iterable of dicts; it is read once, a row at a time. Each has the patches `ref`,
            `p0` and `p1` (JND has no `ref`): square `uint8` H×W×3 arrays, 3×H×W tensors or Pillow
            images, all of one size. A row may also have its label `judge` or `same`, the `votes`
            behind that, an `id`, and a `provenance` dict.
        labels: The label set for those labels. If a model made them, say `model:NAME`.

    Returns:
        The dataset. Writing the same rows again changes nothing, and writing them with more rows
        adds those. Other pixels under the same ids are refused.

    Example:
        >>> noise = np.random.default_rng(0).integers(0, 256, (5, 3, 64, 64, 3), np.uint8)
        >>> rows = ({"ref": ref, "p0": p0, "p1": p1} for ref, p0, p1 in noise)
        >>> len(bapps.load(bapps.write("mine", "2afc/val/noise", rows)))
        5
    """
    check_name(subset)
    with merging(as_path(out)) as merge:
        import_subsets(merge, {subset: _Arrays(rows, merge)}, labels=labels)
        return Imported(merge.draft.root, merge.outcomes)


class _Arrays(Reader):
    """Writes shards as the rows come.

    Rows that the dataset has already get shards of their own, which are only compared with it.
    """

    def __init__(self, rows: Iterable[Mapping[str, Any]], merge: Merge) -> None:
        self._rows, self._merge, self._catalog = rows, merge, merge.intake.catalog
        self._size = 0

    def read(self, subset: str) -> Incoming:
        names = []
        held = self._merge.names_in(subset) if self._merge.is_sound(subset) else set()
        written: Written = {}
        groups: dict[bool, _Waiting] = {}
        for number, row in enumerate(self._rows):
            try:
                name, patches, provenance = self._take(subset, number, row)
            except BappsError as error:
                raise BappsError(f"row {number}: {error}") from None
            if (name in held) not in groups:
                groups[name in held] = _Waiting(
                    self._merge.intake.scratch, subset, self._size, written
                )
            groups[name in held].add(name, patches, provenance)
            names.append(name)
        if not names:
            raise BappsError("there are no rows to write")
        for group in groups.values():
            group.flush()
        labels = self._catalog.labels(subset, kind_of(subset).label, _WRITTEN)
        entry = Subset(size=self._size, view=NATIVE, source=_WRITTEN)
        return Incoming(subset, names, entry, written, {HUMAN: labels})

    def _take(
        self, subset: str, number: int, row: Mapping[str, Any]
    ) -> tuple[str, list[np.ndarray], str]:
        """Check a row and catalogue its label. Return its name, patches and provenance."""
        kind, origin = kind_of(subset), f"row {number}"
        if not isinstance(row, Mapping) or not row.keys() >= set(kind.columns):
            raise BappsError(f"a row of {subset} is a dict with {', '.join(kind.columns)}")
        keys = {*kind.columns, kind.label, "votes", "id", PROVENANCE}
        if surplus := row.keys() - keys:
            raise BappsError(unknown(f"key of a {kind} row", min(map(str, surplus)), keys))
        name = _OLD_SUBSET.sub("", str(row.get("id", row_name(number))), count=1)
        if not name:
            raise BappsError("the id is empty")
        self._catalog.add(subset, name, "id", None, origin)  # It refuses a name that comes twice.
        patches = [self._patch(column, row[column]) for column in kind.columns]
        try:
            provenance = json.dumps(dict(row.get(PROVENANCE) or {}))
            label = math.nan if row.get(kind.label) is None else np.asarray(row[kind.label]).item()
            label, votes = float(label), int(row.get("votes") or 0)
        except (TypeError, ValueError) as error:
            raise BappsError(
                f"{kind.label} and votes must be numbers, and provenance fit for JSON ({error})"
            ) from None
        if not math.isnan(label):
            self._catalog.add(subset, name, kind.label, label, votes=votes)
        return name, patches, provenance

    def _patch(self, column: str, image: Any) -> np.ndarray:
        patch = np.asarray(image.detach().cpu() if hasattr(image, "detach") else image)
        if patch.ndim == 3 and len(patch) == 3 and patch.shape[2] != 3:
            patch = patch.transpose(1, 2, 0)
        if patch.dtype != np.uint8:
            raise BappsError(f"{column} is {patch.dtype}: round it to uint8, from 0 to 255")
        self._size = self._size or len(np.atleast_1d(patch))
        if patch.shape != (self._size, self._size, 3) or not 1 <= self._size <= MOST_SIZE:
            raise BappsError(
                f"{column} has the shape {patch.shape}: patches are RGB squares of one size, "
                f"up to {MOST_SIZE} px, such as {self._size}×{self._size}×3"
            )
        return patch


class _Waiting:
    """Copies of the rows for the next shard, since the caller may use its arrays again."""

    def __init__(self, scratch: Path, subset: str, size: int, written: Written) -> None:
        self._scratch, self._subset, self._size, self._written = scratch, subset, size, written
        shape = SHARD_PIXELS // size**2, size, size, 3
        self._columns = {column: np.empty(shape, np.uint8) for column in kind_of(subset).columns}
        self._provenance: dict[str, str] = {}

    def add(self, name: str, patches: list[np.ndarray], provenance: str) -> None:
        for column, patch in zip(self._columns.values(), patches, strict=True):
            place = column[len(self._provenance)]
            if patch.flags.c_contiguous:
                place[...] = patch
            else:  # A tensor's channels lie one after another, and OpenCV interleaves them fastest.
                cv2.merge(list(patch.transpose(2, 0, 1)), place)
        self._provenance[name] = provenance
        if len(self._provenance) == len(column):
            self.flush()

    def flush(self) -> None:
        if names := list(self._provenance):
            patches = {name: column[: len(names)] for name, column in self._columns.items()}
            with write_shard(self._scratch, self._subset, "next", names, self._size) as writer:
                writer.append(patches, self._provenance.values())
            self._written[names[0]] = named_by_content(self._scratch, writer.shard)
            self._provenance = {}

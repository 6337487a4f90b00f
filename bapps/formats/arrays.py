"""`bapps.write`: rows that a program holds as arrays."""

import functools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from PIL import Image

from bapps._support.console import note
from bapps._support.errors import BappsError, unknown
from bapps._support.files import AnyPath, as_path
from bapps.formats.catalog import PROVENANCE, Catalog, label_part
from bapps.formats.importing import Imported
from bapps.formats.merging import Merge, merging
from bapps.formats.reader import Incoming
from bapps.formats.resampling import MOST_SIZE
from bapps.formats.sharding import ShardStream
from bapps.store.index import Shape, Subset
from bapps.store.labels import HUMAN, MODEL_PREFIX, Labels, is_by_model, read_labels
from bapps.store.rows import Rows
from bapps.store.served import ServedRow, last_label_set, trace
from bapps.store.subsets import Kind, check_name, kind_of, row_name
from bapps.store.views import NATIVE

_WRITTEN = "arrays given to bapps.write"
_OLD_SUBSET = re.compile(f"^({'|'.join(Kind)})/[^/]+/[^/]+/")
"""How the id of a row from `bapps.load` begins."""
_OF_THE_PHOTO = {"photo", "photo_sha256", "frame", "scene"}
"""The provenance that still holds for a loaded row whose pixels were changed."""
_PROVENANCE_AT_ONCE = 8192
_EIGHT_BIT_MODES = {"RGB", "RGBA", "RGBX", "L", "LA", "1", "P", "PA", "YCbCr", "HSV", "CMYK", "LAB"}


def write(
    out: AnyPath, subset: str, rows: Iterable[Mapping[str, Any]], *, labels: str | None = None
) -> Imported:
    """Store rows of your own as a subset of a new or existing dataset.

    Args:
        out: A new or empty folder, or a dataset to add to.
        subset: A name such as `2afc/val/mine`. It starts with the kind of row, `2afc` or `jnd`.
        rows: Any iterable of dicts; it is read once, a row at a time. Each has the patches `ref`,
            `p0` and `p1` (JND has no `ref`): `uint8` H×W×3 arrays, 3×H×W tensors or Pillow images,
            all of one size. A row may also have its label `judge` or `same`, the `votes` behind
            that, an `id`, and a `provenance` dict. Rows from `bapps.load` keep their label set,
            votes, provenance and view.
        labels: The label set for the labels; by default people's. If a model made them, say
            `model:NAME`.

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
        collector = _Collector(merge, subset, labels)
        for number, row in enumerate(rows):
            try:
                collector.add(number, row)
            except BappsError as error:
                raise BappsError(f"row {number}: {error}") from None
        merge.add(subset, collector.incoming())
        merge.commit()
        return Imported(merge.draft.root, merge.outcomes)


class _Collector:
    """Checks the rows, and passes on their pixels, provenance and labels."""

    def __init__(self, merge: Merge, subset: str, label_set: str | None) -> None:
        self._merge, self._subset, self._kind = merge, subset, kind_of(subset)
        self._keys = {*self._kind.columns, self._kind.label, "votes", "id", PROVENANCE}
        self._labels = _LabelSets(merge.context.catalog, subset, label_set)
        self._numbers: dict[str, int] = {}
        """Each row's place in the input, by its name."""
        self._shape: Shape
        self._stream: ShardStream
        self._views: set[str] = set()
        self._provenance_block = functools.cache(_provenance_block)
        self._unreadable: set[Rows] = set()

    def add(self, number: int, row: Mapping[str, Any]) -> None:
        name = self._name_of(number, row)
        patches = [_as_patch(column, row[column]) for column in self._kind.columns]
        if number == 0:
            self._shape = Shape(*patches[0].shape[:2])
            held = self._merge.readable_names(self._subset)
            self._stream = ShardStream(self._merge.context, self._subset, self._shape, held)
        for column, patch in zip(self._kind.columns, patches, strict=True):
            if patch.shape[:2] != self._shape:
                raise BappsError(
                    f"{column} is {Shape(*patch.shape[:2])}, but the first patch is {self._shape}: "
                    "resize or crop them to one size, or write each size to its own subset"
                )
        labelled = trace(row.get(self._kind.label))
        loaded = next(filter(None, (trace(row[column]) for column in self._kind.columns)), labelled)
        provenance, is_intact = self._inherited(loaded, patches) if loaded else ("{}", False)
        if given := row.get(PROVENANCE):
            provenance = _with_more(provenance, given)
        self._views.add(loaded.rows.index.subsets[loaded.subset].view if loaded else NATIVE)
        self._stream.add(name, patches, provenance)
        labelled = labelled or loaded
        self._labels.add(name, row, labelled, is_intact and labelled == loaded)

    def incoming(self) -> Incoming:
        if not self._numbers:
            raise BappsError("there are no rows to write")
        entry = Subset(size=self._shape, view=" and ".join(sorted(self._views)), source=_WRITTEN)
        names, stream, labels = list(self._numbers), self._stream, self._labels.finish()
        return Incoming(self._subset, names, entry, stream.decode, labels, written=stream.finish())

    def _name_of(self, number: int, row: Mapping[str, Any]) -> str:
        columns = self._kind.columns
        if not isinstance(row, Mapping) or not row.keys() >= set(columns):
            raise BappsError(f"a row of {self._subset} is a dict with {', '.join(columns)}")
        if surplus := row.keys() - self._keys:
            problem = unknown(f"key of a {self._kind} row", min(map(str, surplus)), self._keys)
            raise BappsError(problem)
        name = _OLD_SUBSET.sub("", str(row["id"]), count=1) if "id" in row else row_name(number)
        if not name:
            raise BappsError("the id is empty")
        if (first := self._numbers.setdefault(name, number)) != number:
            raise BappsError(
                f"the name {name!r} is given twice, also by row {first}: give each row its own "
                "`id`, and write loaded subsets one at a time"
            )
        return name

    def _inherited(self, loaded: ServedRow, patches: list[np.ndarray]) -> tuple[str, bool]:
        """What still holds of a loaded row's provenance, and whether its pixels are unchanged."""
        rows, position = loaded
        if rows in self._unreadable:
            return "{}", False
        try:
            block, place = divmod(position, _PROVENANCE_AT_ONCE)
            text, stored = self._provenance_block(rows, block)[place], rows.stacked([position])
        except BappsError:
            note(f"warning: {rows.root} is gone or has changed, so its rows lose their provenance")
            self._unreadable.add(rows)
            return "{}", False
        if stored.tobytes() == b"".join(patch.data for patch in patches):
            return text, True
        return json.dumps({k: v for k, v in json.loads(text).items() if k in _OF_THE_PHOTO}), False


class _LabelSets:
    """Puts each label into the set that was asked for, or else the one that it was loaded from."""

    def __init__(self, catalog: Catalog, subset: str, asked: str | None) -> None:
        self._catalog, self._subset, self._asked = catalog, subset, asked
        self._key = kind_of(subset).label
        self._copied_from: dict[str, set[tuple[Rows, str] | None]] = defaultdict(set)
        """By label set: the loaded subsets that it has exact copies from; None for other labels."""
        self._are_as_the_model_said: set[bool] = set()
        """For the model-labelled rows that go into a set of people's: is the label unchanged?"""

    def add(
        self,
        name: str,
        row: Mapping[str, Any],
        loaded: ServedRow | None,
        has_its_pixels: bool,
    ) -> None:
        value, votes = _number(row, self._key), _number(row, "votes")
        if not (math.isnan(votes) or (0 <= votes < 2**31 and votes.is_integer())):
            raise BappsError(f"votes is {votes:g}, not a number of people")
        if math.isnan(value):
            return
        label_set, origin, theirs = self._asked, None, None
        if loaded and not math.isnan((record := loaded.rows.table[loaded.position])["label"]):
            theirs, is_copy = loaded.rows.label_set, record["label"] == np.float32(value)
            if is_copy:
                label_set = label_set or theirs
                votes = record["votes"] if math.isnan(votes) else votes
                origin = (loaded.rows, loaded.subset) if has_its_pixels else None
            if is_by_model(theirs) and not is_by_model(label_set):
                self._are_as_the_model_said.add(bool(is_copy))
        if not loaded:
            theirs = last_label_set(str(row.get("id")))
        if label_set is None and is_by_model(theirs):
            raise BappsError(
                f"its label may be a copy or a change of one that was loaded from {theirs!r}: "
                f"say whose it is, with labels={theirs!r} or labels={HUMAN!r}"
            )
        label_set, count = label_set or HUMAN, 0 if math.isnan(votes) else int(votes)
        self._copied_from[label_set].add(origin)
        self._catalog.add(self._subset, name, label_part(label_set), value, votes=count)

    def finish(self) -> dict[str, Labels]:
        if self._are_as_the_model_said == {True}:
            raise BappsError(
                f"these labels are a model's, and {self._asked!r} would pass them off as "
                f"people's: leave `labels` out, or start the name with {MODEL_PREFIX!r}"
            )
        return {label_set: self._credited(label_set) for label_set in self._copied_from}

    def _credited(self, label_set: str) -> Labels:
        """A label set. It keeps its credit if all of it is an exact copy from one source."""
        labels = self._catalog.labels(self._subset, label_part(label_set), _WRITTEN)
        files = [
            origin and read_labels(origin[0].root, origin[0].label_set, origin[1])
            for origin in self._copied_from[label_set]
        ]
        if (first := files[0]) and all(file and file.source == first.source for file in files):
            return replace(labels, source=first.source, choice=first.choice)
        return labels


def _provenance_block(rows: Rows, block: int) -> list[str]:
    """Reading provenance opens shards, which is too slow to do for each row."""
    start = block * _PROVENANCE_AT_ONCE
    return rows.provenance_json(np.arange(start, min(start + _PROVENANCE_AT_ONCE, len(rows))))


def _as_patch(column: str, image: Any) -> np.ndarray:
    """A contiguous H×W×3 array."""
    if is_tensor := hasattr(image, "detach"):
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    patch = np.asarray(_as_rgb(column, image) if isinstance(image, Image.Image) else image)
    if patch.dtype != np.uint8:
        raise BappsError(f"{column} is {patch.dtype}: round it to uint8, from 0 to 255")
    has_planes = patch.ndim == 3 and len(patch) == 3 and (is_tensor or patch.shape[2] != 3)
    if (
        not (has_planes or patch.shape[2:] == (3,))
        or not patch.size
        or max(patch.shape) > MOST_SIZE
    ):
        raise BappsError(
            f"{column} has the shape {patch.shape}: a patch is RGB, H×W×3 or 3×H×W, with sides "
            f"of up to {MOST_SIZE} px"
        )
    if not has_planes and patch.flags.c_contiguous:
        return patch
    # OpenCV interleaves the channels many times faster than NumPy.
    return cv2.merge(list(patch if has_planes else patch.transpose(2, 0, 1)))


def _as_rgb(column: str, image: Image.Image) -> Image.Image:
    if image.mode not in _EIGHT_BIT_MODES:
        raise BappsError(f"{column} is an image of mode {image.mode}: convert it to 8-bit RGB")
    if image.has_transparency_data and np.asarray(image.convert("RGBA"))[..., 3].min() < 255:
        raise BappsError(f"{column} is partly transparent: lay it over a background")
    return image.convert("RGB")


def _with_more(provenance: str, more: Any) -> str:
    try:
        return json.dumps(json.loads(provenance) | dict(more))
    except (TypeError, ValueError) as error:
        raise BappsError(f"provenance must be a dict that is fit for JSON ({error})") from None


def _number(row: Mapping[str, Any], key: str) -> float:
    """NaN if the row lacks it."""
    try:
        return math.nan if row.get(key) is None else float(np.asarray(row[key]).item())
    except (TypeError, ValueError):
        raise BappsError(f"{key} must be a number, not {row[key]!r:.50}") from None
